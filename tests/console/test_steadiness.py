import pytest
from playwright.async_api import expect

from agentloop.testing import call
from tests.console.kit import Shop, button, poll

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


async def test_a_colleague_s_work_shows_but_wipes_no_typing_and_moves_nothing_under_the_pointer(visit):
    shop = Shop([call("pay", to="ann", cents=cents) for cents in (1, 2, 3, 4)])
    await shop.ask(conversation="older")
    first = (await shop.ask()).approvals[0]
    page = await visit.mounted(shop)
    card, reply = page.get_by_label("Approve this write?").first, page.get_by_label("Reply to the customer")
    await button(page, "Take case").click()
    await expect(page.locator(".about")).to_contain_text("Yours")

    row = page.get_by_role("link", name="Pay 2")
    await row.hover()
    place = await row.bounding_box()
    await shop.agent.cancel("older", by="kim")
    await shop.agent.claim("c", by="kim")
    await expect(page.locator(".about")).to_contain_text("Taken by kim")
    await poll(page)
    await expect(row).to_contain_text("Taken by kim")
    assert await row.bounding_box() == place

    await reply.fill("Half a sente")
    approve = button(card, "Approve and run")
    await approve.hover()
    place = await approve.bounding_box()
    await shop.agent.reply("c", "Kim here.", by="kim")
    second = (await shop.agent.deny("c", first.id, by="kim")).approvals[0]
    await expect(page.locator(".card .lead")).to_have_text(["Pay 2 to ann", "Pay 3 to ann"])
    await page.clock.fast_forward(500)
    assert await approve.bounding_box() == place
    await expect(approve).to_be_disabled()
    await expect(reply).to_be_focused()
    await approve.click(force=True)

    await button(card, "Deny…").click()
    await card.get_by_label("Reason").fill("My own words")
    await reply.click()
    await shop.agent.deny("c", second.id, by="kim")
    await expect(page.locator(".card .lead")).to_have_text(["Pay 2 to ann", "Pay 4 to ann"])
    await expect(card.get_by_label("Reason")).to_have_value("My own words")
    await expect(card.locator(".closed")).to_contain_text("Denied by kim")
    await button(card, "Dismiss").click()
    await expect(page.locator(".card .lead")).to_have_text(["Pay 4 to ann"])
    await expect(page.locator(".inbox li")).to_have_count(1)
    await expect(reply).to_have_value("Half a sente")
    assert shop.effects == []
