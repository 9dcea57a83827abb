"""The HTTP client that the SDKs are given: httpx's interface, straight over aiohttp.

It leaves out httpx's handling of cookies, redirects and content encodings, which costs as much as the request itself
and which no vendor needs.
"""

import asyncio
import logging
import math
import socket
from collections.abc import Awaitable, Hashable
from contextlib import closing, suppress
from ssl import SSLContext
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from agentloop.core.errors import ConfigError
from agentloop.providers.net.endpoint import NO_KEY
from agentloop.providers.net.failures import VendorError

T = TypeVar("T")

KEEP_ALIVE = 30.0  # seconds; the SDKs' 5 would cost a handshake after every slow tool
CONNECT = 5.0  # seconds, where the SDK sets no limit of its own
_LONGEST_HEADER = 65_536  # bytes; a gateway's cookie can pass aiohttp's 8,190
_LONGEST_ERROR = 1_000_000  # bytes
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}  # as Anthropic's SDK has
_NO_BEARER = f"Bearer {NO_KEY}".encode()
_FOR_STATISTICS = tuple(  # the SDKs describe the machine and themselves, which no server needs
    b"x-stainless-" + name
    for name in (b"lang", b"package-version", b"os", b"arch", b"runtime", b"async", b"retry-count")
)
_BUFFERED = 60_000  # bytes that are taken for sending at once, whatever the server does
_MOST_ROUTES = 256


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
    def connect(self, req: Any, traces: Any, timeout: aiohttp.ClientTimeout) -> Any:
        """The limit covers the name lookup, a proxy's tunnel and the handshake. Google's SDK sets none."""
        return super().connect(req, traces, timeout if timeout.connect else aiohttp.ClientTimeout(connect=CONNECT))


class _Route(NamedTuple):
    """All of a request but its body."""

    url: URL
    headers: list[tuple[str, str]]
    timeout: aiohttp.ClientTimeout
    only_to_connect: aiohttp.ClientTimeout
    patience: float  # seconds until the answer's headers

    @classmethod
    def of(cls, request: httpx2.Request) -> "_Route":
        url, limits = URL(str(request.url), encoded=True), request.extensions["timeout"]
        if url.user or url.password:  # a gateway's own login, which aiohttp sends in that header
            request.headers.pop("authorization", None)
        headers = [
            (name.decode(), value.decode())
            for name, value in request.headers.raw
            if value != _NO_BEARER and not name.lower().startswith(_FOR_STATISTICS)
        ]
        timeout = aiohttp.ClientTimeout(connect=limits["connect"], sock_read=limits["read"])
        only_to_connect = aiohttp.ClientTimeout(connect=limits["connect"])
        return cls(url, headers, timeout, only_to_connect, limits["connect"] + limits["read"])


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
        route = _Route.of(request)
        answer = await self.deliver(route, request.extensions["content"])
        headers = [pair for pair in answer.raw_headers if pair[0].lower() != b"content-encoding"]  # aiohttp decodes
        content = b"" if 200 <= answer.status < 300 else await read_error(answer)
        extensions = {"route": route, "answer": answer}
        return httpx2.Response(answer.status, headers=headers, content=content, request=request, extensions=extensions)

    def deliver(self, route: _Route, content: bytes, seconds: float = math.inf) -> Awaitable[aiohttp.ClientResponse]:
        """A caller who gives up after `seconds` needs no timer for a longer silence, which every read would reset."""
        self._session = self._session or open_session(self._address, self._tls)
        timeout = route.only_to_connect if seconds < (route.timeout.sock_read or 0) else route.timeout
        # The key must not follow a redirect.
        asking = self._session.post(
            route.url, headers=route.headers, data=content, allow_redirects=False, timeout=timeout
        )
        # aiohttp's limit on reading starts once the body is sent, which is never if the server stops taking it.
        return within(route.patience, asking) if timeout.sock_read and len(content) >= _BUFFERED else asking

    async def aclose(self) -> None:
        await super().aclose()
        if self._session:
            await self._session.close()


class RepeatingClient:
    """Stands for an SDK's client whose key is fixed, so that its requests differ only in their bodies.

    The SDK makes the first request of each kind. The rest repeat its URL, headers and timeouts, which saves a fifth of
    a step's CPU. While the SDK's debug log is on, it makes them all.
    """

    def __init__(self, sdk: Any, http: DirectClient) -> None:
        self.close = sdk.close
        self._sdk, self._http = sdk, http
        self._log = logging.getLogger(type(sdk).__module__.partition(".")[0])
        self._routes: dict[Hashable, _Route] = {}

    async def post(
        self, url: str, *, options: dict[str, Any], content: bytes, seconds: float, **rest: Any
    ) -> "_Response":
        kind = url, options.get("timeout"), *options["headers"].items()
        if (route := self._routes.get(kind)) and not self._log.isEnabledFor(logging.DEBUG):
            answer = await self._http.deliver(route, content, seconds)
            if not 200 <= answer.status < 300:
                raise VendorError.of_response(answer.status, await read_error(answer), answer.headers)
            return _Response(answer)
        made = (await self._sdk.post(url, options=options, content=content, **rest)).extensions
        if len(self._routes) >= _MOST_ROUTES:  # a service may give each request a header of its own
            self._routes.clear()
        self._routes[kind] = made["route"]
        return _Response(made["answer"])


class _Response:
    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        self.headers, self.aiter_bytes, self._answer = answer.headers, answer.content.iter_any, answer

    async def aclose(self) -> None:
        self._answer.release()
