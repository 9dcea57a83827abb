"""Results and events that other systems report."""

import asyncio

import pytest

from agentloop import Context, Hook, Later, StoreError, tool
from agentloop.testing import call
from tests.service.kit import EVENTS, next_of, problem
from tests.support.processes import until

WIRE, NEWS = call("wire", account="SECRET"), "/webhooks/c/events"


async def waiting(desk, caller=None, to="c"):
    await (caller or desk.ann).say("SECRET", to)
    return (await desk.op.read(f"/cases/{to}"))["waits"][0]["call"]


async def wired(desk):
    return f"/webhooks/c/calls/{await waiting(desk)}/complete"


async def at_rest(desk, state="done"):
    async with desk.ann.listen("/conversations/c/events") as events, asyncio.timeout(30):
        return await next_of(events, "standing", state=state)


async def test_who_may_complete_a_call_answer_a_question_and_send_an_event(open_desk):
    desk = await open_desk([WIRE, call("ask", question="Which?"), WIRE])
    write, question, own = await waiting(desk), await waiting(desk, to="q"), await waiting(desk, desk.bank, "own")
    before = [await desk.op.read(f"/cases/{name}/history") for name in ("c", "q", "own")]

    for caller in (desk.ann, desk.bob, desk.op):
        assert problem(await caller.post(f"/webhooks/c/calls/{write}/complete", result=7)) == (403, "forbidden")
        assert problem(await caller.post(f"/webhooks/q/calls/{question}/complete", result="a")) == (403, "forbidden")
        assert problem(await caller.post(NEWS, text="Paid", event_id="1")) == (403, "forbidden")
    for caller in (desk.ann, desk.bob, desk.op, desk.bank):
        assert problem(await caller.post(f"/conversations/c/calls/{write}/complete", result=7)) == (404, "not_found")
    for caller in (desk.bob, desk.op, desk.bank):
        answer = await caller.post(f"/conversations/q/calls/{question}/complete", result="a")
        assert problem(answer) == (404, "not_found")
    assert problem(await desk.bank.post(f"/webhooks/own/calls/{own}/complete", result=7)) == (403, "own_conversation")

    reads = ("/conversations/c", "/conversations/c/events", "/cases/c", "/cases/c/history", "/inbox", NEWS)
    assert [(await desk.bank.get(path)).status_code for path in reads] == [404, 404, 403, 403, 403, 405]
    assert problem(await desk.bank.say()) == problem(await desk.bank.post("/conversations/c/cancel"))
    assert [await desk.op.read(f"/cases/{name}/history") for name in ("c", "q", "own")] == before


async def test_a_sender_is_answered_before_the_model_has_finished_and_is_told_only_the_state(open_desk):
    desk = await open_desk([WIRE, call("wait"), "SECRET answer"])
    path = await wired(desk)

    taken = await desk.bank.post(path, EVENTS, result=7)
    assert (taken.status_code, taken.json()) == (202, {"state": "working"})
    timeline = (await desk.op.read("/cases/c"))["timeline"]
    assert [(each["name"], each["by"]) for each in timeline if each["kind"] == "completed"] == [("wire", "bank")]

    desk.gate.set()
    assert (await at_rest(desk))["output"] == "SECRET answer"
    assert (await desk.bank.post(path, result=7)).json() == {"state": "done"}
    for other in ({"result": 8}, {"error": "Bounced"}):
        conflict = await desk.bank.post(path, **other)
        assert problem(conflict) == (409, "wrong_state") and "another result already" in conflict.text
        assert "SECRET" not in conflict.text


async def test_a_bad_report_is_explained_and_leaves_the_call_open(open_desk):
    desk = await open_desk([WIRE, "Sorry."])
    path, event = await wired(desk), {"text": "Paid", "event_id": "1"}
    before = await desk.op.read("/cases/c/history")

    for where, body, status, words in [
        (path, {"result": "7"}, 422, "integer"),
        (path, {}, 422, "either result or error"),
        (path, {"result": 7, "error": "No"}, 422, "either result or error"),
        (path, {"result": 7, "source": "other"}, 422, "source"),
        ("/webhooks/c/calls/call_1/complete", {"result": 7}, 404, "no such call"),
        (path.replace("/c/", "/other/"), {"result": 7}, 404, "no such conversation"),
        ("/webhooks/other/events", event, 404, "no such conversation"),
        (NEWS, {"text": "Paid"}, 422, "event_id"),
        (NEWS, event | {"event_id": "a\0"}, 422, "event_id"),
        (NEWS, event | {"text": "x" * 200_001}, 422, "was not stored"),
        (NEWS, event | {"roles": ["payments", "operator"]}, 403, "roles that its sender has"),
        *((NEWS, event | {"at": at}, 422, "its zone") for at in ("2030-01-01T09:00:00", "2030-01-01", "soon", 5)),
    ]:
        response = await desk.bank.post(where, **body)
        assert (response.status_code, words in response.json()["message"]) == (status, True), response.text
    assert await desk.op.read("/cases/c/history") == before

    assert (await desk.bank.post(path, error="The account is closed")).status_code == 202
    await at_rest(desk)
    assert desk.model.requests[-1].results[0]["error"] == "The account is closed"


