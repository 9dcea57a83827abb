import pytest
from playwright.async_api import expect

from agentloop import Allowance, Policy, Staff, ToolRules
from agentloop.service import Principal
from agentloop.testing import call
from tests.console.kit import Shop, button, press

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


async def asked_of_two():
    policy = Policy(tools={"pay": ToolRules(approval=Staff(count=2, role="finance"))})
    shop = Shop([call("pay", to="ann", cents=900), "Dealt with."], policy=policy)
    return shop, (await shop.ask()).approvals[0].id


@pytest.mark.slow
async def test_a_first_approval_is_shown_as_one_of_two_and_runs_nothing(visit):
    shop, approval = await asked_of_two()
    page = await visit.mounted(shop, user="fay")
    await expect(page.locator(".card .facts dd").last).to_have_text("finance")
    await expect(button(page, "Approve and run")).to_have_count(0)

    await press(page, "Add my approval")
    waiting = page.get_by_label("Waiting for a colleague to approve")
    await expect(waiting).to_contain_text("1 of 2: fay")
    await expect(waiting.get_by_role("button")).to_have_text(["Edit", "Deny…"])
    await expect(page.locator(".heading .title .badge")).to_have_text("Needs approval: 1 of 2")
    await expect(page.locator(".timeline .endorsed")).to_contain_text("One approval given by fay")
    assert shop.effects == []

    await shop.agent.approve("c", approval, by="gus", roles=["finance"])
    await expect(page.locator(".state.current")).to_have_text("done")


async def test_a_colleagues_approval_makes_ours_the_one_that_runs_it(visit):
    shop, approval = await asked_of_two()
    page = await visit.mounted(shop, user="fay")
    await button(page, "Edit").click()
    await shop.agent.approve("c", approval, by="gus", roles=["finance"])

    await expect(page.locator(".gone .closed")).to_contain_text("One approval given by gus")
    await expect(button(page, "Add my approval")).to_be_disabled()
    await press(page, "Approve and run")
    await expect(page.locator(".state.current")).to_have_text("done")
    assert shop.effects == [("ann", 900)]


async def test_without_the_role_an_operator_can_only_deny(visit):
    shop, _ = await asked_of_two()
    page = await visit.mounted(shop)
    await expect(page.get_by_label("Waiting for a colleague to approve").get_by_role("button")).to_have_text(["Deny…"])


async def test_a_spent_allowance_is_named_and_lifted_by_a_grant(visit):
    shop = Shop(["Hello."], policy=Policy(allowances=[Allowance("tokens", 1, per="agent", period="month")]))
    await shop.ask()
    page = await visit.mounted(shop)

    await expect(page.locator(".inbox .badge")).to_have_text("Allowance used up")
    await expect(page.get_by_label("Add dollars")).to_be_visible()
    await page.get_by_label("Add tokens").fill("50000")
    await press(page, "Grant and resume")
    await expect(page.locator(".state.current")).to_have_text("done")


async def test_staff_see_only_their_own_tenants_inbox_and_case(visit):
    north, south = (Shop([call("pay", to=name, cents=1), "Paid."], name=name) for name in ("north", "south"))
    for shop in (north, south):
        await shop.ask()
    page = await visit.mounted(south, beside=north, authenticate=lambda _: Principal("sam", ["operator"], "south"))

    await expect(page.locator(".bar .agent")).to_have_text("south")
    await expect(page.locator(".inbox .row .prose")).to_have_text(["Pay 1 to south"])
    await press(page, "Approve and run")
    await expect(page.locator(".state.current")).to_have_text("done")
    assert (north.effects, south.effects) == ([], [("south", 1)])
