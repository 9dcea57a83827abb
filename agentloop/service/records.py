"""The routes that look across a tenant's conversations: lists, figures, and all that is kept of one person."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from starlette.responses import StreamingResponse
from starlette.types import ASGIApp

from agentloop.core.inputs import MAX_PAGE
from agentloop.core.ledger import NANOS, Spending
from agentloop.core.overview import Figure
from agentloop.observers.records import as_data
from agentloop.observers.sheets import csv_lines
from agentloop.service import queries, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Json
from agentloop.service.operations import Operation

Rows: TypeAlias = Sequence[Sequence[Any]]
CSV = "text/csv"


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


async def inbox(exchange: Exchange, query: queries.Inbox) -> ASGIApp:
    """List handoffs, approvals and abandoned runs, oldest first. `counts` are of the whole inbox."""
    items = await exchange.agent.inbox(**query.filters("claimed_by"), claimed_by=query.claimed_by)
    counts = await exchange.agent.count_inbox()
    return Json({"items": as_data(items), "next": _next(items, query.limit), "counts": counts})


async def list_cases(exchange: Exchange, query: queries.Cases) -> ASGIApp:
    """List anyone's conversations, latest first."""
    found = await exchange.agent.conversations(**query.filters("count"))
    page: dict[str, Any] = {"items": [_row(shapes.Summary, each) for each in found], "next": _next(found, query.limit)}
    if query.count:
        filters, is_all = query.filters("count", "limit", "after"), not (query.after or page["next"])
        page["total"] = len(found) if is_all else await exchange.agent.count_conversations(**filters)
    return Json(page)


async def overview(exchange: Exchange, query: queries.Period) -> ASGIApp:
    """Sum up a period: spend by day, allowances, runs, handoffs, time to a decision, and writes."""
    found = await exchange.agent.overview(**query.filters())
    uses = [as_data(use) | {"limit": f"{use.limit:f}", "used": f"{use.used:f}"} for use in found.allowances]
    return Json(as_data(found) | {"days": [_spent(day) for day in found.days], "allowances": uses})


async def overview_as_csv(exchange: Exchange, query: queries.Period) -> ASGIApp:
    """Download the overview's figures."""
    return _download("overview.csv", Figure._fields, list((await exchange.agent.overview(**query.filters())).figures()))


async def spending(exchange: Exchange, query: queries.Spending) -> ASGIApp:
    """Sum what models have been paid, by owner, model or day."""

    def place(row: Spending) -> tuple[int, int, str]:
        return (0, 0, row.key or "") if query.group == "day" else (-int(row.cost * NANOS), -row.tokens, row.key or "")

    found = await exchange.agent.spending(**query.filters("limit", "after"))
    if query.after:
        nanos, tokens, key = query.after.split(":", 2)
        found = [row for row in found if place(row) > (int(nanos), int(tokens), key)]
    following = ":".join(map(str, place(found[query.limit - 1]))) if len(found) > query.limit else None
    return Json({"items": [_spent(row) for row in found[: query.limit]], "next": following})


async def list_writes(exchange: Exchange, query: queries.Writes) -> ASGIApp:
    """List the writes that have started, latest first, with what became of each and who approved it."""
    found = await exchange.agent.writes(**query.filters())
    return Json({"items": [_row(shapes.Write, each) for each in found], "next": _next(found, query.limit)})


async def writes_as_csv(exchange: Exchange, query: queries.AllWrites) -> ASGIApp:
    """Download all of the writes that have started, latest first."""
    read = partial(exchange.agent.writes, **query.filters(), limit=MAX_PAGE)
    columns, first = list(shapes.Write.__annotations__), await read()

    def rows(page: Sequence[object]) -> list[list[Any]]:
        return [[getattr(each, column) for column in columns] for each in page]

    async def later() -> AsyncIterator[list[list[Any]]]:
        page = first
        while after := _next(page, MAX_PAGE):
            yield rows(page := await read(after=after))

    return _download("writes.csv", columns, rows(first), later())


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


def _spent(row: Spending) -> shapes.Spending:
    return shapes.Spending(key=row.key, tokens=row.tokens, cost=f"{row.cost:f}")


def _download(name: str, columns: Sequence[str], rows: Rows, later: AsyncIterator[Rows] | None = None) -> ASGIApp:
    """An error in a later page breaks the response off, so that a part can't pass for the whole."""

    async def content() -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([columns, *rows], end="\r\n")  # without that mark, Excel does not read UTF-8
        if later:
            async for page in later:
                yield csv_lines(page, end="\r\n")

    return StreamingResponse(content(), 200, {"content-disposition": f'attachment; filename="{name}"'}, CSV)


def _next(found: Sequence[Any], limit: int) -> str | None:
    return found[-1].cursor if len(found) == limit else None


_OWNER = "/owners/{owner:path}"
_staff = partial(Operation, role="operator")

OPERATIONS = [
    Operation("GET", "/conversations", list_conversations, shapes.OwnSummaries, query=queries.Conversations),
    _staff("GET", "/inbox", inbox, shapes.Inbox, query=queries.Inbox),
    _staff("GET", "/overview", overview, shapes.Overview, query=queries.Period),
    _staff("GET", "/overview.csv", overview_as_csv, media_types=(CSV,), query=queries.Period),
    _staff("GET", "/writes.csv", writes_as_csv, media_types=(CSV,), query=queries.AllWrites),
    _staff("GET", "/cases", list_cases, shapes.Summaries, query=queries.Cases),
    _staff("GET", "/spending", spending, shapes.Spendings, query=queries.Spending),
    _staff("GET", "/writes", list_writes, shapes.Writes, query=queries.Writes),
    _staff("GET", _OWNER, export_owner, dict[str, Any]),
    _staff("DELETE", _OWNER, delete_owner, shapes.Deleted),
]
