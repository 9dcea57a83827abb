"""The part of a request that never changes, encoded once, and loosened for good if the server refuses its schemas."""

from collections import OrderedDict
from collections.abc import Iterator
from threading import Lock
from typing import NamedTuple

from agentloop.core.model import Choice, Request
from agentloop.providers.codec import Json

_REMEMBERED = 1024
# Shared by all models: a vendor can take minutes to refuse, and services build a model for each request.
_refused: OrderedDict[str, None] = OrderedDict()


class Opening(NamedTuple):
    fixed: bytes  # the members for the model, instructions and tools
    output: Json  # the fields that constrain the answer
    leading: bytes  # the messages before the turns
    tools: frozenset[str]  # their names
    deferred: frozenset[str]  # those of them that the vendor's search loads
    answer_tool: str
    held_back: bool  # `output` would leave the model no way to call a tool
    strict: bool  # every tool's schema is
    key: str  # a digest of all that, and of the model's origin

    def constraint(self, request: Request) -> Json:
        applies = request.expects == "answer" if self.held_back else request.expects != "words"
        return self.output if applies else {}

    def choice(self, request: Request) -> Choice:
        # The local search's tools are not offered to a vendor that has its own.
        if (choice := request.choice).names:
            choice = Choice(choice.mode, tuple(filter(self.tools.__contains__, choice.names)))
        if self.held_back and self.constraint(request):
            return Choice("none")
        if not self.answer_tool or choice.mode != "auto":
            return choice
        if len(self.tools) == 1:
            return Choice("required", (self.answer_tool,))
        return Choice("auto", (*choice.names, self.answer_tool)) if choice.names else choice


class Openings:
    def __init__(self, candidates: Iterator[Opening]) -> None:
        self._candidates = candidates
        self._lock = Lock()  # a model may serve the loops of several threads
        self.current = next(candidates)
        self._skip_refused()

    def give_way(self, refused: Opening) -> bool:
        """Whether there is now a looser opening to try."""
        with self._lock:
            _refused[refused.key] = None
            if len(_refused) > _REMEMBERED:
                _refused.popitem(last=False)
            self._skip_refused()
            return self.current != refused

    def _skip_refused(self) -> None:
        while self.current.key in _refused and (looser := next(self._candidates, None)):
            self.current = looser
