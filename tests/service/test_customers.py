import asyncio

import pytest
from pydantic import BaseModel, Field

from agentloop import Budget, Context, HandOff, tool
from agentloop.testing import call, cut_stream, error, hang, reply
from tests.service.kit import EVENTS, next_of, parse, problem
from tests.support.processes import until


def shown(events):
    text = ""
    for name, data in events:
        text = "" if name == "discard" else text + (data["text"] if name == "text_delta" else "")
    return text


async def test_a_message_is_answered_and_can_be_read_back(open_desk):
    desk = await open_desk(["Hi, Ann.", "Bye."])
    first = (await desk.ann.say("Hello")).json()
    await desk.ann.say("Thanks")

    assert (first["state"], first["output"]) == ("done", "Hi, Ann.")
    messages = (await desk.ann.read("/conversations/c"))["messages"]
    assert [(each["number"], each["role"], each["text"]) for each in messages] == [
        (1, "user", "Hello"),
        (2, "assistant", "Hi, Ann."),
        (3, "user", "Thanks"),
        (4, "assistant", "Bye."),
    ]


async def test_a_stream_leaves_just_the_answer_on_the_screen(open_desk):
    answer = "It has shipped.\n\nevent: outcome\ndata: {}\r\n\u2028 Anything else?"
    desk = await open_desk([reply("Let me look.", [call("look_up", order="A1")]), cut_stream("It is lost"), answer])
    events = parse((await desk.ann.say(headers=EVENTS)).text)

    assert events[0] == ("working", {})
    assert shown(events) == answer
    assert [data["output"] for name, data in events if name == "outcome"] == [answer]


async def test_deltas_that_arrive_together_are_sent_as_one(open_desk):
    desk = await open_desk(["abc"])
    complete = desk.model.complete

    async def in_a_burst(request):
        listener, request.listener = request.listener, None
        for letter in "abc":
            listener.text(letter)
        return await complete(request)

    desk.model.complete = in_a_burst
    events = parse((await desk.ann.say(headers=EVENTS)).text)
    assert [data for name, data in events if name == "text_delta"] == [{"text": "abc"}]


def hold_back(ctx, answer):
    raise HandOff("SECRET doubt")


@pytest.mark.parametrize(
    ("script", "settings", "state"),
    [
        ([reply(calls=[call("look_up", order="SECRET")], thinking="SECRET"), "Fine."], {}, "done"),
        ([call("refund", cents=5)], {}, "awaiting_approval"),
        ([call("escalate")], {}, "handed_off"),
        ([call("ship")], {}, "handed_off"),
        ([error(400, message="SECRET key")], {}, "failed"),
        (["SECRET draft"], {"check_output": hold_back}, "handed_off"),
        ([call("look_up", order="A"), "SECRET summary"], {"budget": Budget(steps=2, wrap_up=True)}, "handed_off"),
        (["Fine."], {"context": lambda ctx: "SECRET tier"}, "done"),
    ],
    ids=["calls", "staff approval", "briefing", "unknown write", "vendor error", "draft", "wrap-up", "context"],
)
async def test_a_customer_is_shown_nothing_of_the_inside(open_desk, script, settings, state):
    desk = await open_desk(script, **settings)
    streamed = await desk.ann.say(headers=EVENTS | {"idempotency-key": "k"})
    repeated = await desk.ann.say(headers={"idempotency-key": "k"})
    async with desk.ann.listen("/conversations/c/events") as events:
        followed = await next_of(events, "standing")
    seen = streamed.text + repeated.text + str(followed) + (await desk.ann.get("/conversations/c")).text

    assert followed["state"] == state
    assert [word for word in ("SECRET", "look_up", "refund", "ship", "approval_") if word in seen] == []


async def test_a_typed_answer_is_shown_as_its_type_dumps_it(open_desk):
    class Quote(BaseModel):
        price: int
        margin: str = Field(exclude=True)

    desk = await open_desk(['{"price": 3, "margin": "SECRET"}', call("escalate")], output=Quote)
    streamed = await desk.ann.say(headers=EVENTS)
    await desk.ann.say()
    handoff = (await desk.op.read("/cases/c"))["handoff"]
    await desk.op.post("/cases/c/resolve", handoff=handoff, output={"price": 2, "margin": "SECRET"})
    read = await desk.ann.get("/conversations/c")

    assert parse(streamed.text)[-1][1]["output"] == {"price": 3}
    assert [each.get("output") for each in read.json()["messages"]] == [None, {"price": 3}, None, {"price": 2}]
    assert "SECRET" not in streamed.text + read.text


async def test_someone_elses_conversation_looks_like_none(open_desk):
    desk = await open_desk([call("book", day="Monday")])
    approval = (await desk.ann.say()).json()["approvals"][0]["id"]
    missing = await desk.bob.get("/conversations/other")

    for stranger in (desk.bob, desk.op):
        answers = [
            await stranger.get("/conversations/c"),
            await stranger.get("/conversations/c/events"),
            await stranger.say(),
            await stranger.say(headers=EVENTS),
            await stranger.post("/conversations/c/cancel"),
            await stranger.post(f"/conversations/c/approvals/{approval}/approve"),
        ]
        assert {(each.status_code, each.text) for each in answers} == {(404, missing.text)}


