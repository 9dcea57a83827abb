"""Finding a case among many: search, filters, counts, unread messages and the keyboard."""

import re

import pytest
from playwright.async_api import expect

from agentloop.testing import call
from tests.console import kit
from tests.console.kit import NARROW, Shop, button, poll

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


def desk(request):
    """Pays or hands off as the message says, and otherwise answers."""
    words = request.texts[-1].split()
    if request.last != "text":
        return "Done."
    if words[0] == "Pay":
        return call("pay", to=" ".join(words[1:]), cents=1)
    return {"Person": call("escalate", why="Asked"), "Ship": call("ship", order="B-77")}.get(words[0], "Fine.")


async def crowd(approvals):
    shop = Shop(desk)
    for number in range(approvals):
        await shop.ask(f"Pay order A-{number:04}", f"c{number}")
    return shop


def parts(page):
    inbox = page.locator(".inbox")
    return inbox, inbox.locator("li"), inbox.get_by_label("Show"), inbox.get_by_role("searchbox")


async def test_the_count_is_true_however_many_are_loaded(visit):
    page = await visit.mounted(await crowd(300), None)
    inbox, rows, _, _ = parts(page)
    await expect(inbox.locator(".count")).to_have_text("300")
    await expect(page).to_have_title(re.compile(r"^\(300\) "))
    await button(inbox, "Load more").click()
    await expect(inbox.get_by_text("100 of 300")).to_be_visible()
    await expect(rows).to_have_count(100)


async def test_an_order_or_a_customer_is_found_among_three_hundred(visit):
    shop = await crowd(300)
    await shop.agent.run("Hello", conversation="z", owner="Zoë & <b>co</b>")
    page = await visit.mounted(shop, None)
    inbox, rows, show, search = parts(page)
    await search.fill("a-0271")
    await expect(rows).to_have_text([re.compile("Pay order A-0271")])
    await rows.first.click()
    await expect(page.locator(".case")).to_contain_text("Pay 1 to order A-0271")
    await search.fill("ZOË & <b>")
    await expect(rows).to_have_text([re.compile("Done.*Zoë & <b>co</b>")])
    await search.fill("order a-01")
    await expect(inbox.get_by_text("50 of 100")).to_be_visible()
    await search.fill("%")
    await expect(inbox.get_by_text("No case has these words.")).to_be_visible()
    await search.fill("")
    await expect(show).to_have_value("all")
    await expect(rows.first).to_contain_text("Pay 1 to order A-0000")


async def test_an_orders_number_is_not_cut_off(visit):
    shop = Shop(desk)
    await shop.ask("Pay the customer back for the stainless espresso machine and its grinder, order A-104277")
    page = await visit.mounted(shop, None)
    gist = page.locator(".inbox .row > .prose")
    await expect(gist).to_contain_text("A-104277")
    fits = "node => node.scrollWidth <= node.clientWidth && node.scrollHeight <= node.clientHeight"
    assert await gist.evaluate(fits) and await page.locator(".inbox .row").evaluate(fits)


async def test_a_filter_finds_what_is_past_the_first_hundred(visit):
    shop = await crowd(120)
    await shop.ask("Person please", "late")
    await shop.ask("Ship it", "unsure")
    await shop.agent.claim("c110", by="sam")
    await shop.agent.claim("c0", by="fay")
    page = await visit.mounted(shop, None)
    _, rows, show, _ = parts(page)
    for view, words in ("handoffs", "Person please"), ("unknown", "Ship it"), ("mine", "A-0110"):
        await show.select_option(view)
        await expect(rows).to_have_text([re.compile(words)])
    await show.select_option("unclaimed")
    await expect(rows.first).to_contain_text("A-0001")
    counts = ["All waiting (122)", "Approvals (120)", "Handoffs (1)", "Unknown writes (1)", "Abandoned (0)"]
    assert (await show.locator("option").all_inner_texts())[:8] == [
        *counts,
        "Unread (0)",
        "Mine (1)",
        "Not taken (120)",
    ]


async def test_a_closed_case_is_found_and_read(visit):
    shop = await crowd(2)
    await shop.ask("Ship my parcel", "old")
    await shop.agent.settle("old", (await shop.status("old")).calls[0].id, happened=True, by="fay")
    await shop.agent.resolve("old", output="It is on its way.", by="fay")
    page = await visit.mounted(shop, None)
    _, rows, show, search = parts(page)
    await show.select_option("closed")
    await expect(rows).to_have_text([re.compile("Done.*Ship my parcel")])
    await search.fill("B-77")  # which only the write's arguments have
    await expect(rows).to_have_text([re.compile("Ship my parcel.*b-77")])
    await rows.first.click()
    await expect(page.locator(".case .transcript")).to_contain_text("It is on its way.")


async def test_a_customer_who_writes_back_is_unread_until_staff_reply(visit):
    shop = Shop(desk)
    await shop.ask("Person please")
    page = await visit.mounted(shop, None)
    _, rows, _, _ = parts(page)
    await expect(rows).to_have_count(1)
    await expect(rows).not_to_contain_text("Unread")
    await shop.ask("Wait, not Thursday!")
    await poll(page)
    await expect(rows).to_contain_text([re.compile("Unread.*Wait, not Thursday!")])
    await shop.agent.reply("c", "Friday, then.", by="fay")
    await poll(page)
    await expect(rows).not_to_contain_text("Unread")


async def test_a_row_that_grows_moves_nothing_under_the_pointer(visit):
    shop = Shop(desk)
    await shop.ask("Person please")
    await shop.ask("Pay bob", "d")
    page = await visit.mounted(shop, None)
    _, rows, _, _ = parts(page)
    await rows.nth(1).hover()
    before = await rows.nth(1).bounding_box()
    await shop.ask("I have more to say about this. " * 5)
    await poll(page)
    await expect(rows.first).to_contain_text("Unread")
    assert await rows.nth(1).bounding_box() == before
    await page.mouse.move(900, 500)
    await poll(page)
    await page.wait_for_function(f"() => document.querySelector('.inbox li + li').offsetTop > {before['y'] + 20}")


async def test_the_list_is_one_stop_for_tab_and_the_arrows_move_through_it(visit):
    page = await visit.mounted(await crowd(30), None)
    _, rows, _, search = parts(page)
    links = rows.get_by_role("link")
    await links.nth(2).press("Enter")
    await expect(page.locator(".case")).to_contain_text("Pay 1 to order A-0002")
    for _ in range(5):
        await page.keyboard.press("Shift+Tab")
        if await page.locator(".inbox .row:focus").count():
            break
    await expect(links.nth(2)).to_be_focused()
    for key, target in ("End", links.last), ("Home", links.first), ("ArrowUp", search), ("ArrowDown", links.first):
        await page.keyboard.press(key)
        await expect(target).to_be_focused()
    await page.keyboard.press("Tab")
    await expect(page.locator(".inbox .row:focus")).to_have_count(0)


@pytest.mark.parametrize("looks", [{}, {"viewport": NARROW, "has_touch": True, "is_mobile": True}])
async def test_the_inbox_and_a_search_are_accessible(visit, looks):
    shop = await crowd(2)
    await shop.ask("Ship it")
    await shop.ask("Any news?")
    await shop.agent.claim("c", by="fay")
    page = await visit.mounted(shop, None, **looks)
    _, rows, _, search = parts(page)
    await expect(rows).to_have_count(3)
    await kit.accessible(page)
    await search.fill("b-77")
    await expect(rows).to_have_count(1)
    await kit.accessible(page)
