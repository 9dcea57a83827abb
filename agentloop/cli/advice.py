"""Ways in which a valid definition can still mislead a model, or trust it with too much."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentloop.core.model import Prefix, Schema, ToolSpec
from agentloop.evals.wants import branches

MOST_TOOLS = 20
FEWEST_WORDS = 5
DEEPEST = 3  # objects within objects, the root included
_IDENTITY = re.compile(
    r"(current|caller|my)?(user|customer|owner|tenant|account|org|organi[sz]ation|session)id|(current|caller)user"
    r"|apikey|(access|auth|bearer|session)token|password|idempotencykey|isadmin"
)


@dataclass(frozen=True)
class Advice:
    subject: str
    rule: str
    message: str


class _Field(NamedTuple):
    path: str
    depth: int  # how many objects hold it
    schema: Any
    offered: list[Schema]


def advise(prefix: Prefix, output: str) -> list[Advice]:
    """`output` is what to call the output type."""
    found = []
    if len(prefix.tools) > MOST_TOOLS:
        message = (
            f"There are {len(prefix.tools)}. Keep to {MOST_TOOLS}: merge some, or move rare ones to deferred_tools=."
        )
        found.append(Advice("(tools)", "many_tools", message))
    for spec in (*prefix.tools, *prefix.deferred):
        found += [Advice(spec.name, *each) for each in (*_on_tool(spec), *_on_schema(spec.schema))]
    return found + [Advice(output, *each) for each in _on_schema(prefix.output or {})]


def _on_tool(spec: ToolSpec) -> Iterator[tuple[str, str]]:
    # Scripts without spaces pack a word into a character or two.
    words = len(re.findall(r"[\u0e00-\u0eff\u2e80-\u9fff]{1,2}|\S+", spec.description))
    if words < FEWEST_WORDS:
        fault = f"Its description has only {words} word{'s' * (words > 1)}." if words else "It has no description."
        yield "description", f"{fault} Say what it does, when to use it and what it returns."
    fields = list(_fields(spec.schema))
    if bare := [field.path for field in fields if field.depth == 1 and _is_bare(field)]:
        yield "argument_description", f"No description for {', '.join(bare)}. Give the form or the unit, under Args:."
    for field in fields:
        if _IDENTITY.fullmatch(re.sub(r"[_-]", "", field.path.rpartition(".")[2].lower())):
            yield "identity", f"The model can put anything in {field.path}. If it is the caller's, take it from ctx."


def _on_schema(schema: Schema) -> Iterator[tuple[str, str]]:
    fields = list(_fields(schema))
    if (deepest := max(fields, key=lambda field: field.depth, default=None)) and deepest.depth > DEEPEST:
        yield "nesting", f"{deepest.path} is {deepest.depth} objects deep. Flatten it to {DEEPEST} or fewer."
    for field in fields:
        spellings = defaultdict(list)
        for member in dict.fromkeys(_choices(field.offered)):
            spellings[member.casefold()].append(repr(member))
        for alike in (alike for alike in spellings.values() if len(alike) > 1):
            yield "enum_case", f"In {field.path}, {' and '.join(alike)} differ only by case, which models mix up."


def _choices(offered: list[Schema]) -> list[str]:
    return [member for each in offered for member in each.get("enum", [each.get("const")]) if isinstance(member, str)]


def _is_bare(field: _Field) -> bool:
    """Free text or a number, with nothing to say what goes in it. A list's members go by the list's description."""
    is_described = any(isinstance(each, dict) and each.get("description") for each in (field.schema, *field.offered))
    is_free = any(
        each.get("type") not in ("null", "boolean") and each.keys().isdisjoint(("enum", "const", "properties"))
        for each in field.offered
        if each.get("format", "decimal") == "decimal"
    )
    return is_free and not is_described and not field.path.endswith("[]")


def _fields(root: Schema) -> Iterator[_Field]:
    """Every place for a value. A definition that is used again is entered again only where it lies deeper."""
    waiting: deque[tuple[str, int, Any, frozenset[int]]] = deque([("", 0, root, frozenset())])
    deepest: dict[int, int] = {}
    while waiting:
        path, depth, schema, above = waiting.popleft()
        offered = branches(schema, root)
        if path:
            yield _Field(path, depth, schema, offered)
        for each in offered:
            if id(each) in above or deepest.get(id(each), -1) >= depth:
                continue
            deepest[id(each)], inside = depth, above | {id(each)}
            for name, member in each.get("properties", {}).items():
                waiting.append((f"{path}.{name}" if path else name, depth + 1, member, inside))
            members = [each.get("items"), each.get("additionalProperties"), *each.get("prefixItems", ())]
            waiting.extend((f"{path}[]", depth, member, inside) for member in members if isinstance(member, dict))
