"""The SDK's two transports. Each keeps the clue that best explains a failure to connect."""

import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentloop.hosts import read_pipe
from agentloop.toolkit.mcp.addresses import Command, Url, hidden

LARGEST_EVENT = 64 * 2**20  # the SDK's own limit would refuse a screenshot
STDERR_LINES = 5
POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=100)  # no call waits behind another

# How long the calling task's requests may take to open a socket. The SDK carries a task's context to its requests.
connect_seconds: ContextVar[float | None] = ContextVar("agentloop_mcp_connect_seconds", default=None)

# The SDK's loggers have no handler, so Python would print their warnings.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Stdio:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._last_words: deque[str] = deque(maxlen=STDERR_LINES)

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        program, *arguments = self._command.words
        parameters = StdioServerParameters(
            command=program, args=arguments, env=self._command.env, cwd=self._command.cwd
        )
        reading, writing = os.pipe()
        threading.Thread(target=self._listen, args=[reading], name="agentloop-mcp-stderr", daemon=True).start()
        with open(writing, "w") as stderr:
            async with stdio_client(parameters, stderr) as streams:
                yield streams

    def explain(self, error: BaseException) -> str:
        if isinstance(error, FileNotFoundError):
            return "There is no such command. Install it, or give its full path, with each argument as its own item."
        said = "".join(self._last_words.copy()).strip()
        text = _describe(error) + (f" Its stderr ended with:\n{said}" if said else "")
        arguments = [word.rpartition("=")[2] for word in self._command.words[1:]]
        return hidden(text, [*self._command.secrets, *arguments])

    def _listen(self, descriptor: int) -> None:
        with read_pipe(descriptor) as stderr:
            for line in iter(lambda: stderr.readline(2**16), ""):
                self._last_words.append(line)


class Http:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._status = 0

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        hooks: Any = {"request": [_limit_connecting], "response": [self._note]}
        # Every other wait has a deadline further up. Without `keep_open`, one failed call would end all the others.
        async with (
            httpx2.AsyncClient(headers=self._url.headers, timeout=None, limits=POOL, event_hooks=hooks) as http,
            streamable_http_client(
                self._url.url, http_client=http, max_sse_event_size=LARGEST_EVENT, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def explain(self, error: BaseException) -> str:
        if self._status in (401, 403):
            return f"It answered HTTP {self._status}. Check the credentials in headers=."
        why = f"It answered HTTP {self._status}." if self._status >= 400 else _describe(error)
        return hidden(f"{why} Check the URL, and that a streamable HTTP server is running there.", self._url.secrets)

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code


def never_connected(error: BaseException) -> bool:
    """Whether a request failed before it had a socket. A GET is the SDK's attempt to resume one that was sent."""
    cause = error.__cause__
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"


async def _limit_connecting(request: httpx2.Request) -> None:
    if request.method == "POST":
        request.extensions["timeout"] = httpx2.Timeout(None, connect=connect_seconds.get()).as_dict()


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{str(error).rstrip('.') or type(error).__name__}."
