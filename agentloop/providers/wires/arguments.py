"""A call's arguments as they stream in. Servers send pieces, or all so far each time, or pieces and then the whole."""

import json
from contextlib import suppress

from agentloop.providers.codec import parse_object

# Numbers stay as they were written, so that two which differ are never taken for one.
_EXACT = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode)


class Arguments:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._news: list[str] = []  # each piece, without what it repeats
        self._length = 0  # of those
        self._restarts = 0  # pieces that could be a beginning

    def add(self, piece: str) -> str:
        """Returns what is new in it."""
        self._pieces.append(piece)
        if piece.lstrip().startswith("{"):
            self._restarts += 1
            if len(piece) >= self._length:
                piece = piece.removeprefix("".join(self._news))
        if piece:
            self._news.append(piece)
            self._length += len(piece)
        return piece

    @property
    def text(self) -> str:
        """The pieces joined. Only if that is no object are repeats left out, and only if one object then remains."""
        joined = "".join(self._pieces)
        if self._restarts < 2 or parse_object(joined) is not None:
            return joined
        return only_object("".join(self._news)) or joined


def only_object(text: str) -> str | None:
    """The object that `text` spells once or several times. An empty one beside it is a server's placeholder."""
    found = []
    with suppress(ValueError, RecursionError):
        while text := text.lstrip():
            value, end = _EXACT.raw_decode(text)
            found.append((value, text[:end]))
            text = text[end:]
        filled = [each for each in found if each[0] != {}] or found
        if filled and all(isinstance(value, dict) and value == filled[0][0] for value, _ in filled):
            return filled[0][1]
    return None
