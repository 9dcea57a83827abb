import asyncio

import pytest

from agentloop import (
    ApprovalClosed,
    Budget,
    Done,
    Hook,
    InvalidInput,
    NeedsApproval,
    Policy,
    ToolError,
    ToolRules,
    WrongState,
    tool,
)
from tests.support.stores import Crash, crashing
from tests.writes.bank import Bank, pay, statuses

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
    bank = Bank([pay(1), pay(2), pay(2), pay(3)], "Paid.")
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


async def test_an_approval_in_place_of_its_id_is_refused_by_name():
    bank = Bank(pay(5), "Paid.")
    agent = bank.agent(approval=True)
    (approval,) = (await agent.run("Pay", conversation="c", **OWNER)).approvals
    for verb in (agent.approve, agent.deny, agent.preview):
        with pytest.raises(InvalidInput, match="approval_id must be a string"):
            await verb("c", approval, **STAFF)
    assert bank.paid == []


async def test_an_approval_covers_one_call_only():
    bank = Bank(pay(), pay(), troubles=[ToolError("Try again.")])
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    for _ in range(2):
        assert (await agent.approve("c", asked, **STAFF)).approvals[0].call_id.startswith("call_2_")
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
@pytest.mark.parametrize("approver", ["owner", "staff"])
async def test_after_a_day_the_owners_or_one_with_no_staff_expires_as_a_denial(then, approver):
    bank = Bank([pay(1), pay(2)], "Nobody approved.")
    agent = bank.agent({"staffed": approver == "owner"}, approval=approver)
    first, _ = await ask(agent)
    bank.clock.skip(hours=23.9)
    assert await agent.sweep() == []
    assert isinstance(await agent.resume("c", **OWNER), NeedsApproval)
    bank.clock.skip(hours=0.2)
    with pytest.raises(ApprovalClosed, match="expired"):
        await agent.approve("c", first, **(STAFF if approver == "staff" else OWNER))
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


async def test_an_approved_write_that_is_out_of_time_waits_with_its_approval():
    bank = Bank(pay(), "Paid.")
    agent = bank.agent(approval=True, check=lambda: bank.clock.skip(seconds=460))
    (asked,) = await ask(agent, budget=Budget(seconds=1000))
    assert ((await agent.approve("c", asked, **STAFF)).reason, bank.paid) == ("time", [])
    assert (await agent.resume("c", grant=Budget(seconds=1000), **STAFF)).output == "Paid."


class Undecided:
    def __bool__(self):
        raise ValueError("The truth value of an array is ambiguous.")


@pytest.mark.parametrize("answer", [None, 0, "", [], "nobody", Undecided()])
async def test_from_an_approval_function_only_false_means_nobody(answer):
    bank = Bank(pay())
    (approval,) = (await bank.agent(approval=lambda: answer).run("Pay")).approvals
    assert (approval.approver, bank.paid) == ("staff", [])


async def says_no():
    return False


async def forgets_to_await():
    return says_no()


async def never_runs():
    yield


@pytest.mark.parametrize("where", ["check", "on_call", "on_answer", "on_message"])
@pytest.mark.parametrize(
    "verdict", [lambda: 0, str, list, Undecided, lambda: ToolError("No."), forgets_to_await, never_runs]
)
async def test_a_check_passes_only_by_returning_none_or_something_true(where, verdict):
    bank = Bank(pay(), *["Paid."] * 3)
    hook = type("Guard", (Hook,), {where: lambda *_: verdict()})()
    agent = bank.agent(check=lambda: verdict()) if where == "check" else bank.agent({"hooks": [hook]})
    (outcome,) = await asyncio.gather(agent.run("Pay"), return_exceptions=True)
    if where == "on_answer":
        assert outcome.reason == "invalid_output"
    else:
        assert bank.paid == [] and isinstance(outcome, Exception) == (where == "on_message")


@pytest.mark.parametrize("by", ["check", "hook"])
async def test_an_edit_that_is_refused_leaves_the_approval_open(by):
    def check(amount):
        if amount > 100:
            raise ToolError("More than was paid.")

    class Guard(Hook):
        def on_call(self, ctx, call):
            check(**call.arguments)

    bank = Bank(pay(100), "Paid.")
    agent = bank.agent(approval=True, check=check) if by == "check" else bank.agent({"hooks": [Guard()]}, approval=True)
    (asked,) = await ask(agent)
    before = await agent.history("c", **STAFF)
    with pytest.raises(InvalidInput, match="More than was paid"):
        await agent.approve("c", asked, arguments={"amount": 1200}, **STAFF)
    assert await agent.history("c", **STAFF) == before
    for _ in range(2):
        await agent.approve("c", asked, arguments={"amount": 12}, **STAFF)
    with pytest.raises(ApprovalClosed, match="other arguments"):
        await agent.approve("c", asked, **STAFF)
    assert bank.paid == [12]


