"""A copy of an agent that sends the model the same requests, but keeps nothing, tells nobody, and has stand-ins."""

import inspect
from collections.abc import Callable, Container
from copy import copy
from dataclasses import fields, replace
from functools import cache
from typing import Any, TypeAlias

from agentloop.agent import Agent
from agentloop.core.budget import UNLIMITED
from agentloop.core.model import Model
from agentloop.core.outcomes import Call
from agentloop.toolkit.context import Context, Hook
from agentloop.toolkit.jobs import call_within
from agentloop.toolkit.signatures import ANYTHING
from agentloop.toolkit.tools import Tool

# Gets a call's validated arguments, and returns or raises as a tool would. It may be async.
Answer: TypeAlias = Callable[[Context[Any], dict[str, Any]], Any]
_UNHEARD = {"store": "memory://", "on_handoff": None, "on_approval": None, "on_done": None, "workers": None}


def sandboxed(
    agent: Agent[Any, Any],
    tool_for: Callable[[Tool[..., Any]], Tool[..., Any]],
    model_for: Callable[[Model], Model] = lambda model: model,
    **settings: Any,
) -> Agent[Any, Any]:
    """Every agent that a transfer can reach is copied too, and gets the `settings`."""
    writes: dict[str, Tool[..., Any]] = {}  # among the agents, a write's name stands for one tool
    pretended: set[str] = set()

    def offered(tool: Tool[..., Any]) -> Tool[..., Any]:
        if tool.name in writes:
            return writes[tool.name]
        if (other := tool_for(tool)) is not tool:
            pretended.add(tool.name)
        return writes.setdefault(tool.name, other) if tool.effect == "write" else other

    @cache  # two agents may lead to the same one
    def copied(member: Agent[Any, Any]) -> Agent[Any, Any]:
        config, tools = member.setup, member.setup.tools
        own = {
            "model": [model_for(route.model) for route in config.routes],
            "tools": [offered(tools[spec.name]) for spec in config.prefix.tools if not tools[spec.name].transfer],
            "deferred_tools": [offered(tools[spec.name]) for spec in config.prefix.deferred],
            "transfers": [copied(each) for each in member.transfers],
            "hooks": [_Blind(hook, pretended) for hook in config.hooks],
        }
        return member.derive(**own | _UNHEARD | settings)

    return copied(agent)


def stand_in(tool: Tool[..., Any], answer: Answer) -> Tool[..., Any]:
    """It has the tool's schema, check and approval."""

    async def pretend(_agentloop_context: Context[Any], **arguments: Any) -> Any:
        result = answer(_agentloop_context, arguments)
        return await result if inspect.isawaitable(result) else result

    signature = copy(tool.signature)
    signature.returns = ANYTHING
    other = replace(tool, function=pretend, signature=signature, reconcile=None, agent=None)
    # What the model is told has not changed, and takes long to work out again.
    vars(other).update(spec=tool.spec, definition=tool.definition, fingerprint=tool.fingerprint)
    return other


def watched(ctx: Context[Any], on_deps: Callable[[], object]) -> Context[Any]:
    """A copy that tells when its `deps` are read."""

    class Watched(Context[Any]):
        def __getattribute__(self, name: str) -> Any:
            if name == "deps":
                on_deps()
            return object.__getattribute__(self, name)

    return Watched(*(getattr(ctx, each.name) for each in fields(Context)))


class _Blind(Hook):
    """A hook that heard of a pretended call might audit it, or mail a customer about it."""

    def __init__(self, hook: Hook, pretended: Container[str]) -> None:
        self._hook, self._pretended = hook, pretended
        vars(self).update(on_message=hook.on_message, on_call=hook.on_call, on_answer=hook.on_answer)

    async def on_result(self, ctx: Context[Any], call: Call) -> None:
        if call.name not in self._pretended:
            await call_within(UNLIMITED, self._hook.on_result, ctx, call)
