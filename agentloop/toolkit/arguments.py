"""A write's arguments pinned down, as JSON that gives the same values in any process."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from agentloop.toolkit.identity import is_equal
from agentloop.toolkit.shapes import Invalid, filled
from agentloop.toolkit.signatures import ANYTHING, Signature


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


def restored(signature: Signature, stored: str, sent: str) -> dict[str, Any]:
    """The values of pinned arguments. Another version of the tool may have added defaults that this one lacks."""
    shape = signature.shape
    try:
        values: dict[str, Any] = shape.parse(stored)
    except Invalid:
        written = shape.read(sent)
        own = from_json(pinned(signature, shape.convert(written), written, defaults=True))
        values = shape.parse(to_json(_overlaid(own, from_json(stored))).decode())
    return values


def unfilled(edited: Any, shown: Any, written: Any) -> Any:
    """`edited`, less what `pinned` had added to `written` and the approver has left as it was `shown`."""
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(written, dict):
        return {
            key: unfilled(member, shown.get(key), written.get(key))
            for key, member in edited.items()
            if key in written or key not in shown or shown[key] != member
        }
    if all(isinstance(each, list) and len(each) == len(edited) for each in (edited, shown, written)):
        return list(map(unfilled, edited, shown, written))
    return edited


def _overlaid(own: Any, stored: Any) -> Any:
    """The keys of `own`, with the values of `stored`."""
    if isinstance(own, dict) and isinstance(stored, dict):
        return {key: _overlaid(member, stored.get(key, member)) for key, member in own.items()}
    if isinstance(own, list) and isinstance(stored, list) and len(own) == len(stored):
        return list(map(_overlaid, own, stored))
    return stored
