"""Rows as CSV or JSON, written a page at a time, so that a million of them take no more memory than one page."""

import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from textwrap import indent
from typing import Any, TextIO

from agentloop.cli.safe import safe_text
from agentloop.observers.records import as_data
from agentloop.observers.sheets import csv_lines

Pages = Iterable[Sequence[Any]]


def write_csv(pages: Pages, columns: Sequence[str], out: TextIO) -> None:
    out.write(csv_lines([columns], end="\n"))
    for page in pages:
        out.write(csv_lines(([getattr(row, column) for column in columns] for row in page), end="\n", tidy=safe_text))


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
