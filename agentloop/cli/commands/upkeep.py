"""Commands for a timer or a deploy to run."""

from datetime import timedelta

import click

from agentloop.cli import options
from agentloop.cli.app import explain
from agentloop.cli.loader import opened
from agentloop.cli.safe import safe_line
from agentloop.cli.times import parse_age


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
        form = "{0.conversation}: {0.state}, with {0.agent}" if agent.transfers else "{0.conversation}: {0.state}"
        options.print_list("Swept", [form.format(each) for each in outcomes])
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
    options.print_list("Erased", erased, as_json)
    _exit_on(failures)


@click.command()
@options.agent
@click.option("--rebuild", is_flag=True, help="Then make the ledger again from the journals.")
def migrate(target: str, rebuild: bool) -> None:
    """Bring the store up to date. It is safe to stop and repeat."""
    from agentloop.cli.progress import progress

    with opened(target, needs_key=False) as agent:
        with progress("Migrating") as on_progress:
            agent.migrate_sync(on_progress=on_progress)
        if rebuild:
            with progress("Rebuilding") as on_progress:
                agent.rebuild_ledger_sync(on_progress=on_progress)
    click.echo("The store is up to date, and its ledger is rebuilt." if rebuild else "The store is up to date.")


def _exit_on(failures: dict[str, Exception]) -> None:
    for conversation, error in failures.items():
        click.echo(f"Error: {safe_line(conversation)}: {explain(error)}", err=True)
    if failures:
        raise click.exceptions.Exit(1)
