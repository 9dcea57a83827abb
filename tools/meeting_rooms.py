"""Find, book and cancel meeting rooms. People cancel only their own bookings, and staff approve the large rooms.

Try it with: agentloop chat tools/meeting_rooms.py --owner ada
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NaiveDatetime

from agentloop import Absent, Agent, Context, Happened, Model, NeedsInfo, Policy, ToolError, tool
from agentloop.stores import Store

POLICY = Path(__file__).parent.parent / "policies" / "meeting_rooms.toml"
INSTRUCTIONS = """You book meeting rooms. Offer the smallest free room that fits, and book only what was asked for.
All times are the office's own, with no offset."""

Room = Literal["Nook", "Birch", "Cedar", "Atrium"]
SEATS: dict[Room, int] = {"Nook": 2, "Birch": 6, "Cedar": 12, "Atrium": 60}
LARGE = 12  # seats

Start = Annotated[NaiveDatetime, Field(description="When the meeting begins, such as 2030-05-06T09:30.")]
Minutes = Annotated[int, Field(ge=15, le=480, description="How long it lasts.")]
People = Annotated[int, Field(ge=1, description="How many will attend.")]

SCHEMA = """CREATE TABLE IF NOT EXISTS bookings (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, owner TEXT, room TEXT, start TEXT, end TEXT, cancelled INTEGER DEFAULT 0
)"""


@dataclass
class Calendar:
    """The bookings, as one employee may use them."""

    database: Path
    employee: str
    now: Callable[[], datetime]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.database.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.database)) as db, db:
            db.row_factory = sqlite3.Row
            db.execute("BEGIN IMMEDIATE")  # nobody can take a room between our look and our insert
            db.execute(SCHEMA)
            yield db


def span(start: datetime, minutes: int) -> tuple[str, str]:
    return start.isoformat(timespec="minutes"), (start + timedelta(minutes=minutes)).isoformat(timespec="minutes")


def taken(db: sqlite3.Connection, start: datetime, minutes: int) -> set[str]:
    rows = db.execute("SELECT room FROM bookings WHERE NOT cancelled AND end > ? AND start < ?", span(start, minutes))
    return {row["room"] for row in rows}


def require_free(db: sqlite3.Connection, room: Room, start: datetime, minutes: int) -> None:
    if room in taken(db, start, minutes):
        raise ToolError(f"{room} is taken then.", hint="Use find_rooms to offer another.")


def is_large(room: Room) -> bool:
    return SEATS[room] >= LARGE


def within_a_year(ctx: Context[Calendar], start: datetime) -> None:
    if not timedelta(0) <= start - ctx.deps.now() <= timedelta(days=365):
        raise NeedsInfo("Ask for a time in the coming year.")


def bookable(ctx: Context[Calendar], room: Room, start: datetime, minutes: int, people: int) -> None:
    """Spare staff a request that could not be met."""
    within_a_year(ctx, start)
    if people > SEATS[room]:
        raise ToolError(f"{room} seats only {SEATS[room]}.", hint="Use find_rooms to offer another.")
    with ctx.deps.transaction() as db:
        require_free(db, room, start, minutes)


def describe_booking(ctx: Context[Calendar], room: Room, start: datetime, minutes: int, people: int) -> str:
    return f"Book {room} for {ctx.deps.employee}: {people} people, {start:%Y-%m-%d %H:%M}, {minutes} minutes"


def find_booking(ctx: Context[Calendar]) -> Happened | Absent:
    with ctx.deps.transaction() as db:
        row = db.execute("SELECT id FROM bookings WHERE key = ?", [ctx.idempotency_key]).fetchone()
    return Happened({"booking": row["id"]}) if row else Absent()


@tool(effect="read", check=within_a_year)
def find_rooms(ctx: Context[Calendar], start: Start, minutes: Minutes, people: People) -> list[dict[str, Any]]:
    """List the rooms that are free and big enough, smallest first."""
    with ctx.deps.transaction() as db:
        busy = taken(db, start, minutes)
    return [
        {"room": room, "seats": seats, "needs_approval": is_large(room)}
        for room, seats in SEATS.items()
        if seats >= people and room not in busy
    ]


@tool(effect="read")
def my_bookings(ctx: Context[Calendar]) -> list[dict[str, Any]]:
    """List the user's own bookings that have not ended."""
    with ctx.deps.transaction() as db:
        rows = db.execute(
            "SELECT id AS booking, room, start, end FROM bookings"
            " WHERE owner = ? AND NOT cancelled AND end > ? ORDER BY start",
            [ctx.deps.employee, ctx.deps.now().isoformat()],
        )
        return [dict(row) for row in rows]


@tool(effect="write", check=bookable, approval=is_large, describe=describe_booking, reconcile=find_booking)
def book_room(ctx: Context[Calendar], room: Room, start: Start, minutes: Minutes, people: People) -> dict[str, Any]:
    """Book a room in the user's name. A large room waits for staff to approve it."""
    with ctx.deps.transaction() as db:
        require_free(db, room, start, minutes)
        added = db.execute(
            "INSERT INTO bookings (key, owner, room, start, end) VALUES (?, ?, ?, ?, ?)",
            [ctx.idempotency_key, ctx.deps.employee, room, *span(start, minutes)],
        )
    return {"booking": added.lastrowid}


@tool(effect="write", idempotent=True)
def cancel_booking(ctx: Context[Calendar], booking: Annotated[int, Field(ge=1, lt=2**31)]) -> str:
    """Cancel one of the user's own bookings.

    Args:
        booking: Its number, from my_bookings.
    """
    with ctx.deps.transaction() as db:
        found = db.execute("UPDATE bookings SET cancelled = 1 WHERE id = ? AND owner = ?", [booking, ctx.deps.employee])
    if not found.rowcount:  # the same words for someone else's booking, so that numbers can't be probed
        raise ToolError("The user has no such booking.", hint="Use my_bookings to see theirs.")
    return "cancelled"


def build(
    model: str | Model,
    *,
    store: str | Store | None = None,
    database: Path = Path(".agentloop/meeting_rooms.db"),
    now: Callable[[], datetime] = datetime.now,
) -> Agent[Calendar, str]:
    def load_calendar(owner: str | None) -> Calendar:
        if owner is None:
            raise ValueError("Bookings belong to people: pass owner=.")
        return Calendar(database, owner, now)

    return Agent(
        model,
        name="meeting_rooms",
        instructions=INSTRUCTIONS,
        context=lambda ctx: f"It is {now():%A %Y-%m-%d %H:%M}.",
        tools=[find_rooms, my_bookings, book_room, cancel_booking],
        policy=Policy.load(POLICY),
        load_deps=load_calendar,
        store=store,
    )


def agent() -> Agent[Calendar, str]:
    return build("anthropic:claude-sonnet-5-6")