async def test_a_repeated_key_starts_one_run(open_desk):
    desk = await open_desk([reply("Once.", delay=0.02)])
    answers = await asyncio.gather(*(desk.ann.say(headers={"idempotency-key": "k"}) for _ in range(3)))

    assert [each.json()["output"] for each in answers] == ["Once."] * 3
    assert len(desk.model.requests) == 1
    assert problem(await desk.ann.say("Other", headers={"idempotency-key": "k"})) == (409, "key_reused")


async def test_a_run_outlives_its_client_and_is_picked_up_through_another_service(open_desk, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    desk, other = await open_desk([call("wait"), "Ready."], store=store), await open_desk(store=store)
    async with desk.ann.listen("/conversations/c/messages", {"idempotency-key": "k"}, text="Hello"):
        await until(lambda: desk.effects)

    async with other.ann.listen("/conversations/c/events", {"last-event-id": "1"}) as events:
        assert (await anext(events))[1]["state"] == "working"
        desk.gate.set()
        assert (await next_of(events, "message"))["text"] == "Ready."
    assert (await other.ann.say(headers={"idempotency-key": "k"})).json()["output"] == "Ready."


async def test_a_reply_from_staff_arrives_unasked_without_their_name_or_notes(open_desk):
    desk = await open_desk([call("escalate"), "Sorted."])
    await desk.ann.say()
    async with desk.ann.listen("/conversations/c/events") as events:
        handoff = (await desk.op2.post("/cases/c/reply", text="I am on it.")).json()["id"]
        assert (await next_of(events, "message", role="staff"))["text"] == "I am on it."
        await desk.op2.post("/cases/c/resume", handoff=handoff, note="SECRET")
        assert (await next_of(events, "message"))["text"] == "Sorted."
        seen = (await desk.ann.get("/conversations/c")).text
        await desk.http.delete("/cases/c", headers=desk.op.headers)
        assert (await next_of(events, "error"))["error"] == "not_found"
    assert "op2" not in seen and "SECRET" not in seen


async def test_a_customer_decides_their_own_approvals_and_no_others(open_desk):
    desk = await open_desk([[call("book", day="Monday"), call("refund", cents=5)]])
    (own,) = (await desk.ann.say()).json()["approvals"]
    staffs = (await desk.op.read("/cases/c"))["approvals"][1]
    path = "/conversations/c/approvals/{id}/".format_map

    assert own["summary"] == "A visit on Monday"
    assert problem(await desk.ann.post(path(staffs) + "approve")) == (404, "not_found")
    assert problem(await desk.ann.post(path(own) + "approve", arguments={"day": "Sunday"})) == (422, "invalid")
    assert problem(await desk.op.post(f"/cases/c/approvals/{own['id']}/approve")) == (403, "forbidden")
    assert parse((await desk.ann.post(path(own) + "approve", EVENTS)).text)[-1][1]["approvals"] == []
    assert problem(await desk.ann.post(path(own) + "deny")) == (409, "approval_closed")
    assert desk.effects == ["Monday"]


async def test_a_customer_can_stop_a_run_but_not_a_handoff(open_desk):
    desk = await open_desk([hang(), call("escalate")])
    asking = asyncio.create_task(desk.ann.say())
    await until(lambda: desk.model.requests)

    assert (await desk.ann.post("/conversations/c/cancel")).json()["reason"] == "cancelled"
    assert (await asking).json()["state"] == "failed"
    await desk.ann.say()
    assert problem(await desk.ann.post("/conversations/c/cancel")) == (409, "wrong_state")


async def test_owner_roles_and_budget_come_from_the_server_alone(open_desk):
    @tool(effect="read")
    def whoami(ctx: Context) -> list[str]:
        """Name the caller."""
        return [ctx.owner, *ctx.roles]

    desk = await open_desk([call("whoami"), "Fine."], tools=[whoami])
    for extra in ({"roles": ["operator"]}, {"owner": "bob"}, {"budget": {"steps": 99}}):
        assert problem(await desk.ann.post("/conversations/c/messages", text="Hi", **extra)) == (422, "invalid")
    await desk.ann.say()
    assert desk.model.requests[1].results[0]["data"] == ["ann", "customer"]


async def test_the_api_is_the_same_when_workers_advance_the_runs(open_desk, tmp_path):
    class Fleet:
        async def wake(self, agent, conversation):
            working.append(asyncio.create_task(desk.agent.derive(workers=None).recover(conversation)))

    working, settings = [], {"budget": Budget(steps=2, wrap_up=True), "store": f"sqlite:///{tmp_path}/runs.db"}
    desk = await open_desk(["Hi.", call("look_up", order="A"), "SECRET summary", "Found."], workers=Fleet(), **settings)

    assert shown(parse((await desk.ann.say(headers=EVENTS)).text)) == "Hi."
    assert "SECRET" not in (await desk.ann.say(headers=EVENTS)).text
    handoff = (await desk.op.read("/cases/c"))["handoff"]
    assert (await desk.op.post("/cases/c/resume", handoff=handoff, grant={"steps": 2.0})).json()["output"] == "Found."
    await asyncio.gather(*working)
