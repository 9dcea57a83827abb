"""Commands that keep running: the console, and a worker."""

import signal

import click

from agentloop.cli import options
from agentloop.cli.loader import load_agent
from agentloop.cli.safe import safe_line


@click.command()
@options.agent
@options.port
@click.option("--chat", is_flag=True, help="Add a customer's chat beside the console.")
@click.option("--owner", default=options.SAMPLE_OWNER, show_default=True, help="The user whom that chat speaks as.")
@options.roles
@options.by
@click.option("--staff-role", "staff_roles", multiple=True, help="A role of yours as staff. Repeat it for more.")
def serve(
    target: str, port: int, chat: bool, owner: str, roles: tuple[str, ...], by: str, staff_roles: tuple[str, ...]
) -> None:
    """Serve an agent's console and API to this machine, behind a new token."""
    from agentloop.cli import web

    web.serve(load_agent(target), web.Parts(by, owner, roles, staff_roles), port, tips=() if chat else None)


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
