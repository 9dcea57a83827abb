"""From what a person types to the result of a waiting call, by the type that its tool promised."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from agentloop.agent import Config
from agentloop.core.text import json_or_text

YES_NO = {"y": True, "yes": True, "n": False, "no": False}


def promised(config: Config, name: str) -> TypeAdapter[Any] | None:
    """`config` is of the agent that has the conversation, whose tools come first."""
    tools = (*config.tools.values(), *config.all_tools)
    return next((tool.signature.promises for tool in tools if tool.name == name), None)


def read_result(typed: str, kind: TypeAdapter[Any] | None, *, prefers_text: bool) -> Any:
    """The first reading that fits, so that 12 is text for `Later[str]` and a number for `Later[int]`."""
    data = json_or_text(typed) if typed else None
    readings = [typed, data] if prefers_text else [data, typed]
    for reading in (*readings, YES_NO.get(typed.lower(), data)) if typed else ():
        with suppress(ValidationError):
            if kind:
                kind.validate_json(json.dumps(reading), strict=True, by_name=True)
            return reading
    return data  # `complete` says what is wrong with it


def form_of(kind: TypeAdapter[Any] | None) -> str:
    """What to type, in brief, such as {"reference": string}. Blank where any text will do."""
    try:
        schema = kind.json_schema() if kind else {}
    except PydanticUserError:
        return ""
    if fields := schema.get("properties"):
        return "{" + ", ".join(f'"{name}": {_words(each) or "…"}' for name, each in fields.items()) + "}"
    return "" if (words := _words(schema)) == "string" else words


def _words(schema: dict[str, Any]) -> str:
    return " | ".join(_options(schema))


def _options(schema: dict[str, Any]) -> Iterator[str]:
    if "enum" in schema:
        yield from (json.dumps(each, ensure_ascii=False) for each in schema["enum"])
    elif kind := schema.get("format") or schema.get("type"):
        yield str(kind)
    for each in schema.get("anyOf", ()):
        yield from _options(each)
