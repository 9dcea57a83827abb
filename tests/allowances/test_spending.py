"""Ceilings on what models cost."""

import asyncio
from decimal import Decimal

import pytest

from agentloop import Agent, Allowance, Budget, ConversationBusy, Policy
from agentloop.testing import ScriptedModel, call, error, hang, reply
from tests.allowances.kit import capped, clock_at, spent
from tests.support.stores import Crash, crashing
from tests.waiting.kit import ANN, look

LONG = "word " * 400
TOKENS = Allowance("tokens", 20_000, period="day")


async def use_up(agent):
    while (outcome := await agent.run("Go")).state == "done":
        pass
    return outcome


@pytest.mark.parametrize("wrap_up", [False, True])
@pytest.mark.parametrize("allowance", [TOKENS, Allowance("cost", Decimal("0.25"))])
async def test_spending_stops_within_a_tenth_of_the_limit(allowance, wrap_up, store_url):
    agent = capped(lambda _: LONG, allowance, store=store_url, budget=Budget(wrap_up=wrap_up))
    outcomes = await asyncio.gather(*(use_up(agent) for _ in range(6)))
    assert {each.reason for each in outcomes} == {"allowance"}
    assert outcomes[0].path[-2] == "budget_exceeded" and " in all " in outcomes[0].briefing.why
    assert allowance.most * 9 / 10 <= await spent(agent, allowance.measure) <= allowance.most


async def test_only_staff_can_grant_more_and_only_that_much():
    agent = capped(
        lambda request: reply(LONG, [call("look")] * (request.last == "text")), Allowance("tokens", 0), tools=[look]
    )
    assert (await agent.run("Go", **ANN)).reason == "allowance"
    assert (await agent.resume("c", grant=Budget(tokens=9000), owner="ann")).reason == "allowance"
    assert await spent(agent, "tokens") == 0
    short = await agent.resume("c", grant=Budget(tokens=1500), by="ops")
    assert short.reason == "allowance" and 0 < await spent(agent, "tokens") <= 1500
    assert (await agent.resume("c", grant=Budget(tokens=3000), by="ops")).state == "done"
    assert (await agent.run("Again", **ANN)).reason == "allowance"


async def test_a_message_ends_the_handoff_once_there_is_room():
    agent = capped(lambda _: LONG, TOKENS, clock=(clock := clock_at()))
    case = await use_up(agent)
    assert (await agent.run("Hello?", conversation=case.conversation)).id == case.id
    clock.skip(days=1)
    assert (await agent.run("And now?", conversation=case.conversation)).state == "done" and await agent.inbox() == []


