"""Which row of a list a person's edited row came from. Rows may have been changed, moved, removed or added."""

from typing import Any


def origins(edited: list[Any], shown: list[Any], written: list[Any]) -> list[list[int | None]]:
    """For each edited row, the places of the shown rows that it may be. None stands for a row that was added."""
    if len(edited) == len(shown) and sum(row != other for row, other in zip(edited, shown, strict=True)) == 1:
        return [[at] for at in range(len(edited))]
    free = dict(enumerate(shown))
    for row in edited:
        free.pop(next((at for at, other in free.items() if other == row), -1), None)
    marks = {at: _marks(shown, written[at], at) for at in free}
    known = [[at for at in free if _has_any(row, marks[at])] if row not in shown else [] for row in edited]

    def of(row: Any, alike: list[int]) -> list[int | None]:
        if row in shown:
            return [at for at, other in enumerate(shown) if other == row]
        return [*alike] if len(alike) == known.count(alike) == 1 else [*free, None]

    return list(map(of, edited, known))


def _marks(shown: list[Any], written: Any, at: int) -> dict[str, Any]:
    """What tells this row from all others. A default says nothing, as an edit may give it to any row."""
    members = shown[at].items() if isinstance(shown[at], dict) and isinstance(written, dict) else ()
    others = [row for index, row in enumerate(shown) if index != at]
    spelt = ((key, member) for key, member in members if key in written and member not in (None, False, True))
    return {key: member for key, member in spelt if not any(_has_any(row, {key: member}) for row in others)}


def _has_any(row: Any, marks: dict[str, Any]) -> bool:
    return isinstance(row, dict) and any(key in row and row[key] == member for key, member in marks.items())
