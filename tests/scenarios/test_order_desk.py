import asyncio
import json

import pytest

from agentloop import Done, InvalidInput, NeedsApproval, Waiting
from agentloop.testing import call
from tools import order_desk

KETTLE, ESPRESSO, DISPUTED, COOKER, BOS = "A-1001", "A-1002", "A-1003", "A-1004", "B-2001"


@pytest.fixture
def desk(stage):
    stage.open(order_desk.build)
    return stage


def refund(order, amount):
    return call("refund_order", order_id=order, amount=amount, reason="Faulty.")


def refunds(desk):
    return desk.rows("SELECT order_id, cents FROM refunds")


async def test_a_small_refund_is_paid_at_once_and_only_once(desk):
    looks = [call("order_status", order_id=KETTLE), call("check_stock", item="Kettle")]
    desk.model_will(looks, refund(KETTLE, 19.95), refund(KETTLE, "19.95"), "Refunded.")

    outcome = await desk.says("The kettle came dented. Half back, please.")

    assert [each.status for each in outcome.calls] == ["ok", "ok", "ok", "repeated"]
    assert outcome.calls[0].result["data"][0]["note"] == "Left with a neighbour, on [phone]."
    assert outcome.calls[1].result["data"] == {"kettle": 14}
    assert refunds(desk) == [(KETTLE, 1995)]


async def test_a_large_refund_waits_for_sam_who_lowers_it_and_then_for_the_bank(desk):
    desk.model_will(refund(ESPRESSO, 249))
    waiting = await desk.says("The espresso machine is dead.")

    assert waiting.approvals[0].summary.startswith("Refund $249.00 to Ada for A-1002")
    assert refunds(desk) == []

    waiting = await desk.approves(waiting, arguments=waiting.approvals[0].arguments | {"amount": 200})

    assert isinstance(waiting, Waiting)
    assert desk.rows("SELECT conversation, call FROM bank_transfers") == [("demo", waiting.waits[0].call)]

    desk.model_will("Refunded in part.")
    outcome = await desk.completes(waiting, result=order_desk.Receipt("T-1"), source="bank")

    assert outcome.output == "Refunded in part."
    assert desk.vendor.requests[-1].results[-1]["data"] == {"reference": "T-1"}
    assert refunds(desk) == [(ESPRESSO, 20000)]


async def test_a_message_is_answered_while_the_bank_works_and_what_it_turns_down_can_be_refunded_again(desk):
    desk.model_will([refund(ESPRESSO, 120), refund(KETTLE, 5)])
    waiting = await desk.approves(await desk.says("Refund both."))

    desk.model_will(refund(ESPRESSO, 120), "It is with the bank.")
    meanwhile = await desk.says("Any news?")

    assert [each.status for each in meanwhile.calls] == ["repeated"] and meanwhile.waits == waiting.waits
    assert [status for _, status in desk.last_pairs()] == ["waiting", "error", "error"]
    assert refunds(desk) == [(ESPRESSO, 12000)]

    desk.model_will("The bank turned it down.")
    outcome = await desk.completes(waiting, error="The account is closed.", source="bank")

    assert outcome.output == "The bank turned it down." and outcome.waits == ()
    assert "The account is closed." in desk.vendor.requests[-1].texts[-1]
    assert refunds(desk) == desk.rows("SELECT id FROM orders WHERE refunded_cents") == []


async def test_the_customer_is_asked_which_item_and_a_message_withdraws_the_question(desk):
    ask = call("ask_which_item", question="Which one?", choices=["kettle", "toaster"])
    desk.model_will(ask, ask, refund(KETTLE, 5), "Refunded.")
    await desk.says("Refund $5.")
    asked = await desk.says("What are my choices?")

    outcome = await desk.completes(asked, result="The kettle", owner="demo")

    assert outcome.output == "Refunded."
    assert desk.last_pairs() == [("ask_which_item", "error"), ("ask_which_item", "ok"), ("refund_order", "ok")]


