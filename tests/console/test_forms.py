import json
import runpy
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field, SecretStr, computed_field

from agentloop import HandOff, Staff, tool
from agentloop.testing import call
from tests.console.kit import Shop, accessible, button, press

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]


class Speed(Enum):
    SLOW, FAST = 1, 2


class Card(BaseModel):
    kind: Literal["card"]
    last_four: str


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str


class Line(BaseModel):
    item: str
    count: int = Field(1, gt=0)


class Order(BaseModel):
    lines: list[Line]
    to: Card | Bank
    speed: Speed
    price: Decimal
    serial: int
    rate: float
    day: date
    is_gift: bool
    labels: dict[str, int]
    size: tuple[int, str]
    words: str | None
    tip: int | None
    parent: Line | None
    extra: Any


ORDER = {
    "lines": [{"item": "kettle", "count": 1}, {"item": "lid", "count": 2}],
    "to": {"kind": "card", "last_four": "0042"},
    "speed": 1,
    "price": "10.50",
    "serial": 2**63 + 1,
    "rate": 1e-7,
    "day": "2030-01-31",
    "is_gift": False,
    "labels": {"__proto__": 1},
    "size": [3, " cm\r\n"],
    "words": "",
    "tip": 5,
    "parent": None,
    "extra": {"a": [1.0, None]},
}


def doubt(ctx, answer):
    raise HandOff("Check this.")


def group(within, name):
    return within.get_by_role("group", name=name, exact=True)


async def editing(visit):
    @tool(effect="write", approval=True)
    async def place(order: Order) -> str:
        """Place an order."""
        shop.effects.append(order)
        return "placed"

    shop = Shop([call("place", order=ORDER), "Placed."])
    shop.agent = shop.agent.derive(tools=[place])
    await shop.ask()
    card = (await visit.mounted(shop)).get_by_label("Approve this write?")
    await button(card, "Edit").click()
    return shop, card


async def approved(shop, card):
    await press(card, "Approve as edited")
    await expect(card.page.locator(".title .badge")).to_have_text("Done")
    return shop.effects[0]


async def test_fields_that_are_left_alone_keep_exactly_what_they_had(visit):
    shop, card = await editing(visit)
    await card.get_by_label("Tip").fill("6")
    await expect(card.locator(".changes dd")).to_have_text(["5 → 6"])
    await accessible(card.page)
    assert repr(await approved(shop, card)) == repr(Order(**ORDER | {"tip": 6}))


async def test_each_kind_of_field_can_be_edited(visit):
    shop, card = await editing(visit)
    await button(card, "Remove Lines 1").click()
    await button(card, "Add to Lines").click()
    await group(card, "Lines 2").get_by_label("Item").fill("plug")
    await group(card, "To").get_by_label("Kind").first.select_option("Bank")
    await group(card, "Parent").get_by_label("Kind").select_option("Line")
    await group(card, "Parent").get_by_label("Item").fill("box")
    await card.get_by_label("Speed").select_option("2")
    await card.get_by_label("Is gift").select_option("Yes")
    await button(card, "Add to Labels").click()
    await group(card, "Labels").get_by_label("Name").last.fill("red")
    await group(card, "Labels").get_by_label("Value").last.fill("7")
    typed = {"Iban": "007", "Price": "0.10", "Serial": str(2**70 + 1), "Rate": "0.25", "Day": "2031-02-03", "Tip": ""}
    for label, text in (typed | {"Size 1": "4", "Words": "Two\nlines", "Extra": "[true]"}).items():
        await card.get_by_label(label, exact=True).fill(text)

    edits = {
        "lines": [{"item": "lid", "count": 2}, {"item": "plug"}],
        "to": {"kind": "bank", "iban": "007"},
        "parent": {"item": "box"},
        "labels": {"__proto__": 1, "red": 7},
        "size": [4, " cm\r\n"],
    }
    simple = {
        "price": "0.10",
        "serial": 2**70 + 1,
        "rate": 0.25,
        "day": "2031-02-03",
        "tip": None,
        "words": "Two\nlines",
    }
    assert repr(await approved(shop, card)) == repr(Order(**edits, **simple, speed=2, is_gift=True, extra=[True]))


async def test_a_mistake_is_named_in_plain_words_and_nothing_runs(visit):
    shop, card = await editing(visit)
    for label, text, words in (
        ("Price", "1,200", "Price must be a number, such as 1200.50."),
        ("Serial", "1.5", "Serial must be a whole number"),
        ("Serial", "", "Serial needs a value."),
        ("Extra", "{", "Extra is not JSON"),
        ("Count", "0", "greater than 0"),
    ):
        box = card.get_by_label(label, exact=True).first
        before = await box.input_value()
        await box.fill(text)
        await card.get_by_role("button", name="Approve").click()
        await expect(card).to_contain_text(words)
        await expect(card).not_to_contain_text("Input should")
        await box.fill(before)
    await expect(button(card, "Approve and run")).to_be_visible()
    assert shop.effects == []


