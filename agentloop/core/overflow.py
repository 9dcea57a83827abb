"""Telling that a request did not fit the context window, from sizes alone: no server's wording is relied on."""

from agentloop.core.model import Request
from agentloop.core.shown import shown
from agentloop.core.sizing import Size, size_of_turns
from agentloop.core.transcript import Transcript
from agentloop.core.turns import Reply, Text, Turn

SMALLEST_WINDOW = 1024
SLACK = 64  # tokens that a server may count otherwise from one request to the next


def could_be_shorter(transcript: Transcript) -> bool:
    return size_of_turns(transcript.turns, Size(0, 0)).estimate > SMALLEST_WINDOW


def least_input(transcript: Transcript, request: Request, origin: str) -> int:
    """The fewest tokens that a server could count for a request, if it read all of it."""
    anchor, turns = transcript.anchor, transcript.turns
    if anchor is None or anchor.origin != origin or anchor.least == 0:
        return _fewest(request.prefix.instructions) + sum(map(_fewest_in, turns))
    least = anchor.least + sum(map(_fewest_in, turns[anchor.turns :]))
    if any(isinstance(turn, Text) for turn in turns[anchor.turns :]):
        # After a new message, a template may leave out the reasoning of the replies before it.
        for turn in reversed(turns[: anchor.turns]):
            if isinstance(turn, Text):
                break
            least -= max(turn.tokens.output - _fewest_in(turn), 0) if isinstance(turn, Reply) and turn.tokens else 0
    return least


def was_cut(transcript: Transcript, counted: int, least: int) -> bool:
    """Some servers drop the oldest messages and answer as if all were well. Their count gives it away."""
    if counted >= 0.98 * least - SLACK:
        return False
    # A count that never changes, or is too small for any window, is no count at all.
    before = transcript.anchor.tokens if transcript.anchor else 0
    return counted != before and (counted >= SMALLEST_WINDOW / 4 or counted < before)


def _fewest_in(turn: Turn) -> int:
    if isinstance(turn, Text):
        return _fewest(turn.text)
    if isinstance(turn, Reply):
        return _fewest(turn.text) + sum(_fewest(call.arguments) for call in turn.calls)
    return sum(_fewest(shown(result)) for result in turn.results)


def _fewest(text: str) -> int:
    """A token for nearly each word or key, and for each few letters of a script that has no spaces."""
    words = text.count(" ") - 2 * text.count("  ")
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 10
    return max(words * 9 // 10, text.count('":'), wide)
