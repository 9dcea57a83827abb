"""Commands for a timer to run."""

import re
from datetime import timedelta

import click

from agentloop.cli import options
from agentloop.cli.app import explain
from agentloop.cli.loader import opened
from agentloop.cli.safe import safe_line

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,8})([smhd])", text)):
        raise click.BadParameter("Give a number and a unit (s, m, h or d), such as 30d.")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


@click.command()
@options.agent
@options.as_json
def sweep(target: str, as_json: bool) -> None:
    """Recover runs, expire waits, deliver events, renotify."""
    failures: dict[str, Exception] = {}
    with opened(target) as agent:
        outcomes = agent.sweep_sync(on_error=failures.__setitem__)
    if as_json:
        options.print_json(outcomes)
    else:
        who = (f", with {each.agent}" if agent.transfers else "" for each in outcomes)
        _print_list("Swept", [f"{each.conversation}: {each.state}{at}" for each, at in zip(outcomes, who, strict=True)])
    _exit_on(failures)


@click.command()
@options.agent
@click.option("--older-than", type=parse_age, required=True, metavar="AGE", help="How long idle: 30d, 12h, 15m or 0s.")
@options.as_json
def prune(target: str, older_than: timedelta, as_json: bool) -> None:
    """Erase idle conversations, except those that wait."""
    failures: dict[str, Exception] = {}
    with opened(target, needs_key=False) as agent:
        erased = agent.prune_sync(older_than, on_error=failures.__setitem__)
    if as_json:
        options.print_json(erased)
    else:
        _print_list("Erased", erased)
    _exit_on(failures)


def _print_list(verb: str, lines: list[str]) -> None:
    click.echo(f"{verb} {len(lines)} conversation{'s' * (len(lines) != 1)}.")
    for line in lines:
        click.echo(f"  {safe_line(line)}")


def _exit_on(failures: dict[str, Exception]) -> None:
    for conversation, error in failures.items():
        click.echo(f"Error: {safe_line(conversation)}: {explain(error)}", err=True)
    if failures:
        raise click.exceptions.Exit(1)


COMMANDS = [sweep, prune]
