import asyncio
import contextlib
from pathlib import Path

import pytest

from agentloop import Agent, Budget, HandOff, Happened, Hook, State, tool
from agentloop.core.machine import TARGETS, diagram, edges
from agentloop.testing import ScriptedModel, call, error, hang, reply
from tests.loop.kit import leave_at, ledger, look, stall
from tests.support.stores import Crash, crashing
from tests.waiting.kit import ASK, SEND, Desk, ask

ROOT = Path(__file__).parents[2]
LOOK, PAY = call("look", item="a"), call("pay", amount=1)
THERE = call("transfer_to_billing")
SHORT = Budget(seconds=1)


class Escalate(Hook):
    def on_answer(self, ctx, output):
        if output == "unsure":
            raise HandOff("Unsure.")


def agent_for(*steps, tools=()):
    slow_check = tool(lambda: 1, effect="read", name="slow_check", check=stall.function)
    tools = [look, stall, slow_check, ledger(approval=True)[0], ask, *tools]
    billing = Agent(model := ScriptedModel(list(steps)), name="billing", store="memory://")
    return Agent(model, tools=tools, transfers=[billing], hooks=[Escalate()], store="memory://")


async def story(steps, *verbs, budget=None, leave=None):
    agent = agent_for(*steps)
    if leave:
        await leave_at(agent.stream("Go", conversation="c"), leave)
    else:
        await agent.run("Go", conversation="c", budget=budget)
    for verb in verbs:
        await verb(agent)
    return await agent.history("c")


async def approve(agent):
    await agent.approve("c", (await agent.status("c")).approvals[0].id, by="sam")


async def cancel(agent):
    await agent.cancel("c")


async def resolve(agent):
    await agent.resolve("c", by="sam")


async def resume(agent):
    await agent.resume("c", grant=Budget(seconds=1))


async def answer(agent):
    await agent.complete("c", (await agent.status("c")).waits[0].call, result="Red")


async def overtaken(*calls, has_expired):
    """While a write waits, a worker dies in another. The next message settles that one first, and then takes over."""
    d = Desk(SEND, list(calls), "Hello.")
    settings = {
        "transfers": [Agent(d.model, name="billing", store="memory://")],
        "pay_options": {"reconcile": lambda: Happened()},
    }
    await d.say()
    d.agent = d.build(store=crashing(d.store, "intended", lands=True), **settings)
    with pytest.raises(Crash):
        await d.say()
    d.agent = d.build(**settings)
    d.clock.skip(days=4 * has_expired)
    await d.say()
    return await d.agent.history("c", by="ops")


async def contradicted(then, leave=None):
    """A write is settled as absent, the run moves on, and then the write answers after all."""
    release = asyncio.Event()

    @tool(effect="write", timeout=0.01)
    async def wire() -> str:
        with contextlib.suppress(asyncio.CancelledError):
            await release.wait()
        while not release.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await release.wait()
        return "sent"

    agent = agent_for(call("wire"), then, tools=[wire])
    [unknown] = (await agent.run("Go", conversation="c")).calls
    await agent.settle("c", unknown.id, happened=False, by="sam")
    await (leave_at(agent.stream_resume("c"), leave[0], leave[1]) if leave else agent.resume("c"))
    release.set()
    await agent.aclose()
    assert (await agent.status("c")).reason == "unknown_write"
    return await agent.history("c")


def walked(history):
    state = None
    for entry in history:
        if entry.kind == "started":
            state = State.GENERATING
        elif entry.kind == "moved":
            yield state, entry.move, (state := TARGETS[state, entry.move])


async def test_every_edge_of_the_table_is_taken_by_some_run():
    histories = await asyncio.gather(
        story([reply(""), [LOOK, PAY], "Done."], approve),
        story([call("nope")] * 3 + [error(401)], resume),
        story([LOOK] * 4, resolve),
        story(["unsure"], cancel),
        story([PAY], cancel),
        story([hang(), hang()], resume, budget=SHORT),
        story([call("stall")], budget=SHORT),
        story([call("slow_check")], resume, budget=SHORT),
        story([call("stall")], cancel, leave="executing"),
        story([call("slow_check")], cancel, leave="validating"),
        story([[ASK, THERE], "Done."], answer),
        story([[THERE, call("nope")], "Done."]),
        story([ASK], cancel),
        story([[ASK, call("stall")]], resume, budget=SHORT),
        overtaken(THERE, call("pay", cents=1), has_expired=False),
        overtaken(THERE, call("pay", cents=1), has_expired=True),
        contradicted(ASK),
        contradicted("Not sent."),
        contradicted(error(401)),
        contradicted(PAY),
        contradicted(call("slow_check"), leave=("validating", 2)),
    )

    assert {edge for history in histories for edge in walked(history)} == set(edges())


@pytest.mark.parametrize(("page", "brief"), [("docs/machine.md", False), ("README.md", True)])
def test_the_diagram_in_the_docs_is_the_table(page, brief):
    assert f"```mermaid\n{diagram(brief=brief)}\n```" in (ROOT / page).read_text(), "Run `make diagram`."


def test_two_states_have_one_move_between_them():
    """The machine gives the next state, and the move is read off that."""
    assert len({(source, target) for source, _, target in edges()}) == len(edges())
