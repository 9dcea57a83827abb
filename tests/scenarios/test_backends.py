"""What the desks' own data guarantees, whatever the loop has checked."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from agentloop import Agent, Context, Happened, Later, ToolError
from agentloop.testing import ScriptedModel, call
from tools.order_desk import OrderDesk, Shopper
from tools.repair_desk import Customer, RepairDesk

ADA = Shopper("demo", "Ada")


def test_racing_refunds_never_add_up_to_more_than_was_paid(tmp_path):
    desk = OrderDesk(tmp_path / "desk.db")

    def refund(key):
        with suppress(ToolError):
            return desk.refund_order(Context(ADA, idempotency_key=key), "A-1001", Decimal(10), "Dented.")

    with ThreadPoolExecutor(8) as pool:
        paid = list(filter(None, pool.map(refund, "abcdefgh")))

    assert len(paid) == 3  # of $39.90
    assert desk.order_status(Context(ADA), "A-1001")[0].refunded == 30


def test_a_booking_that_is_repeated_with_its_key_gives_the_first_ticket(tmp_path):
    desk, ctx = RepairDesk(tmp_path / "desk.db", datetime.now), Context(Customer("demo", "Ada"), idempotency_key="k")
    slot, *_ = desk.find_slots(ctx, date.today() + timedelta(2))
    assert desk.find_booking(ctx) is None

    ticket = desk.create_repair_ticket(ctx, slot.hold_id, "WM-4821", "It leaks.")

    assert desk.create_repair_ticket(ctx, slot.hold_id, "WM-4821", "It leaks.") == ticket
    assert desk.find_booking(ctx) == Happened(ticket)


def test_a_bank_transfer_that_is_repeated_with_its_key_is_still_the_first(tmp_path):
    desk, ctx = OrderDesk(tmp_path / "desk.db"), Context(ADA, idempotency_key="k")

    first, again = (desk.refund_order(ctx, "A-1002", Decimal(120), "Dead.") for _ in range(2))

    assert isinstance(first, Later) and desk.find_refund(ctx) == Happened(again) == Happened(first)
    assert desk.order_status(ctx, "A-1002")[0].refunded == 120


@pytest.mark.parametrize("commits", [True, False], ids=["after the commit", "before it"])
async def test_a_refund_whose_connection_drops_is_paid_exactly_once(tmp_path, commits):
    drops = [ConnectionError()]

    class Flaky(OrderDesk):
        @contextmanager
        def _transaction(self):
            with super()._transaction() as db:
                before = db.total_changes
                yield db
                if db.total_changes > before and drops:
                    db.commit() if commits else db.rollback()
                    raise drops.pop()

    desk = Flaky(tmp_path / "desk.db")
    model = ScriptedModel([call("refund_order", order_id="A-1001", amount=10, reason="Dented."), "Refunded."])

    outcome = await Agent(model, tools=[desk.refund_order], store="memory://").run("Refund $10.", deps=ADA)

    assert not drops and outcome.calls[0].result["data"]["amount"] == "10.00"
    assert desk.order_status(Context(ADA), "A-1001")[0].refunded == 10
