"""What an agent is made of, checked once and shared by all of its runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from secrets import token_hex
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

from pydantic_core import to_json

from agentloop.core.allowances import SPENDING
from agentloop.core.approvers import Need
from agentloop.core.budget import UNLIMITED, Budget, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError, InvalidInput, suggest
from agentloop.core.journal import Entry, Said, Started
from agentloop.core.model import ANY_CHOICE, Choice, Prefix
from agentloop.core.rules import Rules
from agentloop.core.run import Run
from agentloop.core.shown import EDITION
from agentloop.core.sizing import FRAME, PREAMBLE, TOOL_PREAMBLE, Size, size_of_text
from agentloop.core.text import digest
from agentloop.core.turns import Attachment
from agentloop.core.views import Attention, attention, outcome_of
from agentloop.providers.fallback import Route, is_down
from agentloop.stores import MemoryStore, figures
from agentloop.stores.base import Store
from agentloop.toolkit.context import Hook
from agentloop.toolkit.files import File, attachments
from agentloop.toolkit.offers import offer
from agentloop.toolkit.outputs import TextOutput
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.redaction import Redactor
from agentloop.toolkit.tools import Tool

ToolChoice: TypeAlias = str | Tool[..., Any] | Sequence[str | Tool[..., Any]]
QUEUED_SECONDS = 60
CALLBACKS = ("on_handoff", "on_approval", "on_done")
# What the first agent of a conversation lends to those that it transfers to.
SHARED = ("name", "budget", "store", "load_deps", *CALLBACKS, "staffed", "workers", "clock")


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
    name: str  # under which conversations are stored
    agent: str  # its own name: the same, unless another has transferred to it
    description: str
    transfers: tuple["Config", ...]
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
    on_done: Callable[..., Any] | None
    tool_choice: ToolChoice
    parallel_calls: bool
    staffed: bool
    workers: Workers | None
    clock: Clock
    new_id: Callable[[str], str] = lambda prefix: f"{prefix}_{token_hex(10)}"
    first: "Config | None" = None  # this and the next are set once another has transferred to it
    caps: tuple[Budget, ...] = ()  # of the policies that bind, other than the first agent's

    def validated(self) -> Self:
        for setting in ("load_deps", "context", *CALLBACKS):
            if (function := getattr(self, setting)) is not None and not callable(function):
                raise ConfigError(f"{setting}= takes a function, not a {type(function).__name__}.")
        if not self.routes:
            raise ConfigError("The list of models is empty. Name at least one.")
        if self.workers is not None and not isinstance(self.workers, Workers):
            raise ConfigError("workers= takes agentloop.temporal.Temporal(address).")
        if self.workers and isinstance(self.store, MemoryStore):
            raise ConfigError("Workers are other processes, so they need a store that they can share: PostgreSQL.")
        tools = dict(self.tools)
        for member in self.team.values():
            if member.output.kind != self.output.kind:
                raise ConfigError(
                    f"{member.agent!r} and {self.agent!r} have different output types. Give them the same."
                )
            for name, tool in member.tools.items():
                known = tools.setdefault(name, tool)
                if "write" in (tool.effect, known.effect) and not tool.is_same(known):
                    raise ConfigError(
                        f"{member.agent!r} and another agent have different tools named {name!r}, and one is a write. "
                        "They share one record of writes, so rename one."
                    )
        self.policy.check_against(tools)
        if any(each.measure == "cost" for member in self.members for each in member.policy.allowances):
            self.enforceable(Limits(cost=1))
        self.limits(None)
        self.choice(None)
        return self

    @cached_property
    def team(self) -> dict[str, "Config"]:
        """Each agent that a transfer can lead to, by name, as it works in this one's conversations."""
        if self.first:
            return self.first.team
        found = {self.agent: self}
        for member in self._reached():
            if found.setdefault(member.agent, member) is not member:
                raise ConfigError(f"Transfers lead to two agents named {member.agent!r}. Give each its own name=.")
        return {name: self._enlist(each, found.values()) for name, each in found.items() if each is not self}

    @property
    def members(self) -> tuple["Config", ...]:
        """The first agent, and then its team."""
        return self.first or self, *self.team.values()

    def of(self, agent: str) -> "Config":
        """The first agent stands in for one that a deploy has removed."""
        return self.team.get(agent) or self.first or self

    def _reached(self) -> list["Config"]:
        return list(dict.fromkeys(each for target in self.transfers for each in (target, *target._reached())))

    def _enlist(self, member: "Config", everyone: Iterable["Config"]) -> "Config":
        above = [each for each in everyone if member in each._reached()]  # the first agent comes first
        policies = [each.policy for each in reversed(above)]
        policy, prefix = member.policy.under(policies), member.prefix
        shown, hidden = ([member.tools[spec.name] for spec in specs] for specs in (prefix.tools, prefix.deferred))
        back = [(each.agent, each.description) for each in above if member in each.transfers]
        tools, prefix = offer(prefix.instructions, shown, hidden, member.output, policy, back)
        caps = tuple(each.budget for each in (member.policy, *policies[:-1]) if each.budget)
        shared = {setting: getattr(self, setting) for setting in SHARED}
        return replace(member, tools=tools, prefix=prefix, policy=policy, first=self, caps=caps, **shared)

    @cached_property
    def rules(self) -> Rules:
        prefix, tools = self.prefix, self.tools
        parts = [prefix.instructions, *(tools[spec.name].definition for spec in (*prefix.tools, *prefix.search))]
        parts += [to_json(prefix.output).decode()] if prefix.output else []
        size = size_of_text("".join(parts), TOOL_PREAMBLE if len(parts) > 1 else PREAMBLE)
        # OpenAI's own search shows the model every deferred tool's name and description.
        index = "".join(spec.name + spec.description for spec in prefix.deferred)
        # Of two for the same total, the lower.
        allowances = {each.name: each for each in sorted(self.policy.allowances, key=lambda each: -each.most)}.values()
        measured = {each.measure.split(".")[0] for each in allowances}
        return Rules(
            self.agent,
            {name: tool.traits for name, tool in tools.items()},
            tuple(route.traits for route in self.routes),
            digest(EDITION, parts, [tools[spec.name].fingerprint for spec in prefix.deferred]),
            size.plus(Size(size_of_text(index, FRAME * len(prefix.deferred)).bound, 0)),
            self.staffed,
            self.parallel_calls,
            tuple(self.policy.hand_off_on),
            self.policy.approval_hours,
            self.policy.words,
            bool(self.contexts),
            tuple(each for each in allowances if each.measure in SPENDING),
            {
                name: tuple(each for each in allowances if each.measure.split(".")[0] == name)
                for name in measured - {*SPENDING}
            },
            self._after_untrusted(),
        )

    def _after_untrusted(self) -> dict[str, tuple[Need, ...]]:
        """For a write that the first agent has too, another's policy can't do away with staff."""
        named, first = self.policy.after_untrusted(), self.first or self
        strict = first.tools.keys() - first.policy.after_untrusted().keys() if self.first else set()
        return {
            name: needs
            for name, needs in named.items()
            if name not in strict or any(n.approver == "staff" for n in needs)
        }

    @cached_property
    def input_redactors(self) -> list[Redactor]:
        """Every agent's, since any of them may get the message in the end."""
        return [each.policy.input_redactor for each in self.members if each.policy.redact_input]

    def redacted(self, text: str) -> str:
        for redactor in self.input_redactors:
            text = redactor(text)
        return text

    @property
    def contexts(self) -> list[Callable[..., Any]]:
        """The first agent's, then its own."""
        first = self.first.context if self.first and self.first.context != self.context else None
        return [each for each in (first, self.context) if each]

    def is_down(self, route: int) -> bool:
        return is_down(self.routes[route])

    @cached_property
    def callbacks(self) -> dict[str, Callable[..., Any]]:
        return {name: function for name in CALLBACKS if (function := getattr(self, name))}

    def attention(self, conversation: Conversation) -> Attention:
        return attention(conversation, self.callbacks)

    def outcome(self, conversation: Conversation, run: Run, held: bool = False) -> Any:
        return outcome_of(conversation, run, self.output.load, self.of(run.agent).agent, held=held)

    def opening(self, started: Started, *said: Said) -> list[Entry]:
        return [started, *said, *self.instruction(started.choice)]

    def instruction(self, choice: Choice) -> list[Entry]:
        """For a model that can't be held to the choice."""
        is_enforced = choice == ANY_CHOICE or all(route.model.enforces(choice) for route in self.routes)
        return [] if is_enforced else [Said("note", choice.in_words)]

    def is_tended(self, conversation: Conversation, *, held: bool) -> bool:
        """Whether a worker has the conversation, or it has not been queued for one for long."""
        is_queued = self.workers is not None and not conversation.run.interrupted
        return held or (is_queued and self.clock.time() - conversation.updated < QUEUED_SECONDS)

    def limits(self, budget: Budget | None) -> Limits:
        for given in (budget, self.budget):
            if not isinstance(given, Budget | None):
                raise ConfigError(f"A budget is an agentloop.Budget, not a {type(given).__name__}.")
        return self.enforceable(Limits.of(budget, self.budget, self.policy.budget).within(self.caps))

    def enforceable(self, limits: Limits) -> Limits:
        if limits.cost == UNLIMITED:
            return limits
        for route in self.all_routes:
            if route.pricing is None:
                raise ConfigError(
                    f"A cost limit needs a price, and none is known for {route.model.name!r}. "
                    "Give the model one, in dollars per million tokens: price=Price(input=..., output=...)."
                )
        for tool in self.all_tools:
            if tool.agent:
                tool.agent.enforceable(limits)
        return limits

    @property
    def all_routes(self) -> list[Route]:
        return [route for member in self.members for route in member.routes]

    @property
    def all_tools(self) -> list[Tool[..., Any]]:
        return [tool for member in self.members for tool in member.tools.values()]

    def amounts(self, *, integers: bool) -> frozenset[figures.Field]:
        """The arguments of writes that outlive their text. An integer that no policy names may be someone's id."""
        policies = [member.policy for member in self.members]
        kept = {tuple(each.measure.split(".")) for policy in policies for each in policy.allowances}
        for tool, policy in product((each for each in self.all_tools if each.effect == "write"), policies):
            kept |= figures.declared(tool.name, tool.spec.schema, integers=integers)
            kept |= {(tool.name, name) for rules in policy.rules_for(tool.name) for name in rules.approval_above}
        return frozenset(kept)

    def attach(self, files: list[File]) -> tuple[Attachment, ...]:
        """Raises `InvalidInput` unless every model could take them."""
        if not files:
            return ()
        attached = attachments(files)
        for file, route in product(attached, self.all_routes):
            if file.media_type not in route.model.media_types:
                raise InvalidInput(
                    f"The model {route.model.name!r} takes no {file.media_type} files. Send text instead."
                )
        return attached

    def choice(self, given: ToolChoice | None) -> Choice:
        """A word, one tool that must be called, or a list of the tools that may be."""
        given = self.tool_choice if given is None else given
        if given == "auto":
            return ANY_CHOICE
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
