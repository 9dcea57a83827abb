"""The seam between the loop and a model: one request, one attempt, one reply or one failure."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

from agentloop.core.turns import Reply, Tokens, Turn

Schema = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    schema: Schema  # plain JSON Schema with an object at its root
    examples: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Prefix:
    """What opens every request of one agent. It is compared by identity, so a model can encode it once."""

    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    output: Schema | None = None  # of the answer, with an object at its root; None for free text
    # A vendor with a tool search of its own is sent the deferred tools. Any other is sent `search` in their place.
    deferred: tuple[ToolSpec, ...] = ()
    search: tuple[ToolSpec, ...] = ()


@dataclass(frozen=True, slots=True)
class Choice:
    """Whether the model may, must or must not call a tool. `names` narrows it to some of them."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] = ()

    @property
    def in_words(self) -> str:
        """For a model that can't be held to it, or that ignored it."""
        names = ", ".join(self.names)
        if self.mode == "required":
            return f"Call {f'the tool {names}' if names else 'a tool'} before you answer."
        return f"For this request, use only these tools: {names}." if names else "For this request, call no tool."


ANY_CHOICE = Choice()


class Listener(Protocol):
    """Hears a reply as it streams in. If it has a `discard()`, that is called when its text proves to be thinking."""

    def text(self, delta: str) -> None: ...

    def thinking(self, delta: str) -> None: ...

    def arguments(self, index: int, name: str, delta: str) -> None:
        """More of the arguments of the reply's call number `index`."""


@dataclass(slots=True)
class Request:
    prefix: Prefix
    # Starts with user text. Holds no cut, refused or empty reply, and every call has its result.
    turns: Sequence[Turn]
    max_tokens: int
    choice: Choice = field(default_factory=Choice)
    parallel: bool = True
    # Signed or encrypted reasoning in this many leading turns is no longer valid, and must be left out.
    stale: int = 0
    listener: Listener | None = None
    # A model's scratch space. While the same dict is passed, `turns` has only grown and `stale` is unchanged.
    memo: dict[object, Any] = field(default_factory=dict)
    # With an output schema: a summary in "words", which it must not constrain, or the "answer" and no more calls.
    expects: Literal["anything", "words", "answer"] = "anything"
    seconds: float = math.inf  # until the run's deadline, which cancels the attempt


class Fault(StrEnum):
    TRANSIENT = "transient"  # worth another attempt
    PERMANENT = "permanent"  # this request is at fault
    UNAVAILABLE = "unavailable"  # every request would fail: a bad key, a spent quota, an unknown model
    BLOCKED = "blocked"  # by the vendor's policy
    OVERFLOW = "overflow"  # the input does not fit the context window
    STALE_REASONING = "stale_reasoning"  # a signature or an encrypted block was rejected


class ModelFailure(Exception):
    """An attempt gave no reply. The message is safe to store: it holds no key."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        retry_after: float | None = None,
        began: bool = False,
        tokens: Tokens | None = None,
        explained: bool = False,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.began = began  # the vendor may have billed this attempt
        self.tokens = tokens  # as far as it had reported them
        self.explained = explained  # a cause is known, and it is not the request's size


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens. Unless given, cache reads cost as `input` does, and writes a quarter more."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    search: float = 0.0  # dollars for one web search

    @property
    def write_rate(self) -> float:
        return 1.25 * self.input if self.cache_write is None else self.cache_write


class Model(Protocol):
    name: str  # as the vendor knows it
    vendor: str  # whose price list applies: "anthropic", "openai", "google", or "" for any other server
    at_list_price: bool  # false if a setting, such as a service tier, changes its rates
    origin: str  # wire, endpoint and model: equal origins can read each other's opaque blocks
    output_limit: int | None  # the most output that the model allows, where known
    context_window: int | None
    media_types: frozenset[str]  # of the files that it takes
    account: Hashable  # equal for models that go down together: the same origin and credentials
    max_tokens: int | None  # the user's own output cap
    price: Price | None  # the user's own price

    def enforces(self, choice: Choice) -> bool:
        """Whether `choice` goes to the vendor as it is. If not, a weaker one does, and the loop instructs."""

    async def complete(self, request: Request) -> Reply:
        """Make one attempt, streamed if the request has a listener. Raises only `ModelFailure`."""

    async def count_tokens(self, request: Request) -> int | None:
        """The vendor's count of the request's input, or None where it can't give one."""

    async def aclose(self) -> None: ...
