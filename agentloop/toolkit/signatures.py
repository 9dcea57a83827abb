"""What a Python function's signature and docstring say about a tool."""

import inspect
import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Schema
from agentloop.toolkit.context import Context, Later
from agentloop.toolkit.shapes import SchemaErrors, Shape, no_schema, shape_of_schema, shape_of_type

ANYTHING: TypeAdapter[Any] = TypeAdapter(Any, config=ConfigDict(defer_build=True))


@dataclass(frozen=True, slots=True)
class Callback:
    """A user's function that takes, by name, `ctx` and whichever of a call's arguments it wants."""

    function: Callable[..., Any]
    context: str | None  # the parameter that takes the Context
    names: tuple[str, ...] | None  # None for all
    bound: Collection[str] = ()  # by a partial

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Collection[str], what: str) -> "Callback":
        context, named, takes_all = _parameters(function, what)
        for parameter in named:
            if parameter.name not in arguments and parameter.default is parameter.empty:
                raise ConfigError(
                    f"{what} takes {parameter.name!r}, which is not one of the tool's arguments. "
                    f"{suggest(parameter.name, [*arguments, 'ctx'])}"
                )
        names = None if takes_all else tuple(parameter.name for parameter in named)
        is_async_object = inspect.iscoroutinefunction(type(function).__call__)
        return cls(function.__call__ if is_async_object else function, context, names, _bound(function))  # type: ignore[operator]

    def takes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        names = arguments if self.names is None else self.names
        return {name: arguments[name] for name in names if name in arguments and name not in self.bound}

    def keywords(self, ctx: Context[Any], arguments: dict[str, Any]) -> dict[str, Any]:
        given = self.takes(arguments)
        return given | {self.context: ctx} if self.context else given


class Signature:
    """Annotations are resolved when an agent is built, so they may name types that are defined further down."""

    def __init__(self, function: Callable[..., Any], name: str, schema: Schema | None) -> None:
        self._function, self._what = function, f"Tool {name!r}"
        self.raw_schema = schema  # as it was given
        runs = (function, type(function).__call__)
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in runs):
            raise ConfigError(f"{self._what} is a generator. Return its result instead of yielding it.")
        self.fields: dict[str, FieldInfo] = {}  # by parameter, once there is a `shape` made from annotations
        _, self._parameters, takes_all = _parameters(function, self._what)
        if schema is None:
            if takes_all:
                raise ConfigError(f"{self._what} takes **kwargs. Name each argument, or pass schema=.")
            for parameter in self._parameters:
                if parameter.annotation is parameter.empty:
                    raise ConfigError(
                        f"{self._what} has no annotation for {parameter.name!r}. Write `{parameter.name}: TYPE`."
                    )

    @property
    def names(self) -> list[str]:
        if self.raw_schema is not None:
            return list(self.shape.schema.get("properties", ()))
        return [parameter.name for parameter in self._parameters]

    @cached_property
    def description(self) -> str:
        return str(self._docstring.description or "").strip()

    @cached_property
    def shape(self) -> Shape:
        """Its `parse` gives the function's keyword arguments."""
        if self.raw_schema is not None:
            return shape_of_schema(self.raw_schema, self._what)
        hints = {parameter.name: self._resolve(parameter.annotation, parameter.name) for parameter in self._parameters}
        described = {parameter.arg_name: parameter.description for parameter in self._docstring.params}
        # Aliases let an argument have any name, even one that BaseModel uses.
        fields: dict[str, Any] = {}
        for index, parameter in enumerate(self._parameters):
            hint = hints[parameter.name]
            base, *extras = get_args(hint) if get_origin(hint) is Annotated else (hint,)
            text = " ".join(dict.fromkeys(filter(None, [described.get(parameter.name), *_texts(hint)])))
            words: dict[str, Any] = {"description": text} if text else {}
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field_{index}"] = Annotated[base, Field(alias=parameter.name, **words), *extras], default
        try:
            model = create_model("Arguments", __config__={"extra": "forbid"}, **fields)
            shape = shape_of_type(TypeAdapter(model))
        except SchemaErrors as error:
            raise no_schema(self._what, hints, error) from None
        self.fields = dict(zip(hints, model.model_fields.values(), strict=True))
        return Shape(shape.schema, lambda data: dict(zip(hints, vars(shape.convert(data)).values(), strict=True)))

    @cached_property
    def returns(self) -> TypeAdapter[Any]:
        """The declared type decides what is dumped, so what it excludes or lacks stays inside the tool."""
        return _adapter([each for each in self._results if not _is_later(each)])

    @cached_property
    def promises(self) -> TypeAdapter[Any] | None:
        """The `T` of a declared `Later[T]`."""
        kinds = [(*get_args(each), Any)[0] for each in self._results if _is_later(each)]
        return _adapter(kinds) if kinds else None

    @cached_property
    def _results(self) -> tuple[Any, ...]:
        """The declared type or, if that is a union with `Later`, its members."""
        annotation = _signature(self._function).return_annotation
        try:
            hint = Any if annotation is inspect.Signature.empty else self._resolve(annotation, "its result")
        except (ConfigError, *SchemaErrors):
            if re.search(r"\bLater\b", str(annotation)):  # no completion could be checked
                raise
            return ()
        return (
            get_args(hint)
            if get_origin(hint) in (Union, UnionType) and any(map(_is_later, get_args(hint)))
            else (hint,)
        )

    @cached_property
    def _docstring(self) -> Any:
        import docstring_parser

        return docstring_parser.parse(_doc(self._function) or "")

    def _resolve(self, annotation: Any, name: str) -> Any:
        try:
            return _resolved(annotation, self._function)
        except NameError as error:
            raise ConfigError(
                f"{self._what} can't resolve the annotation of {name!r}: {error}. Define the type at module level."
            ) from None


