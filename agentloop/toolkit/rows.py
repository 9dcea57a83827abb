"""Which row of a list a person's edited row came from. Rows may have been changed, moved, removed or added."""

from typing import Any


def origins(edited: list[Any], shown: list[Any]) -> list[list[int]]:
    """For each edited row, the places of the shown rows that it may be. A row that was added has none."""
    is_aligned = len(edited) == len(shown)
    free = [at for at, row in enumerate(shown) if row not in edited or (is_aligned and edited[at] not in shown)]

    def of(at: int, row: Any) -> list[int]:
        if is_aligned and shown[at] == row:
            return [at]
        if same := [index for index, other in enumerate(shown) if other == row]:
            return same
        is_in_place = is_aligned and at in free and all(_shared(row, shown[at]) >= _shared(row, shown[i]) for i in free)
        return [at] if is_in_place else free

    return [of(at, row) for at, row in enumerate(edited)]


def _shared(row: Any, other: Any) -> int:
    are_objects = isinstance(row, dict) and isinstance(other, dict)
    return sum(key in other and other[key] == member for key, member in row.items()) if are_objects else 0
