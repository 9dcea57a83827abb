"""Commands that ask the ledger about many conversations."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import click

from agentloop.cli import options
from agentloop.cli.loader import opened
from agentloop.cli.safe import safe_line
from agentloop.cli.times import parse_moment, parse_span

PAGE, LARGEST_PAGE = 100, 1000
SUMMARY = ("conversation", "owner", "state", "updated", "request", "cursor")
WRITE = ("at", "conversation", "owner", "call", "tool", "arguments", "status", "idempotency_key", "approvers", "cursor")

owner = click.option("--owner", metavar="ID", help="Only this user's.")
state = click.option("--state", metavar="STATE", help="working, or where it rests, such as handed_off.")
text = click.option("--text", help="Find this in ids, owners, requests and writes' arguments.")
since = click.option("--since", type=parse_moment, metavar="WHEN", help="From then: 2030-01-31 (UTC), today, 7d, ...")
until = click.option("--until", type=parse_moment, metavar="WHEN", help="Before then.")
during = click.option("--during", type=parse_span, metavar="DAY|MONTH", help="Such as 2030-01 or last-month, in UTC.")
limit = click.option("--limit", type=click.IntRange(1, LARGEST_PAGE), help=f"How many rows.  [default: {PAGE}]")
after = click.option("--after", metavar="CURSOR", help="Start after the row with this cursor.")
everything = click.option("--all", "everything", is_flag=True, help="Go on to the last page.")
as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


@click.command()
@options.agent
@owner
@state
@since
@text
@limit
@after
@everything
@options.as_json
@as_csv
def conversations(target: str, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List conversations, latest first."""
    from agentloop.cli.tables import conversations_table

    show = _Printer(as_json, as_csv, SUMMARY, conversations_table, "No conversations were found.")
    with opened(target, needs_key=False) as agent:
        _print_pages(show, agent.conversations_sync, **query)


@click.command()
@options.agent
@click.option("--group", type=click.Choice(["owner", "model", "day"]), default="owner", show_default=True)
@since
@until
@during
@options.as_json
@as_csv
def spending(target: str, group: Any, as_json: bool, as_csv: bool, **period: Any) -> None:
    """Sum the tokens and the cost of models."""
    from agentloop.cli.tables import spending_table

    table, period = partial(spending_table, group=group), _period(**period)
    show = _Printer(as_json, as_csv, ("key", "tokens", "cost"), table, "Nothing was spent.")
    with opened(target, needs_key=False) as agent:
        show(iter([agent.spending_sync(group=group, **period)]))


@click.command()
@options.agent
@owner
@click.option("--tool", metavar="NAME", help="Only this tool's.")
@since
@until
@during
@limit
@after
@everything
@options.as_json
@as_csv
def writes(target: str, as_json: bool, as_csv: bool, since: Any, until: Any, during: Any, **query: Any) -> None:
    """List the writes that were started, latest first."""
    from agentloop.cli.tables import writes_table

    query |= _period(since, until, during)
    show = _Printer(as_json, as_csv, WRITE, writes_table, "No writes were found.")
    with opened(target, needs_key=False) as agent:
        _print_pages(show, agent.writes_sync, **query)


@click.command()
@options.agent
@since
@until
@during
@options.as_json
@as_csv
def overview(target: str, as_json: bool, as_csv: bool, **period: Any) -> None:
    """Sum up spend, runs, decisions and writes, by default for 30 days."""
    from agentloop.cli.tables import overview_table

    period = _period(**period)
    show = _Printer(as_json, as_csv, ("section", "name", "measure", "value"), overview_table, "")
    with opened(target, needs_key=False) as agent:
        show(iter([list(agent.overview_sync(**period).figures())]))


def _period(since: datetime | None, until: datetime | None, during: tuple[datetime, datetime] | None) -> dict[str, Any]:
    if during and (since or until):
        raise click.UsageError("Give --during, or --since and --until, and not both.")
    if since and until and since >= until:
        raise click.UsageError("--until must be later than --since. For one day or month, use --during.")
    since, until = during or (since, until)
    return {"since": since, "until": until}


@dataclass
class _Printer:
    """Make it before the agent is opened, which sends `sys.stdout` to standard error."""

    as_json: bool
    as_csv: bool
    columns: Sequence[str]
    table: Callable[[Sequence[Any]], Any]
    if_empty: str

    def __post_init__(self) -> None:
        if self.as_json and self.as_csv:
            raise click.UsageError("Give --json or --csv, and not both.")
        self.out = sys.stdout

    def __call__(self, pages: Iterator[Sequence[Any]]) -> None:
        from agentloop.cli import exports, tables

        first = next(pages)  # if the query is refused, nothing has been printed
        if self.as_json or self.as_csv:
            write = exports.write_json if self.as_json else exports.write_csv
            write(chain([first], pages), self.columns, self.out)
        elif not first:
            print(self.if_empty, file=self.out)
        else:
            for page in filter(None, chain([first], pages)):
                tables.console_on(self.out).print(self.table(page))
        self.out.flush()


def _print_pages(
    show: _Printer, fetch: Callable[..., Sequence[Any]], limit: int | None, everything: bool, **query: Any
) -> None:
    from agentloop.cli.progress import progress

    if limit and everything:
        raise click.UsageError("Give --limit or --all, and not both.")
    size = LARGEST_PAGE if everything else limit or PAGE

    def pages(on_progress: Callable[[int, None], None] | None) -> Iterator[Sequence[Any]]:
        done = 0
        while True:
            yield (page := fetch(limit=size, **query))
            query["after"], done = page[-1].cursor if len(page) == size else None, done + len(page)
            if on_progress:
                on_progress(done, None)
            if not (everything and query["after"]):
                return

    # On a terminal, the rows are their own sign of progress.
    with progress("Rows") if everything and not show.out.isatty() else nullcontext() as on_progress:
        show(pages(on_progress))
    if cursor := query["after"]:
        click.echo(f"There may be more: --all, or --after {safe_line(shlex.quote(cursor))}", err=True)
