import asyncio

import pytest
from playwright.async_api import expect

from agentloop import Budget, HandOff
from agentloop.testing import call
from tests.console.kit import Shop, button, freeze, open_case, press
from tests.support.processes import until

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]
ESCALATE = call("escalate", why="Odd")
PROMISE = "Dear Ann,\nWe are sorry.\nWe looked.\nIt broke.\nWe will refund $900.\nThe desk"


def doubt(ctx, answer):
    raise HandOff("Check this.")


async def told(shop):
    return [each["text"] for each in (await shop.agent.read("c", owner="ann")).messages if each["role"] != "user"]


async def send(page, text):
    await page.get_by_label("Reply to the customer").fill(text)
    await button(page, "Send").click()


async def test_settling_is_confirmed_first_and_the_case_then_says_what_was_found(visit):
    shop = Shop([call("ship", order="A1")])
    await shop.ask()
    page = await visit.mounted(shop)
    verdict = page.get_by_role("button", name="It did not")
    await verdict.click()
    await expect(page.get_by_role("dialog")).to_contain_text("could happen twice")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert (await shop.status()).briefing.unknown

    await verdict.click()
    await button(page, "Record it").click()
    await expect(page.get_by_label("Briefing").locator(".lead")).to_contain_text(["did not take effect"])
    await expect(page.locator(".tally .badge, .called .badge")).to_have_text(["did not take effect"] * 2)
    await expect(page.locator(".timeline .finished")).to_contain_text("Settled by sam · ship did not take effect")


async def test_a_draft_that_was_held_back_is_not_sent_unless_it_is_chosen(visit):
    shop = Shop([PROMISE], check_output=doubt)
    await shop.ask()
    page = await visit.mounted(shop)
    await send(page, "We can't refund this.")
    await expect(page.locator(".staff .bubble")).to_have_count(1)
    await page.get_by_role("button", name="Resolve").click()

    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert await told(shop) == ["We can't refund this."]


async def test_a_chosen_draft_is_shown_whole_and_kept_until_it_is_sent(visit):
    shop = Shop([PROMISE], check_output=doubt)
    await shop.ask()
    page = await visit.mounted(shop)
    await button(page, "Use this draft").click()
    await page.keyboard.type(", Sam")
    await page.reload()

    assert await page.get_by_label("Final answer").evaluate("box => box.scrollHeight <= box.offsetHeight")
    await press(page, "Send and resolve")
    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert await told(shop) == [f"{PROMISE}, Sam"]


async def test_a_message_that_comes_just_before_resolve_is_shown_and_keeps_the_case_open(visit):
    shop, visit.refusals = Shop([ESCALATE]), [409]
    await shop.ask()
    page = await visit.mounted(shop, None)
    await freeze(page)
    await open_case(page)
    await page.get_by_label("Final answer").fill("Booked for Thursday.")
    await shop.ask("Wait, not Thursday!")

    resolve = page.get_by_role("button", name="Resolve")
    async with page.expect_response("**/resolve") as response:
        await resolve.click()
    assert (await response.value).status == 409 and await told(shop) == []
    await expect(page.get_by_label("Or finish it").get_by_role("alert")).to_contain_text("Wait, not Thursday!")
    await page.get_by_label("Final answer").fill("Friday, then.")
    async with page.expect_response("**/resolve"):
        await resolve.click()
    assert await told(shop) == ["Friday, then."]


async def test_a_new_message_has_a_card_until_it_is_answered_and_then_holds_nothing_up(visit):
    shop, visit.refusals = Shop([ESCALATE]), [409]
    await shop.ask()
    page = await visit.mounted(shop)
    await page.get_by_label("Briefing").wait_for()
    await shop.ask("Anyone there?")
    await expect(page.get_by_label("The customer wrote again")).to_contain_text("Anyone there?")

    await send(page, "Yes.")
    await expect(page.get_by_label("The customer wrote again")).to_have_count(0)
    await press(page, "Resolve without a message")
    await expect(page.locator(".title .badge")).to_have_text("Done")


async def test_the_grant_that_is_filled_in_is_enough_and_the_timeline_has_it(visit):
    shop = Shop(["Hello."], budget=Budget(tokens=1500))
    assert (await shop.ask("Help me. " * 2000)).reason == "tokens"
    page = await visit.mounted(shop)
    async with page.expect_response("**/resume") as response:
        await press(page, "Grant and resume")

    assert (await (await response.value).json()).get("output") == "Hello."
    granted = f"Tokens: from 1,500 to {(await shop.status()).limits.tokens:,.0f}"
    await expect(page.locator(".timeline .resumed dd")).to_have_text(granted)


async def test_a_reply_is_sent_at_once_while_a_tool_runs(visit):
    shop = Shop([call("pack"), "Packed."])
    running = asyncio.create_task(shop.ask())
    await until(lambda: shop.effects)
    page = await visit.mounted(shop)
    try:
        await send(page, "Nearly there.")
        await expect(page.locator(".staff .bubble")).to_have_text("Nearly there.")
        assert await told(shop) == ["Nearly there."]
    finally:
        shop.gate.set()
        await running


@pytest.mark.parametrize("is_live", [True, False])
async def test_a_reply_whose_answer_is_lost_is_stored_once(visit, is_live):
    shop, visit.failures = Shop([ESCALATE]), True
    await shop.ask()
    page = await visit.mounted(shop, None)
    if not is_live:
        await freeze(page)
    await open_case(page)

    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route("**/reply", lose, times=1)
    async with page.expect_event("requestfailed", lambda request: request.url.endswith("/reply")):
        await send(page, "Yes.")
    if is_live:
        await expect(page.locator(".staff .bubble")).to_have_text("Yes.")
    else:
        await expect(page.locator(".composer .error")).to_be_visible()
        async with page.expect_response("**/reply"):
            await button(page, "Send").click()
    assert await told(shop) == ["Yes."]
    await expect(page.locator(".composer .error")).to_be_hidden()
    await expect(page.get_by_label("Reply to the customer")).to_have_value("")

    async with page.expect_response("**/reply"):
        await send(page, "Yes.")
    assert await told(shop) == ["Yes."] * 2


async def test_a_call_that_asked_for_a_person_is_not_an_error(visit):
    shop = Shop([ESCALATE])
    await shop.ask()
    page = await visit.mounted(shop)
    await expect(page.locator(".tally .badge, .called .badge")).to_have_text(["asked for a person"] * 2)


async def test_a_long_briefing_shows_its_draft_once_and_leaves_resume_in_sight(visit):
    shop = Shop([PROMISE * 20], check_output=doubt)
    await shop.ask("It broke.\n" * 80)
    page = await visit.mounted(shop)

    await expect(button(page, "Resume")).to_be_in_viewport(ratio=1)
    assert (await page.locator(".decisions").inner_text()).count("$900") == 20
