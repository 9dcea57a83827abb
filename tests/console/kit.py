"""A shop behind real uvicorn, and real Chromium in front of it."""

import asyncio

from playwright.async_api import expect

from agentloop import Agent, Context, HandOff, Later, tool
from agentloop.cli.demo import TOOLS
from agentloop.cli.loader import load_file
from agentloop.cli.stand_ins import stand_in
from agentloop.service import Principal
from agentloop.testing import ScriptedModel
from tests.support.npm import node_modules

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 360, "height": 740}


async def by_cookie(request):
    name = request.cookies.get("user")
    return name and Principal(name, {"ann": [], "fay": ["operator", "finance"]}.get(name, ["operator"]))


class Shop:
    def __init__(self, script, **settings):
        self.effects, self.gate = [], asyncio.Event()

        @tool(effect="read")
        async def look_up(order: str) -> str:
            """Find an order."""
            return f"{order} was delivered"

        @tool(effect="read")
        async def escalate(why: str, say: str = "") -> str:
            """Ask for a person."""
            raise HandOff(why, say=say)

        @tool(effect="write", approval=True, describe=lambda to, cents: f"Pay {cents} to {to}")
        async def pay(to: str, cents: int) -> str:
            """Pay money out."""
            self.effects.append((to, cents))
            return "paid"

        @tool(effect="write", approval="owner", describe=lambda day: f"A visit on {day}")
        async def book(day: str) -> str:
            """Book a visit."""
            self.effects.append(day)
            return "booked"

        @tool(effect="write")
        async def ship(order: str) -> str:
            """Ship an order."""
            raise TimeoutError

        @tool(effect="write")
        async def pack() -> str:
            """Take a while."""
            self.effects.append("packing")
            await self.gate.wait()
            return "packed"

        @tool(effect="write")
        async def wire(ctx: Context, to: str) -> Later[str]:
            """Start a bank transfer."""
            ctx.progress(f"Calling the bank of {to}")
            await self.gate.wait()
            return Later()

        @tool(effect="read")
        async def how_many(question: str) -> Later[int]:
            """Ask the customer for a number."""
            return Later(ask_owner=True)

        @tool(effect="read")
        async def which(question: str) -> Later[str]:
            """Ask the customer for a word."""
            return Later(ask_owner=True)

        self.model = ScriptedModel(script)
        tools = [look_up, escalate, pay, book, ship, pack, wire, how_many, which]
        self.agent = Agent(self.model, tools=tools, store="memory://", **settings)

    async def ask(self, text="Help", conversation="c"):
        return await self.agent.run(text, conversation=conversation, owner="ann")

    async def status(self, conversation="c"):
        return await self.agent.status(conversation, by="test")


class OrderDesk(Shop):
    """That of `agentloop demo orders`."""

    def __init__(self, folder):
        desk = load_file(TOOLS / "order_desk.py")
        self.agent = desk.build(stand_in(), store="memory://", database=folder / "desk.db")

    async def ask(self, text="Refund the espresso machine.", conversation="c"):
        return await self.agent.run(text, conversation=conversation, owner="demo")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def press(within, name):
    """A new card's buttons are off for a moment, which the page's clock is moved past."""
    target = button(within, name)
    await target.wait_for()
    await target.page.clock.fast_forward(500)
    await target.click()


async def deny(within, reason="", note=""):
    await button(within, "Deny…").click()
    await within.get_by_label("Reason (the customer may be told this)").fill(reason)
    await within.get_by_role("textbox", name="Private note (only staff see it)").fill(note)
    await press(within, "Deny")


async def freeze(page):
    """The case that is opened next shows its state of now, and hears of no change."""
    is_frozen = False

    # One route takes every request, or a second could reach the server while the first was being answered.
    async def answer_until_frozen(route):
        nonlocal is_frozen
        if not is_frozen:
            case = await (await route.fetch(url=route.request.url.removesuffix("/events"))).text()
            is_frozen = True
            await route.fulfill(body=f"event: case\ndata: {case}\n\n", content_type="text/event-stream")

    await page.route("**/cases/*/events", answer_until_frozen)


async def open_case(page, case="c"):
    # A page that is still starting would open it twice: for its address, and again for the change of address.
    await page.locator("header.bar").wait_for(state="attached")
    await page.evaluate("name => location.hash = `#/cases/${name}`", case)
    await expect(page.locator(".case h1")).to_have_text(case)


async def poll(page):
    """Has the inbox look again now, as it does by itself every two seconds."""
    await expect(page.locator(".inbox .status")).not_to_be_empty()
    await page.clock.fast_forward(2000)


async def accessible(page):
    """axe-core finds nothing serious or critical on the page as it stands, in light or in dark."""
    await page.clock.resume()
    await page.evaluate((node_modules() / "axe-core/axe.min.js").read_text())
    for scheme in ("dark", "light"):
        await page.emulate_media(color_scheme=scheme)
        # Its own fetch of the style sheets is not the page's business.
        found = await page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")
        serious = [each for each in found["violations"] if each["impact"] in ("serious", "critical")]
        assert [
            (scheme, each["id"], node["html"], node["failureSummary"]) for each in serious for node in each["nodes"]
        ] == []
