import contextlib
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from agentloop.cli.web import Parts, local_app
from agentloop.service import create_app
from tests.console.kit import FLAGS, WIDE, by_cookie
from tests.service.kit import serving

PATIENCE = 20_000  # milliseconds; only a test that is failing waits so long


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH. On Debian: apt-get install chromium")
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=FLAGS)


class Visits:
    """Any error, warning or policy violation in a page fails the test, except the HTTP statuses in `refusals`."""

    def __init__(self, browser, stack):
        self.browser, self.stack, self.complaints, self.refusals = browser, stack, [], []
        self.failures = False  # whether requests are cut off on purpose

    async def mounted(self, shop, case="c", *, user="sam", beside=None, authenticate=by_cookie, **looks):
        """The console under a prefix, in an app that has its own sign-in. `beside` is another tenant's shop."""
        service = create_app([beside.agent, shop.agent] if beside else shop.agent, authenticate=authenticate)
        url, page = await self._open(Starlette(routes=[Mount("/a/desk", service)], lifespan=service.lifespan), looks)
        await page.context.add_cookies([{"name": "user", "value": user, "url": url}])
        await page.goto(f"{url}/a/desk/console" + (f"#/cases/{case}" if case else ""))
        return page

    async def local(self, shop, owner="ann"):
        """As `agentloop serve --chat` has it."""
        parts = Parts("sam", owner)
        url, page = await self._open(local_app(shop.agent, parts, tips=["Pay me back"]), {})
        await page.goto(f"{url}/console/#token={parts.token}")
        return page

    async def _open(self, app, looks):
        http = await self.stack.enter_async_context(serving(app))
        page = await self.browser.new_page(**{"viewport": WIDE, "locale": "en-US"} | looks)
        self.stack.push_async_callback(page.close)
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        await page.clock.install()
        return f"http://127.0.0.1:{http.base_url.port}", page


@pytest_asyncio.fixture(loop_scope="session")
async def visit(browser):
    async with contextlib.AsyncExitStack() as stack:
        yield (visits := Visits(browser, stack))
    expected = tuple(f"Failed to load resource: the server responded with a status of {n}" for n in visits.refusals)
    expected += ("Failed to load resource: net::ERR_FAILED",) * visits.failures
    assert [each for each in visits.complaints if not each.startswith(expected)] == []
