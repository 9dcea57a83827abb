"""An order desk: order status, stock, and refunds that never exceed what was paid.

    agentloop chat tools/order_desk.py:agent

The loop decides whether a refund starts, and starts it once. Only the database sees every conversation, so the cap
on an order's refunds is kept there.

A large refund is a row of `bank_transfers`, for your bank to pay. Its webhook gives back that row's two ids:

    await agent.complete(conversation, call, result=Receipt("T-1"), source="bank")  # or error="..."
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agentloop import Agent, Call, ConfigError, Context, HandOff, Happened, Hook, Later, Model, Policy, ToolError, tool
from agentloop.stores import Store

POLICY = Path(__file__).parent.parent / "policies" / "order_desk.toml"
INSTRUCTIONS = """You work at a shop's order desk. Look an order up before you speak about it. Refund only what the
customer asks for. If it is not clear which item they mean, use ask_which_item. Say that a refund is done only once
refund_order has succeeded: a large one waits for the bank. Amounts are in US dollars. Answer briefly, in plain text."""

UNAPPROVED = Decimal(50)  # the largest refund that needs nobody's approval
UNAPPROVED_TOTAL = Decimal(100)  # of one order's refunds, so that many small ones can't avoid an approval
CARD_LIMIT = Decimal(100)  # a larger refund goes by bank transfer
BANK_TIME = timedelta(days=3)  # after which a person must find out what became of one

SCHEMA = """
CREATE TABLE IF NOT EXISTS shoppers (id TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INTEGER);
CREATE TABLE IF NOT EXISTS refunds (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE, order_id TEXT, cents INTEGER, reason TEXT
);
CREATE TABLE IF NOT EXISTS bank_transfers (key TEXT PRIMARY KEY, conversation TEXT, call TEXT);
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, shopper TEXT, item TEXT, status TEXT, note TEXT,
    paid_cents INTEGER NOT NULL, refunded_cents INTEGER NOT NULL CHECK (refunded_cents BETWEEN 0 AND paid_cents)
);
INSERT OR IGNORE INTO shoppers VALUES ('demo', 'Ada'), ('bo', 'Bo');
INSERT OR IGNORE INTO stock VALUES
    ('kettle', 14), ('espresso machine', 2), ('toaster', 0), ('cooker', 1), ('blender', 6);
INSERT OR IGNORE INTO orders VALUES
    ('A-1001', 'demo', 'kettle', 'delivered', 'Left with a neighbour, on 202-555-0143.', 3990, 0),
    ('A-1002', 'demo', 'espresso machine', 'delivered', '', 24900, 0),
    ('A-1003', 'demo', 'toaster', 'disputed', '', 4500, 0),
    ('A-1004', 'demo', 'cooker', 'delivered', '', 145000, 0),
    ('B-2001', 'bo', 'blender', 'shipped', '', 8900, 0);
