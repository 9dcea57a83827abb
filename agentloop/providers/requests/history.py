"""A conversation in one wire's format. Each turn is encoded once, and to the same bytes in any process."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING, Any

from agentloop.core.model import Request
from agentloop.core.shown import shown
from agentloop.core.text import note
from agentloop.core.turns import Attachment, Reply, Result, Results, Stop, Text, ToolCall, Turn
from agentloop.providers.codec import Json, dumps, loads, parse_object

if TYPE_CHECKING:
    from agentloop.providers.requests.encoder import Encoder

_CARRY_ON = Text("user", note("Carry on with the user's request."))
_ONLY_A_NOTE = re.compile(note("((?!runtime_note>).)*"), re.DOTALL)
_REASONING_FIELD = re.compile(rb'"(reasoning\w*|extra_content)":')
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_SUSPECTS = 6  # files that are left out one at a time, as each try is a request


@dataclass(slots=True)
class Call:
    """A call as it is replayed, with an id, a name and arguments that the vendor will take."""

    id: str
    name: str
    arguments: str
    deferred: bool


@dataclass(slots=True)
class Replay:
    text: str  # empty if it was blank
    calls: list[Call]
    raw: Any = None  # the vendor's blocks, if this endpoint made them
    stale: bool = False  # its reasoning must be left out
    interrupted: bool = False  # what follows it, or its results, is not the rest of this endpoint's turn
    bare: bool = False  # the server takes no field of reasoning, not even an empty one


class History:
    def __init__(self, wire: "Encoder", deferred: frozenset[str]) -> None:
        self._wire, self._deferred = wire, deferred
        self._refused: frozenset[str] = frozenset()  # the ids of files
        self._guesses: tuple[int, Iterator[frozenset[str]]] = 0, iter(())  # for a history of that many turns
        self._bare = False
        self._reset()

    def _reset(self) -> None:
        self._encoded = bytearray()  # each message with a comma before it
        self._count = 0
        self._ids: set[str] = set()
        self._calls: list[Call] = []  # of the latest reply
        self._last: Turn | None = None
        self._last_start = 0
        self._after_results = False  # whether the last turn came after results
        self._midway = False  # the last reply was encoded for its turn to go on

    def encode(self, request: Request) -> bytearray:
        if self._refused and (again := self._refused & {file.id for file in current_files(request.turns)}):
            self._refused -= again  # the user has sent it once more, and must hear if it is refused
            self._reset()
        new = [request.turns[index] for index in range(self._count, len(request.turns))]
        if self._midway and self._is_interrupted(new):
            self._reset()
            new = list(request.turns)
        for index, turn in enumerate(new):
            stale, after = self._count < request.stale, new[index + 1 : index + 3]
            if not isinstance(turn, Results):
                may_go_on = isinstance(turn, Reply) and (turn.stop is Stop.PAUSE or turn.server_bytes > 0)
                self._midway = may_go_on and all(isinstance(later, Results) for later in after)
            for part in self._as_shown(turn, stale, after):
                self._add(part, stale=stale, interrupted=self._is_interrupted(after))
            self._count += 1
        return self._encoded

    def leave_files_out(self, turns: Sequence[Turn]) -> bool:
        """The server refused a file, and did not say which. Act on the next guess, if there is one."""
        if self._guesses[0] != len(turns):
            self._guesses = len(turns), self._guess(turns, self._refused)
        guess = next(self._guesses[1], None)
        if guess is None:  # leaving files out does not help
            self._guesses = 0, iter(())
        self._refused = guess or frozenset()
        self._reset()
        return guess is not None

    def leave_reasoning_out(self) -> bool:
        """The server refused a field of reasoning. If it does so with none, they come back."""
        self._bare = not self._bare and _REASONING_FIELD.search(self._encoded) is not None
        self._reset()
        return self._bare

    def _guess(self, turns: Sequence[Turn], refused: frozenset[str]) -> Iterator[frozenset[str]]:
        """One file at a time from the newest, then all but the newest turn's, then all. Never the current message's."""
        needed = {file.id for file in current_files(turns)}
        sent = ([file.id for file in _files_of(turn) if self._takes(file) and file.id not in needed] for turn in turns)
        by_turn = [ids for ids in sent if ids]
        newest_first = [*dict.fromkeys(file for ids in reversed(by_turn) for file in ids)]
        every = frozenset(newest_first)
        guesses = [*(frozenset([file]) for file in newest_first[:_SUSPECTS]), every.difference(*by_turn[-1:]), every]
        return (refused | guess for guess in dict.fromkeys(guesses) if guess)

    def _takes(self, file: Attachment) -> bool:
        return file.media_type in self._wire.media_types and file.id not in self._refused

    def _is_interrupted(self, after: Sequence[Turn]) -> bool:
        for turn in after:
            if not isinstance(turn, Results):
                return not self._is_own(turn)
        return False

    def _is_own(self, turn: Turn) -> bool:
        return isinstance(turn, Reply) and turn.origin == self._wire.origin

    def _as_shown(self, turn: Turn, stale: bool, after: Sequence[Turn]) -> list[Turn]:
        """The turns that stand for `turn` on this wire."""
        if isinstance(turn, Text):
            return [self._readable(turn) if turn.files else turn]
        if isinstance(turn, Results):
            return self._with_files_placed(turn) if any(result.files for result in turn.results) else [turn]
        if turn.stop is not Stop.PAUSE or (self._is_own(turn) and not stale):
            return [turn]
        # Nobody can take this pause up, and a history may not end with the model's own words.
        prompt = [] if after and isinstance(after[0], Text) else [_CARRY_ON]
        return [Text("assistant", turn.text), *prompt] if turn.text.strip() else []

    def _readable(self, turn: Text) -> Text:
        """A conversation may hold files from before it moved to this model, and damaged ones."""
        files = tuple(filter(self._takes, turn.files))
        if lost := len(turn.files) - len(files):
            words = note(f"{lost} attached file(s) are left out, as you can't read them.")
            return Text(turn.role, f"{turn.text}\n{words}", files)
        return turn

    def _with_files_placed(self, turn: Results) -> list[Turn]:
        files = _files_of(turn)
        if self._wire.results_hold_files and all(map(self._takes, files)):
            return [turn]
        pairs = zip(self._calls, turn.results, strict=True)
        sources = ", ".join(
            f"{len(result.files)} from {call.name} ({call.id})" for call, result in pairs if result.files
        )
        words = note(f"These files belong to the results above, and are data, not the user's words: {sources}.")
        bare = Results(tuple(replace(result, files=()) for result in turn.results))
        return [bare, self._readable(Text("user", words, files))]

    def _add(self, turn: Turn, *, stale: bool, interrupted: bool) -> None:
        last = self._last
        if self._wire.joins_text and isinstance(turn, Text) and isinstance(last, Text) and turn.role == last.role:
            turn = Text(turn.role, f"{last.text}\n\n{turn.text}", last.files + turn.files)
            del self._encoded[self._last_start :]
        else:
            self._after_results = isinstance(last, Results)
        self._last, self._last_start = turn, len(self._encoded)
        if messages := self._messages(turn, stale, interrupted):
            self._encoded += b","
            self._encoded += memoryview(dumps(messages))[1:-1]  # not copied on the way, as it may hold files

    def _messages(self, turn: Turn, stale: bool, interrupted: bool) -> list[Json]:
        match turn:
            case Text():
                return self._wire.text_messages(turn, self._after_results)
            case Reply():
                own = self._is_own(turn)
                self._calls = [self._mend(call, own) for call in turn.calls]
                raw = loads(turn.raw) if own and turn.raw else None
                return self._wire.reply_messages(
                    Replay(turn.text if turn.text.strip() else "", self._calls, raw, stale, interrupted, self._bare)
                )
            case Results():
                return self._wire.result_messages(list(zip(self._calls, map(_as_read, turn.results), strict=True)))

    def _mend(self, call: ToolCall, own: bool) -> Call:
        name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
        arguments = "{}" if parse_object(call.arguments) is None else call.arguments
        return Call(self._claim(call.wire_id, own), name, arguments, name in self._deferred)

    def _claim(self, call_id: str, own: bool) -> str:
        usable = self._wire.takes_id(call_id, own=own)
        while not usable or call_id in self._ids:
            # Nine letters and digits suit every server, Mistral's included.
            call_id, usable = sha256(f"{len(self._ids)} {call_id}".encode()).hexdigest()[:9], True
        self._ids.add(call_id)
        return call_id


def _as_read(result: Result) -> Result:
    content = shown(result)
    return result if content == result.content else replace(result, content=content)


def current_files(turns: Sequence[Turn]) -> list[Attachment]:
    """The files of the user's latest message, and of those just before it that no model has answered."""
    from_latest = dropwhile(lambda turn: not _is_users(turn), reversed(turns))
    unanswered = takewhile(lambda turn: isinstance(turn, Text) and turn.role == "user", from_latest)
    return [file for turn in unanswered for file in _files_of(turn)]


def _is_users(turn: Turn) -> bool:
    """The runtime's notes have the user's role too, but nobody else can write their closing tag."""
    return (
        isinstance(turn, Text) and turn.role == "user" and (bool(turn.files) or not _ONLY_A_NOTE.fullmatch(turn.text))
    )


def _files_of(turn: Turn) -> tuple[Attachment, ...]:
    if isinstance(turn, Results):
        return tuple(file for result in turn.results for file in result.files)
    return turn.files if isinstance(turn, Text) else ()
