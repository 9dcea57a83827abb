import pytest

from agentloop import ConversationNotFound, HandOff, Hook, ToolError
from agentloop.testing import call
from tests.loop.kit import ledger, scripted, statuses


def raising(method, error):
    def stop(self, ctx, subject):
        if "bad" in str(subject):
            raise error

    return [type("Guard", (Hook,), {method: stop})()]


async def test_a_hook_watches_the_whole_run():
    seen = []

    class Watcher(Hook):
        def on_message(self, ctx, text):
            seen.append((ctx.deps, text))

        async def on_call(self, ctx, call):
            seen.append(call.arguments)

        def on_result(self, ctx, call):
            seen.append(call.result["data"])
            raise RuntimeError("A watcher's fault stops nothing.")

        async def on_answer(self, ctx, output):
            seen.append(output)

    with scripted(call("look", item="tea"), "Yes.", hooks=[Watcher()]) as (agent, _):
        assert (await agent.run("Tea?", deps="shop")).output == "Yes."

    assert seen == [("shop", "Tea?"), {"item": "tea"}, "tea is in stock", "Yes."]


async def test_a_refused_message_leaves_no_record():
    with scripted(hooks=raising("on_message", PermissionError("no"))) as (agent, _), pytest.raises(PermissionError):
        await agent.run("bad", conversation="c")

    with pytest.raises(ConversationNotFound):
        await agent.status("c")


async def test_a_message_can_go_straight_to_a_person():
    with scripted(hooks=raising("on_message", HandOff("Legal threat."))) as (agent, _):
        outcome = await agent.run("bad news")

    assert (outcome.reason, outcome.briefing.request, outcome.usage.steps) == ("requested", "bad news", 0)


@pytest.mark.parametrize("error", [ToolError("Not today."), RuntimeError("The guard is broken.")])
async def test_a_call_is_stopped_even_by_a_guard_that_breaks(error):
    class Guard(Hook):
        def on_call(self, ctx, call):
            raise error

    pay, paid = ledger()
    with scripted(call("pay", amount=5), "ok", tools=[pay], hooks=[Guard()]) as (agent, _):
        assert (statuses(await agent.run("Pay")), paid) == (["error"], [])


async def test_an_answer_can_be_sent_back_held_as_a_draft_or_failed():
    with scripted("bad", "good", hooks=raising("on_answer", ToolError("Be polite."))) as (agent, model):
        assert (await agent.run("Hi")).output == "good" and "Be polite." in model.requests[1].texts[-1]
    with scripted("bad", "good", hooks=raising("on_answer", HandOff("Check this."))) as (agent, model):
        assert (await agent.run("Hi", conversation="c")).draft == "bad"
        assert (await agent.resume("c")).output == "good" and model.requests[1].last == "text"
    with scripted("bad", hooks=raising("on_answer", RuntimeError("hunter2"))) as (agent, _):
        outcome = await agent.run("Hi")

    assert outcome.reason == "invalid_output" and "hunter2" not in outcome.message


async def test_a_message_goes_to_a_person_even_while_an_approval_is_open():
    pay, paid = ledger(approval=True)
    with scripted(call("pay", amount=5), tools=[pay], hooks=raising("on_message", HandOff("Legal."))) as (agent, _):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        assert (await agent.run("bad news", conversation="c")).briefing.why == "Legal."
        assert (await agent.approve("c", approval.id, by="sam")).reason == "requested" and paid == []
