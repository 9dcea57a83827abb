"""What an agent is made of, checked once and shared by all of its runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from secrets import token_hex
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

from pydantic_core import to_json

from agentloop.core.budget import UNLIMITED, Budget, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError, InvalidInput, suggest
from agentloop.core.model import Choice, Prefix
from agentloop.core.rules import Rules
from agentloop.core.run import Run
from agentloop.core.sizing import FRAME, PREAMBLE, TOOL_PREAMBLE, Size, size_of_text
from agentloop.core.states import State
from agentloop.core.text import clean, digest
from agentloop.core.turns import CALL_FOUND_TOOL, Attachment
from agentloop.core.views import Attention, attention
from agentloop.providers.fallback import Route, is_down
from agentloop.stores import MemoryStore
from agentloop.stores.base import Store
from agentloop.toolkit.context import Hook
from agentloop.toolkit.files import File, attachments
from agentloop.toolkit.outputs import TextOutput
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.search import local_search
from agentloop.toolkit.tools import Tool

ToolChoice: TypeAlias = str | Tool[..., Any] | Sequence[str | Tool[..., Any]]
QUEUED_SECONDS = 60
HOOKS = ("on_message", "on_call", "on_result", "on_answer")


@runtime_checkable
class Workers(Protocol):
    """Other processes, which advance an agent's runs."""

    async def wake(self, agent: str, conversation: str) -> None:
        """See to it that one of them sweeps the conversation, once its lease is free."""


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


@dataclass(frozen=True, eq=False)
class Config:
    name: str
    routes: list[Route]  # in fallback order
    tools: Mapping[str, Tool[..., Any]]  # deferred ones too
    prefix: Prefix
    output: TextOutput
    budget: Budget | None
    policy: Policy
    store: Store
    load_deps: Callable[..., Any] | None
    context: Callable[..., Any] | None
    hooks: tuple[Hook, ...]
    methods: Mapping[str, list[Callable[..., Any]]]  # those that the hooks override, and `check_output`
    on_handoff: Callable[..., Any] | None
    on_approval: Callable[..., Any] | None
    tool_choice: ToolChoice
    parallel_calls: bool
    staffed: bool
    workers: Workers | None
    clock: Clock
    new_id: Callable[[str], str] = lambda prefix: f"{prefix}_{token_hex(10)}"

    def validated(self) -> Self:
        if not self.routes:
            raise ConfigError("The list of models is empty. Name at least one.")
        if self.workers is not None and not isinstance(self.workers, Workers):
            raise ConfigError("workers= takes agentloop.temporal.Temporal(address).")
        if self.workers and isinstance(self.store, MemoryStore):
            raise ConfigError("Workers are other processes, so they need a store that they can share: PostgreSQL.")
        self.policy.check_against(self.tools)
        self.limits(None)
        self.choice(None)
        return self

    @cached_property
    def rules(self) -> Rules:
        prefix, tools = self.prefix, self.tools
        parts = [prefix.instructions, *(tools[spec.name].definition for spec in (*prefix.tools, *prefix.search))]
        parts += [to_json(prefix.output).decode()] if prefix.output else []
        size = size_of_text("".join(parts), TOOL_PREAMBLE if len(parts) > 1 else PREAMBLE)
        # OpenAI's own search shows the model every deferred tool's name and description.
        index = "".join(spec.name + spec.description for spec in prefix.deferred)
        return Rules(
            {name: tool.traits for name, tool in tools.items()},
            tuple(route.traits for route in self.routes),
            digest(parts, [tools[spec.name].fingerprint for spec in prefix.deferred]),
            size.plus(Size(size_of_text(index, FRAME * len(prefix.deferred)).bound, 0)),
            self.staffed,
            self.parallel_calls,
            tuple(self.policy.hand_off_on),
            self.policy.approval_hours,
            self.policy.words,
        )

    def is_down(self, route: int) -> bool:
        return is_down(self.routes[route])

    def callback(self, run: Run) -> Callable[..., Any] | None:
        return self.on_handoff if run.state is State.HANDED_OFF else self.on_approval

    def attention(self, conversation: Conversation) -> Attention:
        return attention(conversation, notifies=self.callback(conversation.run) is not None)

    def is_tended(self, conversation: Conversation, *, held: bool) -> bool:
        """Whether a worker has the conversation, or it has not been queued for one for long."""
        is_queued = self.workers is not None and not conversation.run.interrupted
        return held or (is_queued and self.clock.time() - conversation.updated < QUEUED_SECONDS)

    def limits(self, budget: Budget | None) -> Limits:
        for given in (budget, self.budget):
            if not isinstance(given, Budget | None):
                raise ConfigError(f"A budget is an agentloop.Budget, not a {type(given).__name__}.")
        return self.enforceable(Limits.of(budget, self.budget, self.policy.budget))

    def enforceable(self, limits: Limits) -> Limits:
        if limits.cost == UNLIMITED:
            return limits
        for route in self.routes:
            if route.pricing is None:
                raise ConfigError(
                    f"A cost limit needs a price, and none is known for {route.model.name!r}. "
                    "Give the model one, in dollars per million tokens: price=Price(input=..., output=...)."
                )
        for tool in self.tools.values():
            if tool.agent:
                tool.agent.enforceable(limits)
        return limits

    def attach(self, files: list[File]) -> tuple[Attachment, ...]:
        """Raises `InvalidInput` unless every model could take them."""
        attached = attachments(files)
        for file, route in product(attached, self.routes):
            if file.media_type not in route.model.media_types:
                raise InvalidInput(
                    f"The model {route.model.name!r} takes no {file.media_type} files. Send text instead."
                )
        return attached

    def choice(self, given: ToolChoice | None) -> Choice:
        """A word, one tool that must be called, or a list of the tools that may be."""
        given = self.tool_choice if given is None else given
        if given == "auto":
            return Choice()
        if given == "none":
            return Choice("none")
        if not self.tools:
            raise ConfigError(f"tool_choice={given!r} needs tools, and this agent has none.")
        if given == "required":
            return Choice("required")
        if isinstance(given, str | Tool):
            return Choice("required", self._names([given]))
        return Choice("auto", self._names(given)) if given else Choice("none")

    def _names(self, tools: Iterable[str | Tool[..., Any]]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(tool.name if isinstance(tool, Tool) else tool for tool in tools))
        for name in names:
            if name not in self.tools:
                known = [*self.tools, "auto", "none", "required"]
                raise ConfigError(f"tool_choice names {name!r}, which this agent lacks. {suggest(str(name), known)}")
            if any(spec.name == name for spec in self.prefix.deferred):
                raise ConfigError(f"tool_choice names {name!r}, which is deferred. Move it to tools=.")
        return names


