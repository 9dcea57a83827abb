"""Chat Completions chunks, in all the ways that servers cut them, joined into one message."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from agentloop.core.model import Listener
from agentloop.providers.codec import Json, dumps, parse_object
from agentloop.providers.net.failures import VendorError
from agentloop.providers.net.streams import DONE, Assembler
from agentloop.providers.wires.arguments import Arguments, only_object
from agentloop.providers.wires.untrusted import SOURCES


@dataclass(slots=True)
class _OpenCall:
    number: int
    name: str = ""
    fields: Json = field(default_factory=dict)
    arguments: Arguments = field(default_factory=Arguments)

    def is_midway(self, piece: str) -> bool:
        """Whether `piece` can only be more of this call's arguments."""
        return piece[:1] not in ("", "{") and bool(text := self.arguments.text) and parse_object(text) is None

    def precedes(self, call_id: str | None, name: str, piece: str, tools: frozenset[str]) -> bool:
        """Whether a fragment under this call's index starts another call. Some servers give all calls one index."""
        if not (name and self.name):
            return False
        if call_id and call_id != self.fields.get("id", call_id):
            return name != self.name or not self.is_midway(piece)
        if name != self.name:  # or it is more of the name
            return bool(self.arguments.text) or ({name, self.name} <= tools and self.name + name not in tools)
        if not piece.startswith("{") or parse_object(text := self.arguments.text) is None:
            return False
        return not ("id" in self.fields and only_object(text + piece))  # with no ids, it may be called twice

    def whole(self) -> Json:
        return {"type": "function"} | self.fields | {"function": {"name": self.name, "arguments": self.arguments.text}}


class ChatAssembler(Assembler):
    def __init__(self, listener: Listener | None, cap: int) -> None:
        super().__init__(listener, cap)
        self._message: Json = {"role": "assistant", "content": None}
        self._pieces: defaultdict[str, list[Any]] = defaultdict(list)
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int | None, _OpenCall] = {}
        self._reason: str | None = None

    def feed(self, event: Json) -> None:
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._count(usage)
        if not event.keys().isdisjoint(SOURCES):
            self.body |= {key: event[key] for key in SOURCES if event.get(key)}
        if (choices := event.get("choices")) and not event.get("error"):
            choice = choices[0]
            if choice.get("error"):
                raise VendorError(choice)
            if reason := choice.get("finish_reason"):
                self._reason = reason
                self._count(choice.get("usage") or {})  # Moonshot's place for it
            if delta := choice.get("delta"):
                if len(delta) == 1 and isinstance(text := delta.get("content"), str):  # as most are
                    self._pieces["content"].append(text)
                    self.tell_text(text)
                else:
                    self._extend(delta)
            if reason or "model" not in self.body:
                self._note_billing(event)
        elif event.get("type") == DONE:
            self.closed = True
        else:
            self.feed_other(event)
            self._note_billing(event)

    def _note_billing(self, event: Json) -> None:
        for key in ("model", "service_tier"):
            self.body[key] = event.get(key) or self.body.get(key)

    def _count(self, usage: Json) -> None:
        """Some servers report input and output in different chunks, with zeros for the other."""
        self.body["usage"] = self.body.get("usage", {}) | {key: value for key, value in usage.items() if value}

    def _extend(self, delta: Json) -> None:
        for key, value in delta.items():
            if value is None:
                continue
            if key == "content":
                self._add_content(value)
            elif key == "tool_calls":
                for fragment in value:
                    self._add_fragment(fragment)
            elif key in ("reasoning", "reasoning_content"):
                self._pieces[key].append(value)
            elif key == "refusal":
                self._pieces[key].append(value)
                self.words.add(value)
            elif isinstance(value, list):
                self._message.setdefault(key, []).extend(value)
            elif value:
                self._message[key] = value
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            self.tell_thinking(thought)
        elif details := delta.get("reasoning_details"):
            self.tell_thinking("".join(detail.get("text") or "" for detail in details))

    def _add_content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            self._pieces["content"].append(content)
            self.tell_text(content)
            return
        for part in content:  # Mistral's thinking comes as parts
            if part.get("type") == "text":
                self._add_content(part["text"])
            else:
                self._pieces["content"].append(part)
                self.tell_thinking(text_of(part.get("thinking")))

    def _add_fragment(self, fragment: Json) -> None:
        index, function = fragment.pop("index", None), fragment.pop("function", None) or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        call_id, call = fragment.get("id"), self._by_index.get(index)
        if call is None and call_id:  # the same id may go on under another index
            same = (each for each in reversed(self._calls) if each.fields.get("id") == call_id)
            call = next((each for each in same if not name or each.is_midway(arguments)), None)
        if call is None or call.precedes(call_id, name, arguments, self.tools):
            call = _OpenCall(len(self._calls))
            self._calls.append(call)
        self._by_index[index] = self._by_index[None] = call
        if name:
            call.name = name if name.startswith(call.name) else call.name + name
        call.fields = {key: value for key, value in fragment.items() if value} | call.fields
        self.tell_arguments(call.number, call.name, call.arguments.add(arguments))

    def finish(self) -> bool:
        message: Json = self._message | {key: _join(pieces) for key, pieces in self._pieces.items()}
        if self._calls:
            # A call that is announced under one index, and written under another, is one call.
            written = {(call.fields.get("id"), call.name) for call in self._calls if call.arguments.text}
            is_stub = [
                not call.arguments.text and (call.fields.get("id", 0), call.name) in written for call in self._calls
            ]
            message["tool_calls"] = [call.whole() for call in self._calls if not is_stub[call.number]]
        if details := message.get("reasoning_details"):
            message["reasoning_details"] = _join_details(details)
        self.body["choices"] = [{"message": message, "finish_reason": self._reason}]
        return (self.closed and not self.error) or self._reason is not None  # some servers send only one of the two


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def _join(pieces: list[Any]) -> str | list[Json]:
    with suppress(TypeError):  # some are parts, and not text
        return "".join(pieces)
    parts: list[Json] = []
    for kind, group in groupby(filter(None, pieces), lambda piece: "text" if isinstance(piece, str) else piece["type"]):
        run = list(group)
        if kind == "text":
            parts.append({"type": "text", "text": "".join(run)})
        elif kind == "thinking":
            thought = "".join(text_of(part["thinking"]) for part in run)
            parts.append(run[-1] | {"thinking": [{"type": "text", "text": thought}]})
        else:
            parts += run
    return parts


def _join_details(fragments: list[Json]) -> list[Json]:
    """A signature covers a whole block of reasoning, so the block's fragments must be one again."""
    details: list[Json] = []
    for (kind, _), group in groupby(fragments, lambda fragment: (fragment.get("type"), fragment.get("index"))):
        run = list(group)
        if kind in ("reasoning.text", "reasoning.summary"):
            words = kind.removeprefix("reasoning.")
            merged = run[0] | {key: value for fragment in run for key, value in fragment.items() if value}
            run = [merged | {words: "".join(fragment.get(words) or "" for fragment in run)}]
        details += run
    return details
