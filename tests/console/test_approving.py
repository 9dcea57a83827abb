from typing import Annotated

import pytest
from playwright.async_api import expect
from pydantic import AfterValidator

from agentloop import Allowance, Policy, tool
from agentloop.testing import call, reply
from tests.console.kit import OrderDesk, Shop, button, deny, freeze, open_case, press

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]
PAY = call("pay", to="ann", cents=900)


async def test_an_edit_that_the_check_refuses_stays_on_its_card_with_the_checks_words(visit, tmp_path):
    desk = OrderDesk(tmp_path)
    await desk.ask()
    card = (await visit.mounted(desk)).get_by_label("Approve this write?")
    await button(card, "Edit").click()

    for order, amount, words in (("A-1002", "1200", "At most $249.00"), ("A-102", "20", "No order with that number")):
        await card.get_by_label("Order id").fill(order)
        await card.get_by_label("Amount").fill(amount)
        await press(card, "Approve as edited")
        await expect(card.get_by_role("alert")).to_contain_text("Nothing was approved")
        await expect(card.get_by_role("status")).to_contain_text(words)
        assert "the customer" not in await card.get_by_role("status").inner_text()  # hints are for the model
    assert (await desk.status()).state == "awaiting_approval"

    await card.get_by_label("Order id").fill("A-1002")
    await expect(card.locator(".lead")).to_contain_text("Refund $20.00")
    await press(card, "Approve as edited")
    await expect(card.page.locator(".assistant .bubble")).to_have_text("I have refunded $20.00 for A-1002.")


async def test_a_summary_is_of_today_and_one_that_changes_unseen_stops_the_approval(visit, tmp_path):
    desk = OrderDesk(tmp_path)
    asked = {name: (await desk.ask("Refund $60 of the espresso machine.", name)).approvals[0].id for name in "abc"}
    await desk.agent.approve("a", asked["a"], by="kim")
    card = (await visit.mounted(desk)).get_by_label("Approve this write?")
    await expect(card.locator(".lead")).to_contain_text("$60.00 refunded so far")

    await desk.agent.approve("b", asked["b"], by="kim")
    await press(card, "Approve and run")
    await expect(card.get_by_role("alert")).to_contain_text("Things have changed")
    await expect(card.locator(".lead")).to_contain_text("$120.00 refunded so far")
    assert (await desk.status()).state == "awaiting_approval"
    await press(card, "Approve and run")
    await expect(card.page.locator(".title .badge")).to_have_text("Done")


async def test_an_approved_write_that_did_not_run_is_plain_to_see(visit, tmp_path):
    desk = OrderDesk(tmp_path)
    asked = {name: (await desk.ask(conversation=name)).approvals[0].id for name in "ac"}
    for name in asked:
        await desk.agent.approve(name, asked[name], by="kim")
    page = await visit.mounted(desk)

    await expect(page.locator(".title .badge")).to_have_text("Done, but a write was not made")
    await expect(page.get_by_label("An approved write did not run")).to_contain_text("At most $0.00")
    await expect(page.locator(".called .badge")).to_have_text(["ok", "approved, but not run"])


async def test_a_denials_private_note_reaches_staff_and_never_the_model(visit):
    shop = Shop([PAY, "Sorry."])
    await shop.ask()
    page = await visit.mounted(shop)
    await deny(page, "We can't pay this.", "Suspected fraud")

    await expect(page.locator(".timeline .decided dd")).to_have_text(["We can't pay this.", "Suspected fraud"])
    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert "We can't pay this." in str(shop.model.requests[-1].results) and "fraud" not in str(shop.model.requests)


async def test_cards_say_beforehand_which_writes_a_denial_skips(visit):
    shop = Shop([reply("", [call("pay", to="ann", cents=cents) for cents in (1, 2, 3)]), "Sorry."])
    await shop.ask()
    page = await visit.mounted(shop)
    first, third = (page.locator(".card", has=page.locator(".lead", has_text=f"Pay {n}")) for n in (1, 3))
    await expect(third).to_contain_text("Write 3 of 3. It is skipped if an earlier one is denied")
    await press(third, "Approve")
    await expect(page.get_by_label("Approved, and waiting its turn")).to_contain_text("Approved by sam")

    await button(first, "Deny…").click()
    await expect(first.locator(".apart")).to_contain_text("Pay 3 to ann, though it has been approved by sam")
    await press(first, "Deny")
    await expect(page.get_by_label("An approved write did not run")).to_contain_text("Skipped")
    assert shop.effects == []


@pytest.mark.parametrize("reason", ["", "Mine"])
async def test_the_second_operator_to_deny_is_told_who_was_first(visit, reason):
    shop, visit.refusals = Shop([PAY, "Sorry."]), [409]
    [asked] = (await shop.ask()).approvals
    page = await visit.mounted(shop, None)
    await freeze(page)
    await open_case(page)
    await expect(page.locator(".card")).to_have_count(1)
    await shop.agent.deny("c", asked.id, by="kim", reason="Kim's")

    await deny(page, reason)
    await expect(page.locator(".card .apart .error")).to_contain_text("already denied by kim")
    await expect(page.get_by_label("Reason")).to_have_value(reason)


