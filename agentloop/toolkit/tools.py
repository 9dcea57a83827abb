"""`@tool`: a function that a model may call, with what the loop must know to call it safely."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import PydanticUserError
from pydantic_core import to_json

from agentloop.core.approvers import Staff
from agentloop.core.errors import ConfigError, suggest
from agentloop.core.journal import Approver
from agentloop.core.model import ToolSpec
from agentloop.core.rules import ToolTraits
from agentloop.core.text import clean, digest
from agentloop.toolkit.context import Later
from agentloop.toolkit.dumps import Dump, dump, listed
from agentloop.toolkit.shapes import Invalid, read_json
from agentloop.toolkit.signatures import Callback, Signature, is_unbound, name_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Effect = Literal["read", "write"]
# The types that mean "nothing took effect". A mapping adds the words for the model, or a function that gives them.
CleanErrors = Sequence[type[Exception]] | Mapping[type[Exception], str | Callable[[Any], str]]
_CALLBACKS = ("function", "check", "approval", "describe", "reconcile")
_ONLY_FOR_WRITES = ("approval", "describe", "idempotent", "reconcile")


class Options(TypedDict, total=False):
    name: str
    description: str
    schema: Any  # a JSON Schema or a whole definition, which an SDK may have given a type of its own
    check: Callable[..., Any]
    approval: bool | Approver | Staff | Callable[..., Any]
    describe: Callable[..., Any]
    idempotent: bool
    repeatable: bool
    reconcile: Callable[..., Any]
    clean_errors: CleanErrors
    timeout: float
    examples: Sequence[Mapping[str, Any]]
    untrusted: bool
    shown: bool


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """Made by `tool`. Calling it calls the function as it is, with none of the loop's checks."""

    function: Callable[P, R]
    effect: Effect
    name: str
    signature: Signature = field(repr=False)
    description: str | None = None
    check: Callable[..., Any] | None = None
    approval: bool | Approver | Staff | Callable[..., Any] = False
    describe: Callable[..., Any] | None = None
    idempotent: bool = False
    repeatable: bool = False
    reconcile: Callable[..., Any] | None = None
    clean_errors: CleanErrors = ()
    timeout: float | None = None
    examples: Sequence[Mapping[str, Any]] = ()
    untrusted: bool = False  # outsiders write its results
    shown: bool = False  # the customer sees its calls and their results
    agent: Any = field(default=None, repr=False)  # the set-up of the agent that it runs, on its caller's budget
    transfer: str = ""  # the agent that it hands the conversation to

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: Any = None) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: Any = None) -> Any:
        """As a method, it binds itself and the callbacks that were defined beside it."""
        unbound = {name: function for name in _CALLBACKS if is_unbound(function := getattr(self, name))}
        if instance is None or not unbound:
            return self
        return replace(self, **{name: function.__get__(instance) for name, function in unbound.items()})

    @cached_property
    def callbacks(self) -> dict[str, Callback]:
        if is_unbound(self.function):
            raise ConfigError(f"Tool {self.name!r} is a method. Take it from an instance, not from the class.")
        callbacks = {
            name: Callback.of(function, self.signature.names, f"The {name} of tool {self.name!r}")
            for name in _CALLBACKS
            if callable(function := getattr(self, name))
        }
        if not inspect.iscoroutinefunction((main := callbacks["function"]).function):
            callbacks["function"] = replace(main, function=self._run_and_dump)
        return callbacks

    def _run_and_dump(self, /, **keywords: Any) -> Any:
        """A queryset or an ORM's object reads its database as it is dumped, which must be in the tool's own thread."""
        function: Callable[..., Any] = self.function
        return self.dumped(listed(function(**keywords)))

    def dumped(self, value: Any) -> Any:
        """What the function returned, unless that is dumped already or is no result yet."""
        stays = inspect.isawaitable(value) or inspect.isasyncgen(value) or isinstance(value, Later | Dump)
        return value if stays else dump(value, self.signature.returns)

    @cached_property
    def spec(self) -> ToolSpec:
        shape = self.signature.shape
        examples = []
        for number, example in enumerate(self.examples, 1):
            try:
                examples.append(shape.conform(read_json(to_json(example).decode()), decode=False))
                shape.convert(examples[-1])
            except Invalid as fault:
                raise ConfigError(f"Example {number} of tool {self.name!r} does not fit its schema. {fault}") from None
        description = self.signature.description if self.description is None else self.description
        return ToolSpec(self.name, clean(description), shape.schema, tuple(examples))

    @cached_property
    def definition(self) -> str:
        """What the model is told about the tool, as JSON."""
        return to_json(self.spec).decode()

    @cached_property
    def fingerprint(self) -> str:
        """Of a raw schema as it was given, so that a change in how it is respelt withdraws no approval."""
        spec = replace(self.spec, schema=self.signature.raw_schema or self.spec.schema)
        return digest(self.effect, to_json(spec).decode())

    @cached_property
    def traits(self) -> ToolTraits:
        is_write, reconcilable = self.effect == "write", self.reconcile is not None
        options = bool(self.repeatable), bool(self.idempotent), reconcilable
        return ToolTraits(is_write, *options, self.fingerprint, bool(self.transfer))

    @cached_property
    def answer_schema(self) -> dict[str, Any]:
        """Of the `T` in `Later[T]`. It is empty where any answer will do, or JSON Schema can't describe the type."""
        with suppress(PydanticUserError):
            return self.signature.promises.json_schema() if self.signature.promises else {}
        return {}

    def is_same(self, other: "Tool[..., Any]") -> bool:
        """Binding a method makes a new `Tool` each time."""
        return self.fingerprint == other.fingerprint and all(
            getattr(self, each.name) == getattr(other, each.name) for each in fields(self) if each.name != "signature"
        )

    def clean_words(self, error: BaseException) -> str | None:
        """What the model is told of an error among `clean_errors`; None for any other."""
        if not isinstance(error, tuple(self.clean_errors)):
            return None
        given = self.clean_errors if isinstance(self.clean_errors, Mapping) else {}
        words = next((given[kind] for kind in type(error).__mro__ if kind in given), "")
        with suppress(Exception):  # it had no effect, whatever becomes of the words
            if text := str(words(error) if callable(words) else words).strip():
                return text
        # Its own message was not written for a model, and may hold anything.
        return f"The call failed ({type(error).__name__}) and had no effect."

    def validated(self) -> Self:
        """Raise now whatever would otherwise go wrong at the first call."""
        _ = self.callbacks, self.spec, self.signature.promises
        return self


