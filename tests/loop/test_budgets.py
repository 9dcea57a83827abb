import threading
import time

import pytest

from agentloop import (
    UNLIMITED,
    Agent,
    Budget,
    BudgetExhausted,
    CallbackTimeout,
    ConfigError,
    Context,
    Done,
    HandedOff,
    Limits,
    Policy,
    Price,
    tool,
)
from agentloop.testing import WIRES, Clock, FakeVendor, ScriptedModel, call, cut_stream, error, hang, reply
from tests.loop.kit import ledger, look, scripted, stall, statuses


def browse(request):
    return "I looked at several items." if request.choice.mode == "none" else call("look", item=str(len(request.calls)))


async def limits_of(call=None, agent=None, policy=None):
    with scripted("ok", budget=agent, policy=Policy(budget=policy)) as (subject, _):
        return (await subject.run("Hi", budget=call)).limits


async def test_limits_are_inherited_one_by_one_and_the_policy_caps_them():
    assert await limits_of() == Limits(steps=25, seconds=300, tokens=500_000, cost=UNLIMITED)
    assert await limits_of(Budget(steps=2), Budget(steps=9, seconds=5), Budget(tokens=9000)) == Limits(2, 5, 9000)
    assert (await limits_of(Budget(steps=UNLIMITED), policy=Budget(steps=7))).steps == 7


async def test_an_unlimited_budget_survives_the_store():
    with scripted("ok", budget=Budget(UNLIMITED, UNLIMITED, UNLIMITED)) as (agent, _):
        await agent.run("Hi", conversation="c")

    assert (await agent.status("c")).limits == Limits(UNLIMITED, UNLIMITED, UNLIMITED)


async def test_the_calls_of_the_last_step_still_run():
    pay, paid = ledger()
    with scripted(call("look", item="a"), call("pay", amount=5), tools=[look, pay]) as (agent, _):
        outcome = await agent.run("Go", budget=Budget(steps=2))

    assert (outcome.reason, outcome.usage.steps, paid) == ("steps", 2, [5])
    assert outcome.path[-2:] == ("budget_exceeded", "handed_off")


async def test_resuming_needs_a_grant_that_covers_the_shortfall():
    with scripted(call("look", item="a"), "Done.", budget=Budget(steps=1)) as (agent, model):
        stopped = await agent.run("Go", conversation="c")
        with pytest.raises(BudgetExhausted, match="short by 1 step,"):
            await agent.resume("c", grant=Budget(tokens=10))
        assert await agent.status("c") == stopped
        outcome = await agent.resume("c", grant=Budget(steps=3))

    assert (outcome.output, outcome.limits.steps, outcome.limits.tokens) == ("Done.", 4, 500_000)
    assert model.requests[1].results == [{"status": "ok", "data": "a is in stock"}]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("limit", [300, 1500, 4000])
async def test_a_token_budget_is_never_passed(wire, limit):
    with FakeVendor(lambda request: reply("word " * 150, [browse(request)])) as vendor:
        agent = Agent(vendor.model(wire), tools=[look], store="memory://")
        outcome = await agent.run("Go", budget=Budget(tokens=limit))

    assert outcome.reason == "tokens" and outcome.overshoot == 0
    assert outcome.usage.total_tokens == vendor.billed.input + vendor.billed.output <= limit
    assert limit < 4000 or outcome.usage.total_tokens > limit / 2


async def test_the_vendor_is_asked_to_count_only_when_the_budget_is_tight():
    with FakeVendor(["a", "b"]) as vendor:
        agent = Agent(vendor.model("anthropic"), store="memory://")
        await agent.run("word " * 2000)
        assert (len(vendor.counts), vendor.requests[0].max_tokens) == (0, 16_000)
        await agent.run("word " * 2000, budget=Budget(tokens=4000))

    assert len(vendor.counts) == 1 and 1400 < vendor.requests[1].max_tokens <= 1500


async def test_a_reply_cut_by_the_budget_is_a_handoff_and_the_named_grant_is_enough():
    with scripted("word " * 1000, "Short.") as (agent, model):
        outcome = await agent.run("Go", conversation="c", budget=Budget(tokens=600))
        assert outcome.reason == "tokens" and outcome.usage.total_tokens <= 600
        with pytest.raises(BudgetExhausted, match="tokens") as refused:
            await agent.resume("c")
        needed = int(str(refused.value).split("short by ")[1].split()[0].replace(",", ""))
        assert (await agent.resume("c", grant=Budget(tokens=needed))).output == "Short."

    assert model.requests[1].said == [] and model.requests[1].max_tokens > model.requests[0].max_tokens


