"""An agent as another's read tool."""

from dataclasses import replace
from typing import Any

from agentloop.core.errors import ConfigError, InvalidInput
from agentloop.core.inputs import Access, Message, words
from agentloop.core.outcomes import Done, HandedOff, Waiting
from agentloop.engine.config import Config
from agentloop.engine.reservations import Loan
from agentloop.engine.session import Session
from agentloop.engine.tasks import serve
from agentloop.engine.verbs import receive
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


def as_tool(config: Config, name: str, description: str) -> Tool[..., Any]:
    if writes := [tool.name for tool in config.all_tools if tool.effect == "write"]:
        raise ConfigError(f"An agent that is a tool may only read, and {writes[0]!r} writes. Give that to the parent.")
    if waits := [tool.name for tool in config.all_tools if tool.signature.promises]:
        raise ConfigError(
            f"An agent that is a tool can't wait, and {waits[0]!r} returns Later. Give that to the parent."
        )
    check_options(name, "read", {})

    async def delegate(ctx: Context[Any], task: str, loan: Loan | None = None) -> Any:
        loan = loan or Loan(config.limits(None), config.policy)
        try:
            text = words("The task", task)
        except InvalidInput as fault:
            raise ToolError(str(fault)) from None
        message = Message(text, (), None, ctx.owner, ctx.roles, ctx.deps, loan.limits, None, ())

        async def work(session: Session) -> Any:
            loan.borrower, session.progress.relay, session.bills = session, ctx.progress, []
            return await receive(session, message)

        # Its run is the parent's call: it is not stored, and no person is told of it.
        policy = config.policy.within(loan.policy, ctx.roles)
        alone = replace(config, store=MemoryStore(), policy=policy, on_handoff=None, on_done=None, workers=None)
        outcome = await serve(alone, Access(ctx.conversation or name, ctx.owner, may_begin=True), work)
        if isinstance(outcome, Done):
            return outcome.output
        if isinstance(outcome, Waiting):
            raise ToolError("The agent came to a call that waits, which an agent that is a tool can't do.")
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

    return Tool(delegate, "read", name, Signature(delegate, name, SCHEMA), description, agent=config)
