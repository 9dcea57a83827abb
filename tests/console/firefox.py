"""A stock Firefox, over WebDriver BiDi. Playwright sends commands that the extended support release does not know."""

import asyncio
import contextlib
import itertools
import json
import shutil

import aiohttp
import pytest

PATIENCE = 30  # seconds
QUIET = {  # or it would call home
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "app.normandy.enabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
CONTROL = "\ue009"
FIND = """(selector, text) => {
    const isReady = (node) => node.checkVisibility() && node.ariaDisabled !== "true" && node.textContent.includes(text);
    const found = [...document.querySelectorAll(selector)].find(isReady);
    found?.scrollIntoView({block: "nearest"});
    return found;
}"""


class Tab:
    def __init__(self, socket):
        self.socket, self.ids, self.complaints, self.context = socket, itertools.count(), [], None

    async def send(self, method, **params):
        await self.socket.send_json({"id": (sent := next(self.ids)), "method": method, "params": params})
        while (answer := await self.socket.receive_json(timeout=PATIENCE)).get("id") != sent:
            self.complaints.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    async def goto(self, url):
        await self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    async def reload(self):
        await self.send("browsingContext.reload", context=self.context, wait="complete")

    async def see(self, selector, text=""):
        """Waits for such an element to be visible and enabled."""
        arguments = [{"type": "string", "value": each} for each in (selector, text)]
        call = {"functionDeclaration": FIND, "arguments": arguments, "target": {"context": self.context}}
        for _ in range(PATIENCE * 10):
            if shared := (await self.send("script.callFunction", **call, awaitPromise=False))["result"].get("sharedId"):
                return {"sharedId": shared}
            await asyncio.sleep(0.1)
        raise AssertionError(f"There is no {selector} with {text!r}. {self.complaints}")

    async def click(self, selector, text=""):
        await self.see(selector, text)
        await asyncio.sleep(0.6)  # for what has only just come, and turns the buttons off again
        origin = {"type": "element", "element": await self.see(selector, text)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        await self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    async def fill(self, selector, text):
        await self.click(selector)
        keys = [("keyDown", CONTROL), ("keyDown", "a"), ("keyUp", "a"), ("keyUp", CONTROL)]
        keys += [(kind, char) for char in text for kind in ("keyDown", "keyUp")]
        await self._act("key", [{"type": kind, "value": value} for kind, value in keys])

    async def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self.send("input.performActions", context=self.context, actions=[source])


@contextlib.asynccontextmanager
async def firefox(profile, viewport):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH. On Debian: apt-get install firefox-esr")
    profile.mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in QUIET.items()))
    options = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    process = await asyncio.create_subprocess_exec(program, *options, stderr=asyncio.subprocess.PIPE)
    try:
        async with asyncio.timeout(PATIENCE * 2):
            await process.stderr.readuntil(b"WebDriver BiDi listening on ")
            url = (await process.stderr.readline()).decode().strip()
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{url}/session") as socket:
            tab = Tab(socket)
            await tab.send("session.new", capabilities={})
            tab.context = (await tab.send("browsingContext.create", type="tab"))["context"]
            await tab.send("browsingContext.setViewport", context=tab.context, viewport=viewport)
            await tab.send("session.subscribe", events=["log.entryAdded"], contexts=[tab.context])
            yield tab
    finally:
        process.terminate()
        await process.communicate()
