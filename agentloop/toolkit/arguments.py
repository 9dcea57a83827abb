"""A write's arguments, pinned down so that they have the same values in any process."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from agentloop.core.effects import ValidatedCall
from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Pinned
from agentloop.core.repeats import is_same_write
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.toolkit.conform import conform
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


class Edit(NamedTuple):
    write: ValidatedCall
    pin: Pinned
    arguments: str  # as if the model had sent them
    is_as_given: bool  # if not, a validator has made other values of them, which the approver has yet to see


def edited(call: CallRecord, arguments: Mapping[str, Any]) -> Any:
    """An approver's arguments as JSON data, or None if they change nothing."""
    try:
        given = json_or_text(to_json(arguments).decode())
    except ValueError as fault:
        raise InvalidInput(f"These arguments are not JSON data, so nothing was decided. {fault}") from None
    shown, written = json_or_text(call.in_full), json_or_text(call.arguments)
    return None if is_equal(given, shown) or is_equal(_as_sent(given, shown, written), written) else given


def read_edit(tool: Tool[..., Any], call: CallRecord, given: Any) -> Edit:
    """What the approver left as it was shown is read as the model sent it, unless that gives other values."""
    edits, faults = [], []
    for arguments in (_as_sent(given, json_or_text(call.in_full), json_or_text(call.arguments)), given):
        try:
            written = tool.signature.shape.conform(arguments, decode=False)
            write, pin = _pin_anew(tool, call, written)
        except Exception as fault:
            faults.append(fault)
            continue
        shown = from_json(write.in_full)
        meant = filled(conform(given, tool.signature.shape.schema, decode=False)[0], shown)
        forms = (identify(tool.name, tool.signature, each, write.values)[:2] for each in (meant, shown))
        edits.append(Edit(write, pin, to_json(arguments).decode(), is_same_write(*forms)))
        if edits[-1].is_as_given:
            return edits[-1]
    if edits:
        return edits[0]
    words = faults[0] if isinstance(faults[0], Invalid) else f"Validating them raised {type(faults[0]).__name__}."
    raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {words}") from faults[0]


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
    """The values that will run. What no snapshot holds, such as a secret, is shown as it was written."""
    members = {key_of(name, field): values[name] for name, field in tool.signature.fields.items()}
    return to_json(filled(snapshot(members, to_show=True), written)).decode()


def _as_sent(edited: Any, shown: Any, written: Any) -> Any:
    """`edited`, with what was left as it was `shown` taken back to how it was `written`, or left out."""
    if edited == shown and written is not None:
        return written
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(written, dict):
        return {
            key: _as_sent(member, shown.get(key), written.get(key))
            for key, member in edited.items()
            if key in written or key not in shown or shown[key] != member
        }
    if all(isinstance(each, list) and len(each) == len(edited) for each in (edited, shown, written)):
        return list(map(_as_sent, edited, shown, written))
    return edited