def offer(
    instructions: str,
    tools: Iterable[Tool[..., Any]],
    deferred: Iterable[Tool[..., Any]],
    output: TextOutput,
    policy: Policy,
) -> tuple[dict[str, Tool[..., Any]], Prefix]:
    """All of an agent's tools by name, and what opens each of its requests."""
    for group in (tools, deferred):
        if isinstance(group, Tool):
            raise ConfigError(f"Tools are given in a list. Write [{group.name}].")
    shown, hidden = list(tools), list(deferred)
    named = index_tools(shown + hidden)
    search = local_search(hidden, policy) if hidden else []
    for name in (CALL_FOUND_TOOL, *(tool.name for tool in search)):
        if name in named:
            raise ConfigError(f"The tool name {name!r} is agentloop's own. Rename the tool.")
    specs = [tuple(tool.spec for tool in group) for group in (shown, hidden, search)]
    return named | index_tools(search), Prefix(clean(instructions), specs[0], output.schema, specs[1], specs[2])


def index_tools(tools: Iterable[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
    named: dict[str, Tool[..., Any]] = {}
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ConfigError(
                f"{getattr(tool, '__name__', tool)!r} is not a tool. "
                'Decorate it with @tool(effect="read") or @tool(effect="write").'
            )
        if tool.name in named:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one, or give it name=.")
        named[tool.name] = tool.validated()
    return named


def index_hooks(hooks: Iterable[Hook]) -> dict[str, list[Callable[..., Any]]]:
    """The methods that each hook overrides. A misspelt one would guard nothing, so it is an error."""
    methods: dict[str, list[Callable[..., Any]]] = {name: [] for name in HOOKS}
    if isinstance(hooks, Hook):
        raise ConfigError("hooks= takes a list. Put the hook in one.")
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise ConfigError(f"hooks= takes instances of subclasses of agentloop.Hook, not {hook!r}.")
        for name in dir(hook):
            if name.startswith("on_") and name not in HOOKS and callable(getattr(hook, name)):
                raise ConfigError(f"{type(hook).__name__}.{name} would never be called. {suggest(name, HOOKS)}")
            if name in HOOKS and getattr(getattr(hook, name), "__func__", None) is not getattr(Hook, name):
                methods[name].append(getattr(hook, name))
    return methods
