"""A write's arguments as a record: what identifies them, and what pins them down."""

from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from agentloop.toolkit.canonical import canonical
from agentloop.toolkit.shapes import filled
from agentloop.toolkit.signatures import ANYTHING, Signature


def identity(signature: Signature, values: dict[str, Any], written: dict[str, Any]) -> Any:
    """Equal for the same write, whatever a factory made for it."""
    made = _made(signature, written)
    return canonical({name: value for name, value in values.items() if name not in made or not value}, written)


def pinned(signature: Signature, values: dict[str, Any], written: dict[str, Any]) -> str:
    """What was written, with defaults and what factories made: JSON that gives these very values in any process."""
    keys = {name: field.alias or name for name, field in signature.fields.items()}
    made = _made(signature, written)
    # A default may not read back, as a secret does not. Then only what was made is added.
    for lean in (False, True):
        members = {keys[name]: values[name] for name in keys if not lean or name in made or keys[name] in written}
        with suppress(ValueError):
            dump = ANYTHING.dump_python(members, mode="json", by_alias=True, round_trip=True, exclude_defaults=lean)
            if (whole := filled(written, dump)) == written:
                break
            if signature.shape.parse(text := to_json(whole).decode()) == values:
                return text
    return to_json(written).decode()


def _made(signature: Signature, written: dict[str, Any]) -> set[str]:
    return {name for name, field in signature.fields.items() if field.default_factory and field.alias not in written}
