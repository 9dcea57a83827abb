"""An agent as another's read tool."""

from typing import Any

from agentloop.core.errors import ConfigError, InvalidInput
from agentloop.core.outcomes import Done, HandedOff
from agentloop.engine.access import Access
from agentloop.engine.lending import Loan
from agentloop.engine.messages import Message, receive, words
from agentloop.engine.serving import serve
from agentloop.engine.setup import Setup
from agentloop.engine.worker import Worker
from agentloop.stores import MemoryStore
from agentloop.toolkit.context import Context, ToolError
from agentloop.toolkit.signatures import Signature
from agentloop.toolkit.tools import Tool, check_options

SCHEMA = {
    "type": "object",
    "properties": {
        "task": {"type": "string", "description": "All that it needs: it sees nothing of this conversation."}
    },
    "required": ["task"],
    "additionalProperties": False,
}


def as_tool(setup: Setup, name: str, description: str) -> Tool[..., Any]:
    if writes := [tool.name for tool in setup.tools.values() if tool.effect == "write"]:
        raise ConfigError(f"An agent that is a tool may only read, and {writes[0]!r} writes. Give that to the parent.")
    check_options(name, "read", {})

    async def delegate(ctx: Context[Any], task: str, loan: Loan | None = None) -> Any:
        loan = loan or Loan(setup.limits(None), setup.policy)
        try:
            text = words("The task", task)
        except InvalidInput as fault:
            raise ToolError(str(fault)) from None
        message = Message(text, (), None, ctx.owner, ctx.roles, ctx.deps, loan.limits, setup.choice(None), ())

        async def work(worker: Worker) -> Any:
            loan.borrower = worker
            return await receive(worker, message)

        # Its run is the parent's call: it is not stored, and no person is told of it.
        alone = setup.local()
        alone.store, alone.on_handoff = MemoryStore(), None
        alone.policy = setup.policy.within(loan.policy, ctx.roles)
        outcome = await serve(alone, Access(ctx.conversation or name, ctx.owner, may_begin=True), work)
        if isinstance(outcome, Done):
            return outcome.output
        why = outcome.briefing.why if isinstance(outcome, HandedOff) else outcome.message
        found = {
            "last_words": outcome.briefing.last_words if isinstance(outcome, HandedOff) else "",
            "calls": [
                {"name": call.name, "arguments": call.arguments, "result": call.result} for call in outcome.calls
            ],
        }
        raise ToolError(
            f"The agent stopped early ({outcome.reason}). {why}", hint="The data is what it found.", data=found
        )

    return Tool(delegate, "read", name, Signature(delegate, name, SCHEMA), description, agent=setup)
