"""Limits on a reply that does not end. Each lies well above what a server that keeps to the output cap can send."""

import re

from agentloop.core.sizing import size_of_text

BODY_BYTES = 16_000_000
SERVER_TOOL_BYTES = 128_000_000  # what a vendor's own tools fetch and draw comes back in the reply
BYTES_A_TOKEN = 1000  # a stream wraps each token in an event
STRIDE = 16_384  # bytes of a stream between two checks
SPARE_WORDS = 1000
SPARE_THOUGHTS = 32_000  # some servers do not count thinking against the cap

# A word, with the spaces and signs before it. Tokenizers make at least one token of that.
_WORD = re.compile(r"[\W_]{0,128}[^\W_]{1,32}|[\W_]{1,128}")


class Overrun(Exception):
    """The reply has passed a limit."""


def most_bytes(cap: int, *, has_server_tools: bool) -> int:
    return (SERVER_TOOL_BYTES if has_server_tools else BODY_BYTES) + BYTES_A_TOKEN * cap


class Meter:
    """Counts words as they stream in. Most replies are too short to need a count."""

    def __init__(self, most_words: int) -> None:
        self._words_left = most_words
        self._new: list[str] = []
        self._uncounted = ""
        self._estimate = 0
        self.add = self._new.append  # which is all that each delta costs

    @property
    def estimate(self) -> int:
        """Of the tokens so far."""
        text = self._uncounted + "".join(self._new)
        return self._estimate + (size_of_text(text, frame=1).estimate if text else 0)

    def check(self) -> None:
        self._uncounted += "".join(self._new)
        self._new.clear()
        if len(self._uncounted) > self._words_left:
            self._words_left -= len(_WORD.findall(self._uncounted))
            self._estimate, self._uncounted = self.estimate, ""
            if self._words_left < 0:
                raise Overrun
