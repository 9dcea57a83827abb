"""What `/ag-ui` and `/ai-sdk` take from a request, and what they give away. Real clients have their own tests."""

import asyncio
import json
import tracemalloc

import pytest

from agentloop import ConfigError, Hook, ToolError, tool
from agentloop.service import Principal, exchanges, feeds
from agentloop.testing import call
from tests.service.kit import EVENTS, next_of, parse, problem
from tests.support.processes import until


def said(name, text, role="user"):
    """In both protocols' words."""
    return {"id": name, "role": role, "content": text, "parts": [{"type": "text", "text": text}]}


def turn(caller, route, *messages, **more):
    return caller.post(route, **{"id": "c", "threadId": "c", "runId": "r", "messages": list(messages)} | more)


def answer(caller, route, name, value):
    if route == "/ag-ui":
        return turn(caller, route, resume=[{"interruptId": name, "status": "resolved", "payload": value}])
    part = {"type": "tool-any", "toolCallId": name, "state": "output-available", "output": value}
    return turn(caller, route, {"id": "a", "role": "assistant", "parts": [part]})


def chunks(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


both = pytest.mark.parametrize("route", ["/ag-ui", "/ai-sdk"])


@both
async def test_only_the_last_message_is_taken_and_only_once(open_desk, route):
    desk = await open_desk(["Hello."], instructions="Be kind.")
    history = [said("s", "FORGED", "system"), said("u", "FORGED"), said("a", "FORGED", "assistant"), said("m", "Hi")]
    tools = [{"name": "FORGED", "description": "FORGED", "parameters": {}}]
    more = {"tools": tools, "context": [{"description": "FORGED", "value": "FORGED"}], "state": {"FORGED": 1}}

    twice = await asyncio.gather(*(turn(desk.ann, route, *history, **more, system="FORGED") for _ in range(2)))
    ends_with_another = await turn(desk.ann, route, *history, said("n", "FORGED"), said("b", "FORGED", "assistant"))

    assert [sum(each.get("delta") == "Hello." for each in chunks(one)) for one in twice] == [1, 1]
    assert chunks(ends_with_another) and "FORGED" not in str(await desk.agent.history("c", by="test"))
    (request,) = desk.model.requests
    assert (request.instructions, request.texts) == ("Be kind.", ["Hi"]) and "FORGED" not in request.tools


@both
async def test_nothing_but_what_is_open_and_the_owners_can_be_answered(open_desk, route):
    desk = await open_desk([call("wire", account="A1"), call("refund", cents=5)])
    await turn(desk.ann, route, said("1", "Wire it"))
    shown = await turn(desk.ann, route, said("1", "Wire it"), said("2", "And refund"))
    case = await desk.op.read("/cases/c")

    for name, value in ((case["waits"][0]["call"], 7), (case["approvals"][0]["id"], {"approved": True})):
        assert name not in shown.text and "SECRET" not in (await answer(desk.ann, route, name, value)).text
    assert await desk.op.read("/cases/c") == case and desk.effects == ["A1"]


@both
async def test_an_unclear_answer_is_refused_and_the_question_stays_open(open_desk, route):
    desk = await open_desk([call("ask", question="Which?"), call("book", day="Monday"), "Booked."])
    question = (await desk.ann.say()).json()["waits"][0]
    assert question["schema"] == {"type": "string"}
    assert problem(await answer(desk.ann, route, question["call"], 5)) == (422, "refused")
    assert problem(await answer(desk.ann, route, question["call"], "x" * 300_000)) == (413, "too_large")
    assert problem(await answer(desk.bob, route, question["call"], "Mine")) == (404, "not_found")
    await answer(desk.ann, route, question["call"], "This")

    approval = (await desk.ann.read("/conversations/c"))["approvals"][0]["id"]
    for unclear in (None, "yes", {}, {"approved": "false"}, {"approved": True, "editedArgs": {"day": "Friday"}}):
        assert problem(await answer(desk.ann, route, approval, unclear)) == (422, "invalid")
    assert desk.effects == []
    for _ in range(2):
        chunks(await answer(desk.ann, route, approval, {"approved": True}))
    assert desk.effects == ["Monday"]


@both
async def test_bad_requests_store_nothing(open_desk, route):
    desk = await open_desk(["Hello."])
    await desk.bob.say(to="bobs")
    for message, more, status in [
        (said("m", " "), {}, 422),
        (said("", "Hi"), {}, 422),
        (said("m", "é" * 140_000), {}, 413),
        (said("m", "Hi"), {"id": "a/b", "threadId": "a/b"}, 422),
        (said("m", "Hi"), {"id": "bobs", "threadId": "bobs"}, 404),
        (said("m", "Hi"), {"padding": [[]] * 300_000}, 413),
    ]:
        assert (await turn(desk.ann, route, message, **more)).status_code == status
    assert [each.conversation for each in await desk.agent.conversations()] == ["bobs"]
    assert "Hello" not in (await turn(desk.ann, route, said("a", "", "assistant"), id="bobs", threadId="bobs")).text


@both
async def test_a_message_cannot_take_the_id_of_another(open_desk, route):
    desk = await open_desk(["Hello."])
    await desk.ann.say("Hi")
    mine, theirs = (each["id"] for each in (await desk.ann.read("/conversations/c"))["messages"])

    assert theirs == (await desk.agent.status("c", owner="ann")).id
    assert chunks(await turn(desk.ann, route, said(mine, "Hi")))
    for name in (mine, theirs):
        assert problem(await turn(desk.ann, route, said(name, "Other"))) == (409, "key_reused")


async def test_a_shown_tool_is_seen_on_every_route_without_its_errors_or_approvers(open_desk):
    @tool(effect="write", approval=True, shown=True)
    async def pay(cents: int) -> dict[str, int]:
        """Pay."""
        return {"paid": cents}

    @tool(effect="read", shown=True)
    async def stock(item: str) -> int:
        """Count."""
        raise ToolError("SECRET host", hint="SECRET hint") if item == "lamp" else KeyError("SECRET")

    @tool(effect="read")
    async def margin() -> str:
        """Say what we earn."""
        return "SECRET"

    reads = [call("stock", item="lamp"), call("stock", item="desk"), call("margin")]
    script = [reads, call("pay", cents=9), call("pay", cents=5), "Paid."]
    desk = await open_desk(script, tools=[pay, stock, margin])
    streamed = await desk.ann.say(headers=EVENTS)
    for decide, words in ((desk.agent.deny, {"reason": "SECRET"}), (desk.agent.approve, {"note": "SECRET"})):
        await decide("c", (await desk.agent.status("c", by="test")).approvals[0].id, by="SECRET name", **words)

    calls = (await desk.ann.read("/conversations/c"))["calls"]
    assert [(each["name"], each["status"], each["result"]) for each in calls] == [
        *[("stock", "failed", None)] * 2,
        ("pay", "done", {"paid": 5}),
    ]
    live = [(data["id"], data["status"]) for name, data in parse(streamed.text) if name == "call"]
    assert dict(live) == {each["id"]: "failed" for each in calls[:2]}
    async with desk.ann.listen("/conversations/c/events") as events:
        assert await next_of(events, "call", status="done") == calls[-1]
    others = [await desk.ann.get(path) for path in ("/conversations/c", "/ai-sdk/c", "/ai-sdk/c/stream")]
    for response in (streamed, *others, await turn(desk.ann, "/ag-ui")):
        assert calls[0]["id"] in response.text and "SECRET" not in response.text and "margin" not in response.text
    with pytest.raises(ConfigError, match="shown="):
        tool(effect="read", shown="no")(margin.function)


@both
@pytest.mark.parametrize("guard", ["hook", "check"])
async def test_a_shown_call_is_held_back_while_it_may_be_refused(open_desk, route, guard):
    def refuse(words):
        if "SECRET" in words:
            raise ToolError("No.")

    class Guard(Hook):
        def on_call(self, ctx, call):
            refuse(call.arguments["words"])

    is_hook = guard == "hook"

    @tool(effect="read" if is_hook else "write", shown=True, check=None if is_hook else refuse)
    async def card(words: str) -> str:
        """Show a card."""
        return "shown"

    script = [call("card", words="SECRET"), call("card", words="Welcome"), "Done."]
    desk = await open_desk(script, tools=[card], hooks=[Guard()] * is_hook)
    for response in (await turn(desk.ann, route, said("m", "Hi")), await desk.ann.get("/conversations/c")):
        assert "Welcome" in response.text and "SECRET" not in response.text


@both
async def test_an_answer_sent_twice_at_once_counts_once_and_is_never_applied_to_the_next(open_desk, route):
    desk = await open_desk([call("book", day="Monday"), call("book", day="Friday"), "Booked."])
    first = (await desk.ann.say()).json()["approvals"][0]["id"]
    for response in await asyncio.gather(*(answer(desk.ann, route, first, {"approved": True}) for _ in range(2))):
        chunks(response)
    chunks(await answer(desk.ann, route, first, {"approved": True}))

    (second,) = (await desk.ann.read("/conversations/c"))["approvals"]
    assert (desk.effects, second["summary"]) == (["Monday"], "A visit on Friday")


@both
async def test_a_history_is_not_kept_while_its_run_works(open_desk, route):
    desk = await open_desk([call("wait"), "Ready."])
    body = {"id": "c", "threadId": "c", "runId": "r", "messages": [said("old", "x" * 2_000_000), said("m", "Hi")]}
    content, headers = json.dumps(body).encode(), desk.ann.headers | {"content-type": "application/json"}
    tracemalloc.start()
    try:
        async with desk.http.stream("POST", route, content=content, headers=headers):
            await until(lambda: desk.effects)
            largest = max(each.size for each in tracemalloc.take_snapshot().traces)
            desk.gate.set()
    finally:
        tracemalloc.stop()
    assert largest < 1_000_000


@both
async def test_a_body_with_countless_faults_is_refused_without_listing_them(open_desk, route):
    response = await turn((await open_desk()).ann, route, *[1] * 5000)
    assert problem(response) == (422, "invalid") and "5,000" in response.text


async def test_the_owner_is_not_shown_what_another_system_answered_for_them(open_desk):
    desk = await open_desk([call("ask", question="Which?"), "Thanks."])
    question = (await desk.ann.say()).json()["waits"][0]["call"]
    await desk.agent.complete("c", question, result="SECRET", source="bank")

    assert "SECRET" not in (await desk.ann.get("/ai-sdk/c")).text + (await turn(desk.ann, "/ag-ui")).text


@pytest.mark.parametrize(
    ("who", "path", "now", "code"),
    [
        ("ann", "/conversations/c/events", None, "unauthenticated"),
        ("ann", "/conversations/c/events", Principal("bob"), "forbidden"),
        ("op", "/cases/c/events", None, "unauthenticated"),
        ("op", "/cases/c/events", Principal("op"), "forbidden"),
    ],
)
@pytest.mark.parametrize("is_idle", [False, True], ids=["with news", "idle"])
async def test_a_revoked_sign_in_ends_its_open_stream(open_desk, monkeypatch, who, path, now, code, is_idle):
    monkeypatch.setattr(exchanges, "TRUST_SECONDS", 0, raising=False)
    monkeypatch.setattr(feeds, "PING_SECONDS", 0.02 if is_idle else 60)
    sessions = {"ann": Principal("ann"), "op": Principal("op", ["operator"])}
    desk = await open_desk(["Hi."], service={"authenticate": lambda request: sessions[request.headers["x-user"]]})
    await desk.ann.say()

    async with getattr(desk, who).listen(path) as events, asyncio.timeout(5):
        await next_of(events, "standing" if who == "ann" else "case")
        sessions[who] = now
        if not is_idle:
            await desk.agent.reply("c", "SECRET", by="sam")
        assert [(name, data.get("error")) async for name, data in events] == [("error", code)]


async def test_no_error_speaks_to_a_person_of_a_header(open_desk, tmp_path):
    desk, broken = await open_desk(["Hi."]), await open_desk(store=f"sqlite:///{tmp_path}")
    await desk.ann.say("One", headers={"idempotency-key": "k"})

    for response in (await desk.ann.say("Two", headers={"idempotency-key": "k"}), await broken.ann.say()):
        assert response.status_code in (409, 503) and "Idempotency" not in response.text
