"""examples/use_chat, built by its own script and used in Chromium."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.async_api import expect

from agentloop import Agent
from agentloop.testing import ScriptedModel, call
from examples.use_chat import server
from tests.console.kit import button
from tests.loop.test_files import PNG
from tests.support.npm import node_modules

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="session")]


@pytest.fixture
def built(tmp_path):
    copy = shutil.copytree(
        Path(server.__file__).parent, tmp_path / "site", ignore=shutil.ignore_patterns("node_modules")
    )
    os.symlink(node_modules(), copy / "node_modules")
    subprocess.run(["npm", "run", "build", "--silent"], cwd=copy, check=True, capture_output=True)
    return copy / "public"


async def test_a_refund_in_the_use_chat_example(visit, built, tmp_path):
    steps = [call("find_order", order="A1"), call("choose", question="Why?"), call("refund", order="A1", cents=4900)]
    model, store = (
        ScriptedModel([*steps, "<b>Refunded.</b>", call("call_staff", why="Asked")]),
        f"sqlite:///{tmp_path}/db",
    )
    url, page = await visit._open(server.create_site(model, store, built), {})
    await page.goto(url)

    await page.get_by_label("Message").fill("Refund A1")
    await page.get_by_label("Files").set_input_files({"name": "lamp.png", "mimeType": "image/png", "buffer": PNG})
    await button(page, "Send").click()
    await button(page, "damaged").click()
    await expect(page.get_by_text("Refund $49.00 for A1?")).to_be_visible()
    await page.reload()
    await button(page, "Yes").click()
    await expect(page.get_by_text("Refunded.")).to_be_visible()
    await page.get_by_label("Message").fill("A person, please")
    await button(page, "Send").click()
    await expect(page.get_by_role("status")).to_have_text("A member of staff will take it from here.")
    await Agent(model, store=store).reply(await page.evaluate("sessionStorage.chat"), "Sam here.", by="sam")

    await expect(page.locator("p:not([role])")).to_have_text(
        [
            "lamp.png",
            "You: Refund A1",
            "Order found: desk lamp",
            "Agent: <b>Refunded.</b>",
            "You: A person, please",
            "Staff: Sam here.",
        ]
    )
    assert [each["data"] for each in model.requests[-1].results[1:]] == ["damaged", "refunded"]
    assert await (await page.request.get(url + await page.get_by_role("link").get_attribute("href"))).body() == PNG
