"""`@ag-ui/client` and `ai` from npm, in Node, against uvicorn."""

import asyncio
import base64
import contextlib

import pytest
from pydantic import BaseModel

from agentloop import Context, Later, Policy, tool
from agentloop.service.feeds import Feed
from agentloop.stores import SQLiteStore
from agentloop.testing import call, error, reply, stream_error
from tests.service.kit import Desk, next_of
from tests.support.processes import until

pytestmark = pytest.mark.slow
PNG = b"\x89PNG\r\n\x1a\n" + bytes(400_000)


class Damage(BaseModel):
    cracked: bool
    items: int


def refund_tools(paid):
    @tool(effect="read", shown=True)
    async def find_order(ctx: Context, order: str) -> dict[str, int]:
        """Find an order."""
        ctx.progress("Looking for your order")
        return {"cents": 4900}

    @tool(effect="read")
    async def risk() -> str:
        """Score the customer."""
        return "SECRET score"

    @tool(effect="read")
    async def ask(question: str) -> Later[Damage]:
        """Ask the customer."""
        return Later(ask_owner=True)

    @tool(effect="write", approval="owner", describe=lambda cents: f"Refund {cents} cents to your card")
    async def refund(cents: int, why: str) -> str:
        """Refund money."""
        paid.append(cents)
        return "SECRET reference"

    return [find_order, risk, ask, refund]


async def test_a_refund_with_a_question_an_approval_a_reload_and_a_staff_reply(page, tmp_path):
    paid = []
    async with contextlib.AsyncExitStack() as stack:
        one, other = Desk(), Desk()  # two services, which share only the database
        scripts = (
            [[call("find_order", order="A1"), call("risk")], call("ask", question="What is wrong?")],
            [call("refund", cents=4900, why="SECRET note")],
        )
        for desk, script in zip((one, other), scripts, strict=True):
            await desk.open(
                stack, script, store=SQLiteStore(tmp_path / "db"), tools=[*refund_tools(paid), desk.tools[2]]
            )

        assert (await page("load", one)).lines == []
        shown = await page("send", text="Refund A1")
        story = [["user", "Refund A1"], ["find_order", {"cents": 4900}]]
        assert (shown.lines, shown.progress) == ([*story, ["ask", "open"]], ["Looking for your order"])
        assert shown.asked == [["What is wrong?", Damage.model_json_schema()]]

        reloaded = await page("load", other)
        assert (reloaded.lines, reloaded.asked) == (shown.lines, shown.asked)
        shown = await page("answer", values=[{"cracked": True, "items": 2}])
        assert other.model.requests[0].results[-1]["data"] == {"cracked": True, "items": 2}
        assert (shown.asked, paid) == ([["Refund 4900 cents to your card", None]], [])

        one.model.add("It has been refunded.", call("escalate"), "Your return has arrived.")
        assert (await page("load", one)).asked == shown.asked
        shown = await page("answer", values=[{"approved": True}])
        story += [["ask", {"cracked": True, "items": 2}], ["confirm", {"approved": True}]]
        story += [["assistant", "It has been refunded."]]
        assert (shown.lines, shown.asked, shown.requests, paid) == (story, [], 1, [4900])

        shown = await page("send", text="A person, please")
        assert (shown.standing["state"], shown.requests) == ("handed_off", 1)
        await other.op.post("/cases/c/reply", text="Sam here.")
        story += [["user", "A person, please"], ["staff", "Sam here."]]
        assert (await page("refresh")).lines == story

        await other.op.post("/cases/c/resolve", handoff=(await other.op.read("/cases/c"))["handoff"])
        await one.agent.wake("c", "SECRET scan at the depot")
        story += [["assistant", "Your return has arrived."]]
        assert (await page("refresh")).lines == (await page("load", other)).lines == story
        assert paid == [4900]


