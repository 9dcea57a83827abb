"""The part of JSON Schema that each vendor's constrained decoding takes, and its limits, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

SubsetName = Literal["anthropic", "openai", "openai-tuned", "gemini", "portable"]


@dataclass(frozen=True, eq=False)
class Subset:
    wires: tuple[str, ...]  # on which it has a strict mode
    bounds: Mapping[str, float]  # the numeric keywords that it takes, each with its largest value
    formats: tuple[str, ...]
    bad_pattern: str  # finds what it can't take in a pattern
    defaults: bool = True  # takes the `default` keyword
    optional: bool = True  # if not, every property is required, and null stands for one that is left out
    recursion: bool = True
    required_recursion: bool = True  # takes a cycle on which no property is optional
    boolean_enums: bool = True
    ref_siblings: bool = True  # takes a description beside a `$ref`
    free_form: bool = False  # takes dicts, and values of any type
    tuples: bool = False
    any_key: bool = True  # takes any name for a tool's argument
    per_schema: Mapping[str, int] = field(default_factory=dict)
    per_request: Mapping[str, int] = field(default_factory=dict)


# A grammar matches a whole string, knows only ASCII classes, and spells a repeat out. So a pattern is sent only if it
# is anchored, and has no lookaround, flag, named class, escape with a meaning of its own, or repeat of three digits.
_INTRICATE = r"^(?!\^.*\$$)|\(\?(?!:)|\[:|\\[^\WdsS]|\{[\d,]*\d{3}"
# `duration` is left out: as a grammar, it has no negative or fractional values.
_FORMATS = ("date-time", "time", "date", "email", "hostname", "ipv4", "ipv6", "uuid")
_RANGE = dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), inf)

_OPENAI = Subset(
    wires=("openai", "openai-chat"),
    bounds=_RANGE | {"multipleOf": inf, "minItems": inf, "maxItems": inf},
    formats=_FORMATS,
    bad_pattern=_INTRICATE,
    defaults=False,
    optional=False,
    ref_siblings=False,
    per_schema={
        "properties": 5_000,
        "levels of nesting": 10,
        "enum values": 1_000,
        "characters in names and values": 120_000,
        "characters in long enums": 15_000,
    },
)

SUBSETS: dict[str, Subset] = {
    "anthropic": Subset(
        wires=("anthropic",),
        bounds={"minItems": 1},
        formats=(*_FORMATS, "uri"),
        bad_pattern=_INTRICATE,
        recursion=False,
        any_key=False,
        per_request={"strict tools": 20, "optional parameters": 24, "unions": 16},
    ),
    "openai": _OPENAI,
    "openai-tuned": replace(_OPENAI, bounds={}, formats=(), bad_pattern="^"),
    "gemini": Subset(
        wires=("gemini",),
        bounds={"minimum": inf, "maximum": inf, "minItems": 100, "maxItems": 100},
        formats=("date-time", "time", "date"),
        bad_pattern="^",
        defaults=False,
        required_recursion=False,
        boolean_enums=False,
        ref_siblings=False,
        free_form=True,
        tuples=True,
    ),
    # For any other server. It has no strict mode to ask for, but may well turn the schema into a grammar.
    "portable": Subset(
        wires=(),
        bounds=_RANGE | {"minItems": 100, "maxItems": 100},
        formats=("date-time", "time", "date", "uuid"),
        bad_pattern=_INTRICATE + r"|\\|\(\?|[*+?}]\?|.\$.|[^\[]\^",
        free_form=True,
        tuples=True,
    ),
}
