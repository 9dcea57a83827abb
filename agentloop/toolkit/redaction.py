"""Finds personal data in text and puts a marker in its place."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

Kind = Literal["email", "phone", "card"]

_EMAIL = re.compile(r"(?<![\w.%+'-])[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+")
_GAP = r"[ \u00a0\u202f.\u2010-\u2013-]"
# No group is possessive, as early releases of Python 3.11 match those wrongly.
_DIGIT_GROUPS = re.compile(rf"(?<!\d)\d{{3,}}(?:{_GAP}\d{{3,}})*")
_CARD = re.compile(r"[2-6]\d{12,18}")
# A phone number must look like one: bare digits, dates and amounts are more often something else.
_PHONE = re.compile(
    rf"""(?=[+(\d])(?<![\w+])(?<!\d\.)(?<!\w-)(?:
        \+\d(?:{_GAP}?\(?\d\)?){{7,14}}
      | (?:1{_GAP}?)?\(\d{{2,5}}\){_GAP}?\d{{3,4}}{_GAP}?\d{{3,4}}
      | (?:1{_GAP})?\d{{3}}{_GAP}\d{{3}}{_GAP}\d{{4}}
      | (?!\d\d[.-]\d\d[.-]\d{{4}})0[1-9](?:(?:{_GAP}|/)?\d){{8,10}}
    )(?!\d)""",
    re.VERBOSE,
)
_BARE_PHONE = re.compile(r"[\d\s()+./-]{7,25}")
_PHONE_FIELD = re.compile(r"phone|mobile|msisdn|(?<![a-z])(?:tel|fax|cell)(?![a-z])", re.IGNORECASE)


class Redactor:
    def __init__(self, kinds: Sequence[Kind], patterns: Sequence[re.Pattern[str]]) -> None:
        built_in: dict[Kind, Callable[[str], str]] = {
            "email": partial(_EMAIL.sub, "[email]"),
            "card": partial(_DIGIT_GROUPS.sub, _without_cards),
            "phone": partial(_PHONE.sub, "[phone]"),
        }
        self._steps = [partial(pattern.sub, "[redacted]") for pattern in patterns] + [
            step for kind, step in built_in.items() if kind in kinds
        ]
        self._phones = "phone" in kinds

    def __bool__(self) -> bool:
        return bool(self._steps)

    def __call__(self, text: str, field: str = "") -> str:
        """`field` is the key that the text stands under, which can mark bare digits as a phone number."""
        if self._phones and _BARE_PHONE.fullmatch(text) and _PHONE_FIELD.search(field):
            return "[phone]"
        for step in self._steps:
            text = step(text)
        return text


def _without_cards(match: re.Match[str]) -> str:
    """A card number may have other numbers right beside it, so each run of neighbouring groups is tried."""
    if len(match[0]) < 13:
        return match[0]
    parts = re.split(r"(\D)", match[0])
    for start in range(0, len(parts), 2):
        for end in range(min(start + 9, len(parts)), start, -2):
            digits = "".join(parts[start:end:2])
            if _CARD.fullmatch(digits) and _passes_luhn(digits):
                parts[start:end] = ["[card]"] + [""] * (end - start - 1)
                break
    return "".join(parts)


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
