"""What is kept of a user's message."""

from itertools import count

import pytest

from agentloop import Budget, Hook, MessageConflict, Policy, WrongState
from agentloop.testing import call
from tests.waiting.kit import ANN, ASK, ask, look
from tests.writes.bank import desk, pay, payer

CARD = "4111 1111 1111 1111"


async def test_a_card_reaches_neither_hooks_the_model_nor_the_store(store_url):
    class Watch(Hook):
        def on_message(self, ctx, text):
            assert "4111" not in text

    agent = desk([ASK, "Thanks."], ask, policy=Policy(redact_input=["card"]), hooks=[Watch()], store=store_url)
    history = [{"role": "user", "content": f"It was {CARD}"}]
    first = await agent.run(f"Use {CARD}", message_id="m", history=history, **ANN)
    await agent.complete("c", first.waits[0].call, result=f"The one with {CARD}", owner="ann")
    assert (await agent.run(f"Use {CARD}", message_id="m", **ANN)).run == first.run
    with pytest.raises(MessageConflict):
        await agent.run(f"Never use {CARD}", message_id="m", **ANN)
    kept = f"{await agent.history('c', by='ops')}{agent.setup.routes[0].model.requests}"
    assert "4111 1111" not in kept and "Use [card]" in kept


async def test_a_hook_can_replace_a_message_and_a_redelivery_still_joins_its_run():
    class Mask(Hook):
        def on_message(self, ctx, text):
            return text.replace("hunter2", f"[secret {next(numbers)}]")

    numbers, agent = count(), desk(["Noted."], hooks=[Mask(), Mask()])
    first = await agent.run("It is hunter2", message_id="m", **ANN)
    assert await agent.run("It is hunter2", message_id="m", **ANN) == first
    with pytest.raises(MessageConflict):
        await agent.run("It is hunter3", message_id="m", **ANN)
    assert (await agent.read("c", owner="ann")).messages[0]["text"] == "It is [secret 0]"
    assert "hunter2" not in str(await agent.history("c", by="ops"))


async def test_a_message_that_is_redelivered_after_a_deletion_runs_nothing(store_url):
    agent = desk([pay(), "Paid.", "Hello."], payer(paid := []), store=store_url)
    await agent.run("Pay", message_id="m", **ANN)
    await agent.delete("c", owner="ann")
    with pytest.raises(MessageConflict, match="deleted"):
        await agent.run("Pay", message_id="m", **ANN)
    assert (await agent.run("Hi", message_id="m", **ANN)).output == "Hello." and paid == [5]


@pytest.mark.parametrize("step", [pay(), call("look")])
async def test_an_owner_cannot_delete_a_case_that_staff_have(step):
    agent = desk([step], payer([], approval=True), look, budget=Budget(steps=1))
    await agent.run("Go", **ANN)
    with pytest.raises(WrongState, match="Staff"):
        await agent.delete("c", owner="ann")
    await agent.delete("c", by="ops")
    assert await agent.inbox() == []


async def test_a_deleted_message_is_known_after_redaction_has_been_turned_on():
    agent = desk(["Paid."])
    await agent.run(CARD, message_id="m", **ANN)
    await agent.delete("c", owner="ann")
    with pytest.raises(MessageConflict):
        await agent.derive(policy=Policy(redact_input=["card"])).run(CARD, message_id="m", **ANN)


async def test_an_owners_reason_for_a_denial_is_redacted():
    agent = desk([pay(), "All right."], payer([], approval="owner"), policy=Policy(redact_input=["card"]))
    (approval,) = (await agent.run("Pay", **ANN)).approvals
    await agent.deny("c", approval.id, reason=f"Use {CARD}", owner="ann")
    assert CARD not in str(await agent.history("c", by="ops"))
