"""Checks of the objects that a case is written in."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentloop.core.errors import InvalidInput, suggest

_KINDS: dict[Any, str] = {
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a whole number",
    str | list: "a string, or a list of strings",
    str | dict: "a tool's name, or a call",
}


def checked(what: str, data: Any, keys: Mapping[str, Any], required: str | None = None) -> dict[str, Any]:
    """A null counts as left out, except where it can be a value."""
    if not isinstance(data, dict):
        raise InvalidInput(f'{what} must be an object, such as {{"{required or next(iter(keys))}": ...}}.')
    for key, value in data.items():
        if key not in keys:
            raise InvalidInput(f"{what} has no key {key!r}. {suggest(str(key), keys)}")
        if value is not None and not isinstance(value, keys[key]):
            raise InvalidInput(f"{key!r} must be {_KINDS.get(keys[key], 'a string')}.")
    if required and data.get(required) is None:
        raise InvalidInput(f"{what} needs {required!r}.")
    return {key: value for key, value in data.items() if value is not None or keys[key] is object}


def one_of(what: str, word: str, known: Sequence[str]) -> None:
    if word not in known:
        raise InvalidInput(f"There is no {what} {word!r}. {suggest(word, known)}")
