"""Text and JSON made fit to store and to send."""

import re
from hashlib import sha256
from typing import Any

from pydantic_core import from_json, to_json

from agentloop.core.journal import Status

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NOTE_TAG = re.compile(r"<(?=\s*+/?\s*+runtime_note)", re.IGNORECASE)


def clean(text: str) -> str:
    """Replace NULs and lone surrogates, which databases and UTF-8 refuse."""
    return _UNSTORABLE.sub("\ufffd", text)


def capped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [cut: {len(text) - limit} more characters]"


def digest(*parts: object) -> str:
    return sha256(to_json(parts)).hexdigest()[:32]


def quoted(text: str) -> str:
    """Someone's words, unable to pass for the runtime's."""
    return _NOTE_TAG.sub("&lt;", text) if "<" in text else text


def note(text: str) -> str:
    return f"<runtime_note>{quoted(text)}</runtime_note>"


def envelope(status: Status, *, data: str | None = None, error: str = "", hint: str = "") -> str:
    """A call's result as the model reads it. `data` is JSON already."""
    shown = status if status in (Status.OK, Status.NEEDS_INFO, Status.WAITING) else Status.ERROR
    members = [f'"status":"{shown}"']
    if data is not None and data != "null":
        members.append(f'"data":{data}')
    members += [f'"{key}":{to_json(text).decode()}' for key, text in (("error", error), ("hint", hint)) if text]
    return "{" + ",".join(members) + "}"


def json_or_text(text: str) -> Any:
    """What a model wrote as arguments: parsed if it is JSON."""
    try:
        return from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return text
