"""What one trial runs against, when its writes are real."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import UNLIMITED
from agentloop.core.errors import ConfigError
from agentloop.evals.cases import Case
from agentloop.evals.reports import Mark
from agentloop.evals.values import same, shown
from agentloop.toolkit import deps
from agentloop.toolkit.jobs import call_within
from agentloop.toolkit.tools import Tool


@dataclass(frozen=True, kw_only=True)
class World:
    """Fresh `deps`, or a fresh `agent` if its tools hold their own connections. `state` reads what the trial left."""

    deps: Any = None
    agent: Agent[Any, Any] | None = None
    state: Callable[[], Any] | None = None

    def settings(self, own: Agent[Any, Any]) -> dict[str, Any]:
        """For the sandbox. Raises if a write could be seen to reach what the agent has in production."""
        for tool in own.setup.all_tools:
            if self.agent is None and tool.effect == "write" and _has_its_own(tool):
                raise ConfigError(
                    f"{tool.name} is a method, is an MCP tool or takes no ctx, so fresh deps would not keep it from "
                    "the real thing. Build an agent on fresh data, and pass World(agent=)."
                )
        if self.deps is not None:
            return {"load_deps": self._load}
        loader = own.setup.load_deps
        if self.agent in (None, own) or (loader and self.agent and self.agent.setup.load_deps == loader):
            raise ConfigError("This World would write with the agent's own deps. Give it fresh deps=, or a new agent=.")
        return {}

    async def mark(self, expected: Any) -> Mark:
        if self.state is None:
            raise ConfigError("The case has a 'state', so its World needs state=, a function that reads it.")
        found = await call_within(UNLIMITED, self.state)
        if callable(expected):
            is_right = await call_within(UNLIMITED, expected, found) is True
            wanted = f"{getattr(expected, '__name__', 'its check')} to return True"
        else:
            is_right, wanted = expected == found or same(expected, found), shown(expected)
        return Mark("state", "state", "state", is_right, wanted, shown(found))

    async def _load(self, owner: str | None) -> Any:
        return self.deps


def _has_its_own(tool: Tool[..., Any]) -> bool:
    is_ours = getattr(tool.function, "__module__", "").startswith("agentloop.")
    return is_ours or not inspect.isfunction(tool.function) or not tool.callbacks["function"].context


@asynccontextmanager
async def entered(make: Callable[[Case], Any], case: Case) -> AsyncIterator[World]:
    """`make` may return or yield, sync or async, as `load_deps` may."""
    made = await deps.load(lambda _: make(case), None, UNLIMITED)
    if not isinstance(made, deps.Scope):
        yield _checked(made)
        return
    manager = made.open()
    enter, leave = ("__aenter__", "__aexit__") if made.is_async else ("__enter__", "__exit__")
    world = await call_within(UNLIMITED, getattr(manager, enter))
    try:
        yield _checked(world)
    finally:
        await call_within(UNLIMITED, getattr(manager, leave), None, None, None)


def _checked(made: Any) -> World:
    if not isinstance(made, World):
        raise ConfigError(f"world= must give a World, not a {type(made).__name__}.")
    return made
