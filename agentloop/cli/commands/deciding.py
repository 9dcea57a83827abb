"""Commands for what people decide. Each calls the verb of the same name, and prints where the run then stands."""

from typing import Any

import click

import agentloop
from agentloop.cli import options
from agentloop.cli.loader import opened, opened_to_end

staff_note = click.option("--note", default="", help="Words for staff alone, kept in the history.")
staff_roles = click.option("--role", "roles", multiple=True, help="A role of yours. Repeat it for more.")
as_owner = click.option("--owner", help="Decide as this user, for an approval that is the owner's.")


@click.command()
@options.agent
@options.conversation
@click.argument("approval")
@click.option("--arguments", type=options.parse_arguments, metavar="JSON", help="Run it with these instead.")
@staff_note
@as_owner
@options.by
@staff_roles
@options.as_json
def approve(target: str, conversation: str, approval: str, as_json: bool, **given: Any) -> None:
    """Allow a write. The last approver carries the run on."""
    with opened(target) as agent:
        outcome = agent.approve_sync(conversation, approval, **given)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.argument("approval")
@click.option("--reason", default="", help="What the model is told, and may pass on.")
@staff_note
@as_owner
@options.by
@staff_roles
@options.as_json
def deny(target: str, conversation: str, approval: str, as_json: bool, **given: Any) -> None:
    """Refuse a write, and carry the run on."""
    with opened(target) as agent:
        outcome = agent.deny_sync(conversation, approval, **given)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.option("--steps", type=int, help="Steps to add to the budget.")
@click.option("--seconds", type=float, help="Seconds to add.")
@click.option("--tokens", type=int, help="Tokens to add, also past a spent allowance.")
@click.option("--cost", type=float, help="US dollars to add, also past a spent allowance.")
@click.option("--note", help="Words for the model.")
@options.by
@options.as_json
def resume(target: str, conversation: str, note: str | None, by: str, as_json: bool, **grant: Any) -> None:
    """Carry on after a handoff, failure, interruption or crash."""
    with opened(target) as agent:
        outcome = agent.resume_sync(conversation, grant=agentloop.Budget(**grant), note=note, by=by)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.argument("call")
@click.option("--happened/--absent", default=None, help="Whether the write took effect.  [required]")
@click.option("--result", type=options.parse_json, metavar="JSON", help="What it would have returned.")
@options.by
@options.as_json
def settle(target: str, conversation: str, call: str, as_json: bool, **given: Any) -> None:
    """Record what became of an unknown write."""
    if given["happened"] is None:
        raise click.UsageError("Say whether the write took effect, with --happened or --absent.")
    with opened(target, needs_key=False) as agent:
        outcome = agent.settle_sync(conversation, call, **given)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.argument("text")
@options.by
@options.as_json
def reply(target: str, conversation: str, text: str, by: str, as_json: bool) -> None:
    """Record your answer to the user."""
    with opened(target, needs_key=False) as agent:
        outcome = agent.reply_sync(conversation, text, by=by)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@click.option("--output", help="The run's answer: text, or JSON if the agent's output is typed.")
@options.by
@options.as_json
def resolve(target: str, conversation: str, output: str | None, by: str, as_json: bool) -> None:
    """End a handoff without the model."""
    with opened_to_end(target, conversation) as agent:
        outcome = agent.resolve_sync(conversation, output=options.parse_output(agent, output), by=by)
    options.print_outcome(agent, outcome, as_json)


@click.command()
@options.agent
@options.conversation
@options.by
@options.as_json
def cancel(target: str, conversation: str, by: str, as_json: bool) -> None:
    """End the open run, in whatever process it is working."""
    with opened_to_end(target, conversation) as agent:
        outcome = agent.cancel_sync(conversation, by=by)
    options.print_outcome(agent, outcome, as_json)
