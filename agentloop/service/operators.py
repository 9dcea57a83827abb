"""The staff's routes. A case is any conversation, as staff see it."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp

from agentloop.core.budget import Budget
from agentloop.core.errors import ApprovalClosed, UnsettledWrite, WrongState
from agentloop.core.journal import Reason
from agentloop.core.outcomes import Approval, HandedOff, NeedsApproval
from agentloop.observers.projection import View
from agentloop.observers.records import as_data
from agentloop.service import bodies, shapes
from agentloop.service.exchanges import Exchange
from agentloop.service.feeds import Feed, Json
from agentloop.service.operations import Operation, approval_named, call_named, refuse_without_deps
from agentloop.service.problems import Problem


async def _read(exchange: Exchange) -> View:
    return await exchange.agent.read(exchange.conversation, by=exchange.principal.id)


async def _act(exchange: Exchange, verb: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> ASGIApp:
    async def outcome() -> Any:
        return as_data(await verb(exchange.conversation, *arguments, **options, by=exchange.principal.id))

    return await exchange.result(outcome)


def _refuse_if_unsettled(seen: View) -> None:
    """The verb would only give the handoff back, which a client would take for success."""
    if isinstance(outcome := seen.outcome, HandedOff) and outcome.briefing.unknown:
        raise UnsettledWrite(f"It is not known whether {outcome.briefing.unknown[0].name} took effect.")


def _case(exchange: Exchange, seen: View) -> dict[str, Any]:
    """With the schemas that forms are made from, which are the agent's and not the journal's."""
    data = seen.data()
    config = exchange.agent.setup.of(data["agent"])
    pending = (config.tools.get(call["name"]) for call in data["calls"] if call["status"] == "pending")
    tools = {tool.name: {"effect": tool.effect, "schema": tool.spec.schema} for tool in pending if tool}
    if (schema := config.output.schema) and config.output.wrapped:
        schema = {**schema["properties"]["value"], "$defs": schema.get("$defs", {})}
    return data | {"tools": tools, "output_schema": schema}


async def read_case(exchange: Exchange) -> ASGIApp:
    """Read all that is needed to take a conversation over."""
    return Json(_case(exchange, await _read(exchange)))


async def follow_case(exchange: Exchange) -> ASGIApp:
    """Receive the case now, and whenever it changes."""
    views = exchange.agent.follow(exchange.conversation, by=exchange.principal.id)

    async def watch(feed: Feed) -> None:
        async with aclosing(views):
            async for view in views:
                feed.put_latest("case", _case(exchange, view))

    return exchange.follow(watch)


async def history(exchange: Exchange) -> ASGIApp:
    """Read the whole journal."""
    entries = await exchange.agent.history(exchange.conversation, by=exchange.principal.id)
    return Json(shapes.History(entries=as_data(entries)))


def _refuse_if_own(exchange: Exchange, seen: View) -> None:
    if seen.outcome.owner == exchange.principal.id:
        raise Problem(403, "own_conversation", "This conversation is your own, so a colleague must decide.")


def _staff_approval(exchange: Exchange, seen: View) -> Approval:
    asked = approval_named(exchange, seen)
    if asked.approver != "staff":
        raise Problem(403, "forbidden", "This approval is the customer's to decide.")
    _refuse_if_own(exchange, seen)
    return asked


async def _decide(exchange: Exchange, verb: Callable[..., Awaitable[Any]], asked: Approval, **options: Any) -> ASGIApp:
    """The verbs take a colleague's equal decision for a repeat, which a client would take for its own success."""
    response = await _act(exchange, verb, asked.id, roles=exchange.principal.roles, **options)
    after, me = (await _read(exchange)).approvals[asked.id], exchange.principal.id
    if after.decided_by not in (None, me) and not (verb == exchange.agent.approve and me in after.approved_by):
        raise ApprovalClosed(f"This approval was already {after.verdict} by {after.decided_by}.")
    return response


async def preview(exchange: Exchange, body: bodies.Edit) -> ASGIApp:
    """Describe and check a write as things stand now, with other `arguments` if given. Nothing is recorded."""
    asked = approval_named(exchange, await _read(exchange))
    return await _act(exchange, exchange.agent.preview, asked.id, arguments=body.arguments)


async def approve(exchange: Exchange, body: bodies.Approve) -> ASGIApp:
    """Allow a write. The run carries on once as many different people have as the approval's `count`."""
    asked = _staff_approval(exchange, seen := await _read(exchange))
    if asked.role and asked.role not in exchange.principal.roles:
        raise Problem(403, "forbidden", f"Approving this needs the role `{asked.role}`.")
    if not asked.verdict and body.seen is not None and body.seen < sum(m["role"] == "user" for m in seen.messages):
        raise WrongState("The customer has written again, so nothing was changed.")
    return await _decide(exchange, exchange.agent.approve, asked, arguments=body.arguments, note=body.note.strip())


