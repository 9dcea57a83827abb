"""Waiting, questions, progress and transfers, as a customer meets them."""

import asyncio

import pytest

from agentloop import Agent
from agentloop.service import create_app, shifts
from agentloop.testing import Clock, ScriptedModel, call, reply
from tests.service.kit import EVENTS, Caller, by_name, next_of, parse, problem, serving

ASK = call("ask", question="Which one?")


async def asked(desk):
    [wait] = (await desk.ann.say()).json()["waits"]
    return f"/conversations/c/calls/{wait['call']}/complete"


@pytest.mark.parametrize("headers", [{}, EVENTS], ids=["plain", "streamed"])
async def test_an_owner_answers_their_question_once(open_desk, headers):
    desk = await open_desk([ASK, "The red one, then."])
    path = await asked(desk)
    seen = await desk.ann.read("/conversations/c")
    assert (seen["state"], seen["waits"][0]["arguments"]) == ("waiting", {"question": "Which one?"})

    wrong = await desk.ann.post(path, headers, result=5)
    assert problem(wrong) == (422, "refused") and "string" in wrong.json()["message"]
    for _ in range(2):
        answer = await desk.ann.post(path, headers, result="red")
        assert (parse(answer.text)[-1][1] if headers else answer.json())["output"] == "The red one, then."
    assert problem(await desk.ann.post(path, headers, result="blue")) == (409, "wrong_state")
    assert [request.results[0]["data"] for request in desk.model.requests[1:]] == ["red"]


async def test_a_question_can_be_declined_and_a_message_withdraws_it(open_desk):
    desk = await open_desk([ASK, "Never mind.", ASK, "Fine."])
    assert (await desk.ann.post(await asked(desk), error="No idea")).json()["output"] == "Never mind."
    path = await asked(desk)
    assert (await desk.ann.say("Forget it")).json()["waits"] == []
    assert problem(await desk.ann.post(path, result="red")) == (409, "wrong_state")


async def test_a_customer_sees_only_their_questions_and_the_answers_to_events(open_desk):
    script = [reply(calls=[call("look_up", order="SECRET"), call("wire", account="SECRET")]), "Paid.", "It arrived."]
    desk = await open_desk(script)
    streamed, seen = await desk.ann.say(headers=EVENTS), []
    assert parse(streamed.text)[-1][1].items() >= {"state": "waiting", "waits": []}.items()
    [wait] = (await desk.op.read("/cases/c"))["waits"]

    async with desk.ann.listen("/conversations/c/events") as events:
        await desk.carrier.post("/webhooks/c/events", text="SECRET delay", event_id="1")
        held = await desk.ann.get("/conversations/c")
        assert [each["text"] for each in (await desk.op.read("/cases/c"))["events"]] == ["SECRET delay"]
        await desk.bank.post(f"/webhooks/c/calls/{wait['call']}/complete", result=7)
        async for name, data in events:
            seen.append(data)
            if name == "message" and data["text"] == "Paid.":
                await desk.carrier.post("/webhooks/c/events", text="SECRET depot", event_id="2")
            if name == "message" and data["text"] == "It arrived.":
                break

    assert "SECRET" not in f"{streamed.text} {held.text} {seen} {await desk.ann.read('/conversations/c')}"


async def test_progress_and_a_handoffs_words_reach_the_customer_through_any_service(open_desk, tmp_path):
    store = f"sqlite:///{tmp_path}/desk.db"
    desk = await open_desk([call("search")], store=store)
    async with (
        serving(create_app(Agent(ScriptedModel(), store=store), authenticate=by_name)) as other,
        desk.ann.listen("/conversations/c/messages", text="Find it") as here,
    ):
        assert await next_of(here, "progress") == {"text": "Searching the archive"}
        async with (ann := Caller(other, "ann")).listen("/conversations/c/events") as there:
            assert await next_of(there, "progress") == {"text": "Searching the archive"}
            assert (await ann.read("/conversations/c"))["progress"] == "Searching the archive"
            desk.gate.set()
            said = await next_of(there, "message", role="assistant")
            assert await next_of(there, "progress") == {"text": None}
        outcome = await next_of(here, "outcome", state="handed_off")

    assert outcome["say"] == said["text"] == "A colleague will write to you."


async def test_the_sweep_delivers_a_timed_event_and_expires_what_waits(open_desk, monkeypatch):
    monkeypatch.setattr(shifts, "SWEEP_SECONDS", 0.02)
    desk = await open_desk([ASK, "No answer came.", call("wire", account="A1")], clock=(clock := Clock()))
    await desk.ann.say()
    timed = await desk.carrier.post("/webhooks/c/events", text="Pay now", event_id="1", at="2990-01-01T09:00+01:00")
    assert (timed.status_code, timed.json()) == (202, {"state": "waiting"})
    assert (await desk.op.read("/cases/c"))["events"][0]["due"] == "2990-01-01T08:00:00Z"

    async with desk.ann.listen("/conversations/c/events") as events, asyncio.timeout(30):
        for days, state in ((2, "done"), (365_250, "waiting"), (2, "handed_off")):
            clock.skip(days=days)
            await next_of(events, "standing", state=state)
    assert [each["name"] for each in (await desk.op.read("/cases/c"))["unknown"]] == ["wire"]


async def test_after_a_transfer_the_other_agents_question_and_approval_work(open_desk):
    tools = (await open_desk()).tools
    billing = Agent(ScriptedModel([ASK, call("refund", cents=5), "Refunded."]), name="billing", tools=tools)
    desk = await open_desk([call("transfer_to_billing")], tools=[], transfers=[billing])

    assert (await desk.ann.post(await asked(desk), result="red")).json()["state"] == "awaiting_approval"
    case = await desk.op.read("/cases/c")
    assert case["agent"] == "billing" and "transferring" in case["path"]
    approved = await desk.op.post(f"/cases/c/approvals/{case['approvals'][0]['id']}/approve")
    assert approved.json()["output"] == "Refunded."


async def test_a_write_that_waits_outlives_a_cancel_and_keeps_its_case_from_deletion(open_desk):
    desk = await open_desk([call("wire", account="A1")])
    await desk.ann.say()

    assert (await desk.op.read("/inbox"))["items"] == []
    assert (await desk.ann.post("/conversations/c/cancel")).json()["reason"] == "cancelled"
    refused = await desk.http.delete("/cases/c", headers=desk.op.headers)
    assert problem(refused) == (409, "unsettled_write") and "still waiting" in refused.json()["message"]
