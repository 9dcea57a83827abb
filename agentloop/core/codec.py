"""The stored form of a journal's entries. Changing what they mean takes a new `FORMAT`, and older ones are read."""

from collections.abc import Callable, Sequence
from functools import cache, partial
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
    schema = _plain(adapter.core_schema)
    # Only a list of a plain dataclass takes a config, so the schema is that of its items.
    items = (schema.get("schema") or schema)["items_schema"]
    schema = schema | {"schema": items} if "definitions" in schema else items
    dump = SchemaSerializer(schema, CoreConfig(ser_json_inf_nan="strings")).to_json
    return partial(dump, exclude_defaults="limits" not in kind.__dataclass_fields__)


def _plain(schema: Any) -> Any:
    """An entry's kind is always written. Our enums are strings already, so pydantic need not look up their values."""
    if type(schema) is not dict:
        return [*map(_plain, schema)] if type(schema) is list else schema
    parts = {key: _plain(each) for key, each in schema.items()}
    if schema.get("name") == "kind":
        return parts | {"schema": {"type": "str"}}
    return parts | {"type": "str"} if schema.get("type") == "enum" else parts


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