async def test_sam_denies_a_refund_and_the_model_learns_why(desk):
    desk.model_will(refund(ESPRESSO, 60), "Please send it back first.")

    await desk.denies(await desk.says("I want $60 back."), "It has not been returned.")

    assert "It has not been returned." in desk.vendor.requests[-1].results[-1]["error"]
    assert refunds(desk) == []


async def test_splitting_a_large_refund_into_small_ones_still_reaches_sam(desk):
    desk.model_will(refund(ESPRESSO, 50), "Done.", refund(ESPRESSO, 50), "Done.", refund(ESPRESSO, 50))

    outcomes = [await desk.says("Refund $50.") for _ in range(3)]

    assert [type(outcome) for outcome in outcomes] == [Done, Done, NeedsApproval]
    assert len(refunds(desk)) == 2


async def test_nothing_is_paid_beyond_the_price_below_a_cent_or_on_bos_order(desk):
    desk.model_will(refund(KETTLE, 39.91), refund(KETTLE, -5), refund(BOS, 5), refund(KETTLE, 0.001), "I can't.")

    outcome = await desk.says("Get me some money.")

    assert [each.status for each in outcome.calls] == ["error"] * 4
    assert "At most $39.90" in outcome.calls[0].result["error"]
    assert "blender" not in json.dumps(desk.vendor.requests[-1].body)
    assert refunds(desk) == []


async def test_two_full_refunds_of_one_order_are_approved_at_once_and_one_goes_to_the_bank(desk):
    desk.model_will(refund(ESPRESSO, 249), refund(ESPRESSO, 249), "Dealt with.")
    waiting = [await desk.says("Refund it.", conversation=device) for device in ("phone", "laptop")]

    outcomes = await asyncio.gather(*map(desk.approves, waiting))

    assert sorted(outcome.calls[0].status for outcome in outcomes) == ["error", "waiting"]
    assert refunds(desk) == [(ESPRESSO, 24900)]


async def test_a_disputed_payment_goes_to_a_person(desk):
    desk.model_will(refund(DISPUTED, 45))

    outcome = await desk.says("The toaster never came.")

    assert outcome.reason == "requested" and "disputed" in outcome.briefing.why
    assert "colleague" in outcome.say and "disputed" not in outcome.say
    assert refunds(desk) == []


async def test_a_refund_above_a_thousand_dollars_needs_two_people_from_finance(desk):
    desk.model_will(refund(COOKER, "1000.01"))
    waiting = await desk.says("The cooker is dead.")

    with pytest.raises(InvalidInput, match="finance"):
        await desk.approves(waiting)
    for _ in range(2):
        waiting = await desk.approves(waiting, roles=["finance"])

    assert waiting.approvals[0].approved_by == ("sam",) and refunds(desk) == []
    assert isinstance(await desk.approves(waiting, by="kim", roles=["finance"]), Waiting)
    assert refunds(desk) == [(COOKER, 100001)]


async def test_a_customers_refunds_are_capped_for_the_day_over_all_their_conversations(desk):
    desk.model_will(refund(COOKER, 490), refund(KETTLE, 10), "Done.", refund(KETTLE, 0.5), refund(BOS, 5), "Done.")
    await desk.approves(await desk.says("The cooker is scratched.", conversation="phone"))

    within = await desk.says("The kettle is dented.", conversation="laptop")
    beyond = await desk.says("And its lid is loose.", conversation="tablet")
    bos = await desk.says("The blender is loud.", owner="bo")

    assert [type(outcome) for outcome in (within, beyond, bos)] == [Done, NeedsApproval, Done]
    assert "a day for each owner by 0.5" in beyond.approvals[0].summary
    assert refunds(desk) == [(COOKER, 49000), (KETTLE, 1000), (BOS, 500)]


async def test_a_card_number_reaches_neither_the_model_nor_the_journal(desk):
    desk.model_will("I do not need your card.")

    await desk.says("Refund A-1001 to 4242 4242 4242 4242.")

    assert desk.vendor.requests[-1].texts[-1] == "Refund A-1001 to [card]."
    assert "4242 4242" not in repr(await desk.agent.history("demo", owner="demo"))
