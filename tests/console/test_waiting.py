from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from agentloop import Agent
from agentloop.testing import ScriptedModel, call
from tests.console.kit import Shop, button

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.slow]
MARKUP = "<img src=x>"


async def test_a_question_a_transfer_a_wait_events_and_a_handoffs_words(visit):
    tools = (shop := Shop([])).agent.setup.tools.values()
    script = [call("how_many", question="How many?"), call("wire", to=MARKUP), call("escalate", why="Odd", say=MARKUP)]
    billing = Agent(ScriptedModel(script), name="billing", tools=tools)
    triage = ScriptedModel([call("which", question=MARKUP), call("transfer_to_billing")])
    shop.agent = shop.agent.derive(model=triage, transfers=[billing])
    page = await visit.local(shop)
    chat, case = page.locator(".chat"), page.locator(".case")

    await button(chat, "Pay me back").click()
    await chat.get_by_role("link", name="Open case").click()
    conversation = page.url.rpartition("/")[2]
    await expect(case.get_by_label("Waiting for the customer to answer")).to_contain_text(MARKUP)
    await expect(case.locator(".title .badge")).to_have_text("Customer to answer")
    await chat.get_by_label("Your answer").fill("12")
    await button(chat, "Answer").click()

    await expect(case.locator(".about")).to_contain_text("With agent billing")
    question = chat.locator(".card", has_text="How many?")
    await question.get_by_label("Your answer").fill("3")
    await button(question, "Answer").click()

    await expect(chat.get_by_role("status")).to_have_text(f"Calling the bank of {MARKUP}")
    shop.gate.set()
    await expect(chat.get_by_role("status")).to_contain_text("Waiting for a result")
    await expect(case.locator(".state.current")).to_have_attribute("data-state", "waiting")
    await shop.agent.wake(conversation, f"Late {MARKUP}", source="carrier")
    await shop.agent.wake(conversation, "Remind them", at=datetime(2999, 1, 1, tzinfo=UTC))
    await expect(case.get_by_label("An event that the agent has not seen yet")).to_contain_text(f"Late {MARKUP}")
    await expect(case.get_by_label("An event for later")).to_contain_text("2999")
    await expect(case.get_by_label("Waiting for a result from outside")).to_contain_text("wire")

    [wait] = (await shop.status(conversation)).waits
    await shop.agent.complete(conversation, wait.call, result="T-1", source="bank")
    await expect(chat.locator(".bubble")).to_have_text(["Pay me back", MARKUP])
    await expect(case.get_by_label("Briefing")).to_contain_text(f"Customer was told{MARKUP}")
    for words in ("Transferred to billing", "Event from carrier", "Result from bank · wire", "Result from ann · which"):
        await expect(case.locator(".timeline")).to_contain_text(words)
    await expect(page.locator(".panes img")).to_have_count(0)
    assert triage.requests[1].results[0]["data"] == "12"
