"""The vocabulary of a script: what a model says, and how an attempt can fail."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.turns import Stop
from agentloop.testing.seen import SeenRequest

# Errors that each vendor reports under a status of its own.
NamedError = Literal["quota", "blocked", "signature", "overflow"]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str | None = None  # None lets the double make one


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    stop: Stop = Stop.END
    delay: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    usage: bool = True
    searches: int = 0
    finds: tuple[str, ...] = ()
    pending: bool = False

    @property
    def server_rounds(self) -> int:
        return self.searches + bool(self.finds)


@dataclass(frozen=True)
class Error:
    status: int | NamedError
    retry_after: float | None = None
    message: str = ""


@dataclass(frozen=True)
class Move:
    """Any step, in one form: what is said, if anything, and how the attempt then ends."""

    say: Say | None
    ending: Literal["finish", "cut", "hang"] | Error = "finish"


Words = str | Call | Sequence[Call] | Say
Step = Words | Move | Callable[[SeenRequest], "Step"]


def call(name: str, /, **arguments: Any) -> Call:
    """A tool call. Values that JSON lacks, such as dates, are sent as their `str`."""
    return Call(name, json.dumps(arguments, ensure_ascii=False, default=str))


def raw_call(name: str, arguments_text: str, id: str | None = None) -> Call:
    """A tool call exactly as given: for broken JSON, and for blank or repeated ids."""
    return Call(name, arguments_text, id)


def reply(
    text: str = "",
    calls: Sequence[Call] = (),
    thinking: str = "",
    stop: Stop | str = "end",
    delay: float = 0,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    usage: bool = True,
    *,
    searches: int = 0,
    finds: Sequence[str] = (),
    pending: bool = False,
) -> Say:
    """One reply, with full control. `usage=False` bills it and does not say so.

    First the vendor makes `searches` web searches, and its tool search `finds` the deferred tools of those names.
    `pending` leaves a call of the vendor's own open at the end, for the next reply to finish.
    """
    if stop not in list(Stop):
        raise ConfigError(f"Unknown stop {stop!r}. {suggest(stop, map(str, Stop))}")
    if not isinstance(calls, Sequence) or not all(isinstance(each, Call) for each in calls):
        raise ConfigError(f"Expected a list of call(...) or raw_call(...), not {calls!r}.")
    if isinstance(finds, str):
        raise ConfigError(f"finds takes a list of tools' names. Write [{finds!r}].")
    figures = input_tokens, output_tokens, usage
    return Say(text, tuple(calls), thinking, Stop(stop), delay, *figures, searches, tuple(finds), pending)


def error(status: int | NamedError, retry_after: float | None = None, *, message: str = "") -> Move:
    """An HTTP error in place of a reply: a status, or "quota", "blocked", "signature" or "overflow"."""
    if status not in get_args(NamedError) and status not in range(400, 600):
        raise ConfigError(f"Give a status from 400 to 599 or one of {get_args(NamedError)}, not {status!r}.")
    return Move(None, Error(status, retry_after, message))


def stream_error(after: Words = "", status: int | NamedError = 529, *, message: str = "") -> Move:
    """A 200 that says `after` and then reports an error."""
    return Move(_as_say(after), error(status, message=message).ending)


def cut_stream(after: Words = "") -> Move:
    """A 200 that says `after` and ends with no closing event."""
    return Move(_as_say(after), "cut")


def hang(after: Words | None = None) -> Move:
    """Silence until the caller gives up: from the start, or once `after` has been streamed."""
    return Move(None if after is None else _as_say(after), "hang")


def as_move(step: Words | Move) -> Move:
    return step if isinstance(step, Move) else Move(_as_say(step))


def _as_say(words: Words) -> Say:
    match words:
        case Say():
            return words
        case str():
            return Say(text=words)
        case Call():
            return Say(calls=(words,))
        case list() | tuple():
            return reply(calls=words)
    raise ConfigError(f"{words!r} is not a step. Use text, call(...), a list of calls, reply(...) or a fault.")