async def test_an_overshoot_is_reported():
    with scripted(reply("ok", input_tokens=5000, output_tokens=1)) as (agent, _):
        assert (await agent.run("Go", budget=Budget(tokens=1000))).overshoot == 4001


async def test_missing_usage_is_estimated_and_flagged():
    with scripted(reply("Hello there.", usage=False)) as (agent, _):
        usage = (await agent.run("Hi")).usage

    assert usage.estimated and usage.input_tokens > 0 and usage.output_tokens > 0


async def test_an_attempt_that_broke_is_charged_and_one_that_was_refused_is_not():
    with scripted(error(503), "ok") as (agent, model):
        assert (await agent.run("Hi")).usage.input_tokens == model.billed.input
    with scripted(cut_stream("half an ans"), "ok") as (agent, model):
        usage = (await agent.run("Hi")).usage

    assert usage.estimated and usage.input_tokens >= model.billed.input and usage.steps == 1


@pytest.mark.parametrize("step", [hang(), call("stall"), error(503, retry_after=0.04)], ids=["model", "tool", "wait"])
async def test_the_deadline_interrupts_whatever_is_waiting(step, monkeypatch):
    monkeypatch.setattr("agentloop.providers.retry.BACKOFF", lambda state: 3600)
    with scripted(step, tools=[stall]) as (agent, model):
        outcome = await agent.run("Go", conversation="c", budget=Budget(seconds=0.5))
        assert outcome.reason == "time" and "pending" not in statuses(outcome)
        model.add("Back.")
        assert (await agent.resume("c", grant=Budget(seconds=60))).output == "Back."


async def test_the_deadline_leaves_a_hung_sync_tool_behind_and_keeps_its_sibling():
    release = threading.Event()
    block = tool(lambda: release.wait(60), effect="read", name="block")
    with scripted([call("block"), call("look", item="a")], tools=[block, look]) as (agent, _):
        outcome = await agent.run("Go", budget=Budget(seconds=0.5))
    release.set()

    assert (outcome.reason, statuses(outcome)) == ("time", ["error", "ok"])


async def test_no_write_starts_in_the_last_tenth_of_the_time():
    clock, skips = Clock(), [0, 95]
    pay, paid = ledger(check=lambda: clock.skip(seconds=skips.pop()))
    with scripted(call("pay", amount=5), "Paid.", tools=[pay], clock=clock) as (agent, _):
        outcome = await agent.run("Go", conversation="c", budget=Budget(seconds=100))
        assert (outcome.reason, statuses(outcome), paid) == ("time", ["pending"], [])
        assert "Not started:\n  - pay" in str(outcome.briefing)
        with pytest.raises(BudgetExhausted, match="6 seconds"):
            await agent.resume("c")
        assert isinstance(await agent.resume("c", grant=Budget(seconds=6)), Done)

    assert paid == [5]


@pytest.mark.parametrize("budget", [Budget(steps=3, wrap_up=True), Budget(tokens=4000, wrap_up=True)])
async def test_wrap_up_keeps_room_for_a_summary(budget):
    model = ScriptedModel(
        lambda request: browse(request) if request.choice.mode == "none" else reply("x" * 400, [browse(request)])
    )
    agent = Agent(model, tools=[look], store="memory://")
    outcome = await agent.run("Go", conversation="c", budget=budget)

    assert isinstance(outcome, HandedOff) and outcome.text == "I looked at several items."
    assert outcome.reason == ("steps" if budget.steps else "tokens")
    assert outcome.usage.steps <= outcome.limits.steps and outcome.usage.total_tokens <= outcome.limits.tokens
    assert model.requests[-1].tools == ["look"], "the tools stay, to keep the cached prefix"
    model.add("Finished.")
    assert (await agent.resume("c", grant=Budget(steps=2, tokens=9000))).output == "Finished."
    assert "extended" in model.requests[-1].texts[-1]


async def test_a_call_in_the_wrap_up_never_runs():
    pay, paid = ledger()
    with scripted(reply("Paying.", [call("pay", amount=1)]), tools=[pay]) as (agent, _):
        outcome = await agent.run("Go", budget=Budget(steps=1, wrap_up=True))

    assert (outcome.reason, outcome.calls, paid) == ("steps", (), [])


