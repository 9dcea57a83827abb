"""A write's arguments as a record: what identifies them, and what pins them down."""

from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from agentloop.toolkit.canonical import WHOLE, canonical
from agentloop.toolkit.shapes import filled
from agentloop.toolkit.signatures import ANYTHING, Signature


def identity(signature: Signature, values: dict[str, Any], written: dict[str, Any]) -> Any:
    """Equal for the same write, whatever a factory or a validator made up for it."""
    made = _made(signature, written)
    first, second = (
        canonical({name: value for name, value in each.items() if name not in made or not value}, written)
        for each in (values, signature.shape.convert(written))
    )
    return first if first == second else canonical(written, None)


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


def pinned(signature: Signature, values: dict[str, Any], written: dict[str, Any]) -> str:
    """What was written, with defaults and what factories made: JSON that gives these very values in any process."""
    keys = {name: field.alias or name for name, field in signature.fields.items()}
    made = _made(signature, written)
    # A default may not read back, as a secret does not. Then only what was made is added.
    for lean in (False, True):
        members = {keys[name]: values[name] for name in keys if not lean or name in made or keys[name] in written}
        with suppress(ValueError):
            dump = ANYTHING.dump_python(
                members, mode="json", by_alias=True, round_trip=True, exclude_defaults=lean, warnings=False
            )
            if (whole := filled(written, dump)) == written:
                break
            text = to_json(whole).decode()
            if canonical(signature.shape.parse(text), WHOLE) == canonical(values, WHOLE):
                return text
    return to_json(written).decode()


def _made(signature: Signature, written: dict[str, Any]) -> set[str]:
    return {name for name, field in signature.fields.items() if field.default_factory and field.alias not in written}
