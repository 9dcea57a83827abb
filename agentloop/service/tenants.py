"""The agents that one service serves, and which of them a principal belongs to."""

import gc
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias
from weakref import WeakSet

from agentloop.agent import Agent, Config
from agentloop.core.errors import ConfigError
from agentloop.service.principals import Principal
from agentloop.service.problems import Problem
from agentloop.stores import SQLiteStore

Agents: TypeAlias = Agent[Any, Any] | Iterable[Agent[Any, Any]]

_in_service: WeakSet["Tenants"] = WeakSet()  # of all the apps in this process


class Tenants:
    def __init__(self, given: Agents) -> None:
        # A list, even of one, has no default: a principal that names no tenant must not land in someone else's.
        self._default = given if isinstance(given, Agent) else None
        self.agents = list(given) if isinstance(given, Iterable) else [given]
        if not self.agents or not all(isinstance(each, Agent) for each in self.agents):
            raise ConfigError("create_app takes an agent, or a list of agents whose names are their tenants.")
        self._named: dict[str, Agent[Any, Any]] = {}
        for agent in self.agents:
            if not agent.store_was_chosen:
                raise ConfigError(
                    "A service needs a store that you chose, as the default one is a file in the working directory. "
                    f'Give {agent.name!r} store="postgresql://..." or store="sqlite:///...", or set AGENTLOOP_STORE.'
                )
            if agent.name in self._named:
                raise ConfigError(
                    f"Two agents are named {agent.name!r}. A tenant is an agent's name, so one's staff could approve "
                    "the other's writes. Give each its own name=."
                )
            self._named[agent.name] = agent
        if self._clash():
            gc.collect()  # an app that nothing refers to serves nobody
            if clash := self._clash():
                raise ConfigError(clash)
        self.open()

    def agent_for(self, principal: Principal) -> Agent[Any, Any]:
        if principal.tenant is None:
            if self._default is None:
                raise ConfigError("This service has a list of agents, so authenticate must give a Principal tenant=.")
            return self._default
        if principal.tenant not in self._named:
            raise Problem(403, "unknown_tenant", "Your tenant is not served here.")
        return self._named[principal.tenant]

    def open(self) -> None:
        _in_service.add(self)

    def close(self) -> None:
        """Another app may now serve other agents under these names."""
        _in_service.discard(self)

    def _clash(self) -> str | None:
        for other in list(_in_service):
            for name in self._named.keys() & other._named.keys():
                ours, theirs = self._named[name].setup, other._named[name].setup
                if _place(ours) == _place(theirs) and (difference := _difference(ours, theirs)):
                    return (
                        f"Another app in this process serves an agent named {name!r} from the same store, with "
                        f"{difference}. They would share one inbox, so one's staff could approve the other's writes. "
                        "Give each its own name=. If this is a new version of that agent, end and drop that app first."
                    )
        return None


def _place(config: Config) -> Hashable:
    """Agents that name the same URL have the same store."""
    return config.store.path.resolve() if isinstance(config.store, SQLiteStore) else id(config.store)


def _difference(one: Config, other: Config) -> str | None:
    """Only in what stays the same when one agent is built twice: not models, keys, functions or clients."""
    if one.prefix.instructions != other.prefix.instructions:
        return "other instructions"
    if one.tools and other.tools and one.tools.keys() != other.tools.keys():  # with none, it can approve nothing
        return "other tools"
    if any(getattr(one.policy, name) != getattr(other.policy, name) for name in type(one.policy).model_fields):
        return "another policy"
    return None
