"""Plain data for what pydantic can't dump. Libraries are known by their methods, so that none is imported."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

MOST_ITEMS = 1_000_000
NO_FORM: Any = object()

# The methods by which Arrow, polars and array-like types give plain data, and a lazy frame gives its table.
_EXPORTS = ("to_pylist", "as_py", "to_dicts", "tolist", "to_list", "collect")
_EMPTY_WORDS = re.compile(r"<.* at 0x[0-9a-fA-F]+>|\w+ object \(.*\)")  # Python's default, and Django's


def plain(value: Any) -> Any:
    """`NO_FORM` if it has none. Never `repr` or the attributes, which could hold anything."""
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):  # what pandas has for a missing value
        return None
    if hasattr(kind, "iloc"):
        return _pandas(value)
    if hasattr(kind, "dtype") and hasattr(kind, "tolist"):
        return _array(value)
    if export := next((name for name in _EXPORTS if hasattr(kind, name)), None):
        return getattr(value, export)()
    if hasattr(kind, "_asdict"):  # a row, in which a join may have put a name twice
        return _record(value._fields, value) if hasattr(kind, "_fields") else value._asdict()
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        keys = list(value.keys())
        return dict(value) if len(set(keys)) == len(keys) else _record(keys, value)
    # The `str` of a query is its SQL or its name, and not its rows.
    is_query = hasattr(kind, "filter") and hasattr(kind, "all")
    if not is_query and any("__str__" in vars(cls) for cls in kind.__mro__[:-1]):
        return NO_FORM if _EMPTY_WORDS.fullmatch(words := str(value)) else words
    if isinstance(value, Iterable) and not hasattr(kind, "__await__"):
        return list(islice(value, MOST_ITEMS))
    return value.all() if is_query else NO_FORM


def _pandas(table: Any) -> Any:
    """A record for each row, which begins with the row's labels unless they only count the rows."""
    index = table.index
    counts = index.names == [None] and index.dtype.kind == "i" and index.tolist() == list(range(len(index)))
    if table.ndim == 1:
        if counts:
            return table.tolist()
        if index.nlevels == 1 and index.is_unique and not index.hasnans:
            return dict(zip(map(str, index), table.tolist(), strict=True))
        table = table.to_frame("value" if table.name is None else table.name)
    levels = [] if counts else [index.get_level_values(level) for level in range(index.nlevels)]
    names = ["index" if level.name is None else level.name for level in levels]
    names += [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name for name in table.columns]
    columns = [each.tolist() for each in (*levels, *(column for _, column in table.items()))]
    return [_record(names, row) for row in zip(*columns, strict=True)]


def _array(array: Any) -> Any:
    """`tolist` alone gives a time as a bare count of nanoseconds, and a record without its names."""
    kind, names = getattr(array.dtype, "kind", ""), getattr(array.dtype, "names", None)
    if (names or kind in ("M", "m")) and array.ndim:
        return list(array)
    if names:
        return {name: array[name] for name in names}
    if kind in ("M", "m") and isinstance(array.tolist(), int):
        return str(array)
    return array.tolist()


def _record(names: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, value in zip(map(str, names), values, strict=True):
        while name in record:
            name += "_"
        record[name] = value
    return record