async def test_a_request_is_charged_to_the_period_that_reserved_it():
    def at_midnight(request):
        clock.skip(minutes=2)
        return reply("", [call("look")], output_tokens=15_000)

    clock, budget = clock_at("2031-03-10 23:59"), Budget(seconds=1000)
    agent = capped(
        [at_midnight, reply("Done.", output_tokens=15_000)], TOKENS, clock=clock, tools=[look], budget=budget
    )
    assert (await agent.run("Go")).output == "Done."
    assert [row.tokens // 1000 for row in await agent.spending(group="day")] == [15, 15]


async def test_a_run_waits_for_what_another_holds_and_a_dead_workers_hold_is_settled_on_recovery():
    agent = capped(lambda _: "Hi.", TOKENS)
    with pytest.raises(Crash):
        await agent.derive(store=crashing(agent.setup.store, "asked", lands=True)).run("Go", conversation="dead")
    assert (await agent.run("Go", budget=Budget(seconds=0.05))).reason == "time"
    waiting = asyncio.create_task(agent.run("Go"))
    await asyncio.sleep(0.05)
    assert not waiting.done()
    await agent.recover("dead")
    assert (await waiting).output == "Hi."


@pytest.mark.parametrize("verb", ["delete", "cancel"])
async def test_ending_a_dead_workers_run_gives_up_its_hold(verb):
    agent = capped(lambda _: "Hi.", TOKENS)
    with pytest.raises(Crash):
        await agent.derive(store=crashing(agent.setup.store, "asked", lands=True)).run("Go", conversation="dead")
    await getattr(agent, verb)("dead")
    assert (await agent.run("Go", budget=Budget(seconds=5))).output == "Hi."


async def test_a_shutdown_gives_up_a_hold():
    agent = capped([hang(), "Hi."], TOKENS)
    stopped = asyncio.create_task(agent.run("Go"))
    await asyncio.sleep(0.02)
    agent.pause()
    with pytest.raises(ConversationBusy):
        await stopped
    assert (await agent.run("Go", budget=Budget(seconds=5))).output == "Hi."


@pytest.mark.parametrize("whose", ["parent", "own"])
@pytest.mark.parametrize("allowance", [TOKENS, Allowance("cost", Decimal("0.25"))])
async def test_sub_agents_count_against_the_first_agents(allowance, whose):
    def delegate(request):
        return [call("helper", task="a"), call("helper", task="b")] if request.last == "text" else "Done."

    helper = capped(lambda _: LONG * 2, *[allowance] * (whose == "own"), name="helper").as_tool("Helps.")
    agent = capped(delegate, *[allowance] * (whose == "parent"), tools=[helper])

    async def until_refused():
        while (outcome := await agent.run("Go")).state == "done" and all(c.status == "ok" for c in outcome.calls):
            pass

    await asyncio.gather(*(until_refused() for _ in range(3)))
    assert allowance.most / 2 < await spent(agent, allowance.measure)
    assert await spent(agent, allowance.measure) <= allowance.most or whose == "own"


async def test_a_summary_is_reserved_too():
    agent = capped(lambda _: "word " * 1500, Allowance("tokens", 40_000), budget=Budget(tokens=15_000))
    while (await agent.run("Go on", conversation="c")).state == "done":
        pass
    history = await agent.history("c")
    assert "summarised" in [each.kind for each in history] and await spent(agent, "tokens") <= 40_000
    assert all(each.holds for each in history if each.kind == "asked")


@pytest.mark.parametrize("link", ["tools", "transfers"])
async def test_the_allowance_of_an_agent_that_a_sub_agent_reaches_binds_too(link):
    deep = capped(lambda _: LONG, Allowance("tokens", 0), name="deep")
    way = call("deep", task="Go") if link == "tools" else call("transfer_to_deep")
    middle = capped([way, "Done."], name="middle", **{link: [deep.as_tool("Deep.") if link == "tools" else deep]})
    await capped([call("middle", task="Go"), "Done."], tools=[middle.as_tool("Middle.")]).run("Go")
    assert deep.setup.routes[0].model.requests == []


async def test_a_sub_agents_spend_is_booked_to_the_model_that_answered():
    down, spare = ScriptedModel([error(401)], name="down"), ScriptedModel(["Found."], name="spare")
    helper = Agent([down, spare], name="helper", store="memory://").as_tool("Helps.")
    agent = capped([call("helper", task="Go"), "Done."], TOKENS, tools=[helper])
    outcome = await agent.run("Go")
    booked = {row.key: row.tokens for row in await agent.spending(group="model")}
    assert booked["spare"] > 0 == booked.get("down", 0) and sum(booked.values()) == outcome.usage.total_tokens


async def test_a_spent_allowance_cuts_no_history():
    agent = capped(lambda _: "word " * 3000, budget=Budget(tokens=15_000))
    for _ in range(2):
        await agent.run("Go on", conversation="c", budget=Budget(tokens=100_000))
    broke = agent.derive(policy=Policy(allowances=[Allowance("tokens", 1)]))
    assert (await broke.run("Go on", conversation="c")).reason == "allowance"
    assert "summarised" not in [each.kind for each in await agent.history("c")]
