"""A call's result as the model is shown it. The journal keeps it as the tool returned it."""

import re
from contextlib import suppress

from pydantic_core import from_json, to_json

from agentloop.core.text import envelope, quoted
from agentloop.core.turns import Result

# Signed reasoning and a server's counts hold only for the history as it was shown. So this is part of an agent's
# prefix, and goes up with any change to how a stored history, or a tool, is sent.
EDITION = 2

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_MAY_HOLD_JSON = re.compile(r'"data":"(?: |\\[nrt])*+[{\[]')
_UNSPACED = re.compile(rf'(?:[^\s"]++|{_STRING.pattern})++')


def shown(result: Result) -> str:
    """JSON that a tool has encoded itself goes into the envelope as JSON, and not as a string full of escapes."""
    content = result.content
    if _MAY_HOLD_JSON.search(content):
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            members = from_json(content)
            if inner := json_in(members["data"]):
                content = envelope(**members | {"data": inner})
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
