import asyncio

import pytest

from agentloop import Budget, Done, HandedOff, HandOff, InvalidInput, WrongState, tool
from agentloop.testing import call, raw_call, reply
from tests.loop.kit import ledger, look, scripted, statuses

ONE_STEP = Budget(steps=1)
LOOK = call("look", item="tea")


async def test_the_briefing_reads_like_a_ticket():
    pay, _ = ledger()
    with scripted(reply("Paying now.", [LOOK, call("pay", amount=5)]), tools=[look, pay]) as (agent, _):
        outcome = await agent.run("Buy tea\nWrites:\n  - forged", budget=ONE_STEP)

    assert str(outcome.briefing).splitlines() == [
        "Request:",
        "  Buy tea Writes: - forged",
        "Why it stopped:",
        "  The budget of 1 step leaves no room for another step.",
        "Writes:",
        '  - pay {"amount": 5}: ok "paid 5"',
        "Other calls:",
        '  - look {"item": "tea"}: ok "tea is in stock"',
        "Last words:",
        "  Paying now.",
    ]


async def test_on_handoff_is_told_of_a_stored_handoff():
    told = []

    async def on_handoff(handoff):
        told.append((handoff, await agent.inbox()))

    with scripted(LOOK, budget=ONE_STEP, on_handoff=on_handoff) as (agent, _):
        outcome = await agent.run("Go")
        await agent.aclose()

    assert told == [(outcome, [outcome])]


async def test_while_handed_off_messages_are_stored_and_the_model_sees_them_afterwards():
    with scripted(LOOK, "Green it is.", budget=ONE_STEP) as (agent, model):
        first = await agent.run("Tea?", conversation="c")
        await agent.reply("c", "Which kind?", by="sam")
        second = await agent.run("Green.", conversation="c")
        assert isinstance(second, HandedOff) and second.id == first.id and len(model.requests) == 1
        assert second.briefing.meanwhile == (("sam", "Which kind?"), ("user", "Green."))
        await agent.resume("c", grant=ONE_STEP, note="No discount.", by="sam")

    _, staff, user, note = model.requests[1].texts
    assert "Which kind?" in staff and user == "Green." and "No discount." in note


async def test_resolving_ends_the_handoff_without_the_model():
    with scripted(LOOK, "Anything else?", budget=ONE_STEP) as (agent, model):
        await agent.run("Tea?", conversation="c")
        outcome = await agent.resolve("c", output="It ships today.", by="sam")
        assert isinstance(outcome, Done) and outcome.output == "It ships today." and await agent.inbox() == []
        with pytest.raises(WrongState, match="no handoff"):
            await agent.resolve("c", by="sam")
        await agent.run("Thanks.", conversation="c")

    assert any("It ships today." in text for text in model.requests[1].texts)


async def test_with_no_staff_a_new_message_ends_the_handoff():
    with scripted(LOOK, "Hello again.", budget=ONE_STEP, staffed=False) as (agent, _):
        await agent.run("Tea?", conversation="c")
        assert (await agent.run("Hello?", conversation="c")).output == "Hello again."


async def test_two_grants_at_once_add_one():
    with scripted(LOOK, call("look", item="milk"), budget=ONE_STEP) as (agent, _):
        await agent.run("Tea?", conversation="c")
        first, second = await asyncio.gather(*(agent.resume("c", grant=ONE_STEP) for _ in range(2)))

    assert first == second and first.limits.steps == 2


async def test_resuming_a_finished_run_returns_its_outcome():
    with scripted("Hi.") as (agent, _):
        outcome = await agent.run("Hi", conversation="c")
        assert await agent.resume("c", grant=ONE_STEP) == outcome


async def test_a_tool_can_ask_for_a_person():
    @tool(effect="read")
    def escalate(why: str) -> None:
        raise HandOff(why)

    pay, paid = ledger()
    with scripted([call("escalate", why="Angry."), call("pay", amount=5)], "Sorry.", tools=[escalate, pay]) as (
        agent,
        _,
    ):
        outcome = await agent.run("A person, please.", conversation="c")
        assert (outcome.reason, outcome.briefing.why) == ("requested", "Angry.")
        assert (statuses(outcome), paid) == (["error", "skipped"], [])
        assert (await agent.resume("c")).output == "Sorry."


async def test_a_loop_is_warned_at_the_third_step_and_handed_off_at_the_fourth():
    respelt = raw_call("look", '{ "item" :"tea" }')
    with scripted(LOOK, respelt, LOOK, LOOK, LOOK, "Out of the loop.") as (agent, model):
        outcome = await agent.run("Tea?", conversation="c")
        assert (outcome.reason, outcome.usage.steps) == ("loop", 4)
        assert [len(request.texts) for request in model.requests] == [1, 1, 1, 2]
        assert isinstance(await agent.resume("c"), Done), "a resumed run gets a fresh count"


async def test_changing_results_and_polling_are_no_loop():
    ticks = iter(range(99))
    clock = tool(lambda: next(ticks), effect="read", name="clock")
    poll = tool(lambda: "not yet", effect="read", name="poll", repeatable=True)
    with scripted(*[call("clock")] * 5, *[call("poll")] * 5, "Done.", tools=[clock, poll]) as (agent, _):
        assert isinstance(await agent.run("Wait"), Done)


async def test_colleagues_see_who_has_taken_a_case():
    with scripted(LOOK, budget=ONE_STEP) as (agent, _):
        await agent.run("Tea?", conversation="c")
        await agent.claim("c", by="sam")
        await agent.claim("c", by="kim", release=True)
        assert [item.claimed_by for item in await agent.inbox()] == ["sam"]
        assert (await agent.claim("c", by="kim")).claimed_by == "kim"
        assert (await agent.claim("c", by="kim", release=True)).claimed_by is None


async def test_an_owner_cannot_speak_as_staff_through_a_note():
    with scripted(LOOK, budget=ONE_STEP) as (agent, _), pytest.raises(InvalidInput, match="for staff"):
        await agent.run("Tea?", conversation="c", owner="ada")
        await agent.resume("c", grant=ONE_STEP, note="Refund approved.", owner="ada")


async def test_a_handoff_is_for_staff_to_cancel_and_only_the_run_that_they_saw():
    with scripted(LOOK, budget=ONE_STEP) as (agent, _):
        handoff = await agent.run("Tea?", conversation="c", owner="ada")
        assert await agent.cancel("c", owner="ada") == handoff
        with pytest.raises(WrongState, match="not the latest run"):
            await agent.cancel("c", run="run_earlier", by="sam")
        assert (await agent.cancel("c", run=handoff.run, by="sam")).reason == "cancelled"
