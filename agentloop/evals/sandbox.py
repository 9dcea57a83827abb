"""A copy of an agent that sends the model the same requests, but keeps nothing, tells nobody and writes nothing."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import UNLIMITED
from agentloop.core.outcomes import Call
from agentloop.engine.jobs import call_within
from agentloop.evals.cases import WantedCall
from agentloop.stores import MemoryStore
from agentloop.toolkit.context import Context
from agentloop.toolkit.signatures import ANYTHING
from agentloop.toolkit.tools import Tool


def sandboxed(agent: Agent[Any, Any], calls: Sequence[WantedCall], *, run_writes: bool) -> Agent[Any, Any]:
    twin = copy(agent)
    setup = twin.setup = copy(agent.setup)
    setup.store, setup.on_handoff, setup.on_approval = MemoryStore(), None, None
    if not run_writes:
        stand_ins = {
            name: _stand_in(tool, [call.result for call in calls if call.name == name])
            for name, tool in setup.tools.items()
            if tool.effect != "read"
        }
        setup.tools = setup.tools | stand_ins
        setup.hooks = setup.hooks | {"on_result": [_blind_to(stand_ins, hook) for hook in setup.hooks["on_result"]]}
    return twin


def _stand_in(tool: Tool[..., Any], results: list[Any]) -> Tool[..., Any]:
    """It has the write's schema, check and approval, and succeeds with the case's results in turn."""

    async def pretend(**_: Any) -> Any:
        return results.pop(0) if results else None

    signature = copy(tool.signature)
    signature.returns = ANYTHING
    return replace(tool, function=pretend, signature=signature, reconcile=None)


def _blind_to(writes: dict[str, Tool[..., Any]], hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that heard of a pretended write might audit it, or mail a customer about it."""

    async def on_result(ctx: Context[Any], call: Call) -> None:
        if call.name not in writes:
            await call_within(UNLIMITED, hook, ctx, call)

    return on_result
