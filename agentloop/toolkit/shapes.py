"""A schema to show a model, with the checks that turn its JSON into a value."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from agentloop.core.errors import ConfigError
from agentloop.core.model import Schema
from agentloop.core.schemas import resolve
from agentloop.toolkit.conform import conform
from agentloop.toolkit.syntax import load

SchemaErrors = (PydanticUserError, PydanticUndefinedAnnotation)
FAULTS_SHOWN = 10

# Spelt without backslashes, which not every server's grammar takes.
_DECIMAL = "^-?[0-9]+([.][0-9]+)?$"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = "[0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_OFFSET = "(Z|[+-][0-9]{2}:[0-9]{2})?"
_LIMITS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_DIGITS = {"max_digits": "maxDigits", "decimal_places": "decimalPlaces"}


class Invalid(ValueError):
    """What a model wrote does not fit. The message is the exact fault, in words for the model."""

    @classmethod
    def of(cls, faults: Iterable[tuple[Iterable[str | int], str]]) -> "Invalid":
        lines = [f"{'.'.join(map(str, path)) or 'The value'}: {text}"[:500] for path, text in faults]
        more = [f"and {len(lines) - FAULTS_SHOWN} more"] if len(lines) > FAULTS_SHOWN else []
        return cls("; ".join(lines[:FAULTS_SHOWN] + more))

    @classmethod
    def of_pydantic(cls, error: ValidationError) -> "Invalid":
        return cls.of((fault["loc"], _plainly(fault["msg"])) for fault in error.errors())


def _plainly(message: str) -> str:
    """People read these too, beside a form."""
    message = re.sub(r"^(Value error|Assertion failed), ", "", message).replace("Field required", "is required")
    return re.sub(r"^\w+( input)? should\b", "must", message).replace(" after validation", "")


@dataclass(frozen=True, slots=True)
class Shape:
    schema: Schema
    convert: Callable[[Any], Any]  # checks every constraint on conforming data

    def parse(self, text: str) -> Any:
        return self.convert(self.read(text))

    def read(self, text: str) -> Any:
        """A call's arguments as they were meant: syntax, then structure. It runs none of the user's code."""
        written = read_json(text.strip() or "{}")
        is_none = written in (None, "", "null") or (written == [] and not self.schema.get("required"))
        return self.conform({} if is_none else written)

    def takes(self, written: Any) -> bool:
        """As it stands, with nothing to decode."""
        return not conform(written, self.schema, decode=False)[1]

    def conform(self, written: Any, *, decode: bool = True) -> Any:
        try:
            data, faults = conform(written, self.schema, decode=decode)
        except RecursionError:
            raise Invalid("This is nested too deeply.") from None
        if faults:
            raise Invalid.of(faults)
        return data


def read_json(text: str) -> Any:
    try:
        return load(text)
    except ValueError as error:
        raise Invalid(f"This is not valid JSON: {error}") from None


def filled(written: Any, dump: Any) -> Any:
    """`written`, with the fields that only the dump has: an id or a time that a factory or a validator made."""
    if isinstance(written, dict) and isinstance(dump, dict):
        return dump | {key: filled(member, dump.get(key)) for key, member in written.items()}
    if isinstance(written, list) and isinstance(dump, list) and len(written) == len(dump):
        return list(map(filled, written, dump))
    return written


class _LeanSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "skipped-discriminator", "non-serializable-default"}  # noqa: RUF012
    _takes_names = False  # whether the class at hand also reads its fields by their own names

    def generate_inner(self, schema: Any) -> Schema:
        """pydantic shows a field with only an `AliasPath` under its own name, and then does not read it there."""
        outer = self._takes_names
        if "config" in schema:
            self._takes_names = bool(schema["config"].get("validate_by_name"))
        try:
            shown = super().generate_inner(schema)
        finally:
            self._takes_names = outer
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not outer and not any(isinstance(way, list) and len(way) == 1 for way in alias):
            raise ConfigError(
                f"A field is read only from the AliasPath {alias}, which a JSON Schema can't show, so a model could "
                "never set it. Give it a plain alias instead, or add one with AliasChoices."
            )
        return shown

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # such a title only repeats the name, at the cost of tokens

    def generator_schema(self, schema: Any) -> Schema:
        """Its items would be checked only as the tool read them, and could be read only once."""
        return self.handle_invalid_for_json_schema(schema, "an Iterable, so use a list")

    def decimal_schema(self, schema: Any) -> Schema:
        """A string, because a JSON number passes through a float."""
        limits = {word: float(schema[key]) for key, word in _LIMITS.items() if schema.get(key) is not None}
        digits = {word: schema[key] for key, word in _DIGITS.items() if schema.get(key) is not None}
        return {"type": "string", "format": "decimal", "pattern": _DECIMAL} | limits | digits

    # The formats `date-time` and `time` demand an offset, so a model would have to invent one for a local time.

    def datetime_schema(self, schema: Any) -> Schema:
        return _clock(schema, "date-time", f"{_DATE}T{_TIME}")

    def time_schema(self, schema: Any) -> Schema:
        return _clock(schema, "time", _TIME)


def _clock(schema: Any, form: str, pattern: str) -> Schema:
    if (zone := schema.get("tz_constraint")) not in (None, "naive"):
        return {"type": "string", "format": form}
    return {"type": "string", "format": f"iso-{form}", "pattern": f"^{pattern}{'' if zone else _OFFSET}$"}


def shape_of_type(adapter: TypeAdapter[Any]) -> Shape:
    schema = adapter.json_schema(schema_generator=_LeanSchema)
    if reference := schema.pop("$ref", None):  # a recursive type; vendors want the object itself at the root
        schema |= resolve(reference, schema)
    schema.pop("title", None)

    def convert(data: Any) -> Any:
        try:
            return adapter.validate_json(to_json(data))
        except ValidationError as error:
            raise Invalid.of_pydantic(error) from None

    return Shape(schema, convert)


def shape_of_schema(schema: Schema, what: str) -> Shape:
    from agentloop.toolkit.drafts import upgraded, validator_of  # jsonschema is slow to import

    try:
        schema = upgraded(schema)
    except ValueError as error:
        raise ConfigError(f"The schema of {what} is not valid JSON Schema: {error}") from None
    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise ConfigError(f'The schema of {what} must have "type": "object" at its root.')
    validator = validator_of(schema)

    def convert(data: Any) -> Any:
        if faults := [(error.absolute_path, error.message) for error in validator.iter_errors(data)]:
            raise Invalid.of(faults)
        return data

    return Shape(schema, convert)


def no_schema(what: str, fields: Mapping[str, Any], error: Exception) -> ConfigError:
    """The error for a type that can't have a schema, naming the field at fault."""
    where = ".".join(_culprit(fields, seen=set())).strip(".")
    reason = str(error).split("\n")[0].split(". Set `")[0]
    return ConfigError(
        f"{what} has no JSON Schema{f' because of {where!r}' if where else ''}: {reason}. "
        "Use a type that pydantic can read from JSON. Pass anything else through `deps`."
    )


def _culprit(fields: Mapping[str, Any], seen: set[type]) -> list[str]:
    for name, annotation in fields.items():
        try:
            TypeAdapter(annotation).json_schema(schema_generator=_LeanSchema)
        except SchemaErrors:
            if inner := _inner_culprit(annotation, seen):
                return [name, *inner]
            if not _classes_in(annotation) & seen:
                return [name]
    return []


def _inner_culprit(annotation: Any, seen: set[type]) -> list[str]:
    for cls in _classes_in(annotation) - seen:
        if issubclass(cls, BaseModel):
            fields = {name: field.annotation for name, field in cls.model_fields.items()}
        else:
            is_record = hasattr(cls, "__dataclass_fields__") or issubclass(cls, dict | tuple)
            fields = get_type_hints(cls) if is_record else {}
        if found := _culprit(fields, seen | {cls}):
            return found
    return []


def _classes_in(annotation: Any) -> set[type]:
    return {annotation} if isinstance(annotation, type) else set().union(*map(_classes_in, get_args(annotation)))
