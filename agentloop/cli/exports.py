"""Rows as CSV or JSON, written a page at a time, so that a million of them take no more memory than one page."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from textwrap import indent
from typing import Any, TextIO

from agentloop.cli.safe import safe_text
from agentloop.observers.records import as_data

Pages = Iterable[Sequence[Any]]

# Where a cell could begin with a formula. A spreadsheet that is set to another locale splits at semicolons, and then
# takes no notice of our quotes. The signs are also read in their full-width forms.
_FORMULA = re.compile(r'(?:^|(?<=[;\n]))(?=(?:[^\S\n]|["\u200c\u200d])*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def write_csv(pages: Pages, columns: Sequence[str], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    for page in pages:
        writer.writerows([_cell(getattr(row, column)) for column in columns] for row in page)


def write_json(pages: Pages, columns: Sequence[str], out: TextIO) -> None:
    """A list that an error cuts short is left unclosed, so that it can't pass for the whole."""
    before = "[\n"
    for page in pages:
        for row in page:
            data = {column: _data(getattr(row, column)) for column in columns}
            out.write(before + indent(json.dumps(data, indent=2), "  "))
            before = ",\n"
    out.write("[]\n" if before == "[\n" else "\n]\n")


def _data(value: Any) -> Any:
    return f"{value:f}" if isinstance(value, Decimal) else as_data(value)


def _cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case int() | Decimal():
            return f"{Decimal(value):f}"
        case datetime():
            return value.astimezone(UTC).isoformat(timespec="seconds")
        case str():
            return _FORMULA.sub("'", safe_text(value))
    text = json.dumps(data := as_data(value), ensure_ascii=False)
    return _cell(text if text.isprintable() else json.dumps(data))  # JSON's own escapes keep it JSON
