"""Conversations, spending, writes and the overview, as tables."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import MAX_PREC, Decimal, localcontext
from itertools import groupby
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agentloop import Spending, Summary, WriteRecord
from agentloop.cli.pages import figures, table_of
from agentloop.cli.views import MARKS, STATE_STYLES, line, signature
from agentloop.core.overview import Figure

UNFOLDED = 100_000  # columns
_STYLES = {state.value: style for state, style in STATE_STYLES.items()}


def console_on(out: TextIO) -> Console:
    """Into a pipe, each row is one line, for grep."""
    width = None if out.isatty() or "COLUMNS" in os.environ else UNFOLDED
    return Console(file=out, width=width, markup=False, emoji=False, highlight=False)


def conversations_table(summaries: Sequence[Summary]) -> Table:
    table = table_of("updated (UTC)", "conversation", "owner", "state", "request")
    for each in summaries:
        state = Text(each.state, _STYLES.get(each.state, "cyan"))
        request = line(each.request, longest=60)
        table.add_row(_time(each.updated), line(each.conversation, "bold"), _name(each.owner), state, request)
    return table


def writes_table(writes: Sequence[WriteRecord]) -> Table:
    table = table_of("at (UTC)", "conversation", "owner", "write", "status", "approvers")
    for each in writes:
        # Arguments are whole, as an amount may come after a long text.
        call = signature(each.tool, each.arguments, None)
        status, approvers = Text(each.status, MARKS[each.status][1]), line(", ".join(each.approvers))
        table.add_row(_time(each.at), _name(each.conversation), _name(each.owner), call, status, approvers)
    return table


def spending_table(spent: Sequence[Spending], group: str) -> Table:
    """No cost is rounded: all have as many places as the longest needs."""
    places = max(2, *(len(f"{each.cost:f}".partition(".")[2].rstrip("0")) for each in spent))
    with localcontext(prec=MAX_PREC):
        total = sum((each.cost for each in spent), Decimal(0))
    table = figures("day (UTC)" if group == "day" else group, "tokens", "cost")
    for each in spent:
        table.add_row(_name(each.key), f"{each.tokens:,}", f"${each.cost:,.{places}f}")
    table.add_row("total", f"{sum(each.tokens for each in spent):,}", f"${total:,.{places}f}", style="bold")
    return table


def overview_table(found: Sequence[Figure]) -> Table:
    """A row for each name. Days on which nothing was spent are left out."""
    table, last = table_of("", "", ""), ""
    for (section, name), some in groupby(found, lambda figure: figure[:2]):
        values = {measure: value for _, _, measure, value in some if value is not None}
        if any(values.values()) or section == "allowances":
            words = ", ".join(f"{measure} {Decimal(value):,f}" for measure, value in values.items())
            table.add_row(Text("" if section == last else section, "bold"), _name(name), words.removeprefix("count "))
            last = section
    if not last:
        table.add_row("Nothing happened in this period.")
    return table


def _time(time: datetime) -> Text:
    return Text(f"{time.astimezone(UTC):%Y-%m-%d %H:%M}", "dim")


def _name(name: str | None) -> Text:
    return line(name) if name else Text("(none)", "dim")
