import pytest
from playwright.async_api import expect

from agentloop import Budget
from agentloop.testing import call
from tests.console.kit import NARROW, WIDE, OrderDesk, Shop, accessible, button, open_case

pytestmark = [
    pytest.mark.asyncio(loop_scope="session"),
    pytest.mark.slow,
    pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"]),
]


async def test_the_inbox_and_each_state_of_an_approval(visit, tmp_path, viewport):
    desk, visit.refusals = OrderDesk(tmp_path), [404]
    await desk.ask("Refund the cooker.", "two")
    asked = {name: (await desk.ask(conversation=name)).approvals[0] for name in ("paid", "unmet", "c")}
    await desk.agent.approve("paid", asked["paid"].id, by="kim", arguments=asked["paid"].arguments | {"amount": "200"})
    await desk.agent.approve("unmet", asked["unmet"].id, by="kim")
    page = await visit.mounted(desk, None, viewport=viewport)
    await page.locator(".row").first.wait_for()
    await accessible(page)

    for name in ("two", "paid", "unmet", "c"):
        await open_case(page, name)
        await page.locator(".called summary").last.click()
        await accessible(page)
    await button(page, "Edit").click()
    await page.get_by_label("Amount").fill("x")
    await button(page, "Approve as edited").click()
    await accessible(page)
    await button(page, "Deny…").click()
    await desk.agent.deny("c", asked["c"].id, by="kim")
    await expect(page.locator(".gone .closed")).to_contain_text("Denied by kim")
    await accessible(page)
    await open_case(page, "none")
    await page.locator(".case .notice").wait_for()
    await accessible(page)


async def test_handoffs_and_their_dialogs(visit, viewport):
    shop = Shop([call("look_up", order="A1"), call("ship", order="\u202e")], budget=Budget(steps=1))
    await shop.ask("Help.\n" * 30, "spent")
    await shop.ask("Hello?", "spent")
    await shop.agent.reply("spent", "Here.", by="kim")
    await shop.ask("Good.", "spent")
    await shop.agent.run("Ship it", conversation="c", budget=Budget(steps=3))
    page = await visit.mounted(shop, "spent", viewport=viewport)
    await page.get_by_label("Briefing").wait_for()
    await accessible(page)

    await open_case(page)
    await page.get_by_label("Briefing").wait_for()
    await accessible(page)
    await button(page, "It did not…").click()
    await accessible(page)


async def test_search_a_wait_and_the_customers_chat(visit, tmp_path, viewport):
    desk = OrderDesk(tmp_path)
    await desk.ask("Refund $10.")
    page = await visit.local(desk, "demo")
    await page.set_viewport_size(viewport)
    await page.get_by_role("searchbox").fill("refund")
    await page.locator(".inbox .row").wait_for()
    await accessible(page)

    await page.locator(".inbox .row").click()
    await page.get_by_label("Waiting for the customer to answer").wait_for()
    await page.get_by_label("Message", exact=True).fill("Refund $10.")
    await page.keyboard.press("Control+Enter")
    await page.get_by_label("Your answer").wait_for()
    await accessible(page)