"""

Dollars = Annotated[Decimal, Field(gt=0, decimal_places=2)]


@dataclass(frozen=True)
class Shopper:
    id: str
    name: str


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    status: str
    paid: Decimal
    refunded: Decimal
    note: str


@dataclass(frozen=True)
class Refund:
    number: int
    order_id: str
    amount: Decimal


@dataclass(frozen=True)
class Receipt:
    reference: str


class OrderDesk(Hook):
    def __init__(self, database: Path) -> None:
        self.database = database

    def find_shopper(self, owner: str | None) -> Shopper:
        with self._transaction() as db:
            row = db.execute("SELECT id, name FROM shoppers WHERE id = ?", [owner]).fetchone()
        if row is None:
            raise ConfigError(f"The order desk has no customer {owner!r}. Its sample owners are 'demo' and 'bo'.")
        return Shopper(*row)

    @tool(effect="read")
    def order_status(self, ctx: Context[Shopper], order_id: str | None = None) -> list[Order]:
        """Look up the customer's orders: where each stands, what was paid and what has been refunded.

        Args:
            order_id: One order's number. Leave it out to list them all.
        """
        with self._transaction() as db:
            return _orders(db, ctx.deps, order_id)

    @tool(effect="read")
    def check_stock(self, item: str) -> dict[str, int]:
        """Count the units in stock of each item whose name contains `item`."""
        with self._transaction() as db:
            return dict(db.execute("SELECT item, units FROM stock WHERE instr(item, ?)", [item.strip().lower()]))

    @tool(effect="read")
    def ask_which_item(self, question: str, choices: list[str]) -> Later[str]:
        """Ask the customer which of their items they mean, and get their answer.

        Args:
            question: One sentence, for the customer to read.
            choices: The names of the items that they might mean.
        """
        return Later(ask_owner=True)

    def can_refund(self, ctx: Context[Shopper], order_id: str, amount: Decimal) -> Order:
        with self._transaction() as db:
            return _refundable(db, ctx.deps, order_id, amount)

    def needs_staff(self, ctx: Context[Shopper], order_id: str, amount: Decimal) -> bool:
        return amount > UNAPPROVED or self.can_refund(ctx, order_id, amount).refunded + amount > UNAPPROVED_TOTAL

    def describe_refund(self, ctx: Context[Shopper], order_id: str, amount: Decimal) -> str:
        order = self.can_refund(ctx, order_id, amount)
        return (
            f"Refund ${amount:.2f} to {ctx.deps.name} for {order.id} "
            f"({order.item}: ${order.paid} paid, ${order.refunded} refunded so far)"
        )

    def find_refund(self, ctx: Context[Shopper]) -> Happened | None:
        """Not finding it proves nothing while a stalled worker could still commit, so this never says `Absent`."""
        with self._transaction() as db:
            refund = _refund(db, ctx.idempotency_key)
        return Happened(refund) if refund else None

    @tool(
        effect="write",
        check=can_refund,
        approval=needs_staff,
        describe=describe_refund,
        reconcile=find_refund,
        idempotent=True,
    )
    def refund_order(
        self, ctx: Context[Shopper], order_id: str, amount: Dollars, reason: Annotated[str, Field(max_length=500)]
    ) -> Refund | Later[Receipt]:
        """Pay back some or all of an order. A large amount goes by bank transfer, whose result comes later.

        Args:
            order_id: The order's number.
            amount: In US dollars.
            reason: Why, in the customer's words.
        """
        ctx.progress("Asking the bank to pay." if amount > CARD_LIMIT else "Paying it back to your card.")
        with self._transaction() as db:
            if refund := _refund(db, ctx.idempotency_key):
                return refund
            # Another conversation may have been refunded since the check. None can be until this commits.
            order, cents = _refundable(db, ctx.deps, order_id, amount), int(amount * 100)
            db.execute("UPDATE orders SET refunded_cents = refunded_cents + ? WHERE id = ?", [cents, order.id])
            pay = "INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?) RETURNING number"
            [number] = db.execute(pay, [ctx.idempotency_key, order.id, cents, reason]).fetchone()
            if amount <= CARD_LIMIT:
                return Refund(number, order.id, _dollars(cents))
            db.execute("INSERT INTO bank_transfers VALUES (?, ?, ?)", [ctx.idempotency_key, ctx.conversation, ctx.call])
            return Later(expires=BANK_TIME)

    def on_result(self, ctx: Context[Shopper], call: Call) -> None:
        """What the bank has turned down can be refunded again."""
        if call.status != "error" or not call.idempotency_key:
            return
        with self._transaction() as db:
            if db.execute("DELETE FROM bank_transfers WHERE key = ?", [call.idempotency_key]).rowcount:
                undo = "DELETE FROM refunds WHERE key = ? RETURNING cents, order_id"
                undone = db.execute(undo, [call.idempotency_key]).fetchone()
                db.execute("UPDATE orders SET refunded_cents = refunded_cents - ? WHERE id = ?", undone)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Takes the write lock first, so that what it reads still holds when it writes."""
        self.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.database)) as db, db:
            db.executescript(f"BEGIN IMMEDIATE; {SCHEMA}")
            yield db


def _orders(db: sqlite3.Connection, shopper: Shopper, order_id: str | None) -> list[Order]:
    query = "SELECT id, item, status, paid_cents, refunded_cents, note FROM orders WHERE shopper = ?"
    orders = [
        Order(number, item, status, _dollars(paid), _dollars(refunded), note)
        for number, item, status, paid, refunded, note in db.execute(query, [shopper.id])
        if order_id is None or order_id.strip().upper() == number
    ]
    if order_id is not None and not orders:  # nobody learns which numbers exist
        raise ToolError("No order with that number is on this account.", hint="Ask the customer to check it.")
    return orders


def _refundable(db: sqlite3.Connection, shopper: Shopper, order_id: str, amount: Decimal) -> Order:
    [order] = _orders(db, shopper, order_id)
    if order.status == "disputed":
        why = f"The payment for {order.id} is disputed at the bank, so a refund could pay it back twice."
        raise HandOff(why, say="A colleague needs to look at this order, and will write to you today.")
    if amount > (left := order.paid - order.refunded):
        raise ToolError(f"At most ${left} of {order.id} can still be refunded.", hint="Tell the customer.")
    return order


def _refund(db: sqlite3.Connection, key: str) -> Refund | Later[Receipt] | None:
    if db.execute("SELECT 1 FROM bank_transfers WHERE key = ?", [key]).fetchone():
        return Later(expires=BANK_TIME)
    row = db.execute("SELECT number, order_id, cents FROM refunds WHERE key = ?", [key]).fetchone()
    return Refund(row[0], row[1], _dollars(row[2])) if row else None


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def build(
    model: str | Model, *, store: str | Store | None = None, database: str | Path = ".agentloop/order_desk.db"
) -> Agent[Shopper, str]:
    desk = OrderDesk(Path(database))
    return Agent(
        model,
        name="order_desk",
        description="The order desk: where an order is, what is in stock, and refunds.",
        instructions=INSTRUCTIONS,
        tools=[desk.order_status, desk.check_stock, desk.ask_which_item, desk.refund_order],
        hooks=[desk],
        policy=Policy.load(POLICY),
        store=store,
        load_deps=desk.find_shopper,
    )


def agent() -> Agent[Shopper, str]:
    """For the command line. It is a function, so that importing this file needs no API key."""
    return build("anthropic:claude-sonnet-5-6")
