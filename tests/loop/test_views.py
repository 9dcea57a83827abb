"""Reading, following and deriving an agent, and what a journal says of itself."""

import asyncio
from contextlib import aclosing

import pytest

from agentloop import Budget, ConversationNotFound, StoreError
from agentloop.stores import MemoryStore
from agentloop.stores.base import Key
from agentloop.testing import call, reply
from tests.loop.kit import ledger, look, scripted

ANN = {"conversation": "c", "owner": "ann"}


async def test_an_owner_reads_the_messages_and_staff_read_all():
    with scripted(call("pay", amount=5), tools=[ledger(approval=True)[0]]) as (agent, _):
        (approval,) = (await agent.run("Pay", **ANN)).approvals
        await agent.reply("c", "One moment.", by="sam")
    owners, staffs = await agent.read(**ANN), await agent.read("c", by="ops")
    assert [(each["number"], each["text"]) for each in owners.messages] == [(1, "Pay"), (2, "One moment.")]
    assert (
        not (owners.approvals or owners.timeline)
        and "sam" not in str(owners.data())
        and "pay" not in str(owners.data())
    )
    assert staffs.approvals == {approval.id: approval} and staffs.data()["messages"][1]["by"] == "sam"
    with pytest.raises(ConversationNotFound):
        await agent.read("c", owner="bob")


async def test_following_sees_what_comes_later():
    with scripted("One.", "Two.") as (agent, _):
        await agent.run("First", **ANN)
        async with aclosing(agent.follow(**ANN)) as views, asyncio.timeout(30):
            assert (await anext(views)).outcome.output == "One."
            await agent.run("Second", **ANN)
            assert (await anext(views)).messages[-1]["text"] == "Two."


async def test_a_stream_for_the_owner_leaves_them_with_the_answer_alone():
    with scripted(reply("Hm.", calls=[call("look", item="a")], thinking="Secret."), "Yes.") as (agent, _):
        events = [(each.type, getattr(each, "text", "")) async for each in agent.stream("Well?").for_owner()]
    assert [kind for kind, _ in events if kind != "text_delta"] == ["begun", "discard", "outcome"]
    assert "".join(text for _, text in events) == "Hm.Yes."


async def test_a_derived_agent_differs_only_in_what_was_named():
    with scripted(call("look", item="a"), "Yes.", instructions="Be brief.", name="desk") as (agent, model):
        assert (await agent.derive(budget=Budget(steps=1)).run("Well?", conversation="c")).reason == "steps"
        assert (await agent.resume("c", grant=Budget(steps=1))).output == "Yes."
    assert agent.setup.budget is None and agent.derive().setup.prefix.instructions == "Be brief."
    assert len(model.requests) == 2


async def test_each_entry_about_a_call_has_its_id_and_tool():
    with scripted([call("look", item="a"), call("pay", amount=5)], "Paid.", tools=[look, ledger(approval=True)[0]]) as (
        agent,
        _,
    ):
        await agent.approve("c", (await agent.run("Pay", conversation="c")).approvals[0].id, by="ops")
    entries, (looked, paid) = await agent.history("c"), (each.id for each in (await agent.status("c")).calls)
    assert next(each.calls for each in entries if each.kind == "replied") == (looked, paid)
    about_pay = [each.kind for each in entries if getattr(each, "tool", "") == "pay" and each.call == paid]
    assert about_pay == ["pinned", "approval_asked", "decided", "intended", "finished"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (b'{"kind":"moved","move":"execute","seconds":1}', "illegal move: the table has no execute from done"),
        (b'{"kind":"teleported"}', "'teleported' entry, from a newer release"),
        (b'{"kind":"decided","approval":"a","verdict":"approved"}', "damaged"),
        (b'{"kind":"moved"}', "damaged"),
    ],
)
async def test_a_journal_that_cannot_be_read_says_why(entry, words):
    store = MemoryStore()
    with scripted("Hello.", store=store) as (agent, _):
        await agent.run("Hi", conversation="c")
    store._journals[Key("agent", "c")].commits.append(b"[%b]" % entry)
    for verb in (agent.status, agent.history, agent.resume):
        with pytest.raises(StoreError, match=words):
            await verb("c")
