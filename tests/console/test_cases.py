import asyncio
import itertools

import pytest
from playwright.async_api import expect

from agentloop import Budget
from agentloop.core.machine import edges
from agentloop.testing import call
from tests.console.kit import NARROW, Shop, button, deny, poll, press
from tests.support.processes import until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_from_a_message_to_a_spent_budget_a_reply_a_grant_an_approval_and_the_answer(visit):
    script = [call("look_up", order="A1"), call("pay", to="ann", cents=900), "You are paid."]
    shop = Shop([*script, call("book", day="Monday"), "Booked."], budget=Budget(steps=1))
    page = await visit.local(shop)
    chat, case, inbox = page.locator(".chat"), page.locator(".case"), page.locator(".inbox")

    await button(chat, "Pay me back").click()
    assert "token" not in page.url
    await inbox.get_by_role("link", name="Out of steps").click()
    await expect(case.get_by_label("Briefing")).to_contain_text("The budget of 1 step")
    await expect(case.locator(".meter.bad")).to_have_text("Steps1 of 1")

    await case.get_by_label("Reply to the customer").fill("Sam here.")
    await page.keyboard.press("Control+Enter")
    await expect(chat.locator(".staff .bubble")).to_have_text("Sam here.")

    await case.get_by_label("Add steps").fill("2")
    await press(case, "Grant and resume")
    await expect(case.locator(".call dd")).to_have_text(["ann", "900"])
    assert shop.effects == []
    await press(case, "Approve and run")
    await expect(chat.locator(".bubble")).to_have_text(["Pay me back", "Sam here.", "You are paid."])
    await expect(inbox.get_by_text("Nothing is waiting")).to_be_visible()
    assert shop.effects == [("ann", 900)]

    await expect(case.locator(".state.current")).to_have_text("done")
    path = (await shop.agent.status(page.url.rpartition("/")[2], by="test")).path
    drawn, lit = [await case.locator(each).all_text_contents() for each in (".edge", ".edge.lit")]
    assert sorted(drawn) == sorted(f"{source} → {target}: {move}" for source, move, target in edges())
    assert {each.partition(":")[0] for each in lit} == {f"{a} → {b}" for a, b in itertools.pairwise(path)}

    await chat.get_by_label("Message", exact=True).fill("Come on Monday")
    await page.keyboard.press("Control+Enter")
    await expect(case.get_by_label("Waiting for the customer")).to_contain_text("A visit on Monday")
    await expect(case.get_by_label("Waiting for the customer").get_by_role("button")).to_have_count(0)
    await button(chat, "Yes, go ahead").click()
    await expect(case.locator(".called .badge")).to_have_text(["ok"] * 3)  # of both runs
    assert shop.effects[1:] == ["Monday"]


async def test_an_unknown_write_is_settled_and_resolved_by_keyboard_on_a_small_dark_screen(visit):
    shop = Shop([call("ship", order="A1" * 200)])
    (unknown,) = (await shop.ask()).briefing.unknown
    page = await visit.mounted(shop, None, viewport=NARROW, color_scheme="dark")

    async def tab_to_and_enter(target, typed=""):
        await target.wait_for()
        await page.clock.fast_forward(500)
        for _ in range(12):
            if await target.evaluate("node => node === document.activeElement"):
                break
            await page.keyboard.press("Tab")
        await expect(target).to_be_focused()
        if typed:
            await page.keyboard.insert_text(typed)
            await page.keyboard.press("Tab")
        await expect(page.locator(":focus")).to_be_enabled()
        await page.keyboard.press("Enter")

    await tab_to_and_enter(page.get_by_role("link", name="Unknown write"))
    await expect(page.get_by_label("Did this write")).to_contain_text(unknown.idempotency_key)
    assert await page.locator("html, .columns").evaluate_all("all => all.every(n => n.scrollWidth <= n.clientWidth)")
    await tab_to_and_enter(page.get_by_label("Result"), "Parcel 7")
    await tab_to_and_enter(button(page, "Record it"))
    await expect(page.get_by_label("Did this write")).to_have_count(0)
    await tab_to_and_enter(page.get_by_label("Final answer"), "It is on its way.")

    await expect(page.locator(".title .badge")).to_have_text("Done")
    done = await shop.status()
    assert (done.output, done.calls[0].result["data"]) == ("It is on its way.", "Parcel 7")


@pytest.mark.slow
async def test_an_abandoned_run_is_resumed_its_write_denied_and_its_handoff_cancelled(visit):
    shop = Shop([call("pack"), call("pay", to="ann", cents=1), call("escalate", why="Stuck")])
    page = await visit.mounted(shop, None)
    caller = asyncio.create_task(shop.ask())
    await until(lambda: shop.effects)
    caller.cancel()
    await asyncio.wait([caller])
    shop.gate.set()
    while not await shop.agent.inbox():
        await asyncio.sleep(0.01)

    await poll(page)
    await page.get_by_role("link", name="Abandoned").click()
    await press(page, "Resume")
    await deny(page, "Too little")
    await expect(page.get_by_label("Briefing")).to_contain_text("Stuck")
    await button(page, "Cancel run…").click()
    await button(page, "Cancel the run").click()

    await expect(page.locator(".title .badge")).to_have_text("Cancelled")
    assert shop.effects == ["packing"]
    assert "Too little" in str(shop.model.requests[-1].results)
