"""One HTTP exchange through a vendor's SDK."""

import time
from typing import Any

from agentloop.core.model import Fault
from agentloop.providers.codec import Json, loads
from agentloop.providers.net import aws_events
from agentloop.providers.net.clients import borrow
from agentloop.providers.net.clouds import routed
from agentloop.providers.net.endpoint import Endpoint
from agentloop.providers.net.failures import VendorError, describe, diagnose, timed_out
from agentloop.providers.net.streams import Assembler
from agentloop.providers.settings import Settings


class Exchange:
    """It remembers how far it got, which decides what a failure means."""

    def __init__(self, endpoint: Endpoint, settings: Settings, stream: Assembler | None = None) -> None:
        self._settings = settings
        self._endpoint = endpoint
        self._stream = stream
        self._sent_at: float | None = None
        self._accepted = False
        self._plain: Json = {}

    @property
    def body(self) -> Json:
        """As much of the reply as has come."""
        return self._plain or (self._stream.body if self._stream else {})

    async def post(self, path: str, content: bytes) -> Json:
        async with borrow(self._endpoint) as client:
            response = await self._send(client, path, content)
            self._accepted = True
            try:
                kind = response.headers.get("content-type", "")
                if self._stream and kind.startswith(aws_events.CONTENT_TYPE):
                    await self._stream.read(aws_events.as_server_sent(response.aiter_bytes()))
                elif self._stream and "json" not in kind:
                    await self._stream.read(response.aiter_bytes())
                else:
                    self._plain = _parse(await response.aread())
            finally:
                await response.aclose()
        if self.body.get("error"):
            raise VendorError(self.body, headers=response.headers)
        return self.body

    async def _send(self, client: Any, path: str, content: bytes) -> Any:
        import httpx2

        # llama.cpp drops its connection after a stream, unannounced. Without TLS a new one costs little.
        single_use = self._stream and self._endpoint.base.scheme == "http"
        headers = {"Connection": "close"} if single_use else {}
        options: Json = {"headers": headers | self._settings.headers, "max_retries": 0}
        if self._settings.timeout:
            options["timeout"] = self._settings.timeout
        path, body = routed(client, path, content, self._settings.headers)
        # A whole URL spares the SDK some work, but a user's client may have its own way to make one.
        url = self._endpoint.url(path) if self._endpoint.client is None else path
        self._sent_at = time.monotonic()
        try:
            return await client.post(url, cast_to=httpx2.Response, options=options, stream=True, **body)
        except Exception as error:
            if hasattr(error, "status_code") and hasattr(error, "response"):
                raise VendorError.of_response(error.response) from None
            raise

    def explain(self, error: Exception) -> tuple[Fault, str, bool]:
        """The fault, its cause in words, and whether the vendor may have billed the attempt."""
        if isinstance(error, VendorError):
            return error.fault, str(error), self._accepted
        if timed_out(error):
            limit = f"{self._settings.timeout:g} s" if self._settings.timeout else "as long as the client waits"
            return Fault.TRANSIENT, f"The server was silent for {limit}.", True
        if self._accepted:
            return Fault.TRANSIENT, f"The reply could not be read. {describe(error)}", True
        if self._sent_at is None:
            return Fault.PERMANENT, f"The request could not be made. {describe(error)}", False
        return diagnose(error, time.monotonic() - self._sent_at)


def _parse(content: bytes) -> Json:
    try:
        body = loads(content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise not_a_reply(content.decode(errors="replace"))
    return body


def not_a_reply(body: object) -> VendorError:
    return VendorError(
        {"message": f"The server's answer is not a model's reply. Is the base URL right? It sent: {body}"}
    )
