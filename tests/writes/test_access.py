"""Owners, staff, roles, deps and message ids."""

import asyncio

import pytest

from agentloop import ConversationNotFound, InvalidInput, MessageConflict, Policy, ToolRules
from agentloop.core.codec import encode
from agentloop.testing import hang
from tests.support.processes import until
from tests.writes.bank import Bank, Gate, begin, interrupt, pay, statuses


def verbs(agent, asked="approval_0"):
    return [
        lambda **who: agent.run("Hi", conversation="c", **who),
        lambda **who: agent.approve("c", asked, **who),
        lambda **who: agent.deny("c", asked, **who),
        *(
            lambda verb=verb, **who: verb("c", **who)
            for verb in (agent.resume, agent.cancel, agent.status, agent.history, agent.delete)
        ),
    ]


@pytest.mark.parametrize(("owner", "stranger"), [("ann", "bob"), ("ann", None), ("ann", "Ann"), (None, "bob")])
async def test_a_stranger_can_do_nothing_and_learns_nothing(owner, stranger):
    agent = Bank(pay()).agent(approval="owner")
    with pytest.raises(ConversationNotFound) as missing:
        await agent.status("c", owner=stranger)
    waiting = await agent.run("Pay", conversation="c", owner=owner)
    before = await agent.history("c", by="ops")
    for verb in verbs(agent, waiting.approvals[0].id):
        with pytest.raises(ConversationNotFound) as refused:
            await verb(owner=stranger)
        assert str(refused.value) == str(missing.value)
    assert await agent.history("c", owner=owner) == before


async def test_a_stranger_neither_waits_for_a_live_run_nor_stops_it(store_url):
    bank = Bank(hang(), store=store_url)
    agent = bank.agent()
    running = begin(agent, owner="ann")
    await until(lambda: bank.model.requests)
    for verb in verbs(agent):
        with pytest.raises(ConversationNotFound):
            await verb(owner="bob")
        with pytest.raises(ConversationNotFound):  # from another event loop
            await asyncio.to_thread(asyncio.run, verb(owner="bob"))
    assert not running.done()
    await interrupt(running)


async def test_naming_staff_does_not_excuse_a_wrong_owner_and_agents_do_not_share_conversations():
    bank = Bank("Hello.")
    await bank.agent().run("Hi", conversation="c", owner="ann")
    with pytest.raises(ConversationNotFound):
        await bank.agent().status("c", owner="bob", by="ops")
    with pytest.raises(ConversationNotFound):
        await bank.agent({"name": "other"}).status("c", by="ops")


@pytest.mark.parametrize("bad", ["", " ", "a\0b", "\ud800", "x" * 201, 7])
async def test_an_id_that_could_pass_for_another_is_refused(bad):
    agent = Bank().agent()
    for name in ("conversation", "owner", "message_id"):
        with pytest.raises(InvalidInput, match=name):
            await agent.run("Hi", **{name: bad})
    with pytest.raises(InvalidInput, match="by"):
        await agent.status("c", by=bad)


async def test_an_approved_write_runs_as_the_owner_with_their_roles_and_fresh_deps():
    bank = Bank(pay(), "Paid.")
    settings = {"policy": Policy(tools={"pay": ToolRules(roles=["payer"])}), "load_deps": lambda owner: f"{owner}'s"}
    agent = bank.agent(settings, approval=True)
    waiting = await agent.run("Pay", conversation="c", owner="ann", roles=["payer"], deps="s3cret")
    await agent.approve("c", waiting.approvals[0].id, by="ops")
    assert [(ctx.owner, ctx.roles, ctx.deps) for ctx in bank.contexts] == [("ann", ("payer",), "ann's")]
    assert b"s3cret" not in encode(await agent.history("c", by="ops"))


async def test_without_the_deps_that_a_run_began_with_nothing_is_recorded():
    bank = Bank(pay(), "Paid.")
    agent = bank.agent(approval=True)
    asked = (await agent.run("Pay", conversation="c", deps="first")).approvals[0].id
    before = await agent.history("c")
    for verb in (agent.approve, agent.deny):
        with pytest.raises(InvalidInput, match="deps="):
            await verb("c", asked, by="ops")
    with pytest.raises(ZeroDivisionError):
        await bank.agent({"load_deps": lambda owner: 1 / 0}, approval=True).approve("c", asked, by="ops")
    assert await agent.history("c") == before
    await agent.approve("c", asked, by="ops", deps="second")
    assert bank.contexts[0].deps == "second"


@pytest.mark.parametrize("conversation", ["c", None])
async def test_a_repeated_message_id_joins_the_first_run(store_url, conversation):
    gate = Gate()
    bank = Bank(pay(), "Paid.", troubles=[gate], store=store_url)
    agent, message = bank.agent(), {"conversation": conversation, "owner": "ann", "message_id": "m1"}
    first = begin(agent, **message)
    await gate.reached()
    second = begin(agent, **message)
    gate.open()
    assert (await first) == (await second) == await agent.run("Pay", **message)
    assert bank.paid == [5]
    with pytest.raises(MessageConflict):
        await agent.run("Pay more", **message)


async def test_two_owners_may_use_one_message_id():
    agent = Bank("For Ann.", "For Bob.").agent()
    outputs = [(await agent.run("Hi", owner=owner, message_id="1")).output for owner in ("ann", "bob", "ann")]
    assert outputs == ["For Ann.", "For Bob.", "For Ann."]


async def test_a_repeated_message_id_recovers_a_crashed_run():
    bank = Bank(pay(), "Paid.")
    await bank.crash("finished", lands=True, message={"message_id": "m1"})
    assert statuses(await bank.agent().run("Pay", conversation="c", message_id="m1")) == ["ok"]
    assert bank.paid == [5]


async def test_a_message_that_was_only_stored_is_stored_once():
    agent = Bank(pay(), troubles=[OSError()]).agent()
    await agent.run("Pay", conversation="c")
    for _ in range(2):
        outcome = await agent.run("Hello?", conversation="c", message_id="m2")
    assert outcome.briefing.meanwhile == (("user", "Hello?"),)