@overload
def tool(function: Callable[P, R], /, *, effect: Effect, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(*, effect: Effect, **options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, *, effect: Effect | None = None, **options: Unpack[Options]) -> Any:
    """Make a tool of a sync or async function or method. `effect` says whether it can change anything."""
    if effect not in ("read", "write"):
        raise ConfigError(
            'A tool must state its effect: @tool(effect="read") if calling it twice is harmless, '
            'else @tool(effect="write").'
        )
    if function is None:
        return lambda function: tool(function, effect=effect, **options)
    given: dict[str, Any] = _with_definition(options)
    name = given.pop("name", None) or name_of(function)
    check_options(name, effect, given)
    return Tool(function, effect, name, Signature(function, name, given.pop("schema", None)), **given)


def _with_definition(options: Mapping[str, Any]) -> dict[str, Any]:
    """`schema=` may be a whole definition, as OpenAI, Anthropic or MCP have it. The other options come first."""
    if (schema := options.get("schema")) is None:
        return {**options}
    if not isinstance(schema, Mapping):
        raise ConfigError(
            f"schema= takes a JSON Schema or a tool's definition as a dict, not a {type(schema).__name__}."
        )
    definition = schema.get("function", schema) if schema.get("type") != "object" else {}
    if "name" not in definition or "properties" in definition:
        return {**options, "schema": dict(schema)}
    found = [definition[key] for key in ("parameters", "input_schema", "inputSchema") if key in definition]
    if not found and schema.get("type", "function") != "function":
        raise ConfigError(f"The definition of {definition['name']!r} has no JSON Schema, so it is not a function's.")
    return {
        "name": definition["name"],
        "description": definition.get("description"),
        "examples": definition.get("input_examples") or (),
        **options,
        "schema": next(filter(None, found), {"type": "object", "properties": {}}),
    }


def check_options(name: str, effect: Effect, options: Mapping[str, Any]) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise ConfigError(f"{name!r} can't name a tool. Pass name= with 1 to 64 letters, digits, '_' or '-'.")
    for option, value in options.items():
        if option not in Options.__annotations__:
            raise ConfigError(f"Tool {name!r} has no option {option!r}. {suggest(option, Options.__annotations__)}")
        if option in _ONLY_FOR_WRITES and value and effect == "read":
            raise ConfigError(f'Tool {name!r} is a read, and {option}= is for writes. Set effect="write".')
        if option in ("check", "describe", "reconcile") and value is not None and not callable(value):
            raise ConfigError(f"Tool {name!r} needs a function for {option}=.")
    approval = options.get("approval", False)
    if not (callable(approval) or isinstance(approval, Staff) or approval in (False, True, "staff", "owner")):
        raise ConfigError(f'Tool {name!r} needs True, "owner", False, Staff(...) or a function for approval=.')
    if not isinstance(options.get("shown", False), bool):
        raise ConfigError(f"Tool {name!r} needs True or False for shown=.")
    if (timeout := options.get("timeout")) is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ConfigError(f"Tool {name!r} needs a timeout above zero, in seconds.")
    if not _are_clean_errors(options.get("clean_errors", ())):
        raise ConfigError(
            f"Tool {name!r} needs a list of exception classes for clean_errors=, or a mapping from each to the words "
            "for the model, such as {ValueError: str} for the error's own."
        )


def _are_clean_errors(errors: object) -> bool:
    if isinstance(errors, Mapping) and not all(isinstance(words, str) or callable(words) for words in errors.values()):
        return False
    return isinstance(errors, Sequence | Mapping) and all(
        isinstance(kind, type) and issubclass(kind, Exception) for kind in errors
    )
