"""A write's arguments, pinned down so that they have the same values in any process."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from agentloop.core.effects import ValidatedCall
from agentloop.core.journal import Form, Pinned
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.toolkit.identity import UNSET, identify, is_equal
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.shown import shown
from agentloop.toolkit.snapshots import CHANGED, restored, snapshot
from agentloop.toolkit.tools import Tool

Values = dict[str, Any]


def read_write(tool: Tool[..., Any], call: CallRecord, written: Any) -> tuple[ValidatedCall, Pinned | None]:
    """With an entry, if it has just been pinned. Raises `Invalid`, or whatever the user's validators do."""
    shape = tool.signature.shape
    if not call.identity:  # in format 1, what had been approved or started was stored in full
        is_shown = call.intents or (call.approvals and tool.fingerprint in call.approvals[-1].versions)
        return _pin(tool, call, written, shape.parse(call.in_full) if is_shown else shape.convert(written))
    written, asked = as_meant(call, written), call.approvals[-1] if call.approvals and not call.intents else None
    if asked and tool.fingerprint not in asked.versions:
        return pin_anew(tool, call, written)  # a deploy has changed the tool, and its approvers are asked again
    values = restored(fresh := shape.convert(written), _stored(call, written))
    is_same_version = not asked or asked.asked.fingerprint == tool.fingerprint
    if is_same_version and not call.intents and _is_mixed(tool, call, written, fresh, values):
        if any(each.is_void for each in call.approvals):  # asking a third time would be no better
            raise Invalid(CHANGED)
        return pin_anew(tool, call, written)
    in_full = _in_full(tool, written, values)
    if asked and in_full != call.in_full:
        now, before = from_json(in_full), from_json(call.in_full)
        # Something could not be set back, or the other version of a rolling deploy lacks it. They are asked again.
        if not is_equal(now, before) if is_same_version else _has_more(now, before):
            return pin_anew(tool, call, written)
    return ValidatedCall(call, values, in_full), None


def as_meant(call: CallRecord, written: Any) -> Any:
    """A model's null may be forced on it, and stands for "left out". An approver's stands for itself."""
    return with_nulls(written, json_or_text(call.arguments)) if call.was_edited else written


def with_nulls(data: Any, passed: Any) -> Any:
    if isinstance(data, dict) and isinstance(passed, dict):
        nulls = {key: None for key, member in passed.items() if member is None and key not in data}
        return {key: with_nulls(member, passed.get(key)) for key, member in data.items()} | nulls
    if isinstance(data, list) and isinstance(passed, list) and len(data) == len(passed):
        return list(map(with_nulls, data, passed))
    return data


def is_as_it_ran(tool: Tool[..., Any], write: ValidatedCall, written: Any) -> bool:
    """Secrets and private attributes are in no snapshot, so they may have come out otherwise."""
    return (
        identify(tool.name, tool.signature, as_meant(write.call, written), write.values)[2:] == write.call.identity[2:]
    )


def _is_mixed(tool: Tool[..., Any], call: CallRecord, written: Any, fresh: Values, values: Values) -> bool:
    """Whether more than generated values have been set back, and stand beside other hidden values or unset fields."""
    if not call.identity[2:] or all(values[name] is each for name, each in fresh.items()):
        return False
    stored, then = _stored(call, written), call.identity[2]
    if to_json(snapshot(restored(fresh, stored, _generated(tool, written, fresh)))) == to_json(snapshot(values)):
        return False
    # What two validations in a row disagree on, such as a salt, says nothing.
    again = restored(tool.signature.shape.convert(written), stored)
    now, also = (_parts(identify(tool.name, tool.signature, written, each)[-1]) for each in (values, again))
    before = _parts(then)
    return any(before.get(path) != part == also.get(path) for path, part in now.items())


def _generated(tool: Tool[..., Any], written: Any, values: Values) -> set[str]:
    """Where factories make something new each time. Any other looks up a default, on which other values may rest."""

    def made(each: Values) -> dict[str, str]:
        return next((form.unsent for form in identify(tool.name, tool.signature, written, each)[2:]), {})

    first = made(values)
    second = made(tool.signature.shape.convert(written)) if first.keys() - {UNSET} else first
    return {path for path in first if first[path] != second.get(path)}


def _parts(form: Form) -> dict[str, str]:
    return {"": form.digest, UNSET: ""} | form.sent | form.unsent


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
    """What was generated for the call stays as it is in the snapshot `before`, or in its pin."""
    values = tool.signature.shape.convert(written)
    made = _generated(tool, written, values)
    if before is None:
        before, made = _stored(call, {}), made & {path for form in call.identity[2:] for path in form.unsent}
    values = restored(values, before, made)
    return _pin(tool, call, written, values)


def _has_more(now: Any, before: Any) -> bool:
    if isinstance(now, dict) and isinstance(before, dict):
        return any(key not in before or _has_more(member, before[key]) for key, member in now.items())
    return isinstance(now, list) and isinstance(before, list) and any(map(_has_more, now, before))


def _stored(call: CallRecord, written: Any) -> Any:
    return from_json(call.pinned) if call.pinned else written


def _in_full(tool: Tool[..., Any], written: Any, values: dict[str, Any]) -> str:
    return to_json(shown(tool, values, written)).decode()
