import asyncio

import pytest

from agentloop import Budget, Hook, ToolError, WrongState
from agentloop.testing import call, error
from tests.service.kit import next_of, problem


def look(order):
    return call("look_up", order=order)


async def test_a_case_holds_what_a_person_needs_to_take_over(open_desk):
    desk = await open_desk([look("A1")], budget=Budget(steps=1))
    await desk.ann.say("Where is A1?")
    await desk.op.post("/cases/c/claim")
    await desk.op.post("/cases/c/reply", text="Checking.")
    case = await desk.op2.read("/cases/c")

    assert (case["state"], case["reason"], case["owner"], case["claimed_by"]) == ("handed_off", "steps", "ann", "op")
    assert (case["usage"]["steps"], case["limits"]["steps"], case["limits"]["cost"]) == (1, 1, None)
    assert case["briefing"]["done"][0]["result"]["data"] == "SECRET margin"
    assert case["path"][-2:] == ["budget_exceeded", "handed_off"]
    assert [(each["by"], each["text"]) for each in case["messages"]] == [(None, "Where is A1?"), ("op", "Checking.")]
    assert [each["kind"] for each in case["timeline"]] == ["started", "requested", "finished", "stopped", "claimed"]
    assert (await desk.op.post("/cases/c/claim", release=True)).json()["claimed_by"] is None
    assert (await desk.op.read("/cases/c/history"))["entries"][0]["kind"] == "opened"


async def test_a_double_click_grants_once_and_a_stale_page_changes_nothing(open_desk):
    desk = await open_desk([look("A1"), look("A2")], budget=Budget(steps=1))
    await desk.ann.say()
    seen = (await desk.op.read("/cases/c"))["handoff"]
    short = await desk.op.post("/cases/c/resume", handoff=seen)
    assert problem(short) == (409, "budget_exhausted") and "1 step," in short.text and "Budget(" not in short.text

    await asyncio.gather(*(desk.op.post("/cases/c/resume", handoff=seen, grant={"steps": 1}) for _ in range(4)))
    stale = [
        await desk.op.post("/cases/c/resume", handoff=seen, grant={"steps": 1}),
        await desk.op.post("/cases/c/resume", handoff=None, grant={"steps": 1}),
        await desk.op.post("/cases/c/resolve", handoff=seen),
        await desk.op.post("/cases/c/cancel", run="run_earlier"),
    ]
    assert {problem(each) for each in stale} == {(409, "wrong_state")}
    with pytest.raises(WrongState):
        await desk.agent.resume("c", grant=Budget(steps=1), handoff=seen, by="op")
    case = await desk.op.read("/cases/c")
    assert (case["state"], case["limits"]["steps"]) == ("handed_off", 2)

    await desk.op.post("/cases/c/resolve", handoff=case["handoff"], output="It is on its way.")
    read = await desk.ann.read("/conversations/c")
    assert (read["state"], [each["text"] for each in read["messages"]]) == ("done", ["Hello", "It is on its way."])


async def test_an_approval_is_spent_once_with_the_arguments_that_were_given(open_desk):
    desk = await open_desk([call("refund", cents=900), "Refunded."])
    await desk.ann.say()
    path = f"/cases/c/approvals/{(await desk.op.read('/inbox'))['items'][0]['approvals'][0]['id']}"

    unfit = await desk.op.post(f"{path}/approve", arguments={"cents": "lots"})
    assert problem(unfit) == (422, "refused") and "cents" in unfit.text
    clicks = await asyncio.gather(*(desk.op.post(f"{path}/approve", arguments={"cents": 500}) for _ in range(2)))
    assert [each.json()["output"] for each in clicks] == ["Refunded."] * 2
    assert problem(await desk.op2.post(f"{path}/deny")) == (409, "approval_closed")
    assert desk.effects == [500]


async def test_an_operator_cannot_approve_their_own_refund(open_desk):
    desk = await open_desk([call("refund", cents=900), "Sorry."])
    await desk.op.say()
    approval = (await desk.op.read("/cases/c"))["approvals"][0]["id"]

    assert problem(await desk.op.post(f"/cases/c/approvals/{approval}/approve")) == (403, "own_conversation")
    assert problem(await desk.op.post(f"/conversations/c/approvals/{approval}/approve")) == (404, "not_found")
    await desk.op2.post(f"/cases/c/approvals/{approval}/deny", reason="Too much.")
    assert desk.effects == [] and "Too much." in desk.model.requests[1].results[0]["error"]


async def test_an_unknown_write_holds_everything_up_until_it_is_settled(open_desk):
    desk = await open_desk([call("ship"), "Shipped."])
    await desk.ann.say()
    case = await desk.op.read("/cases/c")
    refused = [
        await desk.op.post("/cases/c/resume", handoff=case["handoff"]),
        await desk.op.post("/cases/c/resolve", handoff=case["handoff"]),
        await desk.op.post("/cases/c/cancel", run=case["run"]),
        await desk.http.delete("/cases/c", headers=desk.op.headers),
    ]
    assert {(*problem(each), each.json()["message"]) for each in refused} == {
        (
            409,
            "unsettled_write",
            "It is not known whether ship took effect. Settle that call first or, if it waits, have it completed.",
        )
    }

    assert problem(await desk.op.post("/cases/c/calls/none/settle", happened=True)) == (404, "not_found")
    await desk.op.post(f"/cases/c/calls/{case['unknown'][0]['id']}/settle", happened=True, result="P-17")
    assert (await desk.op.post("/cases/c/resume", handoff=case["handoff"])).json()["output"] == "Shipped."


