"""Commands that only read."""

import click

from agentloop.cli import options
from agentloop.cli.loader import opened


@click.command()
@options.agent
@click.option("--limit", type=click.IntRange(1, 1000), default=100, show_default=True, help="The size of a page.")
@click.option("--after", metavar="CURSOR", help="Start after the item with this cursor.")
@options.as_json
def inbox(target: str, limit: int, after: str | None, as_json: bool) -> None:
    """List what waits for a person, oldest first."""
    with opened(target, needs_key=False) as agent:
        items = agent.inbox_sync(limit=limit, after=after)
    if as_json:
        options.print_json(items)
    else:
        from agentloop.cli.lists import inbox_list
        from agentloop.cli.views import console

        console().print(inbox_list(items, is_full=len(items) == limit, has_team=bool(agent.transfers)))


@click.command()
@options.agent
@options.conversation
@options.by
@options.as_json
def show(target: str, conversation: str, by: str, as_json: bool) -> None:
    """Show a conversation's timeline, and where it stands."""
    with opened(target, needs_key=False) as agent:
        history, status = agent.history_sync(conversation, by=by), agent.status_sync(conversation, by=by)
    if as_json:
        options.print_json({"status": status, "history": history})
    else:
        from agentloop.cli.lists import timeline
        from agentloop.cli.views import console, standing

        console().print(timeline(history), "", standing(status, has_team=bool(agent.transfers)))
