"""A write's arguments pinned down, as JSON that gives the same values in any process."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from agentloop.core.effects import ValidatedCall
from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Pinned
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.toolkit.identity import identify, is_equal
from agentloop.toolkit.shapes import Invalid, filled
from agentloop.toolkit.signatures import ANYTHING, Signature
from agentloop.toolkit.tools import Tool


def read_write(tool: Tool[..., Any], call: CallRecord) -> tuple[ValidatedCall, Pinned | None]:
    """With the entry that pins it, the first time. Raises `Invalid`, or whatever the user's validators do."""
    signature, sent = tool.signature, call.arguments.strip() or "{}"
    # What was approved or started is what runs.
    is_shown = call.intents or (call.approvals and tool.fingerprint in call.approvals[-1].versions)
    stored, written = call.in_full if is_shown else call.pinned, signature.shape.read(sent)
    values = _restored(signature, stored, sent) if stored else signature.shape.convert(written)
    write = ValidatedCall(
        call, values, stored if is_shown and stored else pinned(signature, values, written, defaults=True)
    )
    if call.identity:
        return write, None
    identity = identify(tool.name, signature, written, values)
    return write, Pinned(call.id, identity, pinned(signature, values, written, defaults=False))


def pin_stored(tool: Tool[..., Any], call: CallRecord) -> Pinned:
    """The writes of format 1 were stored with no identity."""
    with suppress(Exception):  # today's tool may not take its arguments
        if pin := read_write(tool, call)[1]:
            return pin
    return Pinned(call.id, identify(tool.name, tool.signature, json_or_text(call.arguments)), "")


def edit_of(call: CallRecord, arguments: Mapping[str, Any]) -> tuple[str, str] | None:
    """An approver's arguments: whole, and less what was only filled in for them. None if they change nothing."""
    try:
        whole = to_json(arguments).decode()
    except ValueError as fault:
        raise InvalidInput(f"These arguments are not JSON data, so nothing was decided. {fault}") from None
    given, shown, written = json_or_text(whole), json_or_text(call.in_full), json_or_text(call.arguments)
    lean = _unfilled(given, shown, written)
    return None if is_equal(given, shown) or is_equal(lean, written) else (whole, to_json(lean).decode())


def read_edit(tool: Tool[..., Any], call: CallRecord, whole: str, lean: str) -> tuple[ValidatedCall, Pinned]:
    signature = tool.signature
    try:
        given, sent = signature.shape.read(whole), signature.shape.read(lean)
        values = signature.shape.convert(given)
    except Exception as fault:
        words = fault if isinstance(fault, Invalid) else f"Validating them raised {type(fault).__name__}."
        raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {words}") from fault
    write = ValidatedCall(call, values, pinned(signature, values, given, defaults=True))
    return write, Pinned(call.id, identify(tool.name, signature, sent, values), whole)


def pinned(signature: Signature, values: dict[str, Any], written: dict[str, Any], *, defaults: bool) -> str:
    """What was written, with what factories and validators made and, if asked for, the defaults."""
    keys = {name: field.alias or name for name, field in signature.fields.items()}
    members = {
        key: values[name]
        for name, key in keys.items()
        if defaults or key in written or signature.fields[name].default_factory
    }
    with suppress(ValueError):
        dump = ANYTHING.dump_python(
            members, mode="json", by_alias=True, round_trip=True, exclude_defaults=not defaults, warnings=False
        )
        text = to_json(whole := filled(written, dump)).decode()
        if whole == written or is_equal(signature.shape.parse(text), values):
            return text
    # A default may not read back, as a secret does not.
    return pinned(signature, values, written, defaults=False) if defaults else to_json(written).decode()


def _restored(signature: Signature, stored: str, sent: str) -> dict[str, Any]:
    """The values of pinned arguments. Another version of the tool may have added defaults that this one lacks."""
    shape = signature.shape
    try:
        values: dict[str, Any] = shape.parse(stored)
    except Invalid:
        written = shape.read(sent)
        own = from_json(pinned(signature, shape.convert(written), written, defaults=True))
        values = shape.parse(to_json(_overlaid(own, from_json(stored))).decode())
    return values


def _unfilled(edited: Any, shown: Any, written: Any) -> Any:
    """`edited`, less what `pinned` had added to `written` and the approver has left as it was `shown`."""
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(written, dict):
        return {
            key: _unfilled(member, shown.get(key), written.get(key))
            for key, member in edited.items()
            if key in written or key not in shown or shown[key] != member
        }
    if all(isinstance(each, list) and len(each) == len(edited) for each in (edited, shown, written)):
        return list(map(_unfilled, edited, shown, written))
    return edited


def _overlaid(own: Any, stored: Any) -> Any:
    """The keys of `own`, with the values of `stored`."""
    if isinstance(own, dict) and isinstance(stored, dict):
        return {key: _overlaid(member, stored.get(key, member)) for key, member in own.items()}
    if isinstance(own, list) and isinstance(stored, list) and len(own) == len(stored):
        return list(map(_overlaid, own, stored))
    return stored