async def test_a_failed_wrap_up_is_still_the_handoff_and_tools_come_back_on_resume():
    with scripted(error(400), "ok") as (agent, model):
        outcome = await agent.run("Go", conversation="c", budget=Budget(steps=1, wrap_up=True))
        await agent.resume("c", grant=Budget(steps=2))

    assert (outcome.reason, outcome.text) == ("steps", "")
    assert "extended" in model.requests[1].texts[-1]


async def test_a_reply_cut_by_the_budget_is_followed_by_the_wrap_up():
    with scripted("word " * 3000, "I ran out of room.") as (agent, _):
        outcome = await agent.run("Go", budget=Budget(tokens=3000, wrap_up=True))

    assert (outcome.reason, outcome.text, outcome.overshoot) == ("tokens", "I ran out of room.", 0)


async def test_a_cost_limit_is_a_ceiling():
    model = ScriptedModel(lambda request: reply("x" * 2000, [browse(request)]), price=Price(input=10, output=50))
    outcome = await Agent(model, tools=[look], store="memory://").run("Go", budget=Budget(cost=0.25))

    assert outcome.reason == "cost" and 0.15 < outcome.usage.cost <= 0.25
    assert outcome.usage.cost == pytest.approx((model.billed.input * 10 + model.billed.output * 50) / 1e6)


@pytest.mark.parametrize(
    ("wire", "name", "input_tokens", "dollars"),
    [
        ("anthropic", "claude-sonnet-5-6", 100_000, 0.2 + 0.01),
        ("openai", "gpt-6.1-terra", 100_000, 0.1 + 0.005),
        ("openai", "gpt-6.1-terra", 300_000, 0.6 + 0.0075),  # a long request is repriced whole
    ],
)
async def test_known_models_are_priced_offline(wire, name, input_tokens, dollars):
    with FakeVendor([reply("ok", input_tokens=input_tokens, output_tokens=1000)]) as vendor:
        outcome = await Agent(vendor.model(wire, name), store="memory://").run("Hi", budget=Budget(cost=5))

    assert outcome.usage.cost == pytest.approx(dollars)


async def test_a_cost_limit_without_a_price_is_refused_wherever_it_is_set():
    with pytest.raises(ConfigError, match="Price"):
        Agent(ScriptedModel(), budget=Budget(cost=1), store="memory://")
    with scripted("ok") as (agent, _):
        with pytest.raises(ConfigError, match="Price"):
            await agent.run("Hi", budget=Budget(cost=1))
        assert (await agent.run("Hi")).usage.cost is None


async def test_a_tool_sees_what_is_left():
    @tool(effect="read")
    def left(ctx: Context) -> list:
        return [ctx.remaining.steps, ctx.remaining.tokens, 0 < ctx.remaining.seconds < 300]

    with scripted(reply(calls=[call("left")], input_tokens=90, output_tokens=10), "ok", tools=[left]) as (agent, _):
        assert (await agent.run("Go")).calls[0].result["data"] == [24, 499_900, True]


@pytest.mark.parametrize("wire", WIRES)
async def test_replies_that_break_off_unseen_cannot_spend_the_budget_twice(wire):
    with FakeVendor(lambda request: cut_stream("word " * 5000)) as vendor:
        outcome = await Agent(vendor.model(wire), store="memory://").run("Go", budget=Budget(tokens=5000))

    assert outcome.reason == "tokens" and vendor.billed.input + vendor.billed.output <= 5000


async def test_the_time_before_the_first_step_counts():
    with scripted("ok", load_deps=lambda owner: time.sleep(0.05)) as (agent, _):
        assert (await agent.run("Hi")).usage.seconds >= 0.05
    with scripted(context=lambda ctx: stall()) as (agent, _), pytest.raises(CallbackTimeout):
        await agent.run("Hi", budget=Budget(seconds=0.01))


async def test_a_price_without_cache_rates_does_not_undercount_cache_writes():
    with FakeVendor(["ok"]) as vendor:
        model = vendor.model("anthropic", price=Price(input=1, output=0))
        usage = (await Agent(model, store="memory://").run("word " * 4000)).usage

    assert usage.cache_write_tokens > 4000
    assert usage.cost == pytest.approx((usage.input_tokens + usage.cache_write_tokens / 4) / 1e6)
