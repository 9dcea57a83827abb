"""Plain uvicorn in a process of its own."""

import asyncio
import os
import signal
import time

import aiohttp
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from agentloop import Agent, tool
from agentloop.service import create_app
from agentloop.testing import ScriptedModel, call, hang
from tests.service.kit import EVENTS, Caller, by_name, client, listener, next_of, parse, server_for, url_of
from tests.support.processes import FORK, Child, until

CONVERSATIONS = 1000 if os.environ.get("CI") else 50


async def serve(agent, sock, mounted=False):
    app = create_app(agent, authenticate=by_name)
    await server_for(Starlette(routes=[Mount("/desk", app)]) if mounted else app).serve([sock])


@pytest.mark.parametrize("mounted", [False, True], ids=["alone", "mounted with no lifespan"])
async def test_sigterm_lets_a_write_finish_and_leaves_the_rest_to_the_next_service(open_desk, tmp_path, mounted):
    store, ledger, may_finish = f"sqlite:///{tmp_path}/runs.db", tmp_path / "ledger", FORK.Event()

    @tool(effect="write")
    def pay() -> str:
        """Pay."""
        ledger.write_text("begun")
        may_finish.wait(60)
        with ledger.open("a") as file:
            file.write(", paid")
        return "paid"

    model = ScriptedModel(lambda request: call("pay") if request.texts == ["Pay"] else hang("Let me"))
    with listener() as sock, Child(serve, Agent(model, tools=[pay], store=store), sock, mounted) as child:
        async with client(url_of(sock) + "/desk" * mounted) as http:
            ann = Caller(http, "ann")
            async with ann.listen("/conversations/paying/messages", text="Pay"):
                await until(ledger.exists)  # and then its client leaves
            async with (
                ann.listen("/conversations/thinking/messages", text="Think") as thinking,
                ann.listen("/conversations/paying/events") as following,
            ):
                os.kill(child.process.pid, signal.SIGTERM)
                assert (await next_of(thinking, "error"))["error"] == "restarting"
                assert (await ann.say()).status_code == 503
                may_finish.set()
                assert (await next_of(following, "error"))["error"] == "restarting"
            await until(lambda: not child.process.is_alive())
        assert child.process.exitcode == -signal.SIGTERM

    desk = await open_desk(lambda request: "Carried on.", tools=[pay], store=store)
    for name in ("paying", "thinking"):
        async with desk.ann.listen(f"/conversations/{name}/events") as events:
            assert (await next_of(events, "standing", state="done"))["output"] == "Carried on."
    assert ledger.read_text() == "begun, paid"
    assert [request.results for request in desk.model.requests if request.calls] == [[{"status": "ok", "data": "paid"}]]


@pytest.mark.parametrize("principals", [1, CONVERSATIONS])
async def test_many_streamed_conversations_at_once_all_finish(tmp_path, principals):
    arrived, everyone = [], asyncio.Event()

    @tool(effect="read")
    async def meet() -> str:
        """Returns only once every conversation is open."""
        arrived.append(1)
        if len(arrived) == CONVERSATIONS:
            everyone.set()
        await everyone.wait()
        return "all here"

    def answer(text):
        return f"This is the answer to {text}. " * 8

    async def converse(session, number):
        headers, text = EVENTS | {"x-user": f"user-{number % principals}"}, f"message {number}"
        async with session.post(f"/conversations/{number}/messages", json={"text": text}, headers=headers) as response:
            events = parse(await response.text())
        assert "".join(data["text"] for name, data in events if name == "text_delta") == answer(text)
        assert events[-1][1]["output"] == answer(text)

    model = ScriptedModel(lambda request: answer(request.texts[0]) if request.results else call("meet"))
    agent = Agent(model, tools=[meet], store=f"sqlite:///{tmp_path}/runs.db")
    with listener() as sock, Child(serve, agent, sock):
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=120)
        async with aiohttp.ClientSession(url_of(sock), connector=connector, timeout=timeout) as session:
            began = time.monotonic()
            await asyncio.gather(*(converse(session, number) for number in range(CONVERSATIONS)))
    print(f"{CONVERSATIONS} conversations of {principals} principals: {time.monotonic() - began:.1f} s")
