"""An agent's answer: from the model's text to the output type, and to and from the journal."""

from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from agentloop.core.errors import ConfigError, InvalidInput
from agentloop.core.model import Schema
from agentloop.core.text import clean
from agentloop.toolkit.revisions import revised
from agentloop.toolkit.shapes import Invalid, SchemaErrors, filled, no_schema, read_json, shape_of_type


class TextOutput:
    schema: Schema | None = None
    kind: Any = str
    wrapped = False  # the schema holds the answer as {"value": ...}

    def parse(self, text: str) -> tuple[Any, str]:
        """The value, and its stored form. Raises `Invalid`."""
        return text, text

    def store(self, value: Any, draft: str | None = None) -> str:
        """The stored form of an output that a person gave, which may be the `draft` that they were shown."""
        if not isinstance(value, str):
            raise InvalidInput(f"This agent's output is text, not a {type(value).__name__}.")
        return clean(value)

    def load(self, stored: str) -> Any:
        return stored

    def unwrap(self, partial: Any) -> Any:
        """The answer's own part of the JSON written so far, or None."""
        return None


class _Fresh(str):
    """A stored form that hands its value to the first reader, who then need not run the validators again."""

    values: list[tuple[Any, bytes]]  # each with its dump, which tells whether a check has changed it since


class TypedOutput(TextOutput):
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self._shape = shape_of_type(self._adapter)
            # Vendors only take an object with named properties at the root.
            self.wrapped = "properties" not in self._shape.schema
            if self.wrapped:
                self._shape = shape_of_type(TypeAdapter(create_model("Output", value=(kind, ...))))
        except SchemaErrors as error:
            raise no_schema("The output type", {"": kind}, error) from None
        self.schema = self._shape.schema

    def parse(self, text: str) -> tuple[Any, str]:
        written = read_json(text)
        if not self.wrapped or isinstance(written, dict):
            return self._accept(written)
        try:
            return self._accept({"value": written})
        except Invalid:
            if not (isinstance(written, str) and written.lstrip().startswith("{")):
                raise
        return self._accept(written)  # the wrapper too is inside the string

    def store(self, value: Any, draft: str | None = None) -> str:
        with suppress(ConfigError):
            if draft is not None and type(shown := self.load(draft)) is type(value) and shown == value:
                return draft
        try:
            written = to_jsonable_python(value, by_alias=True, round_trip=True, serialize_unknown=True)
            if written == value:  # plain data, as from a form, gets the same checks as the model's
                return self._keep(self._revise(read_json(to_json(self._wrap(written)).decode()), draft))[1]
            return self._stored_object(value, written)
        except ValidationError as error:
            raise InvalidInput(f"This is not a valid output. {Invalid.of_pydantic(error)}") from None
        except (Invalid, PydanticSerializationError) as error:
            raise InvalidInput(f"This is not a valid output. {error}") from None

    def load(self, stored: str) -> Any:
        if isinstance(stored, _Fresh) and stored.values:
            value, dump = stored.values.pop()
            if dump == to_json(self._dump(value)):
                return value
        try:
            return self._validate(stored)
        except ValidationError:
            raise ConfigError(
                "The stored answer does not fit this agent's output type. "
                "Read it with the type that it was made with, or see it in `history`."
            ) from None

    def unwrap(self, partial: Any) -> Any:
        if isinstance(partial, dict):
            return partial.get("value") if self.wrapped else partial
        return partial if self.wrapped else None

    def _accept(self, written: Any) -> tuple[Any, str]:
        return self._keep(self._shape.conform(written))

    def _wrap(self, data: Any) -> Any:
        return {"value": data} if self.wrapped else data

    def _revise(self, written: Any, draft: str | None) -> Any:
        with suppress(ConfigError):  # the draft may be of a type that has changed since
            if draft is not None:
                shown = to_jsonable_python(self.load(draft), fallback=str)
                return revised(written, self._wrap(shown), self._wrap(read_json(draft)), self._shape.schema)
        return self._shape.conform(written)

    def _keep(self, data: Any) -> tuple[Any, str]:
        """What was written is what is stored, since a dump may mask or convert. Only made values are added to it."""
        parsed = self._shape.convert(data)
        value, data = (parsed.value, data["value"]) if self.wrapped else (parsed, data)
        dump = self._dump(value)
        if (whole := filled(data, dump)) != data:
            with suppress(ValidationError):
                data = whole if self._validate(to_json(whole).decode()) == value else data
        stored = _Fresh(to_json(data).decode())
        stored.values = [(value, to_json(dump))]
        return value, stored

    def _stored_object(self, value: Any, written: Any) -> str:
        """An instance may have been changed since it was validated, so it must prove that it reads back."""
        validated = self._adapter.validate_python(value, by_name=True)
        by_name = self._adapter.dump_json(validated, by_alias=False, round_trip=True, warnings=False).decode()
        for stored in (to_json(filled(written, self._dump(validated))).decode(), by_name):
            with suppress(ValidationError):
                if self._validate(stored) == validated:
                    return stored
        self._validate(by_name)  # names the fault, if there is one
        raise Invalid("It would read back as another value, as a secret or a converted field does. Pass plain data.")

    def _validate(self, stored: str) -> Any:
        return self._adapter.validate_json(stored, by_name=True)

    def _dump(self, value: Any) -> Any:
        with suppress(ValueError):  # bytes that are not text, or a serializer that fails
            return self._adapter.dump_python(
                value, mode="json", by_alias=True, round_trip=True, exclude_defaults=True, warnings=False
            )
        return repr(value)


def output_of(kind: Any) -> TextOutput:
    if kind is str:
        return TextOutput()
    if isinstance(kind, dict | str):
        raise ConfigError(
            f"output= takes a type, such as a pydantic model or list[int], and not a {type(kind).__name__}."
        )
    try:
        hash(kind)
    except TypeError:  # an annotation may hold anything
        return TypedOutput(kind)
    return _cached(kind, repr(kind))


@lru_cache(maxsize=128)
def _cached(kind: Hashable, spelling: str) -> TypedOutput:
    """Unions are equal in any order, and `spelling` tells them apart."""
    return TypedOutput(kind)
