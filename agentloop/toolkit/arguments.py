"""A write's arguments, pinned down so that they have the same values in any process."""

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
from agentloop.toolkit.snapshots import key_of, restored, snapshot
from agentloop.toolkit.tools import Tool


def read_write(tool: Tool[..., Any], call: CallRecord, written: Any) -> tuple[ValidatedCall, Pinned | None]:
    """With an entry, if it has just been pinned. Raises `Invalid`, or whatever the user's validators do."""
    shape = tool.signature.shape
    if not call.identity:  # in format 1, what had been approved or started was stored in full
        is_shown = call.intents or (call.approvals and tool.fingerprint in call.approvals[-1].versions)
        return _pin(tool, call, written, shape.parse(call.in_full) if is_shown else shape.convert(written))
    if call.approvals and not call.intents and tool.fingerprint not in call.approvals[-1].versions:
        return _pin_anew(tool, call, written)  # a deploy has changed the tool, and its approvers are asked again
    values = restored(shape.convert(written), _stored(call, written))
    return ValidatedCall(call, values, _in_full(tool, written, values)), None


def is_as_it_ran(tool: Tool[..., Any], write: ValidatedCall, written: Any) -> bool:
    """Secrets and private attributes are in no snapshot, so they may have come out otherwise."""
    return identify(tool.name, tool.signature, written, write.values)[2:] == write.call.identity[2:]


def pin_stored(tool: Tool[..., Any], call: CallRecord) -> Pinned:
    """The writes of format 1 were stored with no identity."""
    with suppress(Exception):  # today's tool may not take its arguments
        if pin := read_write(tool, call, tool.signature.shape.read(call.arguments))[1]:
            return pin
    return Pinned(call.id, identify(tool.name, tool.signature, json_or_text(call.arguments)), "")


def edit_of(call: CallRecord, arguments: Mapping[str, Any]) -> str | None:
    """An approver's arguments, less what was only filled in for them. None if they change nothing."""
    try:
        given = json_or_text(to_json(arguments).decode())
    except ValueError as fault:
        raise InvalidInput(f"These arguments are not JSON data, so nothing was decided. {fault}") from None
    shown, written = json_or_text(call.in_full), json_or_text(call.arguments)
    lean = _unfilled(given, shown, written)
    return None if is_equal(given, shown) or is_equal(lean, written) else to_json(lean).decode()


def read_edit(tool: Tool[..., Any], call: CallRecord, edit: str) -> tuple[ValidatedCall, Pinned]:
    try:
        return _pin_anew(tool, call, tool.signature.shape.conform(json_or_text(edit), decode=False))
    except Exception as fault:
        words = fault if isinstance(fault, Invalid) else f"Validating them raised {type(fault).__name__}."
        raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {words}") from fault


def _pin(tool: Tool[..., Any], call: CallRecord, written: Any, values: dict[str, Any]) -> tuple[ValidatedCall, Pinned]:
    stored, sent = to_json(snapshot(values)).decode(), to_json(written).decode()
    pin = Pinned(call.id, identify(tool.name, tool.signature, written, values), "" if stored == sent else stored)
    return ValidatedCall(call, values, sent if stored == sent else _in_full(tool, written, values)), pin


def _pin_anew(tool: Tool[..., Any], call: CallRecord, written: Any) -> tuple[ValidatedCall, Pinned]:
    """What factories made for the call, such as a reference, stays as it was."""
    values = tool.signature.shape.convert(written)
    if call.pinned:
        made = [path for form in identify(tool.name, tool.signature, written, values)[2:] for path in form.unsent]
        before = {path for form in call.identity[2:] for path in form.unsent}
        values = restored(values, from_json(call.pinned), before.intersection(made))
    return _pin(tool, call, written, values)


def _stored(call: CallRecord, written: Any) -> Any:
    return from_json(call.pinned) if call.pinned else written


def _in_full(tool: Tool[..., Any], written: Any, values: dict[str, Any]) -> str:
    """What was written, with its defaults and what was generated."""
    members = {key_of(name, field): values[name] for name, field in tool.signature.fields.items()}
    return to_json(filled(written, snapshot(members, to_show=True))).decode()


def _unfilled(edited: Any, shown: Any, written: Any) -> Any:
    """`edited`, less what had been added to `written` and the approver has left as it was `shown`."""
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(written, dict):
        return {
            key: _unfilled(member, shown.get(key), written.get(key))
            for key, member in edited.items()
            if key in written or key not in shown or shown[key] != member
        }
    if all(isinstance(each, list) and len(each) == len(edited) for each in (edited, shown, written)):
        return list(map(_unfilled, edited, shown, written))
    return edited
