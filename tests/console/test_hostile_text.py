from urllib.parse import quote

import pytest
from playwright.async_api import expect

from agentloop.testing import call, raw_call, reply
from tests.console.kit import Shop, button, press

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = "<img src=x onerror=alert(1)></div><script>alert(2)</script>&amp;#?+%"
LEFT_EDGES = """(node, words) => words.map(word => {
    const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), range = new Range();
    while (!walker.nextNode().data.includes(word));
    range.setStart(walker.currentNode, walker.currentNode.data.indexOf(word));
    range.setEnd(walker.currentNode, range.startOffset + word.length);
    return range.getBoundingClientRect().left;
})"""


async def test_markup_in_any_field_stays_text(visit):
    calls = [call("look_up", order=MARKUP), raw_call(MARKUP, MARKUP), call("escalate", why=MARKUP)]
    shop = Shop([MARKUP, reply(MARKUP, calls), call("pay", to=MARKUP, cents=1)], name=MARKUP)
    for _ in range(2):
        await shop.agent.run(MARKUP, conversation=MARKUP, owner=MARKUP)
    await shop.agent.reply(MARKUP, MARKUP, by=MARKUP)
    await shop.agent.claim(MARKUP, by=MARKUP)
    page = await visit.mounted(shop, quote(MARKUP, safe=""))

    async def shown_as_text(*places):
        for place in places:
            await expect(page.locator(place).first).to_contain_text(MARKUP)
        assert await page.locator("body img, body script").count() == 1  # the logo

    await shown_as_text(".agent", ".row", "h1", ".about", ".card .lead", ".card .facts", ".called .body")
    await expect(page.locator(".bubble")).to_have_text([MARKUP] * 4)
    await page.get_by_label("Note for the agent").fill(MARKUP)
    await press(page, "Resume")
    await shown_as_text(".call dd", ".card .lead", ".timeline .note")


async def test_an_approval_hides_nothing_and_an_edit_changes_only_what_was_edited(visit):
    to, cents = "\u05d0 100 200 \u202e\u200b\u00a0\u3164\U000e0041", 2**60 + 1
    shop = Shop([call("pay", to=to, cents=cents), "Paid."])
    await shop.ask()
    page = await visit.mounted(shop)
    shown = page.locator(".call dd")

    await expect(shown).to_have_text([r"א 100 200 \u202e\u200b\u00a0\u3164\udb40\udc41", str(cents)])
    edges = await shown.first.evaluate(LEFT_EDGES, ["א", "100", "200"])
    assert edges == sorted(edges)

    await button(page, "Edit").click()
    box = page.get_by_label("To", exact=True)
    await box.fill((await box.input_value()).replace("100", "300\u2066"))
    await expect(page.locator(".changes ins")).to_contain_text(r"300\u2066")
    await press(page, "Approve as edited")
    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert shop.effects == [(to.replace("100", "300\u2066"), cents)]
