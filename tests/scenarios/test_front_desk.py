from datetime import date, timedelta

from agentloop.testing import call
from tools import front_desk


async def test_one_conversation_goes_through_both_desks_a_wait_and_an_event(stage):
    stage.open(front_desk.build)
    refund = call("refund_order", order_id="A-1002", amount=249, reason="Dead.")
    stage.model_will(call("transfer_to_order_desk"), refund)
    waiting = await stage.approves(await stage.says("Refund the espresso machine."))

    assert (waiting.state, waiting.agent) == ("waiting", "order_desk")

    find = call("find_slots", day=date.today() + timedelta(2))
    stage.model_will(call("transfer_to_front_desk"), call("transfer_to_repair_desk"), find, "How about nine?")
    meanwhile = await stage.says("Meanwhile, my washer leaks.")

    assert (meanwhile.output, meanwhile.agent, meanwhile.limits.steps) == ("How about nine?", "repair_desk", 6)
    assert stage.vendor.requests[-1].texts[-1].count("The customer is Ada. Today is") == 1

    stage.model_will("Your refund has been paid.", "Nine has gone.")
    paid = await stage.completes(waiting, result={"reference": "T-1"}, source="bank")
    told = await stage.hears("The visit at nine is no longer free.")

    assert (paid.output, told.output, told.agent) == ("Your refund has been paid.", "Nine has gone.", "repair_desk")
    assert "refund_order" not in stage.vendor.requests[-1].tools
    assert stage.last_pairs() == [
        ("transfer_to_order_desk", "ok"),
        ("refund_order", "waiting"),
        ("transfer_to_front_desk", "ok"),
        ("transfer_to_repair_desk", "ok"),
        ("find_slots", "ok"),
    ]
    assert stage.rows("SELECT order_id, cents FROM refunds") == [("A-1002", 24900)]


async def test_the_order_desks_cap_and_approvers_hold_behind_the_front_desk(stage):
    stage.open(front_desk.build)
    refund = call("refund_order", order_id="A-1004", amount=1450, reason="Dead.")
    stage.model_will(call("transfer_to_order_desk"), refund)

    [approval] = (await stage.says("Refund the cooker to 4242 4242 4242 4242.")).approvals

    assert (approval.count, approval.role) == (2, "finance") and "by 950" in approval.summary
    assert "4242 4242" not in str([request.body for request in stage.vendor.requests])
