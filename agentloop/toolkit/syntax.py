"""From the text that a model wrote to JSON data. A slip with one meaning is mended, and nothing is ever added."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

EXACT_DIGITS = 15  # what a float is sure to keep

# Only a fence that is the whole text: one among other words may be an example, and not the answer.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
# Strings come first, so that nothing inside one is taken for a slip. One that is not closed runs to the end.
_TOKEN = re.compile(
    r"""(?P<quote>["'])(?P<text>(?>(?:\\.|(?!(?P=quote))[^\\])*))(?:(?P<end>(?P=quote))|.*)"""
    r"|(?P<word>\w++)(?P<key>(?=\s*+:))?|,(?=\s*+[]}])",
    re.DOTALL,
)
_IN_A_STRING = re.compile(r'\\.|"', re.DOTALL)
_REQUOTED = {"\\'": "'", '"': '\\"'}
_WORDS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false", "None": "null", "NULL": "null"}


class Rounded(float):
    """A number that was written with more digits than a float holds."""


def load(text: str) -> Any:
    """Raises `ValueError`, in words for the model."""
    try:
        data = _decoded(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not text.isascii() or ("\\" in text and "\\u" in text):
        try:
            to_json(data)
        except ValueError:
            raise ValueError("it has half of a surrogate pair, or is nested too deeply") from None
    return data


def _decoded(text: str) -> Any:
    try:
        data, end = _DECODER.raw_decode(text)
        return data if end == len(text) else _DECODER.decode(text)
    except json.JSONDecodeError:
        fenced = _FENCED.fullmatch(text.strip())
    return _DECODER.decode(_TOKEN.sub(_mended, fenced[1] if fenced else text))


def _mended(token: re.Match[str]) -> str:
    """JSON's spelling of what Python and JavaScript allow: single quotes, bare keys, `True` and a last comma."""
    if token["end"]:
        return '"' + _IN_A_STRING.sub(lambda found: _REQUOTED.get(found[0], found[0]), token["text"]) + '"'
    if word := token["word"]:
        return _WORDS.get(word, word) if token["key"] is None else f'"{word}"'
    return token[0] if token["quote"] else " "


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if value is not members[key] and to_json(value) != to_json(members[key]):
                raise ValueError(f"the key {key[:100]!r} comes twice, with different values")
            if isinstance(value, Rounded):
                members[key] = value
    return members


def _fraction(text: str) -> float:
    number = float(text)
    if len(text) <= EXACT_DIGITS and "e" not in text and "E" not in text:
        return number
    with suppress(ArithmeticError):  # an exponent beyond even a Decimal
        if Decimal(text) == Decimal(repr(number)):
            return number
    return Rounded(number)


def _constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


# Not strict, so a string may hold a bare line break.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_members, parse_float=_fraction, parse_constant=_constant)
