"""Random types, each of which can make valid values and JSON that is not valid for it."""

import dataclasses
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, Field, create_model
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

NUMBERS = count()
Colour = Enum("Colour", {"RED": "red", "BLUE": "Blue"})
Level = Enum("Level", {"LOW": 1, "HIGH": 2})


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Sample(NamedTuple):
    value: Any
    sparse: Any  # its JSON, with defaults left out
    full: Any  # its JSON where every key is required, and null stands for one that is left out


class Kind(NamedTuple):
    annotation: Any
    good: Callable[[], Sample]
    bad: Callable[[], Any]  # never null
    nullable: bool = False


SCALARS = [
    (str, ["", 'é"\\😀', "null"], [1.5, True, []]),
    (int, [0, -7, 2**70], [True, "1,200", 1.5]),
    (float, [0.5, -2.0, 1e300], [True, "1.5 kg"]),
    (bool, [True, False], [1, "yes"]),
    (Annotated[int, Field(ge=1, lt=10, multiple_of=3)], [3, 9], [0, 12, 4]),
    (Annotated[str, Field(min_length=2, max_length=3)], ["ab", "abc"], ["a", "abcd"]),
    (Annotated[str, Field(pattern=r"^[A-Z]\d$")], ["A1"], ["a1", "A12"]),
    (Annotated[str, Field(pattern=r"\bis\b")], ["it is so"], ["this"]),
    (Annotated[Decimal, Field(gt=0, decimal_places=2)], [Decimal("12345678901234567890.10")], ["0", "1.005", -1]),
    (Decimal, [Decimal("-0.1"), Decimal(3)], ["NaN", "one", True]),
    (date, [date(2027, 1, 2)], ["2027-02-30", 86400]),
    (datetime, [datetime(2027, 1, 2, 3, 4), datetime(2027, 1, 2, 3, 4, 5, 6, UTC)], ["soon", 0]),
    (AwareDatetime, [datetime(2027, 1, 2, tzinfo=UTC)], ["2027-01-02T03:04:05"]),
    (time, [time(9, 30)], ["25:00"]),
    (timedelta, [timedelta(hours=-1), timedelta(days=2, seconds=0.5)], ["a while"]),
    (UUID, [UUID(int=7)], ["7"]),
    (Colour, list(Colour), ["green", 1]),
    (Level, list(Level), [3, True, "3"]),
    (Literal["a", "A", 5], ["a", "A", 5], ["b", "6"]),
    (int | str, [1, "1"], [True, 1.5]),
    (set[int], [set(), {1, 2}], [["one"]]),
    (Tree, [Tree(label="a", children=[Tree(label="b")])], [{"label": "a", "children": [{}]}]),
]


def kind(rng, depth):
    return rng.choice(MAKERS)(rng, depth - 1) if depth and rng.random() < 0.75 else scalar(rng)


def scalar(rng):
    annotation, values, wrong = rng.choice(SCALARS)

    def good():
        value = rng.choice(values)
        return Sample(value, to_jsonable_python(value), to_jsonable_python(value))

    return Kind(annotation, good, lambda: rng.choice(wrong))


def gathered(samples, build=list, as_json=list):
    return Sample(*(make([each[part] for each in samples]) for part, make in enumerate((build, as_json, as_json))))


def optional(rng, depth):
    inner = kind(rng, depth)
    return Kind(inner.annotation | None, lambda: rng.choice([inner.good(), Sample(None, None, None)]), inner.bad, True)


def listed(rng, depth):
    inner = kind(rng, depth)
    return Kind(
        Annotated[list[inner.annotation], Field(min_length=2, max_length=3)],
        lambda: gathered([inner.good() for _ in range(rng.randint(2, 3))]),
        lambda: rng.choice([[inner.good().sparse, inner.bad()], [inner.good().sparse] * rng.choice([1, 4])]),
    )


def paired(rng, depth):
    first, second = kind(rng, depth), kind(rng, depth)
    return Kind(
        tuple[first.annotation, second.annotation],
        lambda: gathered([first.good(), second.good()], tuple),
        lambda: [first.good().sparse, *rng.choice([[], [second.bad()]])],
    )


def mapped(rng, depth):
    inner = kind(rng, depth)

    def keyed(members):
        return dict(zip(("type", "é"), members, strict=True))

    return Kind(
        dict[str, inner.annotation],
        lambda: gathered([inner.good(), inner.good()], keyed, keyed),
        lambda: {"key": inner.bad()},
    )


def record(rng, depth, tag=None):
    """A model, a dataclass or a TypedDict. Its first field is required, and some fields are named like keywords."""
    style, title = "model" if tag else rng.choice(["model", "dataclass", "dict"]), f"Record{next(NUMBERS)}"
    names = rng.sample(["z", "a", "type", "required", "description", "items", "default"], rng.randint(1, 3))
    kinds = {name: kind(rng, depth) for name in names}
    keys = {name: f"{name}-alias" if style == "model" and rng.random() < 0.3 else name for name in names}
    defaults = {name: kinds[name].good() for name in names[1:] if rng.random() < 0.6}
    cls = _class(style, title, kinds, keys, defaults, tag)
    tagged = {"tag": tag} if tag else {}

    def good():
        given = {name: kinds[name].good() for name in names if name not in defaults or rng.random() < 0.5}
        absent = {keys[name]: each.full if kinds[name].nullable else None for name, each in defaults.items()}
        parts = [{keys[name]: each[part] for name, each in given.items()} for part in range(3)]
        value = cls.model_construct(**parts[0]) if style == "model" else cls(**parts[0])
        return Sample(value, parts[1] | tagged, absent | parts[2] | tagged)

    def bad():
        written, name = good().sparse, rng.choice(names)
        lacking = {key: member for key, member in written.items() if key != keys[names[0]]}
        return rng.choice([written | {keys[name]: kinds[name].bad()}, written | {"stray": 1}, lacking])

    return Kind(cls, good, bad)


def _class(style, title, kinds, keys, defaults, tag):
    hints = {name: each.annotation for name, each in kinds.items()}
    if style == "dict":
        return TypedDict(title, {name: NotRequired[hint] if name in defaults else hint for name, hint in hints.items()})
    if style == "dataclass":
        made = {
            name: dataclasses.field(default_factory=lambda each=each: each.value) for name, each in defaults.items()
        }
        fields = [(name, hint, made.get(name, dataclasses.field())) for name, hint in hints.items()]
        return dataclasses.make_dataclass(title, fields, kw_only=True)
    fields = {
        name: (hint, Field(defaults[name].value if name in defaults else ..., alias=keys[name], description="Words."))
        for name, hint in hints.items()
    }
    return create_model(title, **fields, **({"tag": (Literal[tag], tag)} if tag else {}))


def union(rng, depth):
    one, other = record(rng, depth, "one"), record(rng, depth, "other")
    return Kind(
        Annotated[one.annotation | other.annotation, Field(discriminator="tag")],
        lambda: rng.choice([one, other]).good(),
        lambda: one.good().sparse | {"tag": "neither"},
    )


MAKERS = [optional, listed, paired, mapped, record, record, record, union]
