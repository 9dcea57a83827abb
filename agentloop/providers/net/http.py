"""The HTTP client that the SDKs are given: httpx's interface, straight over aiohttp.

The SDK still makes each request and judges each response. What this leaves out is httpx's handling of cookies,
redirects and content encodings in between, which costs as much as the request itself and which no vendor needs.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import closing, suppress
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from agentloop.core.errors import ConfigError
from agentloop.providers.net.endpoint import NO_KEY

T = TypeVar("T")

KEEP_ALIVE = 30.0  # seconds; the SDKs' 5 would cost a handshake after every slow tool
CONNECT = 5.0  # seconds, where the SDK sets no limit of its own
_LONGEST_HEADER = 65_536  # bytes; a gateway's cookie can pass aiohttp's 8,190
_LONGEST_ERROR = 1_000_000  # bytes
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}  # as Anthropic's SDK has
_NO_BEARER = f"Bearer {NO_KEY}".encode()


def open_session(address: str, tls: SSLContext) -> aiohttp.ClientSession:
    """With no cap on connections. The proxy is looked up once, as aiohttp's `trust_env` does so for every request."""
    return aiohttp.ClientSession(
        proxy=_proxy_for(address),
        connector=_Connector(limit=0, keepalive_timeout=KEEP_ALIVE, ssl=tls, socket_factory=_probing_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=_LONGEST_HEADER,
    )


async def read_error(answer: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as is of use. If it is cut, the status and `retry-after` still say what to do."""
    body = bytearray()
    with suppress(aiohttp.ClientError), closing(answer):
        while len(body) < _LONGEST_ERROR and (chunk := await answer.content.readany()):
            body += chunk
    return bytes(body)


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Running out is reported as httpx would. Any other timeout, such as that for connecting, stays what it is."""
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise httpx2.ReadTimeout("The server was silent.") from None
        raise


def _probing_socket(address: Any) -> socket.socket:
    """A NAT or a load balancer drops a connection that is silent, as it is while a long reply is written."""
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _PROBES.items():
        with suppress(AttributeError, OSError):  # each system has only some of them
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened


def _proxy_for(address: str) -> URL | None:
    target, proxies = urlsplit(address), getproxies()
    proxy = proxies.get(target.scheme, proxies.get("all"))
    if not proxy or proxy_bypass(target.netloc):
        return None
    with suppress(ValueError):  # whose message could hold the password
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError(
        f"The proxy in {target.scheme.upper()}_PROXY or ALL_PROXY must look like http://host:port, with any special "
        "characters of a password percent-encoded. For SOCKS, pass your own client=."
    )


class _Connector(aiohttp.TCPConnector):
    async def connect(self, req: Any, traces: Any, timeout: aiohttp.ClientTimeout) -> Any:
        """The limit covers the name lookup, a proxy's tunnel and the handshake. Google's SDK sets none."""
        return await super().connect(req, traces, aiohttp.ClientTimeout(connect=timeout.connect or CONNECT))


class DirectClient(httpx2.AsyncClient):
    def __init__(self, address: str, tls: SSLContext) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._address, self._tls = address, tls
        self._session: aiohttp.ClientSession | None = None

    def build_request(self, method: str, url: Any, **parts: Any) -> httpx2.Request:
        """Given a stream, httpx adds no headers of its own. aiohttp does that."""
        extensions = {"timeout": httpx2.Timeout(parts["timeout"]).as_dict(), "content": parts["content"]}
        stream = httpx2.ByteStream(parts["content"])
        return httpx2.Request(method, url, headers=parts["headers"], stream=stream, extensions=extensions)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        self._session = self._session or open_session(self._address, self._tls)
        limits = request.extensions["timeout"]
        url = URL(str(request.url), encoded=True)
        if url.user or url.password:  # a gateway's own login, which aiohttp sends in that header
            request.headers.pop("authorization", None)
        asking = self._session.request(
            request.method,
            url,
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw if value != _NO_BEARER],
            data=request.extensions["content"],
            allow_redirects=False,  # the key must not follow one
            timeout=aiohttp.ClientTimeout(connect=limits["connect"], sock_read=limits["read"]),
        )
        # aiohttp's limit on reading starts once the body is sent, which is never if the server stops taking it.
        answer = await within(limits["connect"] + limits["read"], asking)
        if 200 <= answer.status < 300:
            return _Response(answer, request)
        headers = [pair for pair in answer.raw_headers if pair[0].lower() != b"content-encoding"]  # aiohttp decodes
        return httpx2.Response(answer.status, headers=headers, content=await read_error(answer), request=request)

    async def aclose(self) -> None:
        await super().aclose()
        if self._session:
            await self._session.close()


class _Response(httpx2.Response):
    def __init__(self, answer: aiohttp.ClientResponse, request: httpx2.Request) -> None:
        super().__init__(answer.status, headers=answer.raw_headers, stream=httpx2.AsyncByteStream(), request=request)
        self._answer = answer

    def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:  # type: ignore[override]
        return self._answer.content.iter_any()

    async def aclose(self) -> None:
        self.is_closed = True
        self._answer.release()
