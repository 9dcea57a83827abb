import asyncio

import pytest

from agentloop import ApprovalClosed, Budget, Done, InvalidInput, NeedsApproval, Policy, ToolError, ToolRules
from tests.support.stores import Crash, crashing
from tests.writes.bank import Bank, pay, skip_ahead, statuses

STAFF, OWNER = {"by": "ops"}, {"owner": "ann"}


async def ask(agent, **options):
    outcome = await agent.run("Pay", conversation="c", **OWNER, **options)
    return [approval.id for approval in outcome.approvals]


@pytest.mark.parametrize(("approval", "right", "wrong"), [(True, STAFF, OWNER), ("owner", OWNER, STAFF)])
async def test_only_the_one_who_was_asked_decides_and_is_on_record(store_url, approval, right, wrong):
    bank = Bank(pay(), "Paid.", store=store_url)
    agent = bank.agent(approval=approval)
    (asked,) = await ask(agent)
    for verb in (agent.approve, agent.deny):
        with pytest.raises(InvalidInput, match="to decide"):
            await verb("c", asked, **wrong)
    assert bank.paid == []
    assert (await bank.agent(approval=approval).approve("c", asked, **right)).output == "Paid."
    assert [entry.by for entry in await agent.history("c", **STAFF) if entry.kind == "decided"] == [*right.values()]


async def test_a_predicate_chooses_the_approver_and_one_that_raises_runs_nothing():
    bank = Bank([pay(1), pay(2), pay(3)], pay(4), "Sorry.")
    agent = bank.agent(approval=lambda amount: {1: False, 2: "owner", 3: True}[amount])
    outcome = await agent.run("Pay", conversation="c", **OWNER)
    assert [approval.approver for approval in outcome.approvals] == ["owner", "staff"]
    outcome = await agent.deny("c", outcome.approvals[0].id, **OWNER)
    assert (statuses(outcome), bank.paid) == (["ok", "denied", "skipped", "error"], [1])


async def test_all_are_asked_together_decided_in_any_order_and_run_in_call_order():
    bank = Bank([pay(1), pay(2), pay(1), pay(3)], "Paid.")
    agent = bank.agent(approval=True, describe=lambda amount: f"Pay ${amount}")
    waiting = await agent.run("Pay", conversation="c")
    assert [approval.summary for approval in waiting.approvals] == ["Pay $1", "Pay $2", "Pay $3"]
    first, second, third = waiting.approvals
    assert (await agent.approve("c", third.id, **STAFF)).approvals == (first, second)
    assert bank.paid == []
    assert (await agent.approve("c", first.id, **STAFF)).approvals == (second,)
    assert statuses(await agent.approve("c", second.id, **STAFF)) == ["ok", "ok", "repeated", "ok"]
    assert bank.paid == [1, 2, 3]


async def test_a_call_is_checked_before_anyone_is_asked_and_again_before_it_runs():
    bank, allowed = Bank(pay(1), pay(2), "Too late."), {2}
    agent = bank.agent(approval=True, check=lambda amount: amount in allowed)
    (asked,) = await ask(agent)
    allowed.clear()
    assert statuses(await agent.approve("c", asked, **STAFF)) == ["error", "error"]
    assert bank.paid == []


async def test_a_denial_is_a_result_and_closes_the_later_ones():
    bank = Bank([pay(1), pay(2), pay(3)], "Only one.")
    agent = bank.agent(approval=True)
    first, second, third = await ask(agent)
    await agent.deny("c", second, reason="Too much.", **STAFF)
    with pytest.raises(ApprovalClosed, match="withdrawn"):
        await agent.approve("c", third, **STAFF)
    assert statuses(await agent.approve("c", first, **STAFF)) == ["ok", "denied", "skipped"]
    assert "Too much." in bank.heard


async def test_the_same_decision_twice_runs_one_write_and_any_other_is_refused(store_url):
    bank = Bank(pay(), "Paid.", "Hello.", store=store_url)
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    outcomes = await asyncio.gather(*(agent.approve("c", asked, by=name) for name in ("a", "b")))
    await agent.run("Hi", conversation="c", **OWNER)
    outcomes.append(await agent.approve("c", asked, arguments={"amount": 5}, **STAFF))
    assert ([outcome.output for outcome in outcomes], bank.paid) == (["Paid."] * 3, [5])
    with pytest.raises(ApprovalClosed, match="already approved"):
        await agent.deny("c", asked, **STAFF)
    with pytest.raises(ApprovalClosed, match="other arguments"):
        await agent.approve("c", asked, arguments={"amount": 6}, **STAFF)
    with pytest.raises(InvalidInput, match="no approval"):
        await agent.approve("c", "approval_0", **STAFF)


async def test_an_approval_covers_one_call_only():
    bank = Bank(pay(), pay(), troubles=[ToolError("Try again.")])
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    for _ in range(2):
        assert (await agent.approve("c", asked, **STAFF)).approvals[0].call_id == "call_2"
    assert bank.paid == []


async def test_edited_arguments_are_validated_and_reported():
    bank = Bank(pay(100), "Paid less.")
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    for arguments in ({"amount": "lots"}, {"amount": 1, "to": "me"}, {}):
        with pytest.raises(InvalidInput, match="nothing was decided"):
            await agent.approve("c", asked, arguments=arguments, **STAFF)
    outcome = await agent.approve("c", asked, arguments={"amount": 40}, **STAFF)
    assert (bank.paid, outcome.calls[0].arguments) == ([40], {"amount": 40})
    assert '{"amount":40}' in outcome.calls[0].result["hint"]


