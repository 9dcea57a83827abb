import pytest

from agentloop import Agent, Budget, ConfigError, Price
from agentloop.stores import MemoryStore
from agentloop.testing import FakeVendor, ScriptedModel, call, error, reply
from tests.loop.kit import ledger, look
from tests.support.stores import Crash, crashing


def agent_on(*models, **options):
    return Agent(list(models), **{"tools": [look], "store": "memory://", **options})


async def test_a_run_moves_to_another_vendor_midway_and_writes_once():
    pay, paid = ledger()
    first = [reply(calls=[call("pay", amount=5)], thinking="Pay first."), *[error(529)] * 4]
    with FakeVendor(first) as one, FakeVendor([call("look", item="a"), "Paid."]) as two:
        outcome = await agent_on(one.model("anthropic"), two.model("openai"), tools=[pay, look]).run("Pay")

    assert (outcome.output, paid) == ("Paid.", [5])
    assert two.requests[0].results == [{"status": "ok", "data": "paid 5"}]
    assert "Pay first." not in str(two.requests[0].body)


@pytest.mark.parametrize("step", [reply("No.", stop="refusal"), error("blocked")])
async def test_a_refusal_never_falls_over(step):
    with ScriptedModel([step]) as one, ScriptedModel() as two:
        assert (await agent_on(one, two).run("Bad thing")).reason == "refusal"


@pytest.mark.parametrize("outage", [[error(503)] * 4, [error("quota")], [error(401)], [error(429, retry_after=500)]])
async def test_a_model_that_is_down_is_skipped_for_a_while_by_every_agent(outage, monkeypatch):
    with FakeVendor([*outage, "Back."]) as vendor, ScriptedModel(["a", "b"]) as spare:
        outputs = [(await agent_on(vendor.model("openai"), spare).run("Hi")).output for _ in range(2)]
        monkeypatch.setattr("agentloop.providers.fallback._down_until", {})
        outputs.append((await agent_on(vendor.model("openai"), spare).run("Hi")).output)

    assert outputs == ["a", "b", "Back."]


async def test_a_request_that_one_model_refuses_does_not_take_it_down_for_others():
    with ScriptedModel([error(400), "Mine."]) as one, ScriptedModel([call("look", item="a"), "Spare."]) as two:
        agent = agent_on(one, two)
        assert [(await agent.run("Hi")).output for _ in range(2)] == ["Spare.", "Mine."]


async def test_when_all_are_down_they_are_still_tried():
    with ScriptedModel([error(401), "Back."]) as one, ScriptedModel([error(401, message="second")]) as two:
        agent = agent_on(one, two)
        assert "second" in (await agent.run("Hi", conversation="c")).message
        assert (await agent.resume("c")).output == "Back."


async def test_each_model_is_charged_at_its_own_price_and_all_need_one():
    cheap = ScriptedModel(
        [reply(calls=[call("look", item="a")], input_tokens=1000, output_tokens=1), error(401)], Price(1, 0)
    )
    dear = ScriptedModel([reply("ok", input_tokens=1000, output_tokens=1)], Price(10, 0))

    assert (await agent_on(cheap, dear).run("Hi", budget=Budget(cost=1))).usage.cost == pytest.approx(0.011)
    with pytest.raises(ConfigError, match="needs a price"):
        agent_on(cheap, ScriptedModel(), budget=Budget(cost=1))


async def test_a_crash_during_fallback_is_charged_at_the_price_of_the_model_that_was_asked():
    store, costs = MemoryStore(), []
    for name, before in (("alone", []), ("second", [ScriptedModel([error(400)], price=Price(0.1, 0.1))])):
        dear = ScriptedModel(["Lost."], price=Price(100, 500))
        with pytest.raises(Crash):
            await agent_on(*before, dear, store=crashing(store, "replied", lands=False)).run("Hi", conversation=name)
        costs.append((await agent_on(*before, dear, store=store).cancel(name)).usage.cost)
    assert costs[0] == costs[1] > 0.1
