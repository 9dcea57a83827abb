"""Commands that open the REPL."""

import click

from agentloop.cli import options

SAMPLE_OWNER = "demo"


@click.command()
@click.argument("desk", type=click.Choice(["repair", "orders"]), default="repair")
@click.option("--model", metavar="PROVIDER:NAME", help="[default: a vendor whose key is set, else a stand-in]")
@click.option("--tour", is_flag=True, help="Play the tour, even in a terminal.")
def demo(desk: str, model: str | None, tour: bool) -> None:
    """Try a sample desk. It needs no key, and keeps nothing.

    With no terminal and no input, it plays a short tour.
    """
    from agentloop.cli.demo import run_demo

    run_demo(desk, model, SAMPLE_OWNER, tour=tour)


@click.command()
@options.agent
@click.option("--conversation", metavar="ID", help="Carry on this conversation, or begin one with this id.")
@click.option("--owner", default=SAMPLE_OWNER, show_default=True, help="The user you speak as; '' for none.")
@click.option("--role", "roles", multiple=True, help="A role of that user. Repeat it for more.")
@options.by
def chat(target: str, conversation: str | None, owner: str, roles: tuple[str, ...], by: str) -> None:
    """Talk to an agent, and play the person it hands off to."""
    from agentloop.cli.loader import load_agent
    from agentloop.cli.reading import reader
    from agentloop.cli.repl import Repl, converse

    repl = Repl(load_agent(target), owner or None, by, roles, conversation)
    converse(repl, reader(repl))


COMMANDS = [demo, chat]