async def test_a_run_at_work_is_picked_up_through_another_service(page, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        one = await Desk().open(stack, [call("search")], store=SQLiteStore(tmp_path / "db"))
        other = await Desk().open(stack, store=SQLiteStore(tmp_path / "db"))
        async with one.ann.listen("/conversations/c/messages", text="Find it") as events:
            await next_of(events, "progress")
        async with other.ann.listen("/conversations/c/events") as events:
            await next_of(events, "progress")
        (shift,) = other.app._shifts.values()
        await until(lambda: not shift.feeds)
        loading = asyncio.create_task(page("load", other))
        await until(lambda: shift.feeds)
        await asyncio.sleep(0.2)
        one.gate.set()
        shown = await loading

    assert shown.lines == [["user", "Find it"], ["assistant", "A colleague will write to you."]]
    assert (shown.progress, shown.standing["state"]) == (["Searching the archive"], "handed_off")


async def test_what_was_missed_comes_once_with_the_next_answer(page, open_desk):
    desk = await open_desk(["One.", "Two.", "Three."])
    await page("load", desk)
    await page("send", text="First")
    await desk.agent.reply("c", "Sam here.", by="SECRET name")
    await page("send", text="Second")
    shown = await page("send", text="Third")

    missed = [["staff", "Sam here."], ["user", "Second"]]
    middle = missed if page.kind == "ag-ui" else missed[::-1]  # the AI SDK can only add to its last message
    assert [text for _, text in shown.lines] == [
        "First",
        "One.",
        *(text for _, text in middle),
        "Two.",
        "Third",
        "Three.",
    ]


async def test_a_reply_that_comes_while_a_tool_runs_is_shown_at_once(page, open_desk):
    desk = await open_desk([call("wait"), "Ready."])
    await page("load", desk)
    sending = asyncio.create_task(page("send", text="Go", until="Sam here."))
    await until(lambda: desk.effects)
    await desk.op.post("/cases/c/reply", text="Sam here.")
    await asyncio.wait_for(sending, 10)
    desk.gate.set()

    story = [["user", "Go"], ["staff", "Sam here."], ["assistant", "Ready."]]
    assert (await page("wait")).lines == (await page("refresh")).lines == story


async def test_an_answer_that_the_stop_button_cut_short_comes_whole(page, open_desk, monkeypatch):
    desk = await open_desk(["You get 4900 cents.", "Welcome."])

    async def stall(feed, scope, receive, send):
        """The network delivers only the beginning of the answer."""
        await until(lambda: feed.has_ended)
        head = feed._take().partition(b"You get 4")[0]
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": head + b'You get 4"}\n\n', "more_body": True})
        await feed._receive()

    await page("load", desk)
    with monkeypatch.context() as patch:
        patch.setattr(Feed, "__call__", stall)
        await page("send", text="How much?", until="You get 4")
    assert (await page("stop", may_warn=True)).lines[-1] == ["assistant", "You get 4"]

    assert ["assistant", "You get 4900 cents."] in (await page("send", text="Thanks")).lines


async def test_a_shown_write_appears_as_it_was_made_and_not_as_it_was_drafted(page, open_desk):
    @tool(effect="write", approval=True, shown=True)
    async def write_letter(words: str) -> str:
        """Write to the customer."""
        return words

    desk = await open_desk([call("write_letter", words="SECRET draft"), "Sent."], tools=[write_letter])
    await page("load", desk)
    assert (await page("send", text="Write")).lines == [["user", "Write"]]
    (approval,) = (await desk.op.read("/cases/c"))["approvals"]
    await desk.op.post(f"/cases/c/approvals/{approval['id']}/approve", arguments={"words": "Dear Ann"})

    assert (await page("refresh")).lines[1:] == [["write_letter", "Dear Ann"], ["assistant", "Sent."]]


async def test_a_conversation_that_began_with_a_greeting(page, open_desk):
    desk = await open_desk(["Hi.", "Bye."])
    await desk.agent.run("Hello", conversation="c", owner="ann", history=[{"role": "assistant", "content": "Welcome."}])
    await page("load", desk)

    assert [text for _, text in (await page("send", text="Bye")).lines] == ["Welcome.", "Hello", "Hi.", "Bye", "Bye."]


