"""The command that opens the console."""

import click

from agentloop.cli import options
from agentloop.cli.loader import load_agent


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


COMMANDS = [serve]
