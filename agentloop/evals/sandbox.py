"""A copy of an agent that sends the model the same requests, but keeps nothing, tells nobody and writes nothing."""

from collections.abc import Container, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import UNLIMITED
from agentloop.core.outcomes import Call
from agentloop.evals.cases import WantedCall
from agentloop.toolkit.context import Context, Hook, Later
from agentloop.toolkit.jobs import call_within
from agentloop.toolkit.signatures import ANYTHING
from agentloop.toolkit.tools import Tool


def sandboxed(agent: Agent[Any, Any], calls: Sequence[WantedCall], *, run_writes: bool) -> Agent[Any, Any]:
    """Every agent that a transfer can reach is copied too. Among them, a write's name stands for one tool."""
    stand_ins = {
        tool.name: _stand_in(tool, [call.result for call in calls if call.name == tool.name])
        for tool in agent.setup.all_tools
        # The result of a write that waits would be sent to a conversation that is gone.
        if tool.effect != "read" and (not run_writes or tool.signature.promises)
    }

    @cache  # two agents may lead to the same one
    def copied(member: Agent[Any, Any]) -> Agent[Any, Any]:
        config = member.setup
        tools = {**config.tools, **stand_ins}
        return member.derive(
            tools=[tools[spec.name] for spec in config.prefix.tools if not tools[spec.name].transfer],
            deferred_tools=[tools[spec.name] for spec in config.prefix.deferred],
            transfers=[copied(each) for each in member.transfers],
            hooks=[_Blind(hook, stand_ins) for hook in config.hooks],
            store="memory://",
            on_handoff=None,
            on_approval=None,
            on_done=None,
            workers=None,
        )

    return copied(agent)


def _stand_in(tool: Tool[..., Any], results: list[Any]) -> Tool[..., Any]:
    """It has the write's schema, check and approval. It waits if the write can, and else gives the case's results."""

    async def pretend(**_: Any) -> Any:
        return Later() if tool.signature.promises else results.pop(0) if results else None

    signature = copy(tool.signature)
    signature.returns = ANYTHING
    return replace(tool, function=pretend, signature=signature, reconcile=None)


class _Blind(Hook):
    """A hook that heard of a pretended write might audit it, or mail a customer about it."""

    def __init__(self, hook: Hook, writes: Container[str]) -> None:
        self._hook, self._writes = hook, writes
        vars(self).update(on_message=hook.on_message, on_call=hook.on_call, on_answer=hook.on_answer)

    async def on_result(self, ctx: Context[Any], call: Call) -> None:
        if call.name not in self._writes:
            await call_within(UNLIMITED, self._hook.on_result, ctx, call)
