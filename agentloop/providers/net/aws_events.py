"""Bedrock's binary event stream, read as the server-sent events that it wraps."""

import base64
import re
import struct
import zlib
from collections.abc import AsyncIterator

from agentloop.providers.codec import loads
from agentloop.providers.net.failures import BrokenReply, VendorError

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a checksum of those two
_LONGEST_FRAME = 32_000_000  # bytes
# A header is its name, the byte 7 for a string, and two bytes of length before the value.
_FAULT = re.compile(rb":(?:exception-type|error-code)\x07..([A-Za-z]+)", re.DOTALL)
_STATUSES = {"validationException": 400, "accessDeniedException": 403}  # the others may pass


async def as_server_sent(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= _PRELUDE.size:
            length, headers_length, _ = _PRELUDE.unpack_from(pending)
            _verify(pending[: _PRELUDE.size])
            if length > _LONGEST_FRAME:
                raise BrokenReply("A frame of the event stream is too long.")
            if len(pending) < length:
                break
            frame = bytes(pending[:length])
            del pending[:length]
            _verify(frame)
            start = _PRELUDE.size + headers_length
            yield _event(frame[_PRELUDE.size : start], frame[start:-4])


def _verify(part: bytes | bytearray) -> None:
    if len(part) < _PRELUDE.size or zlib.crc32(part[:-4]) != int.from_bytes(part[-4:]):
        raise BrokenReply("A frame of the event stream is damaged.")


def _event(headers: bytes, payload: bytes) -> bytes:
    body = loads(payload or b"{}")
    if fault := _FAULT.search(headers):
        kind = fault[1].decode()
        error = {"type": kind, "message": body.get("message") or kind}
        raise VendorError(error, _STATUSES[kind]) if kind in _STATUSES else BrokenReply(error)
    return b"data: %b\n\n" % base64.b64decode(body.get("bytes", "")).replace(b"\n", b" ")
