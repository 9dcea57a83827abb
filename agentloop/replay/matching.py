"""Whether a call means the same as a recorded one, under today's schema. None of the user's code runs to decide it."""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from agentloop.agent import Config
from agentloop.core.errors import InvalidInput, suggest
from agentloop.core.journal import Form
from agentloop.core.repeats import is_same_write
from agentloop.core.text import json_or_text
from agentloop.replay.recording import RecordedCall
from agentloop.toolkit.identity import identify
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.tools import Tool

Ignored: TypeAlias = frozenset[tuple[str, str]]  # a tool and an argument, or "output" and a field


def ignored(names: Iterable[str], config: Config) -> Ignored:
    known = {f"{tool.name}.{name}" for tool in config.all_tools for name in tool.signature.names}
    known |= {f"output.{name}" for name in (config.output.schema or {}).get("properties", ())}
    found = set()
    for name in [names] if isinstance(names, str) else names:
        if name not in known:
            raise InvalidInput(f"There is no {name!r} to ignore. Write TOOL.ARGUMENT. {suggest(str(name), known)}")
        tool, _, argument = name.partition(".")
        found.add((tool, argument))
    return frozenset(found)


def is_same_call(tool: Tool[..., Any], arguments: str, recorded: RecordedCall, ignore: Ignored) -> bool:
    if recorded.record.name != tool.name:
        return False
    try:
        now = _form(tool, arguments, ignore)
        then = now if arguments == recorded.arguments else _form(tool, recorded.arguments, ignore)
    except Invalid:
        return False
    # The same words make another write if a default that they left to the schema has changed.
    defaults = recorded.identity[1].unsent if len(recorded.identity) > 1 else {}
    kept = (path for path in defaults if (tool.name, path.split("/")[1]) not in ignore)
    return is_same_write([now], [then]) and all(now.unsent.get(path) in (None, defaults[path]) for path in kept)


def other_arguments(tool: Tool[..., Any], arguments: str, recorded: RecordedCall, ignore: Ignored) -> list[str]:
    """Those in which the two differ."""
    every = frozenset((tool.name, name) for name in tool.signature.names)
    names = (name for name in tool.signature.names if (tool.name, name) not in ignore)
    return [name for name in names if not is_same_call(tool, arguments, recorded, every - {(tool.name, name)})]


def as_written(stored: str, written: str, ignore: Ignored) -> Any:
    """A typed answer, less the fields that were generated: those that are not in what the models have `written`."""
    if not isinstance(value := json_or_text(stored), dict):
        return value
    named = (key for key in value if re.search(rf"(?<!\w){re.escape(key)}(?!\w)", written))
    return {key: value[key] for key in named if ("output", key) not in ignore}


def _form(tool: Tool[..., Any], arguments: str, ignore: Ignored) -> Form:
    written = tool.signature.shape.read(arguments)
    kept = {key: value for key, value in written.items() if (tool.name, key) not in ignore}
    return identify(tool.name, tool.signature, kept)[1]
