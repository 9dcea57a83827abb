"""A call's result in the fewest tokens that say the same. The journal keeps the whole envelope."""

import re

from pydantic_core import from_json, to_json

from agentloop.core.text import envelope, quoted
from agentloop.core.turns import Result

# Signed reasoning and a server's counts hold only for the history as it was shown. So this is part of an agent's
# prefix, and goes up with any change to how a stored history, or a tool, is sent.
EDITION = 2

_DATA_AT = len('{"status":"ok","data":')
_RUNTIMES_WORDS = ("error", "hint", "needs_info", "waiting", "runtime_note")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_UNSPACED = re.compile(rf'(?:[^\s"]++|{_STRING.pattern})++')


def shown(result: Result) -> str:
    """A read that worked is shown as its data alone, unless that could be taken for the runtime's words.

    A write keeps its envelope, as the record that it happened. So does every result once outsiders' text has come.
    """
    content = result.content
    try:
        members = from_json(content)
        data = members["data"]
    except (ValueError, TypeError, KeyError):
        return quoted(content)
    if isinstance(data, str) and (inner := json_in(data)):
        content = envelope(**members | {"data": inner})
        text = inner
    elif isinstance(data, str):
        text = data if _is_prose(data) else ""
    else:
        text = content[_DATA_AT:-1]  # not dumped again, so that numbers keep their digits
    if members["status"] == "ok" and len(members) == 2 and not (result.is_write or result.is_exposed):
        lowered = text.lower()
        if text and not lowered.startswith('{"status"') and not any(map(lowered.__contains__, _RUNTIMES_WORDS)):
            return text
    return quoted(content)


def json_in(text: str) -> str:
    """The object or array that a tool has encoded itself, without its spaces and needless escapes."""
    if not text.lstrip().startswith(("{", "[")):
        return ""
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError:
        return ""
    text = "".join(_UNSPACED.findall(text))
    return _STRING.sub(_unescaped, text) if "\\u" in text else text


def _unescaped(string: re.Match[str]) -> str:
    return to_json(from_json(string[0])).decode() if "\\u" in string[0] else string[0]


def _is_prose(text: str) -> bool:
    """Without a brace or a tag it can spell no envelope and no note. Nor may it read as a number or another value."""
    if not text.strip() or "{" in text or "<" in text:
        return False
    try:
        from_json(text)
    except ValueError:
        return True
    return False
