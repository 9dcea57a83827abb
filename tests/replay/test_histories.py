"""With nothing changed, whatever has happened to a conversation replays, to a recorded model and to a live one."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agentloop import Absent, Allowance, Budget, File, HandOff, Happened, Hook, Later, Policy, tool
from agentloop.replay import replay
from agentloop.testing import ScriptedModel, call, error, hang
from tests.replay.kit import LOOK, Shop, assert_replays, kind, refund
from tests.support.processes import until
from tests.writes.bank import Bank, Gate, begin, interrupt, pay


@tool(effect="write")
def send(cents: int) -> Later[str]:
    return Later(expires=timedelta(days=3))


@tool(effect="read")
def ask(question: str) -> Later[str]:
    return Later(ask_owner=True)


async def assert_heard_again(agent, script):
    """A model that says the same is told the same, by the end."""
    await assert_replays(agent)
    then, now = agent.setup.routes[0].model.requests[-1], ScriptedModel(script)
    report = await replay(agent.derive(model=now))
    assert (report.diverged, report.errors) == ([], [])
    for part in ("texts", "said", "results", "files"):
        assert getattr(now.requests[-1], part) == getattr(then, part)


async def test_messages_decisions_results_and_events_come_in_their_order():
    script = [call("ask", question="Which?"), [refund(1), refund(2)], call("send", cents=5), "Soon.", "Sent.", "Noted."]
    shop, policy = Shop(), Policy(tools={"refund": {"roles": ["vip"]}})
    agent = shop.agent(*script, "It is due.", options={"approval": True}, tools=[send, ask], policy=policy)
    opening = {"files": [File(b"GIF89a", "a.gif")], "history": [{"role": "assistant", "content": "Hello."}]}
    asked = await agent.run("Refund", conversation="c", owner="ann", roles=["vip"], **opening)
    first, second = (await agent.complete("c", asked.waits[0].call, result="A1", owner="ann")).approvals
    await agent.run("Hurry", conversation="c", owner="ann", files=opening["files"])
    await agent.reply("c", "We are on it.", by="sam")
    await agent.deny("c", second.id, by="sam", reason="Too much.")
    waiting = await agent.approve("c", first.id, by="sam", arguments={"number": "A1", "amount": 3})
    await agent.run("News?", conversation="c", owner="ann")
    await agent.wake("c", "A week is up.", at=datetime.now(UTC) + timedelta(days=7))
    await agent.complete("c", waiting.waits[0].call, result="T-1", source="bank")
    await agent.wake("c", "Delivered.", source="carrier", untrusted=True)
    shop.clock.skip(days=8)
    assert [each.output for each in await agent.sweep()] == ["It is due."]
    await assert_heard_again(agent, [*script, "It is due."])


async def test_expiries_settlements_grants_resolves_and_cancels():
    script = [refund(), call("send", cents=5), "Sent.", LOOK, refund(9), "Bye."]
    shop = Shop()
    agent = shop.agent(*script, options={"approval": True}, tools=[send])
    await agent.run("Refund", conversation="c", budget=Budget(steps=2))
    shop.clock.skip(hours=25)
    await agent.sweep()
    (again,) = (await agent.resume("c", by="sam", note="Go on.")).approvals
    (wait,) = (await agent.approve("c", again.id, by="sam")).waits
    shop.clock.skip(days=4)
    await agent.sweep()
    await agent.settle("c", wait.call, happened=True, result="T-1", by="sam")
    assert (await agent.resume("c", by="sam", grant=Budget(steps=1))).output == "Sent."
    await agent.run("Look", conversation="c", budget=Budget(steps=1))
    await agent.resolve("c", output="It is fine.", by="sam")
    await agent.run("More", conversation="c")
    await agent.cancel("c", by="sam")
    await agent.run("Bye", conversation="c")
    await assert_heard_again(agent, script)


@pytest.mark.parametrize("approver", ["owner", "staff"])
async def test_a_resume_that_finds_approvals_expired_after_a_repeat_among_them(approver):
    script, shop = [[refund(1), refund(2), refund(2), refund(3)], "Nobody approved."], Shop()
    agent = shop.agent(*script, options={"approval": approver}, staffed=approver == "owner")
    assert len((await agent.run("Refund", conversation="c", owner="ann")).approvals) == 3
    shop.clock.skip(hours=25)
    assert (await agent.resume("c", owner="ann")).output == "Nobody approved."
    await assert_heard_again(agent, script)


async def test_an_approval_that_would_have_expired_by_then_drops_its_write():
    shop = Shop()
    agent = shop.agent(refund(), "Done.", options={"approval": True})
    (approval,) = (await agent.run("Refund", conversation="c")).approvals
    shop.clock.skip(hours=5)
    await agent.approve("c", approval.id, by="sam")
    for hours, found in ((6, None), (4, "write")):
        assert kind(await shop.replay(options={"approval": True}, policy=Policy(approval_hours=hours))) == found


async def test_an_answer_that_was_sent_back_and_a_write_that_a_cancel_skipped():
    script, gate = ["Rude.", "Polite.", [pay(1), pay(2)], "Bye."], Gate()
    agent = Bank(*script, troubles=[gate]).agent({"check_output": lambda ctx, answer: answer != "Rude."})
    await agent.run("Hi", conversation="c")
    running = begin(agent)
    await gate.reached()
    cancelling = asyncio.create_task(agent.cancel("c"))
    await asyncio.sleep(0.05)
    gate.open()
    await asyncio.gather(running, cancelling)
    await agent.run("Bye", conversation="c")
    await assert_heard_again(agent, script)


@pytest.mark.parametrize("at", ["replied", "intended", "finished", "answered"])
@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize(
    ("then", "finding"),
    [("nothing", None), ("cancel", None), ("resume", None), ("resume", Absent()), ("message", Happened("found"))],
)
async def test_a_crash_and_what_follows_it(at, lands, finding, then):
    bank = Bank(pay(), "Done.", "Done.", "Done.")
    await bank.crash(at, lands=lands, reconcile=lambda: finding)
    agent = bank.agent(reconcile=lambda: finding)
    if then != "nothing":
        await (agent.run("Well?", conversation="c") if then == "message" else getattr(agent, then)("c"))
    await assert_replays(agent)


@pytest.mark.parametrize("trouble", ["interrupt", "cancel", "outage", "time", "allowance", "hook"])
async def test_what_stopped_a_run_from_outside_stops_it_again(trouble):
    class Doorman(Hook):
        def on_message(self, ctx, text):
            if trouble == "hook":
                raise HandOff("They sound upset.", say="One moment.")

    middle = {"outage": [error(401)], "allowance": [], "hook": []}.get(trouble, [hang()])
    policy = Policy(allowances=[Allowance("tokens", 1 if trouble == "allowance" else 10**9)])
    agent = Shop().agent(LOOK, *middle, refund(), "Done.", hooks=[Doorman()], policy=policy)
    running = begin(agent, budget=Budget(seconds=0.3 if trouble == "time" else 60))
    if trouble in ("interrupt", "cancel"):
        await until(lambda: len(agent.setup.routes[0].model.requests) == 2)
        await (interrupt(running) if trouble == "interrupt" else agent.cancel("c"))
    if trouble != "interrupt":
        await running
    more = Budget(seconds=60, tokens=10**5)
    last = await (
        agent.run("Again", conversation="c") if trouble == "cancel" else agent.resume("c", grant=more, by="x")
    )
    assert last.output == "Done."
    await assert_replays(agent)
    today = agent.derive(model=ScriptedModel([LOOK, refund(), "Done."]), policy=None)
    assert (await replay(today)).passed


async def test_an_approval_that_a_deploy_made_staff_give_twice_is_given_once():
    shop = Shop()
    (first,) = (await shop.agent(refund(), options={"approval": True}).run("Refund", conversation="c")).approvals
    agent = shop.agent("Done.", options={"approval": True, "description": "Pay back."})
    with pytest.raises(Exception, match="withdrawn"):
        await agent.approve("c", first.id, by="sam")
    await agent.approve("c", (await agent.status("c")).approvals[0].id, by="sam")
    (change,) = (await assert_replays(agent)).changes
    assert change.lines == ["tool refund, description:", "- Refund an order.", "+ Pay back."]
