"""The half of a model that spells its requests. A wire supplies the fields, and this puts the body together."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import ClassVar
from weakref import WeakKeyDictionary

from agentloop.core.model import Choice, Prefix, Request
from agentloop.core.turns import Result, Text
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, dumps, members
from agentloop.providers.requests.history import Call, History, Replay
from agentloop.providers.requests.offers import Offer, OutputMode, offers
from agentloop.providers.requests.openings import Opening, Openings
from agentloop.providers.schemas import SUBSETS
from agentloop.providers.settings import Settings, merged

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Encoder(ABC):
    history_field: ClassVar[str] = "messages"
    output_modes: ClassVar[tuple[OutputMode, ...]]
    tool_search: Json | None = None  # the vendor's own tool that finds deferred ones
    loose_output = True  # takes an output schema that is not strict
    joins_text = False  # adjacent texts of one role must be one message
    results_hold_files = True  # if not, they follow in a user message

    def __init__(self, name: str, origin: str, settings: Settings, quirks: Quirks, *, mode_is_chosen: bool) -> None:
        self.name, self.origin, self.settings, self.quirks = name, origin, settings, quirks
        self.media_types = frozenset(_IMAGES * quirks["images"] + ("application/pdf",) * quirks["pdfs"])
        self._mode_is_chosen = mode_is_chosen
        self._openings: WeakKeyDictionary[Prefix, Openings] = WeakKeyDictionary()

    def enforces(self, choice: Choice) -> bool:
        return choice.mode == "none" or self._weaken(choice) == choice

    # What a wire supplies.

    @abstractmethod
    def prefix_fields(self, offer: Offer) -> Json:
        """The fields that never change. Under `history_field` go any messages that precede the turns."""

    @abstractmethod
    def output_fields(self, offer: Offer) -> Json:
        """The fields that constrain the answer."""

    @abstractmethod
    def choice_fields(self, choice: Choice, parallel: bool) -> Json: ...

    @abstractmethod
    def generation_fields(self, request: Request, streamed: bool) -> Json:
        """The fields that a request to count tokens leaves out."""

    @abstractmethod
    def reply_messages(self, replay: Replay) -> list[Json]: ...

    @abstractmethod
    def result_messages(self, results: list[tuple[Call, Result]]) -> list[Json]: ...

    @abstractmethod
    def text_messages(self, turn: Text, after_results: bool) -> list[Json]: ...

    def output_mode(self, prefix: Prefix) -> OutputMode:
        return self.quirks["output_mode"]

    def request_fields(self, request: Request, opening: Opening) -> Json:
        """The output's constraint and the tool choice."""
        fields = opening.constraint(request)
        if opening.tools or self.settings.server_tools:
            return fields | self.choice_fields(self._weaken(opening.choice(request)), request.parallel)
        return fields

    def user_fields(self, request: Request) -> Json:
        return self.settings.fields

    def takes_id(self, call_id: str, *, own: bool) -> bool:
        return re.fullmatch(self.quirks["call_id"], call_id) is not None

    def takes_forcing(self) -> bool:
        return self.quirks["forced_choice"]

    def takes_subset(self) -> bool:
        return self.quirks["allowed_tools"]

    # What a wire builds on.

    def vendors_tools(self, offer: Offer) -> list[Json]:
        """The server tools, and the search for deferred tools unless the user has chosen one."""
        chosen = self.settings.server_tools
        has_search = any(str(tool.get("type")).startswith("tool_search") for tool in chosen)
        return [*chosen, self.tool_search] if self.tool_search and offer.deferred and not has_search else [*chosen]

    def breakpoint(self) -> Json:
        """A user's own `cache_control` applies to all, as a longer-lived breakpoint may not follow a shorter."""
        mark = self.settings.fields.get("cache_control", {"type": "ephemeral"})
        return {"cache_control": mark} if mark and self.quirks["cache_control"] else {}

    def cache_key(self, request: Request) -> Json:
        """Requests that open alike share a key, by which OpenAI sends them to the same cache."""
        return {"prompt_cache_key": self._openings_of(request.prefix).current.key} if self.quirks["cache_key"] else {}

    def answer_tool(self, request: Request) -> str:
        return self._openings_of(request.prefix).current.answer_tool

    def _encode(self, request: Request, opening: Opening, fields: Json) -> bytes:
        return self._assemble(request, opening, merged(self.request_fields(request, opening), fields))

    def _assemble(self, request: Request, opening: Opening, fields: Json) -> bytes:
        turns = self._history_of(request).encode(request)
        head = b",".join(filter(None, (opening.fixed, members(fields))))
        start = b'{%b,"%b":[%b' % (head, self.history_field.encode(), opening.leading)
        return b"".join((start, memoryview(turns)[0 if opening.leading else 1 :], b"]}"))

    def _history_of(self, request: Request) -> History:
        if self not in request.memo:
            request.memo[self] = History(self, self._openings_of(request.prefix).current.deferred)
        history: History = request.memo[self]
        return history

    def _openings_of(self, prefix: Prefix) -> Openings:
        if (known := self._openings.get(prefix)) is None:
            # From a copy, or the entry would keep its own key alive.
            candidates = self._offers(replace(prefix))
            known = self._openings[prefix] = Openings(map(self._opening, candidates))
        return known

    def _opening(self, offer: Offer) -> Opening:
        fields: Json = {"model": self.name} | self.prefix_fields(offer)
        leading = members(fields.pop(self.history_field, []))
        fixed = members({key: value for key, value in fields.items() if value})
        names = frozenset(tool.name for tool, _ in offer.tools)
        output, strict = self.output_fields(offer), all(compiled.strict for _, compiled in offer.tools)
        key = sha256(b"\0".join((self.origin.encode(), fixed, dumps([output, strict]), leading))).hexdigest()[:32]
        return Opening(fixed, output, leading, names, offer.deferred, offer.answer_tool, offer.held_back, strict, key)

    def _offers(self, prefix: Prefix) -> Iterator[Offer]:
        by_vendor = self.quirks["tool_search"] and self.tool_search
        more = prefix.deferred if by_vendor else prefix.search
        prefix = replace(prefix, tools=prefix.tools + more, deferred=prefix.deferred if by_vendor else ())
        vendor, mode = self.quirks["schemas"], self.output_mode(prefix)
        meanwhile: OutputMode | None = None
        # Under a grammar for the whole reply, a model skips its calls and makes the answer up.
        if prefix.tools and not self._mode_is_chosen and not SUBSETS[vendor].wires:
            meanwhile = "tool" if "tool" in self.output_modes else "prompt"
        return offers(prefix, vendor, mode, meanwhile, loose_output=self.loose_output)

    def _weaken(self, choice: Choice) -> Choice:
        """The nearest choice that this model takes."""
        if choice.mode == "auto" and not choice.names:
            return choice
        mode = "auto" if choice.mode == "required" and not self.takes_forcing() else choice.mode
        keeps_names = mode != "none" and (self.takes_subset() or (mode == "required" and len(choice.names) == 1))
        return Choice(mode, choice.names if keeps_names else ())