def is_unbound(function: Any) -> bool:
    """Whether this is a method that still waits for its `self`."""
    return inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") == "self"


def name_of(function: Any) -> str:
    if name := getattr(function, "__name__", ""):
        return str(name)
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def _is_later(hint: Any) -> bool:
    return (get_origin(hint) or hint) is Later


def _adapter(kinds: list[Any]) -> TypeAdapter[Any]:
    if not kinds or Any in kinds:
        return ANYTHING
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(reduce(operator.or_, kinds))
    except SchemaErrors:
        return ANYTHING
    return adapter if adapter.pydantic_complete else ANYTHING


def _doc(function: Any) -> str | None:
    if isinstance(function, partial) and not vars(function).get("__doc__"):
        return _doc(function.func)
    # An object with a docstring of its own, such as a wrapper's, is described by that and not by its class.
    own = getattr(function, "__dict__", {}).get("__doc__") or _innermost(function).__doc__
    return inspect.cleandoc(own) if own else inspect.getdoc(inspect.unwrap(function))


def _innermost(function: Any) -> Any:
    """The code that runs in the end."""
    if isinstance(function, partial):
        return _innermost(function.func)
    if (inner := inspect.unwrap(function)) is not function:
        return _innermost(inner)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def _bound(function: Any) -> set[str]:
    """What a partial has bound is the server's choice, and must not become the model's."""
    return {*function.keywords, *_bound(function.func)} if isinstance(function, partial) else set()


def _signature(function: Any) -> inspect.Signature:
    """After `update_wrapper`, a partial would show the parameters that it has bound."""
    is_partial = isinstance(function, partial)
    return inspect.signature(partial(function.func, *function.args, **function.keywords) if is_partial else function)


def _texts(hint: Any) -> list[str]:
    """The plain text, or `Doc`, in `Annotated`: also in an optional's, or in that of a list's items."""
    texts = (getattr(extra, "documentation", extra) for extra in getattr(hint, "__metadata__", ()))
    inner = (text for member in get_args(hint) for text in _texts(member))
    return [*inner, *(text for text in texts if isinstance(text, str))]


def _parameters(function: Callable[..., Any], what: str) -> tuple[str | None, list[inspect.Parameter], bool]:
    """The name of the Context parameter, the other named ones, and whether there is a `**`."""
    bound = _bound(function)
    context, named, takes_all = None, [], False
    for parameter in list(_signature(function).parameters.values())[is_unbound(function) :]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise ConfigError(f"{what} is called with keywords, so {parameter.name!r} can't be positional.")
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_all = True
        elif _is_context(parameter, function):
            context = parameter.name
        elif parameter.name not in bound:
            named.append(parameter)
    return context, named, takes_all


def _is_context(parameter: inspect.Parameter, function: Callable[..., Any]) -> bool:
    if parameter.name == "ctx":
        return True
    try:
        return _means_context(_resolved(parameter.annotation, function))
    except (NameError, TypeError):  # should it turn out to be one after all, it has no schema
        return str(parameter.annotation).partition("[")[0].rpartition(".")[2] == "Context"


def _means_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(_means_context, get_args(hint)))
    return (get_origin(hint) or hint) is Context


def _resolved(annotation: Any, function: Callable[..., Any]) -> Any:
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    scope = getattr(_innermost(function), "__globals__", {})
    return get_type_hints(holder, scope, scope, include_extras=True)["it"]
