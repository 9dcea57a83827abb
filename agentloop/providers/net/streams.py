"""From the bytes of an event stream to the body that a plain request would have got."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress

from agentloop.core.model import Listener
from agentloop.providers.codec import Json, clean, loads
from agentloop.providers.net.failures import VendorError
from agentloop.providers.net.limits import Meter, Overrun

DONE = "[DONE]"  # stands in the `type` of the one event that is not JSON

_DATA = re.compile(rb"\ndata: *(.*(?:\ndata:.*)*)")
_LINGER = 0.05  # seconds


class Assembler(ABC):
    """Builds `body` from a wire's events, and tells the listener as it goes."""

    def __init__(self, listener: Listener | None, cap: int) -> None:
        self.body: Json = {}
        self.closed = False  # the closing event has come
        self.spoke = False  # the listener has heard text
        self.answer_tool = ""  # its arguments are heard as text
        self.words, self.thoughts = Meter.for_words(cap), Meter.for_thoughts(cap)
        self._listener = listener

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def finish(self) -> bool:
        """Complete `body`, and say whether the stream held a whole reply."""

    async def read(self, chunks: AsyncIterator[bytes], room: int) -> None:
        """`room` is the most bytes that it may take."""
        pending = bytearray(b"\n")
        async for chunk in chunks:
            if (room := room - len(chunk)) < 0:
                raise Overrun
            searched = len(pending) - 1
            pending += chunk.replace(b"\r", b"")
            if (end := pending.rfind(b"\n\n", searched)) >= 0:
                self._feed_all(pending[:end])
                del pending[: end + 1]
            if self.closed:
                await _drain(chunks)
                break
        else:
            with suppress(ValueError):  # the last event lacks its blank line, or was cut
                self._feed_all(pending)
        if not self.finish():
            raise VendorError({"message": "The stream ended before the reply did."})

    def _feed_all(self, events: bytearray) -> None:
        """One search and one parse for all the events that arrived together."""
        found = (b'{"type":"[DONE]"}' if data[:6] == b"[DONE]" else data for data in _DATA.findall(events) if data)
        for event in loads(b"[%b]" % b",".join(found).replace(b"\ndata:", b"\n")):
            if not self.closed:
                self.feed(event)

    def tell_text(self, delta: str) -> None:
        self.words.add(delta)
        self.say(delta)

    def say(self, delta: str) -> None:
        if delta and self._listener is not None:
            self.spoke = True
            self._listener.text(clean(delta))

    def tell_thinking(self, delta: str) -> None:
        self.thoughts.add(delta)
        if delta and self._listener is not None:
            self._listener.thinking(clean(delta))

    def tell_arguments(self, index: int, name: str, delta: str) -> None:
        self.words.add(delta)
        if name and name == self.answer_tool:
            self.say(delta)
        elif delta and self._listener is not None:
            self._listener.arguments(index, clean(name), clean(delta))


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Reading to the end frees the connection for reuse. The reply is whole, so nothing here may spoil it."""
    with suppress(Exception):
        async with asyncio.timeout(_LINGER):
            async for _ in chunks:
                pass
