"""The process's SDK clients: one for each event loop and endpoint, closed without anyone having to ask."""

import asyncio
import atexit
import importlib
import os
import sys
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cache
from ssl import SSLContext
from typing import Any

from agentloop.providers.net.clouds import ANTHROPIC_VERSION
from agentloop.providers.net.endpoint import ANTHROPIC, Endpoint
from agentloop.providers.net.own_clients import claim

_MOST_CLIENTS = 256  # past this, idle ones are closed, so a key for each tenant is no leak
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")

_Key = tuple[asyncio.AbstractEventLoop, Endpoint]
_pool: dict[_Key, "_Shared"] = {}
_importing = threading.Lock()  # the SDKs share modules, which two threads must not import at once


class _Shared:
    def __init__(self, key: _Key) -> None:
        self.key = key
        self.loop, endpoint = key
        self.requests = 0
        self.client = self.loop.run_in_executor(None, _build, endpoint)
        self.keeper = self._keep()

    async def _keep(self) -> AsyncGenerator[None, None]:
        """A loop closes its suspended generators as it shuts down, which is the only notice it gives."""
        try:
            yield
        finally:
            self._leave_pool()
            if self.client.done() and not self.client.exception():  # else it has opened nothing
                await self.client.result().close()

    async def close(self) -> None:
        if self._leave_pool():
            await self.keeper.aclose()

    def _leave_pool(self) -> bool:
        return _pool.get(self.key) is self and _pool.pop(self.key, None) is self


class Loan:
    """Of the running loop's SDK client for an endpoint, which stays open for as long as it is lent."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._shared: _Shared | None = None

    async def client(self) -> Any:
        if self._endpoint.client is not None:
            return claim(self._endpoint.client)
        key = (asyncio.get_running_loop(), self._endpoint)
        known = _pool.get(key)
        self._shared = shared = known or _pool.setdefault(key, _Shared(key))
        shared.requests += 1
        if not known:
            await anext(shared.keeper)
            await _sweep(shared.loop)
        if not shared.client.done():
            await asyncio.wait([shared.client])  # unlike a bare await, this leaves it running if we are cancelled
        if shared.client.exception():
            await shared.close()
        return shared.client.result()

    def __enter__(self) -> "Loan":
        return self

    def __exit__(self, *_: object) -> None:
        if self._shared:
            self._shared.requests -= 1


async def release(endpoint: Endpoint) -> None:
    """Close the running loop's client for `endpoint`, unless a request is using it."""
    shared = _pool.get((asyncio.get_running_loop(), endpoint))
    if shared and not shared.requests:
        await shared.close()


def _build(endpoint: Endpoint) -> Any:
    with _importing:
        tls = _tls(*map(os.environ.get, _CA_VARIABLES))
        if endpoint.sdk.build:
            return endpoint.sdk.build(endpoint.key, endpoint.address, tls)
        sdk = importlib.import_module(endpoint.sdk.module)
        from agentloop.providers.net.http import DirectClient, RepeatingClient

        # The SDK adds the environment's headers whatever the address. Each is undone, and the endpoint's own follow.
        needed = {
            "authorization": f"Bearer {endpoint.key}",
            "content-type": "application/json",
            "anthropic-version": ANTHROPIC_VERSION if endpoint.sdk is ANTHROPIC else sdk.omit,
        }
        undone = {name: needed.get(name.lower(), sdk.omit) for name in endpoint.sdk.environment_headers()}
        http = DirectClient(endpoint.address, tls)
        client = getattr(sdk, endpoint.sdk.client)(
            api_key=endpoint.key,
            base_url=endpoint.address,
            max_retries=0,
            default_headers=undone | dict(endpoint.headers),
            http_client=http,
            timeout=sdk.DEFAULT_TIMEOUT,
        )
        return RepeatingClient(client, http)


@cache
def _tls(*_locations: str | None) -> SSLContext:
    """Loading the certificates is most of what a new client costs, so it is done once for each place that has them."""
    import httpx2

    return httpx2.create_ssl_context()


async def _sweep(loop: asyncio.AbstractEventLoop) -> None:
    for shared in list(_pool.values()):
        surplus = len(_pool) > _MOST_CLIENTS and shared.loop is loop and not shared.requests
        if surplus or shared.loop.is_closed():
            await shared.close()


@atexit.register
def _close_all() -> None:
    for shared in list(_pool.values()):
        with suppress(Exception):
            if shared.loop.is_closed():
                asyncio.run(shared.close())
            elif not shared.loop.is_running():
                shared.loop.run_until_complete(shared.close())
            elif not shared.requests:
                asyncio.run_coroutine_threadsafe(shared.close(), shared.loop).result(timeout=1)


def _disown() -> None:
    """In a forked child, leak the parent's clients: closing or collecting one would disturb the parent's sockets."""
    global _importing
    _importing = threading.Lock()
    if _pool:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_pool.values())))
        _pool.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
