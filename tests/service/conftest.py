import asyncio
import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.service.kit import Desk
from tests.support.npm import node_modules


@pytest.fixture
async def open_desk():
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *script, **settings: Desk().open(stack, *script, **settings)


@pytest.fixture
def chat():
    return "c"


@pytest.fixture(params=["ag-ui", "ai", "ai-6"])
async def page(request, chat):
    """A real client, in Node. `await page(command, ...)` gives what it then shows."""
    node_modules()
    pipe, script = asyncio.subprocess.PIPE, Path(__file__).with_name("clients.js")
    node = await asyncio.create_subprocess_exec("node", script, request.param, "ann", chat, stdin=pipe, stdout=pipe)

    async def do(command, desk=None, may_warn=False, **options):
        url = {"url": str(desk.ann.http.base_url).rstrip("/")} if desk else {}
        node.stdin.write(json.dumps({"command": command, **url, **options}).encode() + b"\n")
        shown = json.loads(await asyncio.wait_for(node.stdout.readline(), 60))
        assert "SECRET" not in str(shown) and (may_warn or shown["error"] or not shown["warnings"])
        return SimpleNamespace(**{"standing": None} | shown)

    do.kind = request.param
    yield do
    node.kill()
    await node.wait()
