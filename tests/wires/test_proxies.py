"""Proxies and private certificate authorities, from the environment."""

import asyncio
import os
import ssl
import subprocess

import pytest

from agentloop.core.model import Fault
from tests.wires.stub import Stub, ask, failure_of, plain


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ca")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@pytest.fixture
async def secure(certificate, monkeypatch):
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    async with Stub(tls) as stub:
        yield stub


@pytest.fixture
async def tunnels(secure, certificate, monkeypatch):
    """What a proxy was asked for. It leads only to the secure stub."""
    asked = []

    async def relay(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.url.rpartition(":")[2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(serve, "127.0.0.1") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        yield asked


async def test_a_private_authority_is_trusted_only_when_it_is_named(secure, certificate, monkeypatch):
    secure.answers(plain("chat"))
    model = secure.model("chat")
    assert (await failure_of(model)).fault is Fault.UNAVAILABLE
    await model.aclose()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (await model.complete(ask())).text == "Hi"


@pytest.mark.filterwarnings("ignore:.*(BasicAuth|proxy_auth).*:DeprecationWarning")  # in the SDKs' transport
@pytest.mark.parametrize("wire", ["anthropic", "chat"])
async def test_requests_go_through_the_proxy_unless_the_host_is_exempt(secure, tunnels, monkeypatch, wire):
    secure.answers(plain(wire))
    model = secure.model(wire)
    for exempt in ("", "127.0.0.1"):
        monkeypatch.setenv("NO_PROXY", exempt)
        assert (await model.complete(ask())).text == "Hi"
        await model.aclose()
    [tunnel] = tunnels
    assert tunnel.startswith(f"CONNECT {secure.url.removeprefix('https://')} ")
    assert "Basic bWU6cHc=" in tunnel
