"""An agent's tools and hooks, checked and indexed, and what its model is offered."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Prefix
from agentloop.core.text import clean
from agentloop.core.turns import CALL_FOUND_TOOL
from agentloop.toolkit.context import Hook
from agentloop.toolkit.outputs import TextOutput
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.search import local_search
from agentloop.toolkit.tools import Tool, tool

HOOKS = ("on_message", "on_call", "on_result", "on_answer")


def offer(
    instructions: str,
    tools: Iterable[Tool[..., Any]],
    deferred: Iterable[Tool[..., Any]],
    output: TextOutput,
    policy: Policy,
    transfers: Iterable[tuple[str, str]] = (),
) -> tuple[dict[str, Tool[..., Any]], Prefix]:
    """All of an agent's tools by name, and what opens each of its requests. A transfer is a name and a description."""
    for group in (tools, deferred):
        if isinstance(group, Tool):
            raise ConfigError(f"Tools are given in a list. Write [{group.name}].")
    shown, hidden = [*tools, *(_transfer_to(*each) for each in transfers)], list(deferred)
    named = index_tools(shown + hidden)
    search = local_search(hidden, policy) if hidden else []
    for name in (CALL_FOUND_TOOL, *(each.name for each in search)):
        if name in named:
            raise ConfigError(f"The tool name {name!r} is agentloop's own. Rename the tool.")
    specs = [tuple(each.spec for each in group) for group in (shown, hidden, search)]
    return named | index_tools(search), Prefix(clean(instructions), specs[0], output.schema, specs[1], specs[2])


def index_tools(tools: Iterable[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
    named: dict[str, Tool[..., Any]] = {}
    for each in tools:
        if not isinstance(each, Tool):
            raise ConfigError(
                f"{getattr(each, '__name__', each)!r} is not a tool. "
                'Decorate it with @tool(effect="read") or @tool(effect="write").'
            )
        if each.name in named:
            raise ConfigError(f"Two tools are named {each.name!r}. Rename one, or give it name=.")
        named[each.name] = each.validated()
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


def _transfer_to(agent: str, description: str) -> Tool[..., Any]:
    async def transfer() -> str:
        return f"Transferred. You are now {agent}: carry on with the user's request."

    name = re.sub(r"[^a-zA-Z0-9_-]", "_", f"transfer_to_{agent}")[:64]
    description = description or f"Hand the conversation to {agent}, who carries on from here."
    return replace(tool(transfer, effect="read", name=name, description=description), transfer=agent)
