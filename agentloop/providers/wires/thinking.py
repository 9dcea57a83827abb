"""Thinking that a server leaves at the start of the text, between <think> and </think>.

Some chat templates end the prompt with the opening tag, so that only the closing one comes. Until it does, the thinking
looks like an answer. So each model's habit is remembered, and its streamed text is held back while that is in doubt.
"""

import asyncio
import math
import re
from dataclasses import replace

from agentloop.core.model import Listener
from agentloop.core.turns import Reply, Stop

HOLD_SECONDS = 0.5  # for the first reply of a model that nothing is known of

_OPEN, _CLOSE = "<think>", "</think>"
_BLOCKS = re.compile(r"(\s*<think>.*?(</think>|\Z))+\s*", re.DOTALL)
_MENTION = re.compile(r"""(\w |[\s(][`'"])\Z""")  # what precedes a tag that a sentence speaks of
_DATA = ("{", "```")  # an answer that starts so may hold any text
_TEMPLATES_THAT_OPEN = re.compile(r"\br1\b|qwq|thinking|qwen3\.[5-9]|glm-?[4-9]|minimax|nemotron", re.IGNORECASE)
_REMEMBERED = 1024

_opens: dict[str, bool] = {}  # by origin: whether any reply has had only the closing tag


def _answer_in(text: str) -> str:
    if blocks := _BLOCKS.match(text):
        return text[blocks.end() :]
    before, tag, after = text.partition(_CLOSE)
    is_mention = _MENTION.search(before[-2:]) and not after.startswith("\n")
    return text if not tag or is_mention or _OPEN in before or before.lstrip().startswith(_DATA) else after.lstrip()


def without_thinking(reply: Reply) -> Reply:
    """Its `raw` keeps what was sent."""
    text = _answer_in(reply.text) if "think>" in reply.text else reply.text
    opened = len(text) < len(reply.text) and not _BLOCKS.match(reply.text)
    if opened or (reply.origin not in _opens and reply.stop is Stop.END):
        if len(_opens) >= _REMEMBERED:
            _opens.clear()
        _opens[reply.origin] = opened
    elif reply.stop is Stop.LENGTH and _opens.get(reply.origin) and _CLOSE not in reply.text:
        text = ""  # it was still thinking
    return reply if len(text) == len(reply.text) else replace(reply, text=text)


def hold_for(origin: str, name: str, vendor: str) -> float:
    """The seconds for which a reply's text may be held back to see whether a closing tag comes."""
    if origin in _opens or vendor:
        return math.inf if _opens.get(origin) else 0
    return math.inf if _TEMPLATES_THAT_OPEN.search(name) else HOLD_SECONDS


class ThinkingFilter:
    """Stands before a listener, and passes the thinking in a text on as thinking."""

    def __init__(self, listener: Listener, hold: float) -> None:
        self._listener, self._hold = listener, hold
        self._step = self._at_start
        self._held: list[str] = []
        self._has_thought = False
        self._timer: asyncio.TimerHandle | None = None

    def text(self, delta: str) -> None:
        self._held.append(delta)
        self._step()

    def thinking(self, delta: str) -> None:
        self._hold = 0  # this server takes the thinking out itself
        self._listener.thinking(delta)

    def arguments(self, index: int, name: str, delta: str) -> None:
        if self._step == self._in_doubt:
            self._release()
        self._listener.arguments(index, name, delta)

    def close(self, whole: Reply | None = None, answer: str = "") -> None:
        """`whole` is the reply as it came, if one did, and `answer` is its text without thinking."""
        is_unfinished = self._hold == math.inf and not (whole and whole.stop is Stop.END)
        if self._step == self._in_block or is_unfinished:
            self._think("".join(self._held), "")
        elif whole and len(answer) < len(whole.text) and not self._has_thought:
            if self._step == self._passing and (discard := getattr(self._listener, "discard", None)):
                discard()
                self._held = [whole.text]
            self._think("".join(self._held).rpartition(_CLOSE)[0], answer if self._held else "")
        self._release()

    def _at_start(self) -> None:
        if self._held[-1].isspace():
            return
        start = "".join(self._held).lstrip()
        if self._has_thought:
            self._held = [start]
        if start.startswith(_OPEN):
            self._held, self._step = [start.removeprefix(_OPEN)], self._in_block
            self._in_block()
        elif _OPEN.startswith(start):
            return
        elif self._has_thought or not self._hold or start.startswith(_DATA):
            self._release()
        else:
            if self._hold < math.inf:
                self._timer = asyncio.get_running_loop().call_later(self._hold, self._release)
            self._step = self._in_doubt
            self._in_doubt()

    def _in_block(self) -> None:
        text = "".join(self._held)
        thought, tag, rest = text.partition(_CLOSE)
        if tag:
            self._think(thought, rest)
            self._at_start()
        else:  # the end may be part of the tag
            start = text.rfind("<")
            end = start if start >= 0 and _CLOSE.startswith(text[start:]) else len(text)
            self._think(text[:end], text[end:])
            self._step = self._in_block

    def _in_doubt(self) -> None:
        if ">" in self._held[-1] and _CLOSE in "".join(self._held[-len(_CLOSE) :]):
            text = "".join(self._held)
            if len(_answer_in(text)) < len(text):
                self._in_block()

    def _passing(self) -> None:
        for delta in filter(None, self._held):
            self._listener.text(delta)
        self._held = []

    def _think(self, thought: str, rest: str) -> None:
        self._stop_timer()
        self._held, self._has_thought, self._step = [rest], True, self._at_start
        if thought:
            self._listener.thinking(thought)

    def _release(self) -> None:
        self._stop_timer()
        self._step = self._passing
        self._passing()
        self.text = self._listener.text  # type: ignore[method-assign]  # the rest costs nothing

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