async def test_text_that_is_not_the_answer(page, open_desk):
    lead_up = reply("Let me look.", [call("look_up", order="A1")])
    desk = await open_desk([lead_up, "Found.", stream_error("It is fr"), "It is ten euros."])
    await page("load", desk)
    shown = await page("send", text="Where?")
    assert [text for _, text in shown.lines] == ["Where?", *["Let me look."] * (page.kind != "ag-ui"), "Found."]

    later = await page("send", text="Price?")
    if page.kind == "ai-6":  # which can't take text back
        assert later.error
        await until(lambda: len(desk.model.requests) == 4)
        later = await page("refresh")
    assert later.lines == [*shown.lines, ["user", "Price?"], ["assistant", "It is ten euros."]]


async def test_regenerating_runs_nothing_and_an_edit_is_refused(page, open_desk):
    desk = await open_desk(["Noted."], policy=Policy(redact_input=["card"]))
    await page("load", desk)
    await page("send", text="Use 4111 1111 1111 1111")

    assert (await page("again")).lines[1:] == [["assistant", "Noted."]]
    assert "key_reused" in (await page("edit", text="Use another")).error
    assert len(desk.model.requests) == 1 and "4111" not in str((await page("load", desk)).lines)


async def test_several_things_asked_at_once_a_denial_and_a_change_of_mind(page, open_desk):
    questions = [call("ask", question="Size?"), call("ask", question="Colour?")]
    desk = await open_desk([questions, call("book", day="Monday"), call("escalate")], staffed=False)
    await page("load", desk)
    assert len((await page("send", text="Order")).asked) == 2
    assert (await page("answer", values=["12", "red"])).asked == [["A visit on Monday", None]]
    assert [each["data"] for each in desk.model.requests[1].results] == ["12", "red"]

    shown = await page("answer", values=[{"approved": False, "reason": "I am away"}])
    assert (shown.lines[-1], shown.requests) == (["confirm", "denied"], 1)
    assert "I am away" in desk.model.requests[2].results[-1]["error"]

    desk.model.add(call("book", day="Friday"), "Nothing is booked.")
    await page("send", text="Friday, then")
    assert (await page("send", text="No, wait")).lines[-1] == ["assistant", "Nothing is booked."]
    shown = await page("load", desk)
    assert (shown.lines[-3], shown.asked, desk.effects) == (["confirm", "failed"], [], [])


async def test_a_file_is_sent_once_however_often_the_history_holds_it(page, open_desk):
    desk = await open_desk(["A crack.", "Yes."])
    await page("load", desk)
    await page("send", text="See", files=[["lamp.png", base64.b64encode(PNG).decode()]])
    shown = await page("send", text="Sure?")

    assert shown.lines[:3] == [["file", "lamp.png"], ["user", "See"], ["assistant", "A crack."]]
    assert [len(each.files) for each in desk.model.requests] == [1, 1]
    assert (await page("load", desk)).lines == shown.lines


async def test_a_typed_answer_and_a_failure(page, open_desk):
    desk = await open_desk(['{"cracked":true,"items":1}', error(400, message="SECRET")], output=Damage)
    await page("load", desk)

    assert (await page("send", text="Assess")).lines[1:] == [["assistant", '{"cracked":true,"items":1}']]
    assert (await page("send", text="Again")).error == "This request could not be finished."


@pytest.mark.parametrize("page", ["ag-ui"], indirect=True)
async def test_a_question_that_the_client_declares_as_its_tool_is_no_interrupt(page, open_desk):
    desk = await open_desk([call("ask", question="Where?"), "Thanks."], tools=refund_tools([]))
    await page("load", desk, browserTools=["ask", "wipe_disk"])
    assert (await page("send", text="Help")).asked == []

    shown = await page("answer", values=[{"cracked": False, "items": 1}])
    assert shown.lines[1:] == [["ask", {"cracked": False, "items": 1}], ["assistant", "Thanks."]]
    assert "wipe_disk" not in desk.model.requests[0].tools