async def deny(exchange: Exchange, body: bodies.DenyAsStaff) -> ASGIApp:
    """Refuse a write, and carry the run on. One denial is enough."""
    asked = _staff_approval(exchange, await _read(exchange))
    return await _decide(exchange, exchange.agent.deny, asked, reason=body.reason.strip(), note=body.note.strip())


async def resume(exchange: Exchange, body: bodies.Resume) -> ASGIApp:
    """Carry on after a handoff, a failure or a crash, with more budget if it is granted."""
    seen = await _read(exchange)
    if body.handoff != seen.handoff:
        raise WrongState("The case has moved on since you saw it, so nothing was changed.")
    if body.grant and body.handoff is None:
        raise WrongState("There is no handoff to grant budget for.")
    if body.grant and isinstance(stop := seen.outcome, HandedOff) and stop.reason is Reason.ALLOWANCE:
        _refuse_if_own(exchange, seen)  # or an allowance would not bind an operator
    _refuse_if_unsettled(seen)
    refuse_without_deps(exchange, seen)
    grant = Budget(**body.grant.model_dump()) if body.grant else None
    return await _act(exchange, exchange.agent.resume, grant=grant, note=body.note.strip(), handoff=body.handoff)


async def resolve(exchange: Exchange, body: bodies.Resolve) -> ASGIApp:
    """End a handoff without the model."""
    return await _act(exchange, exchange.agent.resolve, output=body.output, handoff=body.handoff, seen=body.seen)


async def reply(exchange: Exchange, body: bodies.Reply) -> ASGIApp:
    """Answer the customer. A handoff stays open."""
    return await _act(exchange, exchange.agent.reply, body.text, message_id=body.message_id)


async def settle(exchange: Exchange, body: bodies.Settle) -> ASGIApp:
    """Record what became of a write whose outcome is unknown. It runs nothing."""
    call = call_named(exchange, await _read(exchange))
    return await _act(exchange, exchange.agent.settle, call, happened=body.happened, result=body.result)


async def claim(exchange: Exchange, body: bodies.Claim) -> ASGIApp:
    """Show colleagues that you have the case, or no longer do. It locks nobody out."""
    return await _act(exchange, exchange.agent.claim, release=body.release, take_over=body.take_over)


async def cancel(exchange: Exchange, body: bodies.Cancel) -> ASGIApp:
    """End the open run. A write in flight first finishes."""
    _refuse_if_unsettled(await _read(exchange))
    return await _act(exchange, exchange.agent.cancel, run=body.run)


async def delete(exchange: Exchange) -> ASGIApp:
    """Erase the conversation for good."""
    outcome = (seen := await _read(exchange)).outcome
    awaits_staff = isinstance(outcome, NeedsApproval) and any(each.approver == "staff" for each in outcome.approvals)
    if exchange.agent.setup.staffed and (awaits_staff or isinstance(outcome, HandedOff)):
        _refuse_if_own(exchange, seen)
    await _act(exchange, exchange.agent.delete)
    return Response(status_code=204)


_ONE = "/cases/{id:path}"  # code can begin a conversation whose id has a slash, and it too may need a person
_staff = partial(Operation, role="operator")

OPERATIONS = [
    _staff("GET", f"{_ONE}/events", follow_case, events="`case` (a Case) and `error` (an Error)."),
    _staff("GET", f"{_ONE}/history", history, shapes.History),
    _staff("POST", _ONE + "/approvals/{approval}/preview", preview, shapes.Preview, bodies.Edit),
    _staff("POST", _ONE + "/approvals/{approval}/approve", approve, shapes.Outcome, bodies.Approve),
    _staff("POST", _ONE + "/approvals/{approval}/deny", deny, shapes.Outcome, bodies.DenyAsStaff),
    _staff("POST", _ONE + "/calls/{call}/settle", settle, shapes.Outcome, bodies.Settle),
    _staff("POST", f"{_ONE}/resume", resume, shapes.Outcome, bodies.Resume),
    _staff("POST", f"{_ONE}/resolve", resolve, shapes.Outcome, bodies.Resolve),
    _staff("POST", f"{_ONE}/reply", reply, shapes.Outcome, bodies.Reply),
    _staff("POST", f"{_ONE}/claim", claim, shapes.Outcome, bodies.Claim),
    _staff("POST", f"{_ONE}/cancel", cancel, shapes.Outcome, bodies.Cancel),
    _staff("GET", _ONE, read_case, shapes.Case),
    _staff("DELETE", _ONE, delete),
]
