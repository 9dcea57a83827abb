"""What is kept of a conversation's text so that it can be found.

A full-text index would cost every commit, and keep words after they were erased. Instead each summary has 256 bits,
with one set for each run of three bytes in its text. A search reads the text only where all of its own bits are set.
"""

import struct
from collections.abc import Iterable
from hashlib import shake_128

from agentloop.core.text import clean

COLUMNS = "bits0", "bits1", "bits2", "bits3"

_BETWEEN = "\x1f"  # the texts of one conversation, so that no search matches across two
# These three are part of the tables' version.
_FIRST, _SECOND, _THIRD = (shake_128(name).digest(256) for name in (b"1", b"2", b"3"))
_BIT = [1 << number for number in range(256)]


def folded(text: str) -> str:
    """Case is folded here, since each database does that in its own way."""
    return clean(text).casefold().replace(_BETWEEN, "\ufffd")


def stored(texts: Iterable[str]) -> tuple[str, tuple[int, ...]]:
    """The text to add to a summary, and its bits."""
    each = [folded(text) for text in texts]
    return (_BETWEEN.join(each) + _BETWEEN, bits(*each)) if each else ("", (0, 0, 0, 0))


def text_with(texts: str, wanted: str) -> str:
    """From a piece of a summary's text."""
    return next((text for text in texts.split(_BETWEEN) if wanted in text), "")


def bits(*texts: str) -> tuple[int, ...]:
    hashes: set[int] = set()
    for text in texts:
        # As large integers, all of the text's runs are hashed at once.
        data = text.encode()
        first, second, third = data[:-2].translate(_FIRST), data[1:-1].translate(_SECOND), data[2:].translate(_THIRD)
        hashes.update((int.from_bytes(first) ^ int.from_bytes(second) ^ int.from_bytes(third)).to_bytes(len(first)))
    return struct.unpack(">4q", sum(map(_BIT.__getitem__, hashes)).to_bytes(32))
