"""The part of a request that never changes, encoded once, and loosened for good if the server refuses its schemas."""

from collections import OrderedDict
from collections.abc import Iterator
from hashlib import sha256
from threading import Lock
from typing import NamedTuple

from agentloop.core.model import Choice, Request

_REMEMBERED = 1024
# Shared by all models: a vendor can take minutes to refuse, and services build a model for each request.
_refused: OrderedDict[bytes, None] = OrderedDict()


class Opening(NamedTuple):
    fixed: bytes  # the members for the model, instructions and tools
    output: bytes  # the members that constrain the answer
    leading: bytes  # the messages before the turns
    answer_tool: str
    held_back: bool  # `output` would leave the model no way to call a tool

    def constraint(self, request: Request) -> bytes:
        applies = request.expects == "answer" if self.held_back else request.expects != "words"
        return self.output if applies else b""

    def choice(self, request: Request) -> Choice:
        choice = request.choice
        if self.held_back and self.constraint(request):
            return Choice("none")
        if not self.answer_tool or choice.mode != "auto":
            return choice
        if not request.prefix.tools:
            return Choice("required", (self.answer_tool,))
        return Choice("auto", (*choice.names, self.answer_tool)) if choice.names else choice


class Openings:
    def __init__(self, origin: str, candidates: Iterator[Opening]) -> None:
        self._origin, self._candidates = origin.encode(), candidates
        self._lock = Lock()  # a model may serve the loops of several threads
        self.current = next(candidates)
        self._skip_refused()

    def give_way(self, refused: Opening) -> bool:
        """Whether there is now a looser opening to try."""
        with self._lock:
            _refused[self._key(refused)] = None
            if len(_refused) > _REMEMBERED:
                _refused.popitem(last=False)
            self._skip_refused()
            return self.current != refused

    def _skip_refused(self) -> None:
        while _refused and self._key(self.current) in _refused and (looser := next(self._candidates, None)):
            self.current = looser

    def _key(self, opening: Opening) -> bytes:
        return sha256(b"\0".join((self._origin, opening.fixed, opening.output, opening.leading))).digest()
