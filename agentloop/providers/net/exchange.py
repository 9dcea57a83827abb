"""One HTTP exchange through a vendor's SDK."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from agentloop.core.model import Fault
from agentloop.providers.codec import Json, loads
from agentloop.providers.net import aws_events
from agentloop.providers.net.clients import Loan
from agentloop.providers.net.clouds import routed
from agentloop.providers.net.endpoint import NO_KEY, Endpoint
from agentloop.providers.net.failures import BrokenReply, VendorError, describe, diagnose, is_error, timed_out
from agentloop.providers.net.limits import Overrun, most_bytes
from agentloop.providers.net.streams import Assembler
from agentloop.providers.settings import Settings


class Exchange:
    """It remembers how far it got, which decides what a failure means."""

    def __init__(self, endpoint: Endpoint, settings: Settings, cap: int = 0, seconds: float = math.inf) -> None:
        self.stream: Assembler | None = None
        self._settings, self._seconds = settings, seconds
        self._endpoint = endpoint
        self._room = most_bytes(cap, has_server_tools=bool(settings.server_tools))
        self._sent_at: float | None = None
        self._accepted = False
        self._plain: Json = {}

    @property
    def body(self) -> Json:
        """As much of the reply as has come."""
        return self.stream.body if self.stream else self._plain

    @property
    def written(self) -> int:
        """An estimate of the tokens that have streamed in."""
        return self.stream.words.estimate + self.stream.thoughts.estimate if self.stream else 0

    async def post(
        self, path: str, content: bytes, assembler: Callable[[], Assembler] | None = None, *, streamed: bool = False
    ) -> Json:
        """A server may stream a reply that was asked for whole, and the other way round."""
        with Loan(self._endpoint) as loan:
            client = await loan.client()
            try:
                response = await self._send(client, path, content, streamed)
            except VendorError as error:
                if error.status != 401 or not getattr(client, "credentials", None):
                    raise
                response = await self._send(client, path, content, streamed)  # the SDK has dropped the refused token
            self._accepted = True
            try:
                kind, chunks = response.headers.get("content-type", ""), response.aiter_bytes()
                if kind.startswith(aws_events.CONTENT_TYPE):
                    chunks = aws_events.as_server_sent(chunks)
                if assembler and ("json" not in kind if streamed else "event-stream" in kind):
                    self.stream = assembler()
                    await self.stream.read(chunks, self._room)
                else:
                    self._plain = await _parse(chunks, self._room)
            finally:
                await response.aclose()
        if self.body.get("error"):
            raise VendorError(self.body, headers=response.headers)
        return self.body

    async def _send(self, client: Any, path: str, content: bytes, streamed: bool) -> Any:
        import httpx2

        # llama.cpp drops its connection after a stream, unannounced. Without TLS a new one costs little.
        single_use = streamed and self._endpoint.base.scheme == "http"
        headers = {"Connection": "close"} if single_use else {}
        # Without `params`, the SDK makes a deep copy of its default. Without a key, it makes one that it never sends.
        options: Json = {
            "headers": headers | self._settings.headers,
            "max_retries": 0,
            "params": {},
            "idempotency_key": "",
        }
        if self._settings.timeout:
            options["timeout"] = self._settings.timeout
        if self._endpoint.client is None:
            url, body = self._endpoint.url(path), {"content": content, "seconds": self._seconds}
        else:  # it may have its own way to make a URL
            url, body = routed(client, path, content, self._settings.headers)
        self._sent_at = time.monotonic()
        try:
            return await client.post(url, cast_to=httpx2.Response, options=options, stream=True, **body)
        except Exception as error:
            if hasattr(error, "status_code") and hasattr(error, "response"):
                response, said = error.response, b""
                with suppress(httpx2.ResponseNotRead):
                    said = response.content
                raise VendorError.of_response(response.status_code, said, response.headers) from None
            raise

    def explain(self, error: Exception) -> tuple[Fault, str, bool]:
        """The fault, its cause in words, and whether the vendor may have billed the attempt."""
        if isinstance(error, VendorError):
            error.midway |= self.written > 0
            lacks_key = error.status in (401, 403) and self._endpoint.key == NO_KEY
            hint = "No key was sent. If this server needs one, pass api_key= to the model. " if lacks_key else ""
            return error.fault, f"{hint}{error}", self._accepted
        if timed_out(error):
            limit = f"{self._settings.timeout:g} s" if self._settings.timeout else "as long as the client waits"
            return Fault.TRANSIENT, f"The server was silent for {limit}.", True
        if self._accepted:
            return Fault.TRANSIENT, f"The reply could not be read. {describe(error)}", True
        if self._sent_at is None:
            return Fault.PERMANENT, f"The request could not be made. {describe(error)}", False
        return diagnose(error, time.monotonic() - self._sent_at)


async def _parse(chunks: AsyncIterator[bytes], room: int) -> Json:
    parts = []
    async for chunk in chunks:
        if (room := room - len(chunk)) < 0:
            raise Overrun
        parts.append(chunk)
    content = b"".join(parts)
    try:
        body = loads(content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise not_a_reply(body if is_error(body) else content.decode(errors="replace"))
    return body


def not_a_reply(body: object) -> VendorError:
    if is_error(body):
        return VendorError(body)
    return BrokenReply(f"The server's answer is not a model's reply. Is the base URL right? It sent: {body}")
