"""Where two rules meet: a cancel and an unknown write, a late result and a retry, a deploy and an approval."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from agentloop import AgentLoopError, Context, NeedsApproval, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call, error
from tests.writes.bank import desk, payer


async def test_no_write_starts_after_a_cancel_that_met_an_unknown_write():
    paid, reached, go = [], threading.Event(), threading.Event()

    @tool(effect="write")
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        if amount == 1:
            reached.set()
            go.wait(10)
            raise ConnectionError
        return "paid"

    agent = desk([[call("pay", amount=1), call("pay", amount=5000)], "Paid."], pay)
    running = asyncio.create_task(agent.run("Pay both", conversation="c", owner="u"))
    await asyncio.to_thread(reached.wait, 10)
    cancelling = asyncio.create_task(agent.cancel("c", owner="u"))
    await asyncio.sleep(0.05)
    go.set()
    outcome, _ = await asyncio.gather(cancelling, running)
    await agent.settle("c", outcome.briefing.unknown[0].id, happened=True, by="ops")
    assert ((await agent.resume("c", by="ops")).reason, paid) == ("cancelled", [1])


async def test_an_approved_write_waits_for_a_process_that_has_its_tool():
    paid, shipped, store = [], [], MemoryStore()

    @tool(effect="write", approval=True)
    def ship(order: str) -> str:
        """Ship."""
        shipped.append(order)
        return "shipped"

    pay, model = payer(paid, approval=True), ScriptedModel([[call("pay", amount=5), call("ship", order="A")], "Done."])
    new, old = desk(model, pay, ship, store=store), desk(model, pay, store=store)
    first, second = (await new.run("Buy", conversation="c")).approvals
    await new.approve("c", second.id, by="ops")
    (again,) = (await old.approve("c", first.id, by="ops")).approvals
    await new.approve("c", again.id, by="ops")
    assert (paid, shipped) == ([5], ["A"])


async def test_a_charge_then_a_dropped_request_then_a_model_error_reaches_a_person():
    paid, waiting = [], asyncio.Event()

    @tool(effect="read")
    async def look() -> str:
        """Look."""
        waiting.set()
        await asyncio.sleep(30)
        return ""

    agent = desk([call("pay", amount=5), call("look"), error(400)], payer(paid), look)
    running = asyncio.create_task(agent.run("Pay", conversation="c"))
    await waiting.wait()
    running.cancel()
    await asyncio.wait([running])
    assert len(await agent.inbox()) == 1
    outcome = await agent.run("Pay", conversation="c")
    assert paid == [5]
    assert outcome.reason == "model_error" and len(await agent.inbox()) == 1


async def test_a_repeat_that_staff_ask_for_in_a_denial_can_be_approved():
    paid = []
    script = [call("pay", amount=50), call("pay", amount=9000), call("pay", amount=50), call("pay", amount=50), "Paid."]
    agent = desk(script, payer(paid, approval=lambda amount: amount > 100))
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    outcome = await agent.deny("c", approval.id, reason="Too much. Pay another 50 instead.", by="ops")
    assert isinstance(outcome, NeedsApproval), [each.result for each in outcome.calls[2:]]


class Receipt(BaseModel):
    id: str = ""


class BankReceipt:
    def __init__(self, reference):
        self.reference = reference


@pytest.mark.parametrize(
    "result",
    [{"reference": "TX-77"}, BankReceipt("TX-77"), "x" * 30_000 + "TX-77" + "x" * 30_000],
    ids=["dict", "object", "long"],
)
async def test_settle_stores_its_result_or_raises(result):
    @tool(effect="write")
    def pay(amount: int) -> Receipt:
        """Pay."""
        raise ConnectionError

    agent = desk([call("pay", amount=5)], pay)
    (unknown,) = (await agent.run("Pay", conversation="c")).briefing.unknown
    try:
        outcome = await agent.settle("c", unknown.id, happened=True, result=result, by="ops")
    except AgentLoopError:
        return
    is_stored = "TX-77" in str(await agent.history("c", by="ops"))
    assert is_stored, str(outcome.calls[0].result)[:100]


async def test_an_error_from_another_agent_inside_a_write_is_unknown():
    paid = []

    def load_deps(owner):
        raise ConnectionError("The mail database is down.")
        yield

    mailer = desk(["Sent."], load_deps=load_deps, context=lambda ctx: "today")

    @tool(effect="write")
    async def pay(amount: int) -> str:
        """Pay, and have a receipt written."""
        paid.append(amount)
        await mailer.run("Write the receipt")
        return "paid"

    outcome = await desk([call("pay", amount=5), call("pay", amount=5), "Sorry."], pay).run("Pay")
    assert paid == [5], outcome.calls[0].result


async def test_a_check_that_gives_a_future_of_false_does_not_pass():
    paid = []

    async def allowed(amount):
        return asyncio.get_running_loop().run_in_executor(None, lambda: False)

    await desk([call("pay", amount=5000), "Done."], payer(paid, check=allowed)).run("Pay")
    assert paid == []


async def test_a_waiting_retry_does_not_double_a_write_that_landed_late():
    ledger, go = {}, threading.Event()

    @tool(effect="write", approval=True, timeout=0.1)
    def pay(ctx: Context, amount: int) -> str:
        """Pay. The backend refuses a key that it has seen."""
        go.wait(10)
        ledger.setdefault(ctx.idempotency_key, amount)
        return "paid"

    agent = desk([call("pay", amount=5), "It did not go through.", call("pay", amount=5), "Paid."], pay)
    (first,) = (await agent.run("Pay", conversation="c")).approvals
    (unknown,) = (await agent.approve("c", first.id, by="ops")).briefing.unknown
    await agent.settle("c", unknown.id, happened=False, by="ops")
    await agent.resume("c", by="ops")
    assert (await agent.run("Try again", conversation="c")).approvals
    go.set()
    async with asyncio.timeout(10):
        while isinstance(await agent.status("c", by="ops"), NeedsApproval):  # until the late result hands it off
            await asyncio.sleep(0.02)
    outcome = await agent.resume("c", by="ops")
    assert (outcome.calls[0].status, list(ledger.values())) == ("repeated", [5])
