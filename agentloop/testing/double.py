"""What both doubles share: playing a script, billing for it, and failing a test that strays from it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from agentloop.core.errors import ConfigError
from agentloop.core.turns import Stop, Tokens
from agentloop.testing.seen import SeenRequest, count_tokens, utf8
from agentloop.testing.steps import Move, Say, Step, as_move

Script = Sequence[Step] | Callable[[SeenRequest], Step]

PIECE = 8  # characters in one streamed delta
WEB_PAGE = "page" * 500  # what one web search finds


class Double:
    def __init__(self, script: Script = ()) -> None:
        self.requests: list[SeenRequest] = []
        self._steps: deque[Step] = deque()
        self._problems: list[str] = []
        self._always: Step | None = None
        if callable(script):
            self._always = script
        elif isinstance(script, list | tuple):
            self.add(*script)
        else:
            raise ConfigError(f"A script is a list of steps or one function. Write [{script!r}].")

    def add(self, *steps: Step) -> None:
        """Put more steps at the end of the script."""
        self._steps.extend([step if callable(step) else as_move(step) for step in steps])

    @property
    def billed(self) -> Tokens:
        """The tokens of every attempt so far, broken ones included."""
        kinds = ("input", "output", "cache_read", "cache_write", "searches")
        sums: dict[str, Any] = {kind: sum(getattr(each.billed, kind) for each in self.requests) for kind in kinds}
        return Tokens(**sums)

    def assert_finished(self) -> None:
        """Fail unless the script was played exactly to its end."""
        if problems := self._find_problems():
            raise AssertionError("\n".join(problems))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        if raised is None:
            self.assert_finished()
            return
        for problem in self._find_problems():  # often the cause of the test's own failure
            raised.add_note(problem)

    def _find_problems(self) -> list[str]:
        unused = [f"{len(self._steps)} step(s) of the script unused, from {self._steps[0]!r}"] if self._steps else []
        return self._problems + unused

    def _play(self, request: SeenRequest) -> Move:
        """Take the next step, fit it to the request's output cap, and bill it."""
        self.requests.append(request)
        try:
            move = self._next_move(request)
        except Exception as failure:
            # Kept as well as raised, because the code under test may swallow it.
            self._problems.append(f"Request {len(self.requests)}: {type(failure).__name__}: {failure}")
            raise
        if move.say is None:
            return move
        say, output = _fit(move.say, request.max_tokens)
        # After each round of its own tools, a vendor reads the whole request again.
        read = request.input_tokens * (1 + say.server_rounds) + count_tokens(WEB_PAGE) * say.searches
        request.billed = Tokens(read if say.input_tokens is None else say.input_tokens, output, searches=say.searches)
        return replace(move, say=say)

    def _next_move(self, request: SeenRequest) -> Move:
        step = self._steps.popleft() if self._steps else self._always
        if step is None:
            latest = request.results[-1:] if request.last == "result" else request.texts[-1:]
            raise AssertionError(f"The script has run out of steps. The request ends with {latest!r}")
        while callable(step):
            step = step(request)
        return as_move(step)


def pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))


def _fit(say: Say, cap: int | None) -> tuple[Say, int]:
    """The reply as far as the cap lets it go, and its output tokens."""
    parts = [say.thinking, say.text, *(part for call in say.calls for part in (call.name, call.arguments))]
    wanted = count_tokens(*parts) if say.output_tokens is None else say.output_tokens
    if cap is None or wanted <= cap:
        return say, wanted
    room = sum(len(utf8(part)) for part in parts) * cap // wanted
    kept = []
    for part in parts:
        kept.append(utf8(part)[: max(room, 0)].decode(errors="ignore"))
        room -= len(utf8(part))
    thinking, text, *rest = kept
    begun = zip(say.calls, rest[::2], rest[1::2], strict=True)
    calls = tuple(replace(call, arguments=arguments) for call, name, arguments in begun if name == call.name)
    return replace(say, thinking=thinking, text=text, calls=calls, stop=Stop.LENGTH), cap
