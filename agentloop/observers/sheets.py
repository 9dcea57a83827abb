"""Rows as CSV in which no cell can be a formula."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from agentloop.observers.records import as_data

# Where a cell could begin with a formula. A spreadsheet that is set to another locale splits at semicolons, and then
# takes no notice of our quotes. The signs are also read in their full-width forms.
_FORMULA = re.compile(r'(?:^|(?<=[;\r\n]))(?=(?:[^\S\r\n]|["\u200c\u200d])*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def csv_lines(rows: Iterable[Sequence[Any]], *, end: str, tidy: Callable[[str], str] = str) -> str:
    """Each text goes through `tidy` first."""

    def cell(value: Any) -> str:
        match value:
            case None:
                return ""
            case str():
                return _FORMULA.sub("'", tidy(value))
            case int() | Decimal():
                return f"{Decimal(value):f}"
            case datetime():
                return value.astimezone(UTC).isoformat(timespec="seconds")
        text = json.dumps(value, ensure_ascii=False, default=as_data)
        return cell(text if text.isprintable() else json.dumps(value, default=as_data))  # its own escapes keep it JSON

    csv.writer(out := io.StringIO(), lineterminator=end).writerows(map(cell, row) for row in rows)
    return out.getvalue()
