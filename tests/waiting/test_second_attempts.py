"""A model that starts an earlier request afresh must not make its finished writes again."""

import pytest

from agentloop import Agent, Allowance, Policy
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call
from tests.waiting.kit import ANN, PAY, SEND, Desk
from tests.writes.bank import desk, pay, payer, statuses


@pytest.mark.parametrize("ending", ["none", "resume", "resolve"])
async def test_a_fee_is_charged_once_however_the_wait_beside_it_ends(ending):
    d = Desk([PAY, SEND], "On its way.", "You're welcome.", PAY, "Sorry.")
    (wait,) = (await d.agent.run("Send it", **ANN)).waits
    for text in ("Any news?", "Thanks"):
        await d.agent.run(text, **ANN)
    if ending != "none":
        d.clock.skip(days=30)
        await d.agent.sweep()
        await d.agent.settle("c", wait.call, happened=False, by="ops")
    if ending == "resolve":
        await d.agent.resolve("c", output="It bounced.", by="ops")
    outcome = await (d.agent.resume("c", by="ops") if ending == "resume" else d.agent.run("Hello?", **ANN))
    assert statuses(outcome)[-1] == "repeated" and len(d.paid) == 1


async def test_deleting_an_owner_resets_no_allowance_of_an_agent_that_is_transferred_to():
    policy, store, write = Policy(allowances=[Allowance("pay.amount", 200)]), MemoryStore(), payer(paid := [])
    billing = Agent(ScriptedModel([pay(150)]), name="billing", tools=[write], policy=policy, store=store)
    agent = desk([pay(150), "Done.", call("transfer_to_billing")], write, transfers=[billing], store=store)
    await agent.run("Pay", owner="ann")
    await agent.delete_owner("ann", by="ops")
    assert (await agent.run("Pay", owner="bob")).state == "awaiting_approval" and paid == [150]


@pytest.mark.parametrize(("reports", "keys"), [("settle", 1), ("bounce", 2), ("settle bounce", 2)])
async def test_an_expired_transfer_keeps_its_key_until_the_bank_says_that_it_failed(reports, keys):
    d = Desk(SEND, SEND)
    (wait,) = (await d.say()).waits
    d.clock.skip(days=30)
    await d.agent.sweep()
    if "settle" in reports:
        await d.agent.settle("c", wait.call, happened=False, by="ops")
    if "bounce" in reports:
        await d.webhook(error="It bounced.")
    assert statuses(await d.agent.resume("c", by="ops")) == ["error", "waiting"]
    assert len(set(d.keys)) == keys
