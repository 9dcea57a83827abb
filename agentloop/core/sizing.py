"""How many input tokens a request will have, judged without asking the vendor."""

import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentloop.core.turns import Reply, Results, Text, Turn

FRAME = 32  # tokens around one message, call or result: roles, ids, markers
PREAMBLE = 64  # the default system prompt that a chat template may add
TOOL_PREAMBLE = 700  # the instructions on tool use that a vendor or a chat template adds

_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


class Size(NamedTuple):
    bound: int  # no tokenizer makes more than one token of a byte
    estimate: int  # errs high on ordinary text and data

    def plus(self, other: "Size") -> "Size":
        return Size(self.bound + other.bound, self.estimate + other.estimate)


def size_of_text(text: str, frame: int = FRAME) -> Size:
    data = text.encode(errors="replace")
    symbols = data.translate(None, _PROSE)
    wide = 0 if text.isascii() else len(symbols.translate(None, _ASCII))
    # Digits and punctuation often take a token each; words take one for every three or four letters.
    estimate = (len(data) - len(symbols)) // 3 + (len(symbols) - wide) + wide * 2 // 3
    return Size(len(data) + frame, estimate + frame)


def size_of_turns(turns: Iterable[Turn], start: Size) -> Size:
    bound, estimate = start
    for turn in turns:
        for size in (_size_of_reply(turn),) if isinstance(turn, Reply) else _sizes(turn):
            bound, estimate = bound + size.bound, estimate + size.estimate
    return Size(bound, estimate)


def _sizes(turn: Text | Results) -> Iterator[Size]:
    for part in (turn,) if isinstance(turn, Text) else turn.results:
        yield size_of_text(part.text if isinstance(part, Text) else part.content)
        for file in part.files:
            yield Size(2 * file.tokens, file.tokens)


def _size_of_reply(reply: Reply) -> Size:
    frame = FRAME * (1 + len(reply.calls))
    visible = size_of_text(reply.text + "".join(call.name + call.arguments for call in reply.calls), frame)
    if reply.tokens is None:
        return visible
    billed = reply.tokens.output + frame  # this covers the reasoning that is sent back
    size = Size(max(visible.bound, billed), billed)
    if not reply.server_bytes:
        return size
    # The model has read what its own tools gave it, so that is no more than the input that was billed.
    found = Size(*(min(most, reply.tokens.input) for most in (reply.server_bytes, reply.server_bytes // 3)))
    return size.plus(found)
