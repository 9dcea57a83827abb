"""The HTTP client that the SDKs are given: httpx's interface, straight over aiohttp.

The SDK still makes each request and judges each response. What this leaves out is httpx's handling of cookies,
redirects and content encodings in between, which costs as much as the request itself and which no vendor needs.
"""

from collections.abc import AsyncIterator
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

KEEP_ALIVE = 30.0  # seconds; the SDKs' 5 would cost a handshake after every slow tool


def open_session(address: str, tls: SSLContext) -> aiohttp.ClientSession:
    """With no cap on connections. The proxy is looked up once, as aiohttp's `trust_env` does so for every request."""
    target, proxies = urlsplit(address), getproxies()
    proxy = None if proxy_bypass(target.netloc.rpartition("@")[2]) else proxies.get(target.scheme, proxies.get("all"))
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE, ssl=tls),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
    )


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
        if url.user:  # a gateway's own login, which aiohttp sends in that header
            request.headers.pop("authorization", None)
        answer = await self._session.request(
            request.method,
            url,
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
            data=request.extensions["content"],
            allow_redirects=False,  # the key must not follow one
            timeout=aiohttp.ClientTimeout(sock_connect=limits["connect"], sock_read=limits["read"]),
        )
        return _Response(answer, request)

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

    async def aread(self) -> bytes:
        self._content = await self._answer.read()
        return self._content

    async def aclose(self) -> None:
        self.is_closed = True
        self._answer.release()
