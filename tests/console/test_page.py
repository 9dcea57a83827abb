import pytest
from playwright.async_api import expect

from agentloop import File
from agentloop.testing import call
from tests.console.kit import NARROW, OrderDesk, Shop, button, by_cookie, press
from tests.loop.test_files import PNG

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]
PAY = call("pay", to="ann", cents=900)


async def sign_in(page, name):
    await page.context.add_cookies([{"name": "user", "value": name, "url": page.url.partition("/a/")[0]}])


async def test_a_revoked_sign_in_takes_the_case_off_the_screen_and_is_told_in_words(visit):
    shop, visit.refusals, revoked = Shop([PAY]), [401], []
    await shop.ask()

    async def authenticate(request):
        return None if revoked else await by_cookie(request)

    page = await visit.mounted(shop, authenticate=authenticate)
    await page.locator(".card").wait_for()
    revoked.append("sam")
    await page.clock.fast_forward(5000)

    await expect(page.locator(".case")).to_have_count(0)
    await expect(page.get_by_role("heading")).to_have_text("The console can't open")
    assert "{" not in await page.locator("body").inner_text()


async def test_a_tab_takes_the_name_of_whoever_signs_in_and_none_of_the_last_ones_words(visit):
    shop = Shop([PAY])
    await shop.ask()
    page = await visit.mounted(shop)
    await page.get_by_label("Reply to the customer").fill("Sam's words")
    await sign_in(page, "kim")
    await page.clock.fast_forward(5000)

    await expect(page.locator(".bar")).to_contain_text("Signed in as kim")
    await expect(page.get_by_label("Reply to the customer")).to_have_value("")


async def test_nothing_is_decided_under_another_name_than_the_page_shows(visit):
    shop = Shop([PAY, "Paid."])
    await shop.ask()
    page = await visit.mounted(shop)
    await expect(button(page, "Approve and run")).to_be_enabled()
    await sign_in(page, "kim")
    await button(page, "Approve and run").click()

    await expect(page.locator(".bar")).to_contain_text("Signed in as kim")
    assert shop.effects == []


async def test_a_deleted_case_leaves_the_screen(visit):
    shop, visit.refusals = Shop([PAY]), [404]
    await shop.ask("My secret")
    page = await visit.mounted(shop)
    await page.locator(".card").wait_for()
    await shop.agent.delete("c", by="kim")

    await expect(page.locator(".case").get_by_role("button")).to_have_count(0)
    await expect(page.locator(".case")).to_contain_text("This case has been deleted.")
    await expect(page.locator(".case")).not_to_contain_text("My secret")


async def test_the_inbox_is_one_key_from_a_case(visit):
    shop = Shop(lambda request: PAY)
    for number in range(30):
        await shop.ask(conversation=f"c{number}")
    page = await visit.mounted(shop, "c3")
    row = page.locator(".inbox .row[aria-current]")
    await row.wait_for()

    await page.keyboard.press("Escape")
    await expect(row).to_be_focused()
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator(".case h1")).to_have_text("c4")


async def test_on_a_phone_approve_is_on_the_first_screen_and_the_way_back_fits_a_finger(visit, tmp_path):
    desk = OrderDesk(tmp_path)
    await desk.ask()
    page = await visit.mounted(desk, viewport=NARROW, has_touch=True)

    await expect(button(page, "Approve and run")).to_be_in_viewport(ratio=1)
    back = await page.get_by_role("link", name="Inbox").bounding_box()
    assert min(back["width"], back["height"]) >= 44
    await press(page, "Approve and run")
    await expect(page.get_by_label("Waiting for a result from outside")).to_be_in_viewport()


async def test_staff_can_save_a_customers_file_where_a_link_could_not_send_the_token(visit):
    shop = Shop([PAY])
    await shop.agent.run("See this", conversation="c", owner="ann", files=[File(PNG, name="<b>.png")])
    page = await visit.local(shop)
    await page.locator(".inbox .row").click()
    async with page.expect_download() as saved:
        await page.get_by_role("link", name="<b>.png").click()
    assert (await (await saved.value).path()).read_bytes() == PNG
