"""The overview's screen."""

import csv

import pytest
from playwright.async_api import expect

from agentloop import Allowance, Policy, Price
from agentloop.testing import Clock, ScriptedModel
from tests.console.kit import NARROW, Shop, accessible, button
from tests.console.test_finding import desk

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]

ALLOWANCES = [
    Allowance("cost", 2, period="day"),
    Allowance("cost", 30),
    Allowance("pay.cents", 50, period="day"),
    Allowance("pay", 9, per="owner"),
]


async def two_days():
    """Yesterday a write was approved after ten minutes. Today there are an answer and a handoff."""
    shop, clock = Shop(desk), Clock()
    clock.skip(seconds=60 - clock.time() % 86_400 - 86_400)  # to just past midnight
    model = ScriptedModel(desk, price=Price(input=1, output=5))
    shop.agent = shop.agent.derive(model=model, clock=clock, policy=Policy(allowances=ALLOWANCES))
    asked = await shop.agent.run("Pay =1+1", conversation="paid", owner="=cmd|zoë")
    clock.skip(minutes=10)
    await shop.agent.approve("paid", asked.approvals[0].id, by="fay")
    clock.skip(days=1)
    await shop.ask("Hello")
    await shop.ask("Person please", "stuck")
    return shop


async def saved(page, name):
    async with page.expect_download() as download:
        await button(page, name).click()
    with open(await (await download.value).path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


async def test_it_shows_the_chosen_periods_figures_and_leads_to_a_writes_case(visit):
    page = await visit.mounted(await two_days(), None)
    await page.get_by_role("link", name="Overview").click()
    runs, times = page.get_by_label("Runs by outcome"), page.get_by_label("Time to a decision")
    await expect(runs.locator("tbody tr")).to_have_text(["Answered by the agent266.7%", "Handed off133.3%"])
    await expect(page.get_by_label("Handoffs by reason")).to_contain_text("Asked for a person1")
    await expect(times.locator("tbody tr")).to_have_text(["Approvals10 min10 min", "HandoffsNoneNone"])
    await expect(page.locator(".plot rect")).to_have_count(30)
    await expect(page.locator(".chart figcaption")).to_contain_text("$2 a day in all")
    await expect(page.get_by_label("Spend by day").locator("tbody tr")).to_have_count(30)
    await expect(page.locator(".meter").nth(2)).to_contain_text("50 a day in all (pay, cents)0 of 50")
    await expect(page.locator(".meter").last).to_contain_text("9 times a month for each customer (pay)Highest use: ")

    await page.get_by_label("Period").select_option(label="Today")
    await expect(runs.locator("tbody tr")).to_have_text(["Answered by the agent150%", "Handed off150%"])
    await page.reload()
    await expect(page.get_by_text("No write started.")).to_be_visible()
    await page.get_by_label("From").fill("2999-01-01")
    await expect(page.get_by_text("Choose a first day")).to_be_visible()
    await page.get_by_label("Period").select_option(label="Last 7 days")
    await page.get_by_role("link", name="=cmd|zoë").click()
    await expect(page.locator(".case")).to_contain_text("Pay =1+1")


async def test_both_files_are_saved_with_the_token_of_a_local_console(visit):
    page = await visit.local(await two_days())
    await page.get_by_role("link", name="Overview").click()
    (write,) = await saved(page, "Writes as CSV")
    assert (write["owner"], write["tool"], write["approvers"]) == ("'=cmd|zoë", "pay", '["fay"]')
    figures = await saved(page, "Figures as CSV")
    assert {"section": "runs", "name": "done", "measure": "count", "value": "2"} in figures


@pytest.mark.parametrize("looks", [{}, {"viewport": NARROW, "has_touch": True, "is_mobile": True}])
async def test_it_is_accessible_and_fits(visit, looks):
    page = await visit.mounted(await two_days(), None, **looks)
    await page.get_by_role("link", name="Overview").click()
    await page.get_by_text("As a table").click()
    await accessible(page)
    assert await page.locator(".overview").evaluate("node => node.scrollWidth <= node.clientWidth")
