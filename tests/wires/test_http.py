"""Servers and proxies that misbehave beneath HTTP's usual rules."""

import asyncio
import gzip
import json
import os
import socket
from contextlib import asynccontextmanager

import pytest

from agentloop import GeminiModel, OpenAIChatModel
from agentloop.core.model import Fault
from agentloop.core.turns import Text
from tests.wires.stub import EVERY_WIRE, KEY, ask, failure_of, plain


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)


@asynccontextmanager
async def answering(data):
    """The address of a server that sends `data` and hangs up. With None, it neither reads nor writes."""
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        if data is not None:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(data)
            writer.write_eof()

    async with await asyncio.start_server(serve, "127.0.0.1") as server, asyncio.timeout(60):
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            for writer in writers:
                writer.transport.abort()


@pytest.mark.parametrize(
    ("proxy", "answer", "fault", "words"),
    [
        ("http://me:hunter2@{}", b"HTTP/1.1 407 Who\r\n\r\n", Fault.UNAVAILABLE, "HTTP 407"),
        ("http://me:hunter2@{}", b"HTTP/1.1 502 Down\r\n\r\n", Fault.TRANSIENT, "HTTP 502"),
        ("http://me:hunter2@{}", b"junk\r\n\r\n", Fault.TRANSIENT, "[hidden]@127.0.0.1"),
        ("http://me:hunter2/@{}", b"", Fault.UNAVAILABLE, "percent-encoded"),
        ("socks5://me:hunter2@{}", b"", Fault.UNAVAILABLE, "For SOCKS"),
    ],
)
async def test_a_failure_at_a_proxy_is_free_and_holds_no_password(monkeypatch, proxy, answer, fault, words):
    async with answering(answer) as address:
        monkeypatch.setenv("HTTPS_PROXY", proxy.format(address))
        failure = await failure_of(OpenAIChatModel("m", api_key=KEY, base_url=f"https://{address}"))
    assert (failure.fault, failure.began) == (fault, False)
    assert words in str(failure) and "hunter2" not in str(failure)


@pytest.mark.parametrize(("kind", "timeout"), [(OpenAIChatModel, 0.2), (GeminiModel, None)])
async def test_a_silent_proxy_is_given_up_on(monkeypatch, kind, timeout):
    monkeypatch.setattr("agentloop.providers.net.http.CONNECT", 0.05)
    async with answering(None) as address:
        monkeypatch.setenv("HTTPS_PROXY", address)
        failure = await failure_of(kind("m", api_key=KEY, base_url=f"https://{address}", timeout=timeout))
    assert failure.fault is Fault.TRANSIENT
    assert timeout or not failure.began


async def test_a_server_that_stops_taking_the_body_counts_as_silent():
    async with answering(None) as address:
        model = OpenAIChatModel("m", api_key=KEY, base_url=f"http://{address}", timeout=0.1)
        failure = await failure_of(model, ask(Text("user", "x" * 20_000_000)))
    assert failure.fault is Fault.TRANSIENT


async def test_an_error_whose_body_is_cut_keeps_its_status_and_its_wait(stub, wire):
    async with answering(b"HTTP/1.1 429 Slow\r\nretry-after: 99\r\ncontent-length: 100\r\n\r\n{") as address:
        failure = await failure_of(stub.model(wire, base_url=f"http://{address}"))
    assert (failure.retry_after, failure.began) == (99, False)


async def test_a_compressed_reply_with_a_long_cookie_is_read(stub):
    headers = {"content-encoding": "gzip", "set-cookie": "a=" + "x" * 9000}
    stub.answers(gzip.compress(json.dumps(plain("chat")).encode()), headers=headers)
    assert (await stub.model("chat").complete(ask())).text == "Hi"


async def test_a_redirect_is_not_followed_and_names_the_fix(stub, wire):
    stub.answers("", 308, headers={"location": "/elsewhere"})
    assert "Correct the base URL" in str(await failure_of(stub.model(wire)))
    assert len(stub.requests) == 1


async def test_a_gateways_login_may_have_only_a_password(stub):
    stub.answers(plain("chat"))
    await stub.model("chat", base_url=stub.url.replace("//", "//:pw@")).complete(ask())
    assert stub.requests[0].headers["authorization"] == "Basic OnB3"


async def test_a_count_that_never_comes_is_given_up_on(stub, monkeypatch):
    monkeypatch.setattr("agentloop.providers.wires.base.COUNT_SECONDS", 0.05)
    stub.respond = lambda _: asyncio.Event().wait()
    assert await asyncio.wait_for(stub.model("anthropic").count_tokens(ask()), 60) is None


@pytest.mark.parametrize("wire", EVERY_WIRE)
async def test_a_connection_is_probed_while_it_is_silent(stub, monkeypatch, wire):
    connect, options = socket.socket.connect, []

    def noting(sock, address):
        options.append(sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        connect(sock, address)

    monkeypatch.setattr(socket.socket, "connect", noting)
    stub.answers(plain(wire))
    await stub.model(wire).complete(ask())
    assert options and all(options)
