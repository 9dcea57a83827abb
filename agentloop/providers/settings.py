"""What a user adds to a model's requests, checked once."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentloop.core.errors import ConfigError
from agentloop.core.model import Price
from agentloop.providers.codec import Json

# Types of tool that a vendor defines but leaves to the caller. Nobody would answer their calls.
_RUN_BY_THE_CALLER = (
    r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer|browser|wait)(_.*)?"
)
_FRAMING = ("content-length", "content-type", "transfer-encoding")


class Settings:
    def __init__(
        self, fields: Json, headers: Mapping[str, str] | None, tools: Sequence[Mapping[str, Any]], timeout: float | None
    ) -> None:
        self.fields = fields  # the effort is among them
        self.headers, self.server_tools, self.timeout = _headers(headers), _server_tools(tools), _timeout(timeout)


def merged(base: Json, extra: Json) -> Json:
    """Objects are merged at every depth, lists are joined, and any other value of `extra` wins."""
    if base.keys().isdisjoint(extra):
        return base | extra
    result = dict(base)
    for key, value in extra.items():
        match result.get(key), value:
            case dict() as old, dict():
                result[key] = merged(old, value)
            case list() as old, list():
                result[key] = [*old, *(item for item in value if item not in old)]
            case _:
                result[key] = value
    return result


def check_basics(provider: str, name: object, max_tokens: object, price: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"The model has no name. Give the vendor's name for it, as in '{provider}:NAME'.")
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
        raise ConfigError(f"max_tokens must be a whole number above zero, or None, not {max_tokens!r}.")
    if price is not None and not isinstance(price, Price):
        raise ConfigError("price must be a Price, such as Price(input=2.0, output=10.0), or None.")


def checked_effort(effort: object, path: str) -> Json:
    """The fields that hold it at a dotted path."""
    if not isinstance(effort, str) or not effort.isalpha():
        raise ConfigError(f"effort is the vendor's word for a level, such as 'low' or 'high', not {effort!r}.")
    key, _, rest = path.partition(".")
    return {key: checked_effort(effort, rest) if rest else effort}


def checked_fields(fields: Mapping[str, Any] | None, reserved: Iterable[str]) -> Json:
    copy = _json_object({} if fields is None else fields, "fields")
    for path in reserved:
        if _sets(copy, path):
            raise ConfigError(
                f"fields= may not set {path!r}, which the loop or its budget depends on. Take it out. "
                "The output cap is max_tokens=, a vendor's own tools are server_tools=, and the rest is set on Agent."
            )
    return copy


def _headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise ConfigError(f"headers must be a dict of names and values, not a {type(headers).__name__}.")
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name.lower() in _FRAMING:
            raise ConfigError(f"headers= can't set a header named {name!r}. Take it out.")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ConfigError(f"The value of the header {name} must be one line of ASCII text.")
    return {name: value.strip() for name, value in (headers or {}).items()}


def _server_tools(tools: Sequence[Mapping[str, Any]]) -> list[Json]:
    if not isinstance(tools, list | tuple):
        raise ConfigError("server_tools must be a list of the vendor's own tool definitions, each a dict.")
    copies = [_json_object(tool, "Each of server_tools") for tool in tools]
    for tool in copies:
        if tool.get("type") == "mcp" and tool.get("require_approval") != "never":
            raise ConfigError(
                "Nobody would answer the vendor's requests to approve MCP calls. If the server only reads, set "
                '"require_approval": "never". Else connect to it with agentloop\'s own MCP support.'
            )
        if _is_left_to_the_caller(tool):
            raise ConfigError(
                f"The vendor does not run the tool {tool.get('name') or tool.get('type')!r} itself. "
                "Write it with @tool, and pass it to Agent in tools=."
            )
    return copies


def _timeout(timeout: float | None) -> float | None:
    if timeout is not None and (type(timeout) not in (int, float) or not 0 < timeout < math.inf):
        raise ConfigError(f"timeout must be a number of seconds above zero, or None, not {timeout!r}.")
    return timeout


def _is_left_to_the_caller(tool: Json) -> bool:
    if tool.get("type") == "shell":
        return "container" not in str(tool.get("environment"))
    is_own = "input_schema" in tool or tool.get("execution") == "client"
    return is_own or re.fullmatch(_RUN_BY_THE_CALLER, str(tool.get("type"))) is not None


def _json_object(value: object, what: str) -> Json:
    """A copy, so that a later change to the caller's own can't reach a request."""
    if not isinstance(value, Mapping):
        raise ConfigError(f"{what} must be a dict, not a {type(value).__name__}.")
    try:
        return dict(json.loads(json.dumps(dict(value), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{what} must hold only JSON values: {error}.") from None


def _sets(value: object, path: str) -> bool:
    """Whether merging `value` would change what is at `path`, be it by replacing an object above it."""
    if not path or not isinstance(value, dict):
        return True
    key, _, rest = path.partition(".")
    return key in value and _sets(value[key], rest)
