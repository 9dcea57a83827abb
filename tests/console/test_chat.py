"""The customer's chat, when requests are cut, pages reloaded and cases closed."""

import asyncio

import pytest
from playwright.async_api import expect

from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call
from tests.console.kit import NARROW, Shop, button, press
from tests.support.processes import until

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]
MESSAGES = "**/conversations/*/messages"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(64)


async def open_chat(visit, shop):
    page = await visit.local(shop)
    return page, page.locator(".chat")


async def say(chat, text):
    await chat.get_by_label("Message", exact=True).fill(text)
    await button(chat, "Send").click()


async def cut_once(visit, page, pattern, *, arrives):
    """The next such request gets no answer, whether or not the service has dealt with it."""

    async def cut(route):
        if arrives:
            await route.fetch()
        await route.abort()
        was_cut.set()

    was_cut = asyncio.Event()
    await page.route(pattern, cut, times=1)
    page.on("console", lambda message: "net::ERR_FAILED" in message.text and visit.complaints.remove(message.text))
    return was_cut


async def conversation_of(shop):
    (only,) = await shop.agent.conversations()
    return only.conversation


async def test_a_reload_during_the_first_message_shows_it_and_then_its_answer(visit):
    shop = Shop([call("pack"), "Packed."])
    page, chat = await open_chat(visit, shop)
    await say(chat, "Pack it")
    await until(lambda: shop.effects)
    await page.reload()

    try:
        await expect(chat.locator(".bubble")).to_have_text(["Pack it"])
    finally:
        shop.gate.set()
    await expect(chat.locator(".bubble")).to_have_text(["Pack it", "Packed."])
    assert shop.effects == ["packing"]


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("reloads", [True, False])
async def test_a_first_message_outlives_the_loss_of_the_server(visit, arrives, reloads):
    visit.refusals.append(404)
    shop = Shop(["Hello."])
    page, chat = await open_chat(visit, shop)
    was_cut = await cut_once(visit, page, MESSAGES, arrives=arrives)
    await say(chat, "Hi")
    await was_cut.wait()
    if reloads:
        await page.reload()

    await expect(chat.locator("ol .bubble")).to_have_text(["Hi", "Hello."])
    await expect(chat.locator(".bubble")).to_have_count(2)
    assert len(shop.model.requests) == 1


async def test_the_same_words_after_a_cut_response_are_a_second_message(visit):
    shop = Shop(["Shall I?", "And the other?", "Both are done."])
    page, chat = await open_chat(visit, shop)
    await say(chat, "Help")
    await expect(chat.locator("ol .bubble")).to_have_count(2)
    was_cut = await cut_once(visit, page, MESSAGES, arrives=True)
    await say(chat, "yes")
    await was_cut.wait()
    await expect(chat.locator("ol .bubble")).to_have_count(4)
    errors = await chat.get_by_role("alert").all_inner_texts()
    await say(chat, "yes")

    await expect(chat.locator(".bubble")).to_have_text(
        ["Help", "Shall I?", "yes", "And the other?", "yes", "Both are done."]
    )
    assert not any(errors)


async def test_a_decision_whose_response_is_cut_leaves_no_false_error(visit):
    shop = Shop([call("book", day="Monday"), "Booked."])
    page, chat = await open_chat(visit, shop)
    await say(chat, "Come")
    await cut_once(visit, page, "**/approve", arrives=True)
    await press(chat, "Yes, go ahead")

    await expect(chat.locator(".bubble")).to_have_text(["Come", "Booked."])
    await expect(chat.locator(".card")).to_have_count(0)
    assert shop.effects == ["Monday"]


