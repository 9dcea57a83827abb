"""Commands for what comes from outside: a call's result, and an event."""

from datetime import UTC, datetime
from typing import Any

import click

from agentloop.cli import options
from agentloop.cli.loader import opened
from agentloop.cli.times import parse_time

source = click.option("--source", metavar="NAME", help="Who reports it.  [default: AGENTLOOP_BY, else your login]")


@click.command()
@options.agent
@options.conversation
@click.argument("call")
@click.option("--result", metavar="JSON", help="Its result.")
@click.option("--text", help="Its result, if that is a string.")
@click.option("--error", metavar="TEXT", help="Why it failed. This says that nothing took effect.")
@source
@click.option("--owner", help="Answer as this user, for a question that was put to them.")
@options.as_json
def complete(
    target: str, conversation: str, call: str, source: str | None, owner: str | None, as_json: bool, **given: Any
) -> None:
    """Give a waiting call its result, and carry the run on."""
    if sum(each is not None for each in given.values()) != 1:
        raise click.UsageError("Give one of --result, --text and --error.")
    if source is not None and owner is not None:
        raise click.UsageError("Give --source or --owner, and not both.")
    result = given["text"] if given["result"] is None else options.parse_json(given["result"])
    source = options.your_name() if source is None and owner is None else source
    with opened(target) as agent:
        outcome = agent.complete_sync(
            conversation, call, result=result, error=given["error"], source=source, owner=owner
        )
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.argument("text")
@click.option("--event-id", metavar="ID", help="An id counts once, so with one the command is safe to repeat.")
@source
@click.option("--role", "roles", multiple=True, help="A role of the run that it starts. Repeat it for more.")
@click.option("--untrusted", is_flag=True, help="Outsiders wrote it, so every later write needs an approval.")
@click.option("--at", type=parse_time, metavar="TIME", help="Deliver it then, such as 2030-01-31T09:00Z.")
@options.as_json
def wake(target: str, conversation: str, text: str, source: str | None, as_json: bool, **given: Any) -> None:
    """Tell the model that something has happened."""
    from agentloop import HandedOff, NeedsApproval, Waiting

    with opened(target) as agent:
        is_later = given["at"] is not None and given["at"] > datetime.now(UTC)
        outcome = agent.wake_sync(conversation, text, source=options.your_name() if source is None else source, **given)
        may_be_held = not (as_json or is_later) and isinstance(outcome, HandedOff | NeedsApproval | Waiting)
        is_held = may_be_held and options.has_unseen_events(agent, conversation)
    if is_later and not as_json:  # the outcome is of an earlier run, and would pass for the answer
        click.echo(f"The event is stored. From {given['at'].isoformat()}, `agentloop sweep` or a worker delivers it.")
        return
    if is_held:
        click.echo("The event is stored. The model sees it when the run goes on.")
    options.print_outcome(agent, outcome, as_json)
