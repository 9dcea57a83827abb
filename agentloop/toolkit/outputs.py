"""An agent's answer: from the model's text to the output type, and to and from the journal."""

from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import PydanticSerializationError, to_json

from agentloop.core.errors import ConfigError, InvalidInput
from agentloop.core.model import Schema
from agentloop.core.text import clean
from agentloop.toolkit.shapes import SchemaErrors, no_schema, shape_of_type


class TextOutput:
    schema: Schema | None = None

    def parse(self, text: str) -> tuple[Any, str]:
        """The value, and its stored form. Raises `Invalid`."""
        return text, text

    def store(self, value: Any) -> str:
        """The stored form of an output that a person gave."""
        if not isinstance(value, str):
            raise InvalidInput(f"This agent's output is text, not a {type(value).__name__}.")
        return clean(value)

    def load(self, stored: str) -> Any:
        return stored

    def unwrap(self, partial: Any) -> Any:
        """The answer's own part of the JSON written so far."""
        return partial


class TypedOutput(TextOutput):
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self._shape = shape_of_type(self._adapter)
            # Vendors only take an object with named properties at the root.
            self._wrapped = "properties" not in self._shape.schema
            if self._wrapped:
                self._shape = shape_of_type(TypeAdapter(create_model("Output", value=(kind, ...))))
        except SchemaErrors as error:
            raise no_schema("The output type", {"": kind}, error) from None
        self.schema = self._shape.schema

    def parse(self, text: str) -> tuple[Any, str]:
        data = self._shape.read(text)
        parsed = self._shape.convert(data)
        value, written = (parsed.value, data["value"]) if self._wrapped else (parsed, data)
        return value, self._stored(value, to_json(written))

    def store(self, value: Any) -> str:
        try:
            validated = self._adapter.validate_python(value)
            stored = self._stored(validated, to_json(value, by_alias=True))
            self._adapter.validate_json(stored)  # an instance may have been changed since it was validated
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise InvalidInput(f"This is not a valid output. {faults}") from None
        return stored

    def load(self, stored: str) -> Any:
        try:
            return self._adapter.validate_json(stored)
        except ValidationError:
            raise ConfigError(
                "The stored answer does not fit this agent's output type. "
                "Read it with the type that it was made with, or see it in `history`."
            ) from None

    def unwrap(self, partial: Any) -> Any:
        return partial.get("value") if self._wrapped and isinstance(partial, dict) else partial

    def _stored(self, value: Any, written: bytes) -> str:
        """The dump keeps what factories made, but is used only if it reads back equal: it may mask or convert."""
        try:
            dump = self._adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
            return (dump if self._adapter.validate_json(dump) == value else written).decode()
        except (ValidationError, PydanticSerializationError):
            return written.decode()


def output_of(kind: Any) -> TextOutput:
    if kind is str:
        return TextOutput()
    return _cached(kind) if isinstance(kind, type) else TypedOutput(kind)


_cached = lru_cache(maxsize=128)(TypedOutput)