@pytest.mark.parametrize(
    ("has_paid", "reply", "verb", "words"),
    [
        (False, "Sorted.", "resolve", "A member of staff has closed this request."),
        (False, "Sorted.", "cancel", "This request has been closed."),
        (True, None, "cancel", "This request has been closed. What had already been done has not been undone."),
        (False, None, "resolve", "A member of staff has closed this request."),
    ],
    ids=["reply and resolve", "reply and cancel", "cancel after a write", "resolve with no words"],
)
async def test_a_case_that_staff_end_has_true_closing_words(visit, has_paid, reply, verb, words):
    shop = Shop([*[call("pack")] * has_paid, call("escalate", why="Hard")])
    shop.gate.set()
    _, chat = await open_chat(visit, shop)
    await say(chat, "Help")
    await expect(chat.get_by_role("status")).to_have_text("A member of staff will take it from here.")
    if reply:
        await shop.agent.reply(await conversation_of(shop), reply, by="sam")
    await getattr(shop.agent, verb)(await conversation_of(shop), by="sam")

    await expect(chat.get_by_role("status")).to_have_text(words)


async def test_the_box_is_empty_while_a_run_works_and_takes_the_next_message(visit):
    shop = Shop([call("pack"), "Packed.", "You are welcome."])
    _, chat = await open_chat(visit, shop)
    await say(chat, "Pack it")
    await until(lambda: shop.effects)
    try:
        await expect(chat.get_by_label("Message", exact=True)).to_have_value("")
        await say(chat, "Thanks")
        await expect(chat.locator(".bubble")).to_have_text(["Pack it", "Thanks"])
    finally:
        shop.gate.set()

    await expect(chat.locator(".bubble")).to_have_text(["Pack it", "Packed.", "Thanks", "You are welcome."])


async def test_a_refused_file_is_handed_back_and_one_that_is_taken_is_shown_to_both_sides(visit):
    visit.refusals.append(422)
    shop = Shop([call("how_many", question="How many are cracked?"), "Noted."])
    page, chat = await open_chat(visit, shop)
    picker = chat.get_by_label("Attach files")
    await picker.set_input_files({"name": "notes.png", "mimeType": "image/png", "buffer": b"text"})
    await say(chat, "See\nthis")
    await expect(chat.get_by_role("alert")).to_contain_text("is not a PNG")
    assert await picker.evaluate("box => box.files[0].name") == "notes.png"

    await picker.set_input_files({"name": "lamp.png", "mimeType": "image/png", "buffer": PNG})
    await button(chat, "Send").click()
    await chat.get_by_label("Your answer").fill("12")
    await press(chat, "Answer")
    await expect(chat.locator(".assistant .bubble")).to_have_text("Noted.")
    await chat.get_by_role("link", name="Open case").click()

    await expect(page.get_by_role("link", name="lamp.png")).to_have_count(2)
    asked = shop.model.requests[1]
    assert (asked.texts, len(asked.files), asked.results[0]["data"]) == (["See\nthis"], 1, 12)


async def test_a_shown_call_is_drawn_in_its_place_before_and_after_a_reload(visit):
    @tool(effect="read", shown=True)
    async def find_order(order: str) -> dict[str, str]:
        """Find an order."""
        return {"item": "<b>lamp</b>"}

    shop = Shop([])
    shop.agent = Agent(ScriptedModel([call("find_order", order="A1"), "Here."]), tools=[find_order], store="memory://")
    page, chat = await open_chat(visit, shop)
    await say(chat, "Show it")

    await expect(chat.locator(".bubble")).to_contain_text(["Show it", "<b>lamp</b>", "Here."])
    await page.reload()
    await expect(chat.locator(".bubble")).to_contain_text(["Show it", "<b>lamp</b>", "Here."])


async def test_a_long_question_on_a_phone_leaves_the_transcript_in_view_and_can_be_answered(visit):
    shop = Shop([call("how_many", question="How many of them are cracked? " * 40), "Noted."])
    page, chat = await open_chat(visit, shop)
    await page.set_viewport_size(NARROW)
    await say(chat, "My plates")
    await chat.get_by_label("Your answer").fill("12")
    assert (await chat.locator(".transcript").bounding_box())["height"] > 100
    await press(chat, "Answer")
    await expect(chat.locator(".assistant .bubble")).to_have_text("Noted.")
