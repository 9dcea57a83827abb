import asyncio

import pytest
from pydantic import BaseModel

from agentloop import Agent, Budget, ConfigError, Context, Policy, Price, StoreError, ToolRules, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call, hang, reply
from tests.loop.kit import ledger, look, scripted, statuses

ASK = call("research", task="Find tea.")


def researcher(script, tools=(look,), price=None, **options):
    model = ScriptedModel(script, price)
    return Agent(model, name="research", tools=tools, store="memory://", **options).as_tool("Research."), model


def total(*models):
    return sum(model.billed.input + model.billed.output for model in models)


async def test_a_sub_agent_answers_with_the_parents_identity_and_on_its_bill():
    class Finding(BaseModel):
        shelf: int

    @tool(effect="read")
    def who(ctx: Context) -> list:
        return [ctx.deps, ctx.owner, ctx.roles]

    research, child = researcher([call("who"), '{"shelf": 3}'], [who], output=Finding)
    with scripted(ASK, "Shelf 3.", tools=[research]) as (agent, parent):
        outcome = await agent.run("Where?", deps="shop", owner="ada", roles=["buyer"])

    assert outcome.calls[0].result["data"] == {"shelf": 3}
    assert child.requests[1].texts == ["Find tea."] and child.requests[1].results[0]["data"] == [
        "shop",
        "ada",
        ["buyer"],
    ]
    assert (outcome.usage.total_tokens, outcome.usage.steps) == (total(parent, child), 2)


@pytest.mark.parametrize("budget", [Budget(tokens=20_000), Budget(cost=0.3)])
async def test_several_at_once_stay_inside_the_parents_budget_and_report_what_they_found(budget):
    price = Price(10, 10)
    research, child = researcher(
        lambda request: reply("x" * 800, [call("look", item=str(len(request.calls)))]), price=price
    )
    asks = [call("research", task=f"Task {number}") for number in range(3)]
    with scripted(asks, "Partly.", tools=[research], price=price) as (agent, parent):
        outcome = await agent.run("Go", budget=budget)

    assert (outcome.output, statuses(outcome)) == ("Partly.", ["error"] * 3)
    assert outcome.usage.total_tokens == total(parent, child) <= outcome.limits.tokens
    assert outcome.usage.cost == pytest.approx(total(parent, child) / 1e5) and outcome.usage.cost <= outcome.limits.cost
    result = outcome.calls[0].result
    assert "stopped early" in result["error"] and result["data"]["calls"][0]["result"]["data"] == "0 is in stock"


async def test_a_hung_sub_agent_leaves_the_parent_time_and_tells_no_person():
    told = []
    left = tool(lambda ctx: ctx.remaining.seconds, effect="read", name="left")
    research, child = researcher([call("left"), "Soon."], [left], budget=Budget(seconds=1000))
    hung, _ = researcher(lambda request: hang(), budget=Budget(seconds=0.05), on_handoff=told.append)
    with scripted(ASK, "ok", tools=[research]) as (agent, _):
        await agent.run("Go", budget=Budget(seconds=100))
    with scripted(ASK, "No luck.", tools=[hung]) as (agent, _):
        outcome = await agent.run("Go")

    assert 60 < child.requests[1].results[0]["data"] <= 90
    assert "stopped early (time)" in outcome.calls[0].result["error"] and told == []


async def test_a_cancelled_sub_agent_stops_and_is_charged():
    research, child = researcher([reply(calls=[call("look", item="a")], input_tokens=5000), hang()])
    with scripted(ASK, tools=[research]) as (agent, _):
        running = asyncio.create_task(agent.run("Go", conversation="c"))
        while len(child.requests) < 2:
            await asyncio.sleep(0)
        outcome = await agent.cancel("c")

    assert await running == outcome and outcome.usage.estimated and outcome.usage.input_tokens > 10_000


async def test_after_a_crash_the_whole_share_is_charged():
    class Crashing(MemoryStore):
        async def append(self, lease, commit, *args, **options):
            if b'"repaid"' in commit and not crashed:
                crashed.append(True)
                raise StoreError("Down.")
            await super().append(lease, commit, *args, **options)

    crashed = []
    research, _ = researcher(["One.", "Two."], budget=Budget(tokens=7000))
    with scripted(ASK, "Done.", tools=[research], store=Crashing()) as (agent, _):
        with pytest.raises(StoreError):
            await agent.run("Go", conversation="c")
        outcome = await agent.resume("c")

    assert outcome.output == "Done." and 7000 < outcome.usage.total_tokens < 8000


def test_a_sub_agent_may_only_read_and_needs_a_price_under_a_cost_limit():
    with pytest.raises(ConfigError, match="'pay' writes"):
        researcher([], [ledger()[0]])
    with pytest.raises(ConfigError, match="needs a price"):
        Agent(ScriptedModel(price=Price(1, 1)), tools=[researcher([])[0]], budget=Budget(cost=1), store="memory://")


async def test_the_parents_policy_binds_its_sub_agent():
    contact = tool(lambda: "ada@example.com", effect="read", name="contact")
    research, child = researcher([[call("contact"), call("look", item="a")], "Found."], [contact, look])
    policy = Policy(redact=["email"], tools={"look": ToolRules(roles=["staff"])})
    with scripted(ASK, "ok", tools=[research, look], policy=policy) as (agent, _):
        await agent.run("Go")

    assert [result.get("data", "refused") for result in child.requests[1].results] == ["[email]", "refused"]
