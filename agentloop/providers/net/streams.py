"""From the bytes of an event stream to the body that a plain request would have got."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress

from agentloop.core.model import Listener
from agentloop.providers.codec import Json, clean, loads
from agentloop.providers.net.failures import BrokenReply, VendorError, is_error
from agentloop.providers.net.limits import SPARE_THOUGHTS, SPARE_WORDS, STRIDE, Meter, Overrun

DONE = "[DONE]"  # stands in the `type` of the one event that is not JSON

_DATA = re.compile(rb"\n(?:data|error): *(.*(?:\ndata:.*)*)")
_BRACE = ord("{")
_BATCH = 64  # events; the objects of many more at once would set off the garbage collector
_LINGER = 0.05  # seconds


class Assembler(ABC):
    """Builds `body` from a wire's events, and tells the listener as it goes."""

    def __init__(self, listener: Listener | None, cap: int) -> None:
        self.body: Json = {}
        self.closed = False  # the closing event has come
        self.spoke = False  # the listener has heard text
        self.error: object = None  # an event of no known kind that reads as one, in case no reply comes of the rest
        self.tools: frozenset[str] = frozenset()  # the names of those on offer
        self.answer_tool = ""  # its arguments are heard as text
        self.words, self.thoughts = Meter(2 * cap + SPARE_WORDS), Meter(2 * cap + SPARE_THOUGHTS)
        self._listener = listener

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def finish(self) -> bool:
        """Complete `body`, and say whether the stream held a whole reply."""

    async def read(self, chunks: AsyncIterator[bytes], room: int) -> None:
        """`room` is the most bytes that it may take."""
        pending, events = bytearray(b"\n"), bytearray()
        received = checked = 0
        async for chunk in chunks:
            searched = len(pending) - 1
            pending += chunk.replace(b"\r", b"")
            if (end := pending.rfind(b"\n\n", searched)) >= 0:
                self._feed_all(events := pending[:end])
                del pending[: end + 1]
            if (received := received + len(chunk)) > checked + STRIDE:
                checked = received
                self.words.check()
                self.thoughts.check()
                if received > room:
                    raise Overrun
            if self.closed:
                await _drain(chunks)
                break
        else:
            with suppress(ValueError):  # the last event lacks its blank line, or was cut
                self._feed_all(pending)
            # Google breaks a stream off with an error in bare JSON, which is no event.
            last = (events + b"\n" + pending).rstrip().rpartition(b"\n\n")[2].lstrip()
            with suppress(ValueError):
                if last.startswith((b"{", b"[")) and is_error(bare := loads(bytes(last))):
                    raise VendorError(bare)
        if not self.finish():
            raise VendorError(self.error) if self.error else BrokenReply("The stream ended before the reply did.")

    def _feed_all(self, events: bytearray) -> None:
        """The events that arrived together are found in one search, and parsed in batches."""
        found = [data if data[0] == _BRACE else _as_event(data) for data in _DATA.findall(events) if data]
        for start in range(0, len(found), _BATCH):
            for event in loads(b"[%b]" % b",".join(found[start : start + _BATCH]).replace(b"\ndata:", b"\n")):
                if self.closed:
                    return
                self.feed(event)

    def feed_other(self, event: Json) -> None:
        """For an event that holds nothing of the reply."""
        if event.get("error") or event.get("type") == "error":
            raise VendorError(event)
        if is_error(event):
            self.error = event

    def tell_text(self, delta: str) -> None:
        self.words.add(delta)
        if delta and self._listener is not None:
            self.spoke = True
            self._listener.text(delta if delta.isascii() and "\0" not in delta else clean(delta))

    def tell_thinking(self, delta: str) -> None:
        self.thoughts.add(delta)
        if delta and self._listener is not None:
            self._listener.thinking(clean(delta))

    def tell_arguments(self, index: int, name: str, delta: str) -> None:
        if name and name == self.answer_tool:
            self.tell_text(delta)
            return
        self.words.add(delta)
        if delta and self._listener is not None:
            self._listener.arguments(index, clean(name), clean(delta))


def _as_event(data: bytes) -> bytes:
    """Data with no object in it is a keep-alive. Any other must parse, or part of the reply could be lost unnoticed."""
    if data.startswith(b"[DONE]"):
        return b'{"type":"[DONE]"}'
    if b"{" not in data and b"}" not in data:
        return b"{}"
    return b'{"error":%b}' % data if data.startswith(b"[") else data


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Reading to the end frees the connection for reuse. The reply is whole, so nothing here may spoil it."""
    with suppress(Exception):
        async with asyncio.timeout(_LINGER):
            async for _ in chunks:
                pass
