"""What a tool, check or hook is given, and how it speaks back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Generic

from pydantic_core import core_schema
from typing_extensions import TypeVar

from agentloop.core.budget import Limits
from agentloop.core.outcomes import Call

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)
Result_co = TypeVar("Result_co", covariant=True, default=Any)


class _ServerOnly:
    """Leaves whatever holds it with no JSON Schema, so that it can never be something that a model writes."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(Context)


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps_co]):
    """The server's side of a call. The model can neither see nor set any of it."""

    deps: Annotated[Deps_co, _ServerOnly] = field(repr=False)
    owner: str | None = None
    conversation: str = ""
    roles: tuple[str, ...] = ()
    remaining: Limits = field(default_factory=Limits)
    idempotency_key: str = ""  # set for a write, and for its `reconcile`
    call: str = ""  # the id of the call, for `complete`
    approvers: tuple[str, ...] = ()  # who has approved the write
    # Tells whoever watches the run, the customer included, what a tool is doing. Safe to call from any thread.
    progress: Callable[[str], None] = field(default=lambda text: None, repr=False, compare=False)


@dataclass(frozen=True)
class Later(Generic[Result_co]):
    """From a tool: the call has started, and `complete` will give its result. A read may ask the owner for it."""

    expires: timedelta = timedelta(hours=24)
    ask_owner: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.expires, timedelta):
            raise TypeError("Later(expires=) takes a timedelta, such as timedelta(days=3).")


class ToolError(Exception):
    """Tells the model that a call failed, and that nothing took effect."""

    def __init__(self, message: str, *, hint: str = "", data: Any = None) -> None:
        super().__init__(message)
        self.hint, self.data = hint or "", data


class NeedsInfo(Exception):
    """Tells the model what to find out first. Nothing took effect."""

    def __init__(self, hint: str) -> None:
        super().__init__(hint)


class HandOff(Exception):
    """Asks for a person. Nothing took effect. `why` is for staff, and `say` for the customer."""

    def __init__(self, why: str, *, say: str = "") -> None:
        super().__init__(why)
        self.say = say or ""


@dataclass(frozen=True, slots=True)
class Happened:
    """From `reconcile`: the write took effect, with this result."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class Absent:
    """From `reconcile`: the write did not take effect, and no longer can."""


class Hook:
    """Watches a run, or stops part of it by raising. Override what you need, as sync or async methods."""

    def on_message(self, ctx: Context[Any], text: str) -> Any:
        """Before a message is stored. `HandOff` gives it to a person; any other error goes to the caller.

        Text that it returns replaces the message.
        """

    def on_call(self, ctx: Context[Any], call: Call) -> Any:
        """With a call's other checks, so perhaps more than once. Raising stops the call as a `check` would."""

    def on_result(self, ctx: Context[Any], call: Call) -> Any:
        """After a tool has run. It only watches: an error is logged."""

    def on_answer(self, ctx: Context[Any], output: Any) -> Any:
        """Before an answer is accepted. `ToolError` sends it back to the model; `HandOff` keeps it as a draft."""
