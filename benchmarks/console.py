"""How long staff wait for the console in Chromium, on a short case and a long one. It prints Markdown.

The agent is that of `benchmarks.replay`, whose model takes no time, and its store is in memory.
"""

import argparse
import asyncio
import os
import shutil
import time
from statistics import median

from playwright.async_api import Page, async_playwright

from agentloop import Agent
from agentloop.service import Principal, create_app
from benchmarks.replay import agent
from tests.console.kit import FLAGS, WIDE
from tests.service.kit import serving

PAINTED = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


async def until_shown(page: Page, messages: int, began: float) -> float:
    await page.wait_for_selector(f".talk ol > li:nth-child({messages})", state="attached")
    await page.evaluate(PAINTED)
    return 1000 * (time.perf_counter() - began)


async def measure(desk: Agent, page: Page, url: str, name: str, turns: int) -> tuple[float, float]:
    for _ in range(turns):
        asked = await desk.run("Refund my kettle.", conversation=name, owner="ann")
        await desk.approve(name, asked.approvals[0].id, by="sam")
    await page.goto("about:blank")
    began = time.perf_counter()
    await page.goto(f"{url}/console/#/cases/{name}")
    opening = await until_shown(page, 2 * turns, began)
    began = time.perf_counter()
    await desk.reply(name, "It is on its way.", by="kim")
    return opening, await until_shown(page, 2 * turns + 1, began)


async def operator(_: object) -> Principal:
    return Principal("sam", ["operator"])


async def main(sizes: list[int], tries: int) -> None:
    os.environ["AGENTLOOP_STORE"] = "memory://"
    desk = agent()
    print("| turns in the case | ms to load the page on it | ms to show a colleague's reply |\n| --- | --- | --- |")
    async with serving(create_app(desk, authenticate=operator)) as http, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page, url = await browser.new_page(viewport=WIDE), f"http://127.0.0.1:{http.base_url.port}"
        for turns in sizes:
            times = [await measure(desk, page, url, f"c-{turns}-{number}", turns) for number in range(tries)]
            print(f"| {turns} | {' | '.join(f'{median(each):,.0f}' for each in zip(*times, strict=True))} |")
        await browser.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", nargs="+", type=int, default=[5, 50, 500])
    parser.add_argument("--tries", type=int, default=3)
    options = parser.parse_args()
    asyncio.run(main(options.turns, options.tries))