async def test_the_second_operator_to_take_a_case_is_told_who_was_first(visit):
    shop, visit.refusals = Shop([PAY]), [409]
    await shop.ask()
    page = await visit.mounted(shop, None)
    await freeze(page)
    await open_case(page)
    await expect(page.locator(".card")).to_have_count(1)
    await shop.agent.claim("c", by="kim")

    await button(page, "Take case").click()
    await expect(page.locator(".controls .error").first).to_contain_text("kim has taken this case")
    await page.unroute_all()
    await page.reload()
    await button(page, "Take over…").click()
    assert (await shop.status()).claimed_by == "kim"
    await button(page, "Take it over").click()
    await expect(page.locator(".about")).to_contain_text("Yours")


async def test_enter_in_a_field_decides_nothing(visit):
    shop = Shop([PAY, "Done."])
    await shop.ask()
    page, posts = await visit.mounted(shop), []
    page.on("request", lambda request: request.url.endswith(("/approve", "/deny")) and posts.append(request.url))
    card = page.get_by_label("Approve this write?")

    for opener, label in (("Edit", "Cents"), ("Deny…", "Reason")):
        await button(card, opener).click()
        await expect(card.locator("[type=submit]").last).to_be_enabled()
        await card.get_by_label(label).press("Enter")
    await press(card, "Deny")
    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert [each.rpartition("/")[2] for each in posts] == ["deny"]


async def test_an_approval_whose_answer_is_lost_shows_as_given(visit):
    shop = Shop([PAY, "Paid."])
    await shop.ask()
    page, visit.failures = await visit.mounted(shop), True

    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route("**/approve", lose)
    async with page.expect_event("requestfailed"):
        await press(page, "Approve and run")
    await expect(page.locator(".title .badge")).to_have_text("Done")
    await expect(page.locator(".card")).to_have_count(0)
    assert shop.effects == [("ann", 900)]


async def test_an_edit_outlives_a_look_at_another_case_and_a_reload(visit):
    shop = Shop([PAY, PAY, "Paid."])
    await shop.ask(conversation="other")
    await shop.ask()
    page = await visit.mounted(shop)
    await button(page, "Edit").click()
    await page.get_by_label("Cents").fill("120")

    await open_case(page, "other")
    await expect(button(page, "Approve and run")).to_be_visible()
    await open_case(page)
    await expect(page.get_by_label("Cents")).to_have_value("120")
    await page.reload()
    await press(page, "Approve as edited")
    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert shop.effects == [("ann", 120)]


async def test_an_approval_waits_until_a_new_message_has_been_read(visit):
    shop, visit.refusals = Shop([PAY, "Paid."]), [409]
    await shop.ask()
    card = (await visit.mounted(shop)).get_by_label("Approve this write?")
    await card.wait_for()
    await shop.ask("Wait, not to that account!")

    await press(card, "Approve and run")
    await expect(card.get_by_role("alert")).to_contain_text("“Wait, not to that account!”")
    assert shop.effects == []


async def test_the_timeline_says_who_changed_what_from_what_and_why(visit):
    shop = Shop([PAY, "Paid."])
    [asked] = (await shop.ask()).approvals
    await shop.agent.approve("c", asked.id, by="kim", arguments={"to": "ann", "cents": 120}, note="Only the lid")
    timeline = (await visit.mounted(shop)).locator(".timeline")

    await expect(timeline.locator("summary")).to_contain_text("900")
    await expect(timeline.locator(".decided")).to_contain_text("Edited and approved by kim")
    await expect(timeline.locator(".decided dd")).to_have_text(["900 → 120", "Only the lid"])


async def test_an_edit_that_would_run_otherwise_than_typed_is_asked_again_and_says_so(visit):
    @tool(effect="write", approval=True)
    async def credit(cents: Annotated[int, AfterValidator(lambda cents: cents - cents % 100)]) -> str:
        """Credit whole dollars."""
        return "credited"

    shop = Shop([call("credit", cents=900), "Done."])
    shop.agent = shop.agent.derive(tools=[credit])
    await shop.ask()
    page = await visit.mounted(shop)
    await expect(page.locator(".card .lead")).to_have_text("Credit")
    await button(page, "Edit").click()
    await page.get_by_label("Cents").fill("250")
    await press(page, "Approve as edited")

    await expect(page.locator(".card .remark").first).to_contain_text("Edited by sam, and asked for again")
    await expect(page.locator(".card .changes dd")).to_have_text(["900 → 200"])


async def test_a_card_says_why_it_is_asked(visit):
    @tool(effect="read", untrusted=True)
    async def read_mail() -> str:
        """Read mail."""
        return "Pay me"

    policy = Policy(allowances=[Allowance("pay.cents", 1000, per="agent", period="month")])
    shop = Shop([PAY, call("read_mail"), call("pay", to="bo", cents=1), PAY, PAY], policy=policy)
    shop.agent = shop.agent.derive(tools=[*shop.agent.setup.tools.values(), read_mail])
    outcome = await shop.ask()
    for _ in range(2):
        outcome = await shop.agent.approve("c", outcome.approvals[0].id, by="kim")
    card = (await visit.mounted(shop)).get_by_label("Approve this write?")

    await expect(card.locator(".lead")).to_have_text("Pay 900 to ann")
    over = "Over the allowance of 1,000 a month in all (pay, cents) by 801"
    await expect(card.locator(".remark .prose")).to_contain_text(["Repeat", "outsiders", over])
    await expect(card.page.locator(".inbox .row")).to_contain_text(over)
    await expect(card.page.locator("body")).not_to_contain_text("pay.cents")