async def test_the_owner_cannot_decide_as_staff():
    agent = Bank(pay()).agent(approval=True)
    (asked,) = await ask(agent)
    for verb in (agent.approve, agent.deny):
        for who in ({"by": "ann"}, {"by": "ann", **OWNER}):
            with pytest.raises(InvalidInput, match="own owner"):
                await verb("c", asked, **who)


@pytest.mark.parametrize("then", ["sweep", "message", "resume"])
async def test_staff_who_were_away_have_denied_nothing(then):
    bank = Bank([pay(1), pay(2)], "Paid.")
    agent = bank.agent(approval=True)
    before = await ask(agent)
    bank.clock.skip(hours=25)
    if then != "resume":
        await (agent.sweep() if then == "sweep" else agent.run("Well?", conversation="c", **OWNER))
        (handoff,) = await agent.inbox()
        assert (handoff.reason, len(handoff.briefing.open)) == ("approval_expired", 2)
    for again in (await agent.resume("c", **STAFF)).approvals:
        assert again.id not in before
        await agent.approve("c", again.id, **STAFF)
    assert bank.paid == [1, 2]


@pytest.mark.parametrize("hours", [72, 1e12, float("inf")])
async def test_an_approval_can_outlast_a_weekend(hours):
    bank = Bank(pay(), "Paid.")
    agent = bank.agent({"policy": Policy(approval_hours=hours)}, approval=True)
    (asked,) = await ask(agent)
    bank.clock.skip(hours=71)
    assert await agent.sweep() == []
    assert (await agent.approve("c", asked, **STAFF)).output == "Paid."


@pytest.mark.parametrize("last", ["old", "new"])
async def test_a_rolling_deploy_cannot_bounce_an_approval(last):
    def newer(amount: int, urgent: bool = False) -> None:
        bank.paid.append(amount)

    bank = Bank(pay(), "Paid.")
    agents = {"old": bank.agent(approval=True), "new": bank.agent({"tools": [tool(newer, name="pay", effect="write")]})}
    await ask(agents["old"])
    (again,) = (await agents["new"].resume("c", **STAFF)).approvals
    assert (await agents["old"].resume("c", **STAFF)).approvals == (again,)
    assert ((await agents[last].approve("c", again.id, **STAFF)).output, bank.paid) == ("Paid.", [5])


@pytest.mark.parametrize("then", ["approve", "deny", "cancel"])
async def test_a_process_that_lacks_the_tool_leaves_its_approval_open(then):
    bank = Bank([pay(1), pay(2)], "Over.")
    having, lacking = bank.agent(approval=True), bank.agent({"tools": []})
    first, second = await ask(having)
    with pytest.raises(WrongState, match="stays open"):
        await lacking.approve("c", first, **STAFF)
    assert [each.id for each in (await lacking.resume("c", **STAFF)).approvals] == [first, second]
    verbs = {"approve": having.approve, "deny": lacking.deny, "cancel": lambda name, _, by: lacking.cancel(name, by=by)}
    expected = {"approve": ["ok", "pending"], "deny": ["denied", "skipped"], "cancel": ["skipped", "skipped"]}
    assert statuses(await verbs[then]("c", first, **STAFF)) == expected[then]


@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_a_note_is_for_staff_alone_and_is_stored_or_refused(verb):
    bank = Bank(pay(), "Over.")
    agent = bank.agent(approval=True)
    (asked,) = await ask(agent)
    for _ in range(2):
        await getattr(agent, verb)("c", asked, note="Suspected fraud", **STAFF)
    with pytest.raises(ApprovalClosed, match="not stored"):
        await getattr(agent, verb)("c", asked, note="Seems fine", by="colleague")
    assert "fraud" in str(await agent.history("c", **STAFF))
    assert "fraud" not in f"{bank.heard} {await agent.history('c', **OWNER)} {await agent.status('c', **OWNER)}"


async def test_a_resume_that_changes_nothing_does_not_swallow_its_note():
    agent = Bank(pay(), "Paid.").agent(approval=True)
    (asked,) = await ask(agent)
    for _ in range(2):
        with pytest.raises(WrongState, match="not stored"):
            await agent.resume("c", note="Be kind.", **STAFF)
        await agent.approve("c", asked, **STAFF)


async def test_only_staff_can_grant_more_than_the_policy_allows():
    agent = Bank(pay(), "Paid.").agent({"policy": Policy(budget=Budget(steps=1))})
    await agent.run("Pay", conversation="c", **OWNER)
    with pytest.raises(InvalidInput, match="only staff"):
        await agent.resume("c", grant=Budget(steps=1), **OWNER)
    assert (await agent.resume("c", grant=Budget(steps=1), **STAFF)).output == "Paid."
