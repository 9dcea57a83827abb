"""Arguments and options that commands share, and how a result is printed."""

import getpass
import json
import os
from typing import Any

import click

import agentloop
from agentloop.cli.safe import safe_line

SAMPLE_OWNER = "demo"


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"That is not JSON ({error}). Put text in double quotes.") from None


def parse_arguments(text: str) -> dict[str, Any]:
    if not isinstance(arguments := parse_json(text), dict):
        raise click.BadParameter('Arguments are a JSON object, such as {"amount": 20}.')
    return arguments


def parse_output(agent: "agentloop.Agent[Any, Any]", text: str | None) -> Any:
    return text if text is None or agent.setup.output.schema is None else parse_json(text)


def your_name() -> str:
    return os.environ.get("AGENTLOOP_BY") or getpass.getuser()


def has_unseen_events(agent: "agentloop.Agent[Any, Any]", conversation: str) -> bool:
    return any(event["due"] is None for event in agent.read_sync(conversation, by="agentloop").data()["events"])


agent = click.argument("target", metavar="AGENT")
conversation = click.argument("conversation")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
roles = click.option("--role", "roles", multiple=True, help="A role of that user. Repeat it for more.")
port = click.option("--port", type=click.IntRange(0, 65535), default=0, help="The console's.  [default: a free one]")
by = click.option(
    "--by",
    default=your_name,
    metavar="NAME",
    help="Who you are, for the record.  [default: AGENTLOOP_BY, else your login]",
)


def print_json(value: Any) -> None:
    from agentloop.observers.records import as_data

    click.echo(json.dumps(as_data(value), indent=2))  # in ASCII, so that it can't drive a terminal either


def print_list(verb: str, lines: list[str], as_json: bool = False) -> None:
    if as_json:
        print_json(lines)
        return
    click.echo(f"{verb} {len(lines)} conversation{'s' * (len(lines) != 1)}.")
    for line in lines:
        click.echo(f"  {safe_line(line)}")


def print_outcome(agent: "agentloop.Agent[Any, Any]", outcome: Any, as_json: bool) -> None:
    if as_json:
        print_json(outcome)
    else:
        from agentloop.cli.views import console, standing

        console().print(standing(outcome, has_team=bool(agent.transfers)))
