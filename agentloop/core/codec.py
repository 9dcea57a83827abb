"""The stored form of a journal's entries. Changing what they mean takes a new `FORMAT`, and older ones are read."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, SchemaSerializer

from agentloop.core.errors import StoreError
from agentloop.core.journal import Entry

FORMAT = 3


@cache
def _codec() -> TypeAdapter[Sequence[Entry]]:
    return TypeAdapter(list[Annotated[Entry, Field(discriminator="kind")]])


@cache
def _encoder(kind: Any) -> Callable[[Entry], bytes]:
    """Fields that have their default are left out, so a default is part of the format. Limits are always whole."""
    adapter: TypeAdapter[Any] = TypeAdapter(list[kind], config=ConfigDict(ser_json_inf_nan="strings"))
    if "limits" in (fields := kind.__dataclass_fields__):
        return lambda entry: adapter.dump_json([entry])[1:-1]
    dump = SchemaSerializer(_enums_as_text(adapter.core_schema), CoreConfig(ser_json_inf_nan="strings")).to_json
    opening = b'{"kind":"%b",' % str(fields["kind"].default).encode()
    return lambda entry: opening + dump([entry], exclude_defaults=True)[2:-1]


def _enums_as_text(schema: Any) -> Any:
    """Ours are strings already, and pydantic would run Python code to find the value of each."""
    if type(schema) is dict:
        parts = {key: _enums_as_text(each) for key, each in schema.items()}
        return parts | {"type": "str"} if schema.get("type") == "enum" else parts
    return [*map(_enums_as_text, schema)] if type(schema) is list else schema


def encode(entries: Sequence[Entry]) -> bytes:
    """One commit's entries, as a JSON array."""
    return b"[%b]" % b",".join([_encoder(type(entry))(entry) for entry in entries])  # type: ignore[arg-type]


def decode(commits: Sequence[bytes]) -> list[Entry]:
    try:
        return [entry for commit in commits for entry in _codec().validate_json(commit)]
    except ValidationError as error:
        if unknown := [each["ctx"]["tag"] for each in error.errors() if each["type"] == "union_tag_invalid"]:
            raise StoreError(
                f"This journal has a {unknown[0][:40]!r} entry, from a newer release. Upgrade agentloop."
            ) from None
        # The cause would quote the conversation.
        raise StoreError("This conversation's journal is damaged. Restore the store from a backup.") from None