@pytest.mark.parametrize("event_id", ["1", "x" * 200], ids=["short", "long"])
async def test_each_senders_event_id_counts_once(open_desk, event_id):
    desk = await open_desk([WIRE])
    await desk.ann.say()
    for sender in (desk.bank, desk.bank, desk.carrier):
        assert (await sender.post(NEWS, text="News", event_id=event_id)).json() == {"state": "waiting"}

    assert problem(await desk.bank.post(NEWS, text="Other", event_id=event_id)) == (409, "key_reused")
    assert [each["source"] for each in (await desk.op.read("/cases/c"))["events"]] == ["bank", "carrier"]


@pytest.mark.parametrize(
    ("options", "roles", "state"),
    [
        ({}, [()], "done"),
        ({"roles": ["payments"]}, [("payments",)], "done"),
        ({"untrusted": True}, [], "awaiting_approval"),
    ],
)
async def test_an_events_run_has_only_the_roles_and_the_trust_that_it_was_given(open_desk, options, roles, state):
    seen = []

    @tool(effect="write")
    async def credit(ctx: Context) -> None:
        """Credit the account."""
        seen.append(tuple(ctx.roles))

    desk = await open_desk(["Hi.", call("credit"), "Credited."], tools=[credit])
    await desk.agent.run("Hello", conversation="mail/1")
    await desk.bank.post("/webhooks/mail/1/events", text="Paid", event_id="1", **options)
    await desk.agent.drain()
    assert (seen, (await desk.op.read("/cases/mail/1"))["state"]) == (roles, state)


async def test_a_report_is_kept_when_its_sender_leaves_while_the_tool_is_still_running(open_desk):
    calls, gate = [], asyncio.Event()

    @tool(effect="write")
    async def wire(ctx: Context) -> Later[int]:
        """Start a bank transfer."""
        calls.append(ctx.call)
        await gate.wait()
        return Later()

    desk = await open_desk([call("wire"), "Paid."], tools=[wire])
    [shift] = desk.app._shifts.values()
    async with desk.ann.listen("/conversations/c/messages", text="Pay"):
        await until(lambda: calls)
        sending = asyncio.create_task(desk.bank.post(f"/webhooks/c/calls/{calls[0]}/complete", result=7))
        await until(lambda: len(shift.feeds) == 2)
        sending.cancel()
        await asyncio.wait([sending])
    gate.set()
    assert (await at_rest(desk))["output"] == "Paid."


@pytest.mark.parametrize("is_event", [False, True])
async def test_nothing_is_accepted_that_the_store_did_not_take(open_desk, monkeypatch, is_event):
    desk = await open_desk([WIRE, "Waiting.", "Paid."])
    path, body = await wired(desk), {"result": 7}
    if is_event:
        await desk.ann.say()
        path, body = NEWS, {"text": "Paid", "event_id": "1"}

    async def append(*_, **__):
        await asyncio.sleep(0.02)
        raise StoreError("SECRET disk")

    with monkeypatch.context() as broken:
        broken.setattr(desk.agent.setup.store, "append", append)
        assert problem(await desk.bank.post(path, **body)) == (503, "unavailable")
    assert (await desk.bank.post(path, **body)).json() == {"state": "working"}


@pytest.mark.parametrize("hooks", [False, True])
async def test_a_result_that_is_stored_is_accepted_though_this_process_cannot_go_on(open_desk, caplog, hooks):
    class Watcher(Hook):
        def on_result(self, ctx, call): ...

    desk = await open_desk([WIRE], hooks=[Watcher()] * hooks)
    waits = (await desk.agent.run("Pay", conversation="c", owner="ann", deps="never stored")).waits

    assert (await desk.bank.post(f"/webhooks/c/calls/{waits[0].call}/complete", result=7)).status_code == 202
    await until(lambda: "background_failed" in caplog.text)
    assert (await desk.op.read("/cases/c"))["calls"][0]["status"] == "ok"


async def test_a_rush_of_customers_leaves_room_for_webhooks(open_desk):
    desk = await open_desk([WIRE], service={"capacity": 1})
    await desk.ann.say()
    async with desk.ann.listen("/conversations/c/events"):
        assert problem(await desk.bob.say(to="other")) == (503, "overloaded")
        assert (await desk.bank.post(NEWS, text="News", event_id="1")).status_code == 202
