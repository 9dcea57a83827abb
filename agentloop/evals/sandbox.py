"""A copy of an agent that sends the model the same requests, but keeps nothing, tells nobody and writes nothing."""

from collections.abc import Container, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import UNLIMITED
from agentloop.core.outcomes import Call
from agentloop.evals.cases import WantedCall
from agentloop.toolkit.context import Context, Hook
from agentloop.toolkit.jobs import call_within
from agentloop.toolkit.signatures import ANYTHING
from agentloop.toolkit.tools import Tool


def sandboxed(agent: Agent[Any, Any], calls: Sequence[WantedCall], *, run_writes: bool) -> Agent[Any, Any]:
    config = agent.setup
    stand_ins = {
        name: _stand_in(tool, [call.result for call in calls if call.name == name])
        for name, tool in config.tools.items()
        if tool.effect != "read" and not run_writes
    }
    tools = {**config.tools, **stand_ins}
    return agent.derive(
        tools=[tools[spec.name] for spec in config.prefix.tools],
        deferred_tools=[tools[spec.name] for spec in config.prefix.deferred],
        hooks=[_Blind(hook, stand_ins) for hook in config.hooks],
        store="memory://",
        on_handoff=None,
        on_approval=None,
        workers=None,
    )


def _stand_in(tool: Tool[..., Any], results: list[Any]) -> Tool[..., Any]:
    """It has the write's schema, check and approval, and succeeds with the case's results in turn."""

    async def pretend(**_: Any) -> Any:
        return results.pop(0) if results else None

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
