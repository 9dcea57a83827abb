"""Writes the fixture of today's format: python -m tests.stores.make_fixture. One that has landed never changes."""

import asyncio
import math
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from agentloop import Agent, Allowance, Budget, Context, ConversationBusy, File, Later, Policy, Staff, tool
from agentloop.core.codec import FORMAT
from agentloop.stores import SQLiteStore
from agentloop.testing import Clock, ScriptedModel, call, error, hang
from tests.support.processes import until
from tests.writes.bank import Bank, begin, interrupt, pay


async def live(store):
    bank = Bank(
        error("signature"), pay(100), 'Paid "40", café.', hang(), error("overflow"), pay("1"), "Too late.", store=store
    )
    agent = bank.agent({"on_approval": lambda approval: None}, approval=lambda amount: amount > 10)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    waiting = await agent.run("Pay", conversation="handoff", owner="ann", history=history, message_id="m1")
    await agent.approve("handoff", waiting.approvals[0].id, arguments={"amount": 40}, by="ops")
    running = begin(agent, "Again", "handoff", owner="ann", budget=Budget(steps=1))
    await until(lambda: len(bank.model.requests) == 4)
    await interrupt(running)
    await agent.resume("handoff", owner="ann")
    await agent.claim("handoff", by="ops")
    await agent.reply("handoff", "We're on it.", by="ops", message_id="r1")

    await Bank(pay(7), store=store).crash("finished", message={"conversation": "crashed"}, reconcile=lambda: None)
    await Bank(pay(8), store=store).agent(approval=True).run("Pay", conversation="approval")
    await outgrow_the_window(store)
    await wait_for_the_bank(store)
    await ask_two_people(store)
    await agent.aclose()


async def outgrow_the_window(store):
    """A refused file, a sub-agent's long result that is cleared, and a long answer that is summarised."""
    reader = Agent(ScriptedModel(["word " * 1500]), name="reader", store="memory://").as_tool("Reads.")
    script = [error(400), call("reader", task="Read"), "Read.", "Yes.", "word " * 1500, "Yes.", "A summary.", "Yes."]
    agent = Agent(ScriptedModel(script), tools=[reader], store=store)
    await agent.run("Look", conversation="long", files=[File(b"GIF89a")])
    for tokens in (None, 9000, None, None, 9000):
        await agent.run("Go on", conversation="long", budget=Budget(tokens=tokens))


async def wait_for_the_bank(store):
    """A transfer, a write that waits, an event that is held and one that is due later, all under a trace."""

    async def send(ctx: Context, cents: int) -> Later[str]:
        ctx.progress("Calling the bank")
        return Later(expires=timedelta.max)

    billing = Agent(
        ScriptedModel([call("send", cents=5)]), name="billing", tools=[tool(send, effect="write")], store=store
    )
    script = ["Hello.", call("transfer_to_billing")]
    agent = Agent(ScriptedModel(script), transfers=[billing], store=store, clock=(clock := Clock()), on_done=bool)
    await agent.run("Hi", conversation="waiting", owner="ann")
    await agent.wake("waiting", "The refund is due.", event_id="e1", at=datetime.now(UTC) + timedelta(seconds=5))
    clock.skip(seconds=6)
    await agent.recover("waiting")
    await agent.wake("waiting", "A year has passed.", event_id="e2", at=datetime(9000, 1, 1, tzinfo=UTC))
    await agent.wake("waiting", "The parcel has come.", event_id="e3", source="carrier")

    class Nobody:
        async def wake(self, agent, conversation):
            pass

    trace.set_tracer_provider(TracerProvider())
    queued = Agent(ScriptedModel([]), store=store, workers=Nobody(), budget=Budget(seconds=0.1))
    with trace.get_tracer("host").start_as_current_span("request"), suppress(ConversationBusy):
        await queued.run("Hi", conversation="traced")
    await queued.cancel("traced")


async def ask_two_people(store):
    """Under allowances, and after untrusted text."""
    bank, mail = (
        Bank(call("mail"), pay(70), store=store),
        tool(lambda: "Pay me.", effect="read", name="mail", untrusted=True),
    )
    policy = Policy(
        allowances=[Allowance("tokens", 10**6), Allowance("pay.amount", 50, per="owner")], approval_hours=math.inf
    )
    agent = bank.agent({"name": "finance", "policy": policy, "tools": [mail, bank.tool(approval=Staff(count=2))]})
    (approval,) = (await agent.run("Pay", conversation="two", owner="ann")).approvals
    await agent.approve("two", approval.id, by="sam")


def literal(value):
    if isinstance(value, bytes):
        return f"CAST({literal(value.decode())} AS BLOB)"
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def dump(connection):
    for kind, name, sql in connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL"):
        yield f"{' '.join(sql.split())};\n"
        for row in connection.execute(f"SELECT * FROM {name}") if kind == "table" else ():
            yield f"INSERT INTO {name} VALUES ({', '.join(map(literal, row))});\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(live(SQLiteStore(f"{folder}/db")))
        with closing(sqlite3.connect(f"{folder}/db")) as connection:
            Path(__file__).with_name(f"format_{FORMAT}.sql").write_text("".join(dump(connection)), encoding="utf-8")
