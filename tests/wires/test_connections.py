import asyncio
import gc
import logging
import os
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.wires.stub import Heard, ask, failure_of, plain, spoken, sse


def open_sessions():
    return sum(type(each) is aiohttp.ClientSession and not each.closed for each in gc.get_objects())


def hold(stub, until):
    """Make the stub keep its answers back until `until` returns."""
    respond = stub.respond

    async def later(request):
        await until()
        return await respond(request)

    stub.respond = later


async def test_models_share_a_connection_until_it_is_closed(stub, wire):
    stub.answers(plain(wire))
    for name in ("one", "two"):
        await stub.model(wire, name).complete(ask())
    assert len(stub.peers) == 1
    await stub.model(wire).aclose()
    await stub.model(wire).complete(ask())
    assert len(stub.peers) == 2


async def test_later_requests_repeat_what_the_sdk_made_of_the_first_of_their_kind(stub, wire):
    stub.answers(plain(wire))
    models = [stub.model(wire, headers={"x-tenant": name}, base_url=f"{stub.url}/v?x=1") for name in "abab"]
    for model in models:
        await model.complete(ask())
    sent = [(request.path_qs, request.raw_headers) for request in stub.requests]
    assert sent[:2] == sent[2:]
    assert [request.headers["x-tenant"] for request in stub.requests] == [*"abab"]


@pytest.mark.parametrize("trouble", [401, 429, 308, "silence", "hang-up"])
async def test_a_later_request_fails_as_a_first_one_does(stub, wire, trouble):
    async def misbehave(request):
        if trouble == "hang-up":
            request.transport.abort()
        await asyncio.Event().wait()

    failures = []
    for _ in range(2):
        model = stub.model(wire, timeout=0.2 if trouble == "silence" else None)
        stub.answers({"error": {"message": "No."}}, trouble, headers={"Retry-After": "7", "Request-Id": "r1"})
        stub.respond = stub.respond if isinstance(trouble, int) else misbehave
        failure = await failure_of(model)
        failures.append((failure.fault, failure.retry_after, str(failure)))
        stub.answers(plain(wire))
        await model.complete(ask())
    assert failures[0] == failures[1]


async def test_the_sdks_debug_log_has_every_request(stub, wire, caplog):
    stub.answers(plain(wire))
    model = stub.model(wire)
    with caplog.at_level(logging.DEBUG, model.sdk.module):
        for _ in range(3):
            await model.complete(ask())
    assert caplog.text.count("Sending HTTP Request") == 3


async def test_there_is_no_cap_on_requests_in_flight(stub):
    stub.answers(plain("chat"))
    hold(stub, asyncio.Barrier(150).wait)
    async with asyncio.timeout(60):
        await asyncio.gather(*(stub.model("chat").complete(ask()) for _ in range(150)))
    assert len(stub.peers) == 150


async def test_closing_one_model_spares_anothers_request(stub, wire):
    stub.answers(plain(wire))
    hold(stub, stub.model(wire).aclose)
    assert (await stub.model(wire).complete(ask())).text == "Hi"


@pytest.mark.parametrize("when", ["before the headers", "in the stream"])
async def test_cancelling_hangs_up(stub, wire, when):
    waiting, hung_up = asyncio.Event(), asyncio.Event()

    async def hang(_):
        await asyncio.sleep(0.01)
        waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    stub.trickles([sse(*spoken(wire, "Hi")[0])], then=hang)
    if when == "before the headers":
        stub.respond = hang
    attempt = asyncio.create_task(stub.model(wire).complete(ask(listener=Heard())))
    await waiting.wait()
    attempt.cancel()
    await asyncio.wait_for(hung_up.wait(), 30)
    assert attempt.cancelled()


async def test_cancelling_the_first_request_spares_the_second(stub):
    stub.answers(plain("chat"))
    first, second = (asyncio.create_task(stub.model("chat").complete(ask())) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).text == "Hi"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_clients_of_ended_loops_do_not_pile_up(stub):
    def in_many_loops():
        for _ in range(3):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(model.complete(ask()))
            loop.close()
        asyncio.run(model.complete(ask()))
        gc.collect()

    stub.answers(plain("chat"))
    model, before = stub.model("chat"), open_sessions()
    await asyncio.to_thread(in_many_loops)
    assert len(stub.requests) == 4
    assert open_sessions() <= before


SCRIPT = """
import asyncio, os, sys, threading
from agentloop.core.model import Prefix, Request
from agentloop.core.turns import Text
from agentloop.providers import OpenAIChatModel

model = OpenAIChatModel("m", api_key="none", base_url=sys.argv[1])
assert not {"openai", "anthropic", "aiohttp", "httpx2"} & set(sys.modules)

async def ask(who):
    await model.complete(Request(Prefix(), [Text("user", who)], 100))

asyncio.run(ask("run"))

daemon = asyncio.new_event_loop()
threading.Thread(target=daemon.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(ask("parent"), daemon).result()
if os.fork() == 0:
    asyncio.run(ask("child"))
    sys.exit()
os.wait()
asyncio.run_coroutine_threadsafe(ask("parent"), daemon).result(30)

stopped, closed = asyncio.new_event_loop(), asyncio.new_event_loop()
stopped.run_until_complete(ask("stopped"))
closed.run_until_complete(ask("closed"))
closed.close()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_script_that_forks_and_never_closes_anything_prints_nothing(stub):
    stub.answers(plain("chat"))
    command = sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT, stub.url
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2], **pipes)
    assert ((await process.communicate())[0].decode(), process.returncode) == ("", 0)
    assert (len(stub.requests), len(stub.peers)) == (6, 5)  # only the parent's two requests share a connection