async def test_a_receipt_is_corrected_and_keeps_its_id(visit, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    build = runpy.run_path(str(Path(__file__).parents[2] / "examples/receipts.py"))["build"]
    none, soup = {"raw": None, "status": "not_printed", "value": None}, {"raw": "6.50", "status": "read", "value": 650}
    read = {
        "schema_version": 1,
        "merchant": None,
        "issued": none,
        "currency": "USD",
        "tax": none,
        "tax_included": True,
        "tip": none,
    }
    shop = Shop([json.dumps(read | {"items": [{"name": "Soup", "amount": soup}], "total": soup | {"value": 850}})])
    shop.agent = build(shop.model, store="memory://")
    draft = (await shop.ask()).draft
    page = await visit.mounted(shop)
    await group(page, "Total").get_by_label("Value").fill("650")
    await page.reload()
    await accessible(page)
    await press(page, "Send and resolve")

    await expect(page.locator(".title .badge")).to_have_text("Done")
    draft.total.value = 650
    assert (await shop.status()).output == draft


async def test_a_draft_keeps_its_secret_and_works_its_total_out_again(visit):
    class Voucher(BaseModel):
        code: SecretStr
        cents: int

        @computed_field
        def dollars(self) -> float:
            return self.cents / 100

    shop = Shop(['{"code": "K-9", "cents": 900}'], output=Voucher, check_output=doubt)
    await shop.ask()
    page = await visit.mounted(shop)
    await page.get_by_label("Cents").fill("500")
    await press(page, "Send and resolve")

    await expect(page.locator(".title .badge")).to_have_text("Done")
    voucher = (await shop.status()).output
    assert (voucher.code.get_secret_value(), voucher.dollars) == ("K-9", 5)


async def test_an_answer_that_is_a_list_is_written_with_no_draft(visit):
    shop = Shop([call("escalate", why="Odd")], output=list[Line])
    await shop.ask()
    page = await visit.mounted(shop)
    await button(page, "Add to Final answer").click()
    await press(page, "Send and resolve")
    await expect(page.get_by_label("Or finish it").get_by_role("alert")).to_have_text("Item needs a value.")
    await page.get_by_label("Item").fill("lid")
    await press(page, "Send and resolve")

    await expect(page.locator(".title .badge")).to_have_text("Done")
    assert (await shop.status()).output == [Line(item="lid")]


class Payee(BaseModel):
    name: str
    cents: int = 500
    tip: int | None = 5
    tags: list[str] = ["new"]
    parent: Line | None = None
    reference: int | str = "none"
    pin: SecretStr | None = None


async def paying(visit, *payees, approval=True):
    @tool(effect="write", approval=approval)
    async def pay_all(payees: list[Payee]) -> str:
        """Pay several people."""
        shop.effects.append(payees)
        return "paid"

    shop = Shop([call("pay_all", payees=list(payees)), "Paid."])
    shop.agent = shop.agent.derive(tools=[pay_all])
    await shop.ask()
    card = (await visit.mounted(shop)).get_by_label("Approve this write?")
    await button(card, "Edit").click()
    return shop, card


async def test_an_added_row_shows_the_defaults_that_will_run_and_an_emptied_field_takes_none(visit):
    shop, card = await paying(visit, {"name": "ann"})
    await button(card, "Add to Payees").click()
    row = group(card, "Payees 2")
    await row.get_by_label("Name").fill("bo")
    for label, text in {"Cents": "500", "Tip": "5", "Tags 1": "new"}.items():
        await expect(row.get_by_role("textbox", name=label)).to_have_value(text)

    await row.get_by_label("Cents").fill("")
    await press(card, "Approve as edited")
    await expect(card.get_by_role("alert")).to_have_text("Cents needs a value.")
    await row.get_by_label("Cents").fill("7")
    await row.get_by_label("Tip").fill("")
    assert await approved(shop, card) == [Payee(name="ann"), Payee(name="bo", cents=7, tip=None)]


async def test_a_mistyped_number_is_still_refused_after_its_field_is_drawn_again(visit):
    shop, card = await paying(visit, {"name": "ann", "reference": 1})
    reference = group(card, "Reference")
    await reference.get_by_role("textbox").fill("12x")
    for kind in ("Text", "Whole number"):
        await reference.get_by_label("Kind").select_option(kind)
    await press(card, "Approve as edited")
    await expect(card.get_by_role("alert")).to_contain_text("Reference must be a whole number")
    assert shop.effects == []


async def test_no_secret_is_stored_in_the_browser_and_one_that_was_left_alone_outlives_a_reload(visit):
    payees = [{"name": name, "pin": f"secret-{name}"} for name in ("ann", "bo", "cy")]
    shop, card = await paying(visit, *payees)
    await button(card, "Remove Payees 1").click()
    await expect(card.locator(".changes > dt")).to_have_text(["payees \u203a 1"])
    await expect(card.locator(".changes > dd > ins")).to_have_text(["removed"])
    await card.get_by_label("Pin").last.fill("secret-typed")
    await expect(card.locator(".changes")).to_contain_text("secret-typed")
    stored = await card.page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert "cy" in stored and "secret-" not in stored

    await card.page.reload()
    await expect(card.get_by_label("Pin").first).to_have_value("secret-bo")
    await press(card, "Approve as edited")
    await expect(card.get_by_role("alert")).to_have_text("Pin is not kept, so type it again.")
    await card.get_by_label("Pin").last.fill("secret-typed")
    paid = [(each.name, each.pin.get_secret_value()) for each in await approved(shop, card)]
    assert paid == [("bo", "secret-bo"), ("cy", "secret-typed")]


async def test_a_colleagues_edit_is_not_overlaid_with_one_that_was_kept(visit):
    shop, card = await paying(visit, {"name": "ann"}, approval=Staff(count=2))
    await card.get_by_label("Cents").fill("100")
    [asked] = (await shop.status()).approvals
    await shop.agent.approve("c", asked.id, by="kim", arguments={"payees": [{"name": "ann", "cents": 300}]})
    await card.page.reload()

    await expect(card).to_contain_text("1 of 2: kim")
    await press(card, "Approve and run")
    await expect(card.page.locator(".title .badge")).to_have_text("Done")
    assert shop.effects == [[Payee(name="ann", cents=300)]]
