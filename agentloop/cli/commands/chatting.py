"""Commands that open the REPL."""

import click

from agentloop.cli import options


@click.command()
@click.argument("desk", type=click.Choice(["repair", "orders", "front"]), default="repair")
@click.option(
    "--model", metavar="PROVIDER:NAME", help="For every desk.  [default: a vendor whose key is set, else a stand-in]"
)
@click.option("--tour", is_flag=True, help="Play the tour, even in a terminal.")
@click.option("--web", is_flag=True, help="Open the console, with a customer's chat beside it, instead of the REPL.")
@options.port
def demo(desk: str, model: str | None, tour: bool, web: bool, port: int) -> None:
    """Try a sample desk. It needs no key, and keeps nothing.

    With no terminal and no input, it plays a short tour.
    """
    from agentloop.cli.demo import run_demo, serve_demo

    if (web and tour) or (port and not web):
        raise click.UsageError("--tour is for the terminal, and --port is for --web.")
    if web:
        serve_demo(desk, model, options.SAMPLE_OWNER, port)
    else:
        run_demo(desk, model, options.SAMPLE_OWNER, tour=tour)


@click.command()
@options.agent
@click.option("--conversation", metavar="ID", help="Carry on this conversation, or begin one with this id.")
@click.option("--owner", default=options.SAMPLE_OWNER, show_default=True, help="The user you speak as; '' for none.")
@options.roles
@options.by
def chat(target: str, conversation: str | None, owner: str, roles: tuple[str, ...], by: str) -> None:
    """Talk to an agent, and play the person it hands off to."""
    from agentloop.cli.loader import load_agent
    from agentloop.cli.reading import reader
    from agentloop.cli.repl import Repl, converse
    from agentloop.cli.staff import Part

    repl = Repl(load_agent(target), owner or None, Part(by), roles, conversation)
    converse(repl, reader(repl))
