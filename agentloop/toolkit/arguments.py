"""A write's arguments, pinned down so that they have the same values in any process."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from agentloop.core.effects import ValidatedCall
from agentloop.core.journal import Pinned
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.toolkit.identity import identify
from agentloop.toolkit.shown import shown
from agentloop.toolkit.snapshots import restored, snapshot
from agentloop.toolkit.tools import Tool


def read_write(tool: Tool[..., Any], call: CallRecord, written: Any) -> tuple[ValidatedCall, Pinned | None]:
    """With an entry, if it has just been pinned. Raises `Invalid`, or whatever the user's validators do."""
    shape = tool.signature.shape
    if not call.identity:  # in format 1, what had been approved or started was stored in full
        is_shown = call.intents or (call.approvals and tool.fingerprint in call.approvals[-1].versions)
        return _pin(tool, call, written, shape.parse(call.in_full) if is_shown else shape.convert(written))
    if call.approvals and not call.intents and tool.fingerprint not in call.approvals[-1].versions:
        return pin_anew(tool, call, written)  # a deploy has changed the tool, and its approvers are asked again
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


def _pin(tool: Tool[..., Any], call: CallRecord, written: Any, values: dict[str, Any]) -> tuple[ValidatedCall, Pinned]:
    stored, sent = to_json(snapshot(values)).decode(), to_json(written).decode()
    pin = Pinned(call.id, identify(tool.name, tool.signature, written, values), "" if stored == sent else stored)
    return ValidatedCall(call, values, sent if stored == sent else _in_full(tool, written, values)), pin


def pin_anew(tool: Tool[..., Any], call: CallRecord, written: Any, before: Any = None) -> tuple[ValidatedCall, Pinned]:
    """What factories made for the call, such as a reference, stays as it is in the snapshot `before`, or in its pin."""
    values = tool.signature.shape.convert(written)
    made = {path for form in identify(tool.name, tool.signature, written, values)[2:] for path in form.unsent}
    if before is None:
        before, made = _stored(call, {}), made & {path for form in call.identity[2:] for path in form.unsent}
    values = restored(values, before, made)
    return _pin(tool, call, written, values)


def _stored(call: CallRecord, written: Any) -> Any:
    return from_json(call.pinned) if call.pinned else written


def _in_full(tool: Tool[..., Any], written: Any, values: dict[str, Any]) -> str:
    return to_json(shown(tool, values, written)).decode()
