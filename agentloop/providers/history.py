"""A conversation in one wire's format. Each turn is encoded once, and to the same bytes in any process."""

import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol

from agentloop.core.model import Request
from agentloop.core.turns import Reply, Result, Results, Text, ToolCall, Turn
from agentloop.providers.codec import Json, loads, members, parse_object


@dataclass(frozen=True, slots=True)
class Call:
    """A call as it is replayed, with an id, a name and arguments that the vendor will take."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Replay:
    text: str  # empty if it was blank
    calls: list[Call]
    raw: Any = None  # the vendor's blocks, if this endpoint made them
    stale: bool = False  # its reasoning must be left out


class Format(Protocol):
    origin: str
    joins_text: bool  # adjacent texts of one role must be one message

    def takes_id(self, call_id: str, *, own: bool) -> bool: ...

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]: ...

    def reply_messages(self, replay: Replay) -> list[Json]: ...

    def result_messages(self, results: list[tuple[str, Result]]) -> list[Json]: ...


class History:
    def __init__(self, wire: Format) -> None:
        self._wire = wire
        self._encoded = bytearray()  # each message with a comma before it
        self._count = 0
        self._ids: set[str] = set()
        self._calls: list[Call] = []  # of the latest reply
        self._last: Turn | None = None
        self._last_start = 0
        self._after_results = False  # whether the last turn came after results

    def encode(self, request: Request) -> bytearray:
        for index in range(self._count, len(request.turns)):
            self._add(request.turns[index], stale=index < request.stale)
            self._count += 1
        return self._encoded

    def _add(self, turn: Turn, *, stale: bool) -> None:
        last = self._last
        if self._wire.joins_text and isinstance(turn, Text) and isinstance(last, Text) and turn.role == last.role:
            turn = Text(turn.role, f"{last.text}\n\n{turn.text}")
            del self._encoded[self._last_start :]
        else:
            self._after_results = isinstance(last, Results)
        self._last, self._last_start = turn, len(self._encoded)
        if messages := self._messages(turn, stale):
            self._encoded += b"," + members(messages)

    def _messages(self, turn: Turn, stale: bool) -> list[Json]:
        match turn:
            case Text():
                return self._wire.text_messages(turn, self._after_results)
            case Reply():
                own = turn.origin == self._wire.origin
                self._calls = [self._mend(call, own) for call in turn.calls]
                raw = loads(turn.raw) if own and turn.raw else None
                return self._wire.reply_messages(
                    Replay(turn.text if turn.text.strip() else "", self._calls, raw, stale)
                )
            case Results():
                ids = (call.id for call in self._calls)
                return self._wire.result_messages(list(zip(ids, turn.results, strict=True)))

    def _mend(self, call: ToolCall, own: bool) -> Call:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
        arguments = "{}" if parse_object(call.arguments) is None else call.arguments
        return Call(self._claim(call.wire_id, own), name, arguments)

    def _claim(self, call_id: str, own: bool) -> str:
        usable = self._wire.takes_id(call_id, own=own)
        while not usable or call_id in self._ids:
            # Nine letters and digits suit every server, Mistral's included.
            call_id, usable = sha256(f"{len(self._ids)} {call_id}".encode()).hexdigest()[:9], True
        self._ids.add(call_id)
        return call_id