async def test_an_owner_cannot_edit_a_call_past_the_threshold_for_staff():
    bank = Bank(pay(5))
    agent = bank.agent(approval=lambda amount: "owner" if amount < 10 else True)
    (asked,) = await ask(agent)
    (approval,) = (await agent.approve("c", asked, arguments={"amount": 500}, **OWNER)).approvals
    assert (approval.approver, approval.arguments, bank.paid) == ("staff", {"amount": 500}, [])


async def test_where_code_and_policy_differ_both_approve_the_same_arguments():
    bank = Bank(pay(5), "Paid.")
    agent = bank.agent({"policy": Policy(tools={"pay": ToolRules(approval="staff")})}, approval="owner")
    owners, staffs = await ask(agent)
    await agent.approve("c", staffs, **STAFF)
    (again,) = (await agent.approve("c", owners, arguments={"amount": 500}, **OWNER)).approvals
    assert (again.approver, again.arguments, bank.paid) == ("staff", {"amount": 500}, [])
    await agent.approve("c", again.id, **STAFF)
    assert bank.paid == [500]


async def test_a_deploy_that_changes_the_tool_withdraws_the_approval_and_asks_again():
    bank = Bank(pay(), "Paid.")
    (asked,) = await ask(bank.agent(approval=True))
    deployed = bank.agent(description="Now in cents, and with no approval.")
    with pytest.raises(ApprovalClosed, match="changed"):
        await deployed.approve("c", asked, **STAFF)
    (again,) = (await deployed.status("c", **STAFF)).approvals
    assert bank.paid == []
    assert (await deployed.approve("c", again.id, **STAFF)).output == "Paid."


async def test_a_deploy_withdraws_an_approval_that_was_given_but_not_yet_used():
    bank = Bank(pay(), "Paid.")
    (asked,) = await ask(bank.agent(approval=True))
    dying = bank.agent({"store": crashing(bank.store, "decided", lands=True)}, approval=True)
    with pytest.raises(Crash):
        await dying.approve("c", asked, arguments={"amount": 3}, **STAFF)
    deployed = bank.agent(approval=True, description="Now in cents.")
    (again,) = (await deployed.resume("c", **STAFF)).approvals
    assert bank.paid == []
    await deployed.approve("c", again.id, **STAFF)
    assert bank.paid == [3]
    assert "approver changed" in bank.heard


@pytest.mark.parametrize("then", ["resume", "sweep", "message"])
async def test_after_a_day_it_expires_as_a_denial(monkeypatch, then):
    bank = Bank([pay(1), pay(2)], "Nobody approved.")
    agent = bank.agent(approval=True)
    first, _ = await ask(agent)
    skip_ahead(monkeypatch, hours=23.9)
    assert await agent.sweep() == []
    assert isinstance(await agent.resume("c", **OWNER), NeedsApproval)
    skip_ahead(monkeypatch, hours=0.2)
    with pytest.raises(ApprovalClosed, match="expired"):
        await agent.approve("c", first, **STAFF)
    if then == "message":
        await agent.run("Well?", conversation="c", **OWNER)
    else:
        await (agent.sweep() if then == "sweep" else agent.resume("c", **OWNER))
    assert isinstance(await agent.status("c", **OWNER), Done)
    assert "nobody approved" in bank.heard and bank.paid == []


async def test_a_new_message_withdraws_an_owners_approval():
    bank = Bank(pay(), "As you wish.")
    agent = bank.agent(approval="owner")
    (asked,) = await ask(agent)
    assert (await agent.run("No, wait.", conversation="c", **OWNER)).output == "As you wish."
    with pytest.raises(ApprovalClosed, match="withdrawn"):
        await agent.approve("c", asked, **OWNER)
    assert bank.paid == []


async def test_it_does_so_during_a_handoff_too():
    bank = Bank([pay(1), pay(2)], "Only one.", troubles=[OSError()])
    agent = bank.agent(approval="owner")
    for asked in reversed(await ask(agent)):
        await agent.approve("c", asked, **OWNER)
    await agent.run("Do not pay the second!", conversation="c", **OWNER)
    await agent.settle("c", "call_1", happened=True, **STAFF)
    assert statuses(await agent.resume("c", **STAFF)) == ["ok", "skipped"]


async def test_a_message_during_a_staff_approval_waits_for_the_model():
    bank = Bank(pay(), "Paid.")
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    assert (await agent.run("Hurry up.", conversation="c", **OWNER)).approvals[0].id == asked
    await agent.approve("c", asked, **STAFF)
    assert bank.model.requests[1].texts == ["Pay", "Hurry up."]


async def test_an_approved_write_that_is_out_of_time_waits_with_its_approval(monkeypatch):
    monkeypatch.setattr("agentloop.engine.worker.WRITABLE_SHARE", 0.01)

    async def slow_check():
        await asyncio.sleep(0.03)

    bank = Bank(pay(), "Paid.")
    agent = bank.agent(approval=True, check=slow_check)
    (asked,) = await ask(agent, budget=Budget(seconds=5))
    assert ((await agent.approve("c", asked, **STAFF)).reason, bank.paid) == ("time", [])
    assert (await agent.resume("c", grant=Budget(seconds=1000), **STAFF)).output == "Paid."
