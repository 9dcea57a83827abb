"""An appliance repair desk: check a warranty, hold a visit slot, book it.

    agentloop chat tools/repair_desk.py:agent

The model never names a customer. Each tool takes the signed-in one from `ctx.deps`.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from secrets import token_hex
from typing import Annotated

from pydantic import Field

from agentloop import Agent, ConfigError, Context, Happened, Model, NeedsInfo, Policy, ToolError, tool
from agentloop.stores import Store

POLICY = Path(__file__).parent.parent / "policies" / "repair_desk.toml"
INSTRUCTIONS = """You book visits for an appliance repair desk. Find the customer's product with lookup_warranty, and
say whether it is covered. Offer times from find_slots, and book only the one that the customer chose. If you lack the
product, the fault or the day, ask. Answer briefly, in plain text."""

VISIT_TIMES = ("09:00", "10:30", "12:00", "13:30", "15:00", "16:30")
OFFERED = 3  # so that one customer can't hold a whole day
HOLD = timedelta(minutes=10)
HORIZON = timedelta(days=60)

SCHEMA = """
CREATE TABLE IF NOT EXISTS customers (id TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS products (serial TEXT PRIMARY KEY, customer TEXT, name TEXT, warranty_until TEXT);
CREATE TABLE IF NOT EXISTS holds (id TEXT PRIMARY KEY, slot TEXT UNIQUE, customer TEXT, expires REAL);
CREATE TABLE IF NOT EXISTS tickets (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE, slot TEXT UNIQUE, serial TEXT, fault TEXT
);
INSERT OR IGNORE INTO customers VALUES ('demo', 'Ada'), ('bo', 'Bo');
INSERT OR IGNORE INTO products VALUES
    ('WM-4821', 'demo', 'washer', date('now', '+14 months')),
    ('DW-1177', 'demo', 'dishwasher', date('now', '-5 months')),
    ('FR-9034', 'bo', 'fridge', date('now', '+20 months'));
"""


@dataclass(frozen=True)
class Customer:
    id: str
    name: str


@dataclass(frozen=True)
class Product:
    serial: str
    name: str
    covered: bool
    warranty_until: date


@dataclass(frozen=True)
class Slot:
    hold_id: str
    starts: str


@dataclass(frozen=True)
class Ticket:
    number: int
    starts: str
    serial: str


class RepairDesk:
    def __init__(self, database: Path, clock: Callable[[], datetime]) -> None:
        self.database, self.clock = database, clock

    def find_customer(self, owner: str | None) -> Customer:
        with self._transaction() as db:
            if row := db.execute("SELECT id, name FROM customers WHERE id = ?", [owner]).fetchone():
                return Customer(*row)
        raise ConfigError(f"The repair desk has no customer {owner!r}. Its sample owners are 'demo' and 'bo'.")

    def context(self, ctx: Context[Customer]) -> str:
        return f"The customer is {ctx.deps.name}. Today is {self.clock():%A, %Y-%m-%d}."

    @tool(effect="read")
    def lookup_warranty(self, ctx: Context[Customer], serial: str | None = None) -> list[Product]:
        """Look up the customer's products, and whether each is under warranty.

        Args:
            serial: One product's serial number. Leave it out to list them all.
        """
        with self._transaction() as db:
            return self._products(db, ctx.deps, serial)

    # A read, although it places holds: calling it again renews the same ones, and they lapse by themselves.
    @tool(effect="read")
    def find_slots(self, ctx: Context[Customer], day: date) -> list[Slot]:
        """List free visit times on a day. Each is held for the customer for ten minutes."""
        now, customer = self.clock(), ctx.deps.id
        if not now.date() < day <= now.date() + HORIZON:
            raise NeedsInfo(f"Visits can be booked from tomorrow until {now.date() + HORIZON}. Ask for another day.")
        with self._transaction() as db:
            db.execute("DELETE FROM holds WHERE expires <= ?", [now.timestamp()])
            rows = db.execute("SELECT slot FROM tickets UNION SELECT slot FROM holds WHERE customer != ?", [customer])
            taken = {slot for (slot,) in rows}
            free = [slot for time in VISIT_TIMES if (slot := f"{day} {time}") not in taken]
            hold = """INSERT INTO holds VALUES (?, ?, ?, ?)
                      ON CONFLICT (slot) DO UPDATE SET expires = excluded.expires RETURNING id, slot"""
            return [
                Slot(*db.execute(hold, [f"hold_{token_hex(4)}", slot, customer, (now + HOLD).timestamp()]).fetchone())
                for slot in free[:OFFERED]
            ]

    def can_book(self, ctx: Context[Customer], hold_id: str, serial: str) -> None:
        with self._transaction() as db:
            self._bookable(db, ctx.deps, hold_id, serial)

    def describe_booking(self, ctx: Context[Customer], hold_id: str, serial: str) -> str:
        with self._transaction() as db:
            slot, product = self._bookable(db, ctx.deps, hold_id, serial)
        return f"Book a visit at {slot} for {ctx.deps.name}'s {product.name} ({product.serial})"

    def find_booking(self, ctx: Context[Customer]) -> Happened | None:
        """Never `Absent`: a stalled worker might still commit. With no answer, the loop repeats the same key."""
        with self._transaction() as db:
            ticket = self._ticket(db, ctx.idempotency_key)
        return Happened(ticket) if ticket else None

    @tool(effect="write", check=can_book, describe=describe_booking, reconcile=find_booking, idempotent=True)
    def create_repair_ticket(
        self, ctx: Context[Customer], hold_id: str, serial: str, fault: Annotated[str, Field(max_length=500)]
    ) -> Ticket:
        """Book the visit for a held slot.

        Args:
            hold_id: From find_slots, for the time that the customer chose.
            serial: Of the product to repair.
            fault: What is wrong with it, for the technician.
        """
        with self._transaction() as db:
            if ticket := self._ticket(db, ctx.idempotency_key):
                return ticket
            # Again, in the transaction that books: the hold may have lapsed since the check.
            slot, product = self._bookable(db, ctx.deps, hold_id, serial)
            db.execute("DELETE FROM holds WHERE id = ?", [hold_id])
            book = "INSERT INTO tickets VALUES (NULL, ?, ?, ?, ?) RETURNING number, slot, serial"
            return Ticket(*db.execute(book, [ctx.idempotency_key, slot, product.serial, fault]).fetchone())

    def _products(self, db: sqlite3.Connection, customer: Customer, serial: str | None) -> list[Product]:
        today = self.clock().date().isoformat()
        rows = db.execute("SELECT serial, name, warranty_until FROM products WHERE customer = ?", [customer.id])
        products = [
            Product(number, name, today <= until, date.fromisoformat(until))
            for number, name, until in rows
            if serial is None or serial.strip().upper() == number
        ]
        if serial is not None and not products:  # the same words for another's product as for none
            raise ToolError("No product with that serial number is on this account.", hint="Ask the customer for it.")
        return products

    def _bookable(self, db: sqlite3.Connection, customer: Customer, hold_id: str, serial: str) -> tuple[str, Product]:
        [product] = self._products(db, customer, serial)
        live = "SELECT slot FROM holds WHERE id = ? AND customer = ? AND expires > ?"
        if row := db.execute(live, [hold_id, customer.id, self.clock().timestamp()]).fetchone():
            return row[0], product
        raise NeedsInfo("No slot is held under that id, or the hold has expired. Call find_slots first.")

    def _ticket(self, db: sqlite3.Connection, key: str) -> Ticket | None:
        row = db.execute("SELECT number, slot, serial FROM tickets WHERE key = ?", [key]).fetchone()
        return Ticket(*row) if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """One at a time, across processes. The first one creates the sample data."""
        self.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.database)) as db, db:
            db.executescript(f"BEGIN IMMEDIATE; {SCHEMA}")
            yield db


def build(
    model: str | Model,
    *,
    store: str | Store | None = None,
    database: str | Path = ".agentloop/repair_desk.db",
    clock: Callable[[], datetime] = datetime.now,
) -> Agent[Customer, str]:
    desk = RepairDesk(Path(database), clock)
    return Agent(
        model,
        name="repair_desk",
        description="The repair desk: warranties, and a technician's visit to a faulty appliance.",
        instructions=INSTRUCTIONS,
        tools=[desk.lookup_warranty, desk.find_slots, desk.create_repair_ticket],
        policy=Policy.load(POLICY),
        store=store,
        load_deps=desk.find_customer,
        context=desk.context,
    )


def agent() -> Agent[Customer, str]:
    """For the command line. It is a function, so that importing this file needs no API key."""
    return build("anthropic:claude-sonnet-5-6")
