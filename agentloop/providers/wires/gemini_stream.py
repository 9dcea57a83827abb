"""Gemini's chunks, joined into the response that a plain request would have got."""

from itertools import groupby
from operator import itemgetter

from agentloop.core.model import Listener
from agentloop.providers.codec import Json, dumps
from agentloop.providers.net.streams import Assembler
from agentloop.providers.wires.gemini_contents import own_name, parts_of


class GeminiAssembler(Assembler):
    """There is no closing event. A reply is whole if its stream ends after a finish reason."""

    def __init__(self, listener: Listener | None, cap: int) -> None:
        super().__init__(listener, cap)
        self._candidate: Json = {}
        self._parts: list[Json] = []
        self._calls = 0

    def feed(self, event: Json) -> None:
        if "candidates" not in event or "error" in event:
            self.feed_other(event)
        self.spoke = True  # even with no text: that of the reply which this one continues has been heard
        self.body |= event  # usage is cumulative
        for candidate in (event.get("candidates") or ())[:1]:
            grounding = self._candidate.get("groundingMetadata")
            self._candidate.update(filter(itemgetter(1), candidate.items()))  # the fields that have a value
            if grounding:  # a later chunk must not hide that it searched
                self._candidate["groundingMetadata"] = grounding | self._candidate["groundingMetadata"]
            for part in parts_of(candidate):
                self._add(part)

    def _add(self, part: Json) -> None:
        self._parts.append(part)
        if call := part.get("functionCall"):
            self.tell_arguments(self._calls, own_name(call.get("name")), dumps(call.get("args") or {}).decode())
            self._calls += 1
        else:
            (self.tell_thinking if part.get("thought") else self.tell_text)(part.get("text") or "")

    def finish(self) -> bool:
        if self._candidate:
            self.body["candidates"] = [self._candidate | {"content": {"role": "model", "parts": _joined(self._parts)}}]
        return bool(self._candidate.get("finishReason") or (self.body.get("promptFeedback") or {}).get("blockReason"))


def _joined(parts: list[Json]) -> list[Json]:
    """Only bare pieces of text are joined. A signature must stay on the very part that it came with."""
    joined: list[Json] = []
    for (is_bare, _), group in groupby(parts, lambda part: (part.keys() <= {"text", "thought"}, part.get("thought"))):
        run = list(group)
        joined += [run[0] | {"text": "".join(part.get("text", "") for part in run)}] if is_bare else run
    return joined
