"""The command that makes a process one of an agent's workers."""

import signal

import click

from agentloop.cli import options
from agentloop.cli.loader import load_agent
from agentloop.cli.safe import safe_line


@click.command()
@options.agent
@click.option("--concurrency", type=click.IntRange(1), default=100, show_default=True, help="Runs at once.")
def worker(target: str, concurrency: int) -> None:
    """Advance an agent's runs, which Temporal hands out."""
    import asyncio

    from agentloop.temporal import work

    agent = load_agent(target)

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        ready = f"Working for {safe_line(agent.name)}. Ctrl-C or SIGTERM lets writes finish, then stops."
        await work(agent, stop, concurrency=concurrency, on_ready=lambda: click.echo(ready, err=True))
        await agent.aclose()

    asyncio.run(until_stopped())


COMMANDS = [worker]
