"""The regular expressions in schemas, which are written for JavaScript, Go or Rust as often as for Python."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], object]:
    """What tells whether a string has the pattern. Raises `ValueError` if neither engine can read it."""
    if not re.search(r"\[:[a-z]+:\]", pattern):  # Python would take `[:alpha:]` for its letters
        with suppress(re.error, OverflowError):
            return re.compile(pattern).search
    try:  # pydantic's engine has `\p{L}`, `(?<name>` and `\z`, but no lookaround
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        raise ValueError(f"the pattern {pattern[:100]!r} can't be read") from None
