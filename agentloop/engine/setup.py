"""What an agent is made of, checked once and shared by all of its runs."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_json

from agentloop.core.budget import UNLIMITED, Budget, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Choice, Model, Prefix
from agentloop.core.sizing import PREAMBLE, TOOL_PREAMBLE, Size, size_of_text
from agentloop.core.text import clean, digest
from agentloop.providers.prices import Pricing, pricing
from agentloop.stores.base import Store
from agentloop.toolkit.context import Hook
from agentloop.toolkit.outputs import TextOutput
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.tools import Tool

ToolChoice: TypeAlias = str | Tool[..., Any] | Sequence[str | Tool[..., Any]]
HOOKS = ("on_message", "on_call", "on_result", "on_answer")


class Folded(NamedTuple):
    """A fold that is kept, so that the next verb reads only what has been added since."""

    conversation: Conversation
    journal: str
    length: int


@dataclass(eq=False)
class Setup:
    name: str
    model: Model
    instructions: str
    tools: dict[str, Tool[..., Any]]
    output: TextOutput
    budget: Budget | None
    policy: Policy
    store: Store
    load_deps: Callable[..., Any] | None
    context: Callable[..., Any] | None
    hooks: dict[str, list[Callable[..., Any]]]
    on_handoff: Callable[..., Any] | None
    on_approval: Callable[..., Any] | None
    tool_choice: ToolChoice
    parallel_calls: bool
    staffed: bool
    folds: OrderedDict[str, Folded] = field(default_factory=OrderedDict)

    def __post_init__(self) -> None:
        self.policy.check_against(self.tools)
        self.prefix = Prefix(clean(self.instructions), tuple(t.spec for t in self.tools.values()), self.output.schema)
        parts = [self.prefix.instructions, *(tool.definition for tool in self.tools.values())]
        parts += [to_json(self.output.schema).decode()] if self.output.schema else []
        self.prefix_digest = digest(parts)
        self.prefix_size: Size = size_of_text("".join(parts), TOOL_PREAMBLE if len(parts) > 1 else PREAMBLE)
        self.pricing: Pricing | None = pricing(self.model)
        self.limits(None)
        self.choice(None)

    def limits(self, budget: Budget | None) -> Limits:
        for given in (budget, self.budget):
            if not isinstance(given, Budget | None):
                raise ConfigError(f"A budget is an agentloop.Budget, not a {type(given).__name__}.")
        return self.enforceable(Limits.of(budget, self.budget, self.policy.budget))

    def enforceable(self, limits: Limits) -> Limits:
        if limits.cost != UNLIMITED and self.pricing is None:
            raise ConfigError(
                f"A cost limit needs a price, and none is known for {self.model.name!r}. "
                "Give the model one, in dollars per million tokens: price=Price(input=..., output=...)."
            )
        return limits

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
        return names


def index_tools(tools: Iterable[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
    if isinstance(tools, Tool):
        raise ConfigError(f"tools= takes a list. Write tools=[{tools.name}].")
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
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise ConfigError(f"hooks= takes instances of subclasses of agentloop.Hook, not {hook!r}.")
        for name in dir(hook):
            if name.startswith("on_") and name not in HOOKS and callable(getattr(hook, name)):
                raise ConfigError(f"{type(hook).__name__}.{name} would never be called. {suggest(name, HOOKS)}")
            if name in HOOKS and getattr(getattr(hook, name), "__func__", None) is not getattr(Hook, name):
                methods[name].append(getattr(hook, name))
    return methods