async def test_a_failed_run_is_resumed_while_a_colleague_watches(open_desk):
    desk = await open_desk([error(400, message="Bad day."), "Better."])
    await desk.ann.say()
    async with desk.op2.listen("/cases/c/events") as events:
        failed = await next_of(events, "case", state="failed")
        await desk.op.post("/cases/c/resume", handoff=failed["handoff"])
        assert (await next_of(events, "case", state="done"))["messages"][-1]["text"] == "Better."
    assert "Bad day." in failed["message"]


async def test_the_inbox_is_paged_and_each_of_its_items_can_be_dealt_with(open_desk):
    desk = await open_desk(lambda request: call("escalate"))
    names = ["a", "begun/by code", "é?#"]
    for name in names:
        await desk.agent.run("Help", conversation=name)

    first = await desk.op.read("/inbox", limit=2)
    second = await desk.op.read("/inbox", limit=2, after=first["next"])
    items = first["items"] + second["items"]
    assert ([each["conversation"] for each in items], second["next"]) == (names, None)
    for item, name in zip(items, ["a", "begun%2Fby%20code", "%C3%A9%3F%23"], strict=True):
        assert (await desk.op.post(f"/cases/{name}/cancel", run=item["run"])).json()["reason"] == "cancelled"
    assert (await desk.op.read("/inbox"))["items"] == []
    assert {problem(await desk.op.get("/inbox", **query)) for query in ({"limit": 0}, {"after": "x"})} == {
        (422, "invalid")
    }


async def test_a_reply_that_is_sent_again_with_its_id_is_stored_once(open_desk):
    desk = await open_desk([call("escalate")])
    await desk.ann.say()
    for _ in range(2):
        assert (await desk.op.post("/cases/c/reply", text="Yes.", message_id="r1")).status_code == 200
    assert problem(await desk.op.post("/cases/c/reply", text="No.", message_id="r1")) == (409, "key_reused")
    assert [each["text"] for each in (await desk.ann.read("/conversations/c"))["messages"]] == ["Hello", "Yes."]


@pytest.mark.parametrize(("verb", "verdict"), [("approve", "approved"), ("deny", "denied")])
async def test_of_two_equal_decisions_at_once_one_is_told_who_was_first(open_desk, verb, verdict):
    desk = await open_desk([call("refund", cents=900), "Dealt with."])
    await desk.ann.say()
    path = f"/cases/c/approvals/{(await desk.op.read('/cases/c'))['approvals'][0]['id']}"
    answers = {each: asyncio.create_task(getattr(desk, each).post(f"{path}/{verb}")) for each in ("op", "op2")}
    await asyncio.wait(answers.values())

    first, second = sorted(answers, key=lambda name: answers[name].result().status_code)
    assert answers[first].result().status_code == 200
    assert problem(answers[second].result()) == (409, "approval_closed")
    assert f"already {verdict} by {first}." in answers[second].result().text
    assert (await getattr(desk, first).post(f"{path}/{verb}")).status_code == 200


async def test_a_preview_records_nothing_and_a_case_has_the_schema_for_it(open_desk):
    desk = await open_desk([call("refund", cents=900)])
    await desk.ann.say()
    case, history = await desk.op.read("/cases/c"), await desk.op.read("/cases/c/history")
    path = f"/cases/c/approvals/{case['approvals'][0]['id']}/preview"

    assert case["tools"]["refund"]["schema"]["required"] == ["cents"]
    assert "500" in (await desk.op.post(path, arguments={"cents": 500})).json()["summary"]
    assert "cents" in (await desk.op.post(path, arguments={"cents": "lots"})).json()["objection"]
    assert problem(await desk.ann.post(path)) == (403, "forbidden")
    assert await desk.op.read("/cases/c/history") == history


async def test_errors_reach_staff_in_plain_words(open_desk):
    desk = await open_desk([call("escalate")])
    await desk.ann.say()
    handoff = (await desk.op.read("/cases/c"))["handoff"]
    unfit = await desk.op.post("/cases/c/resume", handoff=handoff, grant={"steps": 0.5})
    assert problem(unfit) == (422, "invalid") and "steps" in unfit.text and "Input should" not in unfit.text


async def test_staff_are_not_told_of_a_header_when_the_store_fails(open_desk, monkeypatch):
    async def fail(*_):
        raise OSError

    desk = await open_desk([call("escalate")])
    await desk.ann.say()
    monkeypatch.setattr(desk.agent.setup.store, "read", fail)
    failed = await desk.op.get("/cases/c")
    assert problem(failed) == (503, "unavailable") and "Idempotency" not in failed.text


async def test_an_edit_that_is_refused_leaves_the_approval_open(open_desk):
    class Cap(Hook):
        def on_call(self, ctx, call):
            if call.arguments["cents"] > 900:
                raise ToolError("At most 900 was paid.")

    desk = await open_desk([call("refund", cents=900), "Refunded."], hooks=[Cap()])
    await desk.ann.say()
    asked = (await desk.op.read("/cases/c"))["approvals"]
    refused = await desk.op.post(f"/cases/c/approvals/{asked[0]['id']}/approve", arguments={"cents": 1200})
    assert refused.status_code == 422 and "At most 900 was paid." in refused.text
    assert (await desk.op.read("/cases/c"))["approvals"] == asked


async def test_a_briefing_shows_no_piece_of_a_results_envelope(open_desk):
    desk = await open_desk([call("refund", cents=900), call("escalate")])
    [asked] = (await desk.agent.run("Help", conversation="c")).approvals
    briefing = (await desk.agent.approve("c", asked.id, by="op", arguments={"cents": 5})).briefing
    assert briefing.done[0].result["hint"] and '"hint"' not in str(briefing)
