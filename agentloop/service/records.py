"""The routes that look across a tenant's conversations: lists, spending, writes, and all that is kept of one person."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from starlette.types import ASGIApp

from agentloop.core.inputs import MAX_PAGE
from agentloop.service import queries, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Json
from agentloop.service.operations import Operation


async def list_conversations(exchange: Exchange, query: queries.Conversations) -> ASGIApp:
    """List the caller's own conversations, latest first. A page may be short: the end is where `next` is null."""
    # `text` is matched here: the store's search finds writes' arguments too, which a customer could then guess at.
    text, limit = query.text.casefold(), MAX_PAGE if query.text else query.limit
    filters: dict[str, Any] = query.filters() | {"owner": exchange.principal.id, "text": None, "limit": limit}
    found = await exchange.agent.conversations(**filters)
    shown = [each for each in found if text in each.conversation.casefold() or text in each.request.casefold()]
    shown = shown[: query.limit]
    items = [_row(shapes.OwnSummary, each) for each in shown]
    return Json({"items": items, "next": _next(shown, query.limit) or _next(found, limit)})


async def list_cases(exchange: Exchange, query: queries.Cases) -> ASGIApp:
    """List anyone's conversations, latest first."""
    found = await exchange.agent.conversations(**query.filters())
    return Json({"items": [_row(shapes.Summary, each) for each in found], "next": _next(found, query.limit)})


async def spending(exchange: Exchange, query: queries.Spending) -> ASGIApp:
    """Sum what models have been paid, by owner, model or day."""
    found = await exchange.agent.spending(**query.filters())
    return Json({"items": [shapes.Spending(key=row.key, tokens=row.tokens, cost=f"{row.cost:f}") for row in found]})


async def list_writes(exchange: Exchange, query: queries.Writes) -> ASGIApp:
    """List the writes that have started, latest first, with what became of each and who approved it."""
    found = await exchange.agent.writes(**query.filters())
    return Json({"items": [_row(shapes.Write, each) for each in found], "next": _next(found, query.limit)})


async def export_owner(exchange: Exchange) -> ASGIApp:
    """Read all that is stored of one person."""
    return Json(await exchange.agent.export_owner(_owner(exchange), by=exchange.principal.id))


async def delete_owner(exchange: Exchange) -> ASGIApp:
    """Erase one person's conversations and id for good. The ledger keeps its figures."""
    owner = _owner(exchange)

    async def erase() -> shapes.Deleted:
        return shapes.Deleted(deleted=await exchange.agent.delete_owner(owner, by=exchange.principal.id))

    return await exchange.result(erase)


def _owner(exchange: Exchange) -> str:
    return checked_id("An owner's id", exchange.request.path_params["owner"])


def _row(shape: Any, record: object) -> dict[str, Any]:
    return {name: getattr(record, name) for name in shape.__annotations__}


def _next(found: Sequence[Any], limit: int) -> str | None:
    return found[-1].cursor if len(found) == limit else None


_OWNER = "/owners/{owner:path}"
_staff = partial(Operation, role="operator")

OPERATIONS = [
    Operation("GET", "/conversations", list_conversations, shapes.OwnSummaries, query=queries.Conversations),
    _staff("GET", "/cases", list_cases, shapes.Summaries, query=queries.Cases),
    _staff("GET", "/spending", spending, shapes.Spendings, query=queries.Spending),
    _staff("GET", "/writes", list_writes, shapes.Writes, query=queries.Writes),
    _staff("GET", _OWNER, export_owner, dict[str, Any]),
    _staff("DELETE", _OWNER, delete_owner, shapes.Deleted),
]
