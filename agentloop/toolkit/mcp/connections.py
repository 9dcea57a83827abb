"""Connections live on the background loop, so that any loop, or none, can use them."""

import asyncio
import contextvars
import logging
import math
import time
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.types import METHOD_NOT_FOUND, CallToolResult

from agentloop import background
from agentloop.threads import PerProcess
from agentloop.toolkit.mcp.addresses import Command, Url
from agentloop.toolkit.mcp.listing import Listed, Listing
from agentloop.toolkit.mcp.transports import Http, Stdio, connect_seconds, never_connected

PROBE_SECONDS = 5.0  # an idle server that is silent for this long has hung
GRACE_SECONDS = 10.0  # how long closing, or exiting, waits for calls in flight
OVERDUE_SECONDS = 600.0  # this long past its timeout, a write no longer excuses a silent server

_log = logging.getLogger("agentloop")


class NotSent(Exception):
    """The server has certainly not seen the call."""


class Connection:
    """One task, the owner, opens and closes it: the SDK's cancel scopes must end where they began."""

    def __init__(self, address: Command | Url, seconds: float) -> None:
        self.address = address
        self.tools: dict[str, Listed] = {}
        self.failure = ""  # why it never opened
        self.settled = asyncio.Event()  # it has opened, or never will
        self._client: Client | None = None
        self._calls: dict[object, float] = {}  # those in flight, and until when each may keep the server busy
        self._is_retired = False
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._owner = asyncio.create_task(self._own(seconds), context=contextvars.Context())
        _open.get().add(self)

    async def call(
        self, name: str, arguments: dict[str, Any], meta: Any, *, timeout: float, to_connect: float
    ) -> CallToolResult:
        """The caller keeps the `timeout`. Cancelling this makes the SDK tell the server to stop, wherever it is."""
        if self._client is None or self._is_retired:
            raise NotSent("The server can't be reached.")
        if name not in self.tools:
            raise NotSent("The server no longer has this tool.")
        task = asyncio.current_task()
        self._calls[task] = time.monotonic() + timeout + OVERDUE_SECONDS
        connect_seconds.set(to_connect)
        try:
            # Through the session, because the client's own `call_tool` resends after some answers.
            return await self._client.session.call_tool(name, arguments, meta=meta)
        except MCPError as error:
            if not never_connected(error):
                raise
        finally:
            del self._calls[task]
            if self._is_retired and not self._is_busy:
                self._scope.cancel()
        raise NotSent("The server can't be reached.")

    @property
    def _is_busy(self) -> bool:
        return max(self._calls.values(), default=0) > time.monotonic()

    async def answers(self) -> bool:
        """Whether the server is there. One that is busy with calls may be silent for as long as they last."""
        while self._client and not self._is_retired:
            try:
                async with asyncio.timeout(PROBE_SECONDS):
                    await _probe(self._client)
                return True
            except Exception as error:
                if not (isinstance(error, TimeoutError) and self._is_busy):
                    break
        return False

    async def retire(self) -> None:
        """Close now, or else when the last call in flight ends."""
        self._is_retired = True
        if not self._is_busy:
            await self.close()

    async def close(self) -> None:
        self._is_retired = True
        if self._is_busy:
            await asyncio.wait([self._owner], timeout=GRACE_SECONDS)
        self._scope.cancel()
        await asyncio.wait([self._owner])

    async def _own(self, seconds: float) -> None:
        transport = Stdio(self.address) if isinstance(self.address, Command) else Http(self.address)
        listing = Listing()
        try:
            with self._scope:
                # A result that misses its output schema is still the answer of a call that ran.
                async with Client(transport.streams(), middleware=[listing], validate_tool_results=False) as client:
                    self.tools = await listing.fetch(client)
                    self._client, self._scope.deadline = client, math.inf
                    self.settled.set()
                    await anyio.sleep_forever()
            raise TimeoutError(f"It was not ready within {seconds:g} s (connect_timeout=)")
        except Exception as error:
            if not self.settled.is_set():
                self.failure = transport.explain(error)
                _log.warning("event='mcp_connect_failed' server=%r why=%r", self.address.label, self.failure)
        finally:
            self._client = None
            self.settled.set()
            _open.get().discard(self)


class Link:
    """The way to one server: a connection, replaced whenever it stops answering."""

    def __init__(self, address: Command | Url, seconds: float) -> None:
        self._address, self._seconds = address, seconds
        self._current: Connection | None = None
        self._check: asyncio.Task[Connection] | None = None

    async def connection(self) -> Connection:
        """One that has just answered, or just failed to open. Callers that arrive together share the check."""
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._checked())
        return await asyncio.shield(self._check)

    async def close(self) -> None:
        await _close([each for each in _open.get() if each.address is self._address])

    async def _checked(self) -> Connection:
        if self._current:
            if await self._current.answers():
                return self._current
            await self._current.retire()  # first, as the old process may hold a port or a lock
        self._current = Connection(self._address, self._seconds)
        await self._current.settled.wait()
        return self._current


async def _probe(client: Client) -> None:
    if client.session.discover_result:  # this version of the protocol has no ping
        await client.session.send_discover(client.protocol_version)
        return
    try:
        await client.session.send_ping()
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise


async def _close(connections: list[Connection]) -> None:
    await asyncio.gather(*(each.close() for each in connections))


_open: PerProcess[set[Connection]] = PerProcess(set)
background.at_exit(lambda: _close(list(_open.get())))
