"""What staff do beside a run: replying while it works, looking before they approve, and racing a colleague."""

import asyncio

import pytest
from pydantic import BaseModel

from agentloop import (
    ApprovalClosed,
    Budget,
    BudgetExhausted,
    HandOff,
    InvalidInput,
    MessageConflict,
    Preview,
    ToolError,
    WrongState,
    tool,
)
from agentloop.testing import call, reply
from tests.support.processes import until
from tests.support.stores import store_at
from tests.writes.bank import Bank, Gate, begin, desk, pay, statuses


async def staff_words(agent):
    return [each["text"] for each in (await agent.read("c", by="ops")).messages if each["role"] == "staff"]


@pytest.mark.parametrize("seconds", [60, 0.3], ids=["in time", "past the deadline"])
async def test_a_reply_is_stored_once_while_another_worker_runs_a_write(store_url, seconds):
    bank = Bank(pay(), "Paid.", troubles=[gate := Gate()], store=store_at(store_url))
    running, other = begin(bank.agent(), budget=Budget(seconds=seconds)), Bank(store=store_at(store_url)).agent()
    await gate.reached()
    if seconds < 1:
        await running
    for _ in range(2):
        await other.reply("c", "One moment.", by="sam", message_id="r1")
    assert await staff_words(other) == ["One moment."] and bank.paid == []
    with pytest.raises(MessageConflict):
        await other.reply("c", "Other words.", by="sam", message_id="r1")
    gate.open()
    await running
    await bank.agent().resume("c", by="sam", grant=Budget(seconds=60))
    assert await staff_words(other) == ["One moment."] and bank.paid == [5] and "One moment." in bank.heard
    await other.aclose()
    await bank.store.aclose()


async def test_a_reply_during_a_request_is_shown_to_the_model_after_the_answer_that_crossed_it():
    bank = Bank(reply("Let me see.", delay=0.5), "Yes.")
    complete, turns = bank.model.complete, [None]

    def watched(request):
        turns[0] = list(request.turns)
        return complete(request)

    bank.model.complete = watched
    running = begin(agent := bank.agent())
    await until(lambda: bank.model.requests)
    assert (await agent.reply("c", "I'm here too.", by="sam")).state == "generating"
    assert (await running).output == "Let me see."
    await agent.run("Well?", conversation="c")
    first, second, third, _ = turns[0]
    assert (first.text, second.text) == ("Pay", "Let me see.") and "I'm here too." in third.text


async def test_a_preview_describes_and_checks_as_things_stand_and_records_nothing():
    def check(amount):
        if amount > balance[0]:
            raise ToolError(f"Only {balance[0]} is left.")

    bank, balance = Bank(pay(100)), [250]
    agent = bank.agent(approval=True, check=check, describe=lambda amount: f"Pay {amount} of {balance[0]}")
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    before, balance[0] = await agent.history("c"), 50
    assert await agent.preview("c", approval.id, by="ops") == Preview("Pay 100 of 50", "Only 50 is left.")
    assert await agent.preview("c", approval.id, arguments={"amount": 40}, by="ops") == Preview("Pay 40 of 50", "")
    assert "amount: must be" in (await agent.preview("c", approval.id, arguments={"amount": "x"}, by="ops")).objection
    with pytest.raises(InvalidInput):
        await agent.preview("c", "another", by="ops")
    assert await agent.history("c") == before and bank.paid == []


async def test_the_second_of_two_operators_is_told_who_was_first():
    agent = Bank(pay(), "Sorry.").agent(approval=True)
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.claim("c", by="sam")
    with pytest.raises(WrongState, match="sam has taken"):
        await agent.claim("c", by="kim", take_over=False)
    await agent.deny("c", approval.id, reason="Too late.", by="sam")
    with pytest.raises(ApprovalClosed, match="denied by sam"):
        await agent.deny("c", approval.id, reason="Too much.", by="kim")
    closed = (await agent.read("c", by="kim")).approvals[approval.id]
    assert (closed.verdict, closed.decided_by) == ("denied", "sam")


async def test_a_handoff_is_not_resolved_over_a_message_that_staff_have_not_seen():
    agent = Bank(pay(), troubles=[HandOff("Ask a person.")]).agent()
    await agent.run("Thursday, please", conversation="c")
    await agent.run("Wait, not Thursday!", conversation="c")
    with pytest.raises(WrongState, match="written again"):
        await agent.resolve("c", output="See you on Thursday.", seen=1, by="ops")
    assert (await agent.resolve("c", output="Friday, then.", seen=2, by="ops")).output == "Friday, then."


async def test_a_grant_of_the_shortfall_is_enough_and_a_smaller_one_names_the_whole():
    agent = Bank("Hello.").agent()
    short = (await agent.run("word " * 500, conversation="c", budget=Budget(tokens=300))).shortfall["tokens"]
    with pytest.raises(BudgetExhausted, match=f"short by {short:,} tokens"):
        await agent.resume("c", grant=Budget(tokens=short - 1), by="ops")
    assert (await agent.resume("c", grant=Budget(tokens=short), by="ops")).output == "Hello."


@pytest.mark.parametrize(("happened", "words"), [(True, "took effect"), (False, "did not take effect")])
async def test_a_briefing_says_what_has_been_settled(happened, words):
    agent = Bank(pay(), troubles=[TimeoutError()]).agent()
    (unknown,) = (await agent.run("Pay", conversation="c")).briefing.unknown
    briefing = str((await agent.settle("c", unknown.id, happened=happened, by="ops")).briefing)
    assert f"({unknown.id}) {words}." in briefing and "not known" not in briefing and '"hint"' not in briefing


@pytest.mark.parametrize("is_first", [True, False])
async def test_a_cancel_finds_a_run_that_was_asked_for_just_before_it(store_url, is_first):
    async def load(owner):
        await asyncio.sleep(0.05)

    bank = Bank(*["Hello."][is_first:], reply(calls=[pay()], delay=5), store=store_url)
    agent = bank.agent({"load_deps": load})
    if not is_first:
        await agent.run("Hi", conversation="c")
    outcomes = await asyncio.gather(agent.run("Pay", conversation="c"), agent.cancel("c"))
    assert [each.reason for each in outcomes] == ["cancelled"] * 2 and bank.paid == []


class Receipt(BaseModel):
    cents: int


@pytest.mark.parametrize("declared", [list, list[str], list[Receipt], Receipt])
@pytest.mark.parametrize("make", [asyncio.sleep, lambda _: asyncio.Future()])
async def test_a_write_that_returns_work_which_it_never_awaited_is_unknown(declared, make):
    work = make(0)

    def pay_all(amounts: list[int]) -> declared:
        return [work]

    outcome = await desk([call("pay_all", amounts=[1])], tool(pay_all, effect="write")).run("Pay")
    asyncio.ensure_future(work).cancel()
    assert statuses(outcome) == ["unknown"]
