"""What all wires share: settings, the request put together from parts encoded once, and a single attempt."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Unpack
from weakref import WeakKeyDictionary

from agentloop.core.errors import ConfigError
from agentloop.core.model import Choice, ModelFailure, Prefix, Price, Request
from agentloop.core.turns import Reply, Result, Stop, Text, Tokens, ToolCall
from agentloop.providers.catalog import Quirks, check_quirk, quirks_of, vendor_of
from agentloop.providers.codec import Json, clean, dumps, members
from agentloop.providers.net.clients import release
from agentloop.providers.net.endpoint import Endpoint, Sdk
from agentloop.providers.net.exchange import Exchange
from agentloop.providers.net.failures import VendorError
from agentloop.providers.net.streams import Assembler
from agentloop.providers.requests.history import Call, History, Replay
from agentloop.providers.requests.offers import Offer, OutputMode, offers
from agentloop.providers.requests.openings import Opening, Openings
from agentloop.providers.schemas import SUBSETS
from agentloop.providers.settings import Settings, check_basics, checked_effort, checked_fields, merged

_LONGEST_MESSAGE = 1000
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_RESERVED = ("model", "tools", "tool_choice", "stream", "n", "max_tokens")


class WireModel(ABC):
    provider: ClassVar[str]
    sdk: ClassVar[Sdk]
    path: ClassVar[str]
    count_path: ClassVar[str | None] = None
    history_field: ClassVar[str] = "messages"
    usage_field: ClassVar[str] = "usage"
    assembler: ClassVar[type[Assembler]]
    wire_quirks: ClassVar[Quirks]
    output_modes: ClassVar[tuple[OutputMode, ...]]
    effort_field: ClassVar[str]  # a dotted path, like those below
    reserved_fields: ClassVar[tuple[str, ...]] = ()  # that a user may not set, beside `_RESERVED` and the history
    counted_fields: ClassVar[tuple[str, ...]] = ()  # those of a user's that a request to count tokens takes
    loose_output = True  # takes an output schema that is not strict
    joins_text = False
    results_hold_files = True  # if not, they follow in a user message
    runs_tools = True  # the API has tools that its vendor runs
    tool_search: ClassVar[Json | None] = None  # the one of them that finds deferred tools

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        client: Any = None,
        max_tokens: int | None = None,
        price: Price | None = None,
        effort: str | None = None,
        fields: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        server_tools: Sequence[Mapping[str, Any]] = (),
        timeout: float | None = None,
        **quirks: Unpack[Quirks],
    ) -> None:
        check_basics(self.provider, name, max_tokens, price)
        self._check(quirks, server_tools)
        own_fields = checked_fields(fields, (*_RESERVED, self.history_field, *self.reserved_fields))
        self.settings = Settings.checked(merged(own_fields, self.effort_fields(effort)), headers, server_tools, timeout)
        self._endpoint = self.locate(api_key, base_url, client)
        self.name = name.strip()
        self.quirks = quirks_of(self._endpoint.host, self.name, self.wire_quirks)
        if self.provider not in SUBSETS[self.quirks["schemas"]].wires:  # a gateway translates between wires
            self.quirks["schemas"] = "portable"
        self.quirks |= quirks
        self._mode_is_chosen = "output_mode" in quirks
        self.vendor = vendor_of(self._endpoint.host, self.name)
        self.origin = f"{self.provider}:{self.name}@{self._endpoint.address}"
        self.output_limit = self.quirks["output_limit"]
        self.context_window = self.quirks["context_window"]
        self.media_types = frozenset(_IMAGES * self.quirks["images"] + ("application/pdf",) * self.quirks["pdfs"])
        self.account: Hashable = self.origin, self._endpoint, *self.settings.headers.items()
        self.max_tokens = max_tokens
        self.price = price
        self._openings: WeakKeyDictionary[Prefix, Openings] = WeakKeyDictionary()
        self.finish_setup()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self._endpoint.address!r})"

    def enforces(self, choice: Choice) -> bool:
        return choice.mode == "none" or self._weaken(choice) == choice

    async def complete(self, request: Request) -> Reply:
        openings = self._openings_of(request.prefix)
        opening = openings.current
        # Only a stream tells a model that is silent from one that is writing a long reply.
        streamed = request.listener is not None or self.settings.timeout is not None or self.must_stream(request)
        stream = self.assembler(request.listener) if streamed else None
        if stream:
            stream.answer_tool = opening.answer_tool
        exchange = Exchange(self._endpoint, self.settings, stream)
        try:
            content = self._encode(
                request, opening, merged(self.generation_fields(request, streamed), self.user_fields(request))
            )
            reply = self.decode(await exchange.post(self.path_for(streamed), content), request)
        except Exception as error:
            failure = self._failure(error, exchange)
            if isinstance(error, VendorError) and error.is_bad_generation:
                return Reply(self.origin, Stop.MALFORMED, tokens=failure.tokens, detail=self._safe(error.message))
            refused = isinstance(error, VendorError) and error.is_bad_schema and not failure.began
        else:
            if stream and not stream.spoke:
                stream.tell_text(reply.text)
            return reply
        if refused and openings.give_way(opening):  # nothing was generated or billed, so it is the same attempt
            logging.getLogger("agentloop").info("%s refused a schema, and now gets a looser one", self.name)
            return await self.complete(request)
        raise failure  # out here it has no context, for the SDK's exception holds the request and so the key

    async def count_tokens(self, request: Request) -> int | None:
        if self.count_path:
            with suppress(Exception):  # the caller has an estimate to fall back on
                fields = {key: value for key, value in self.user_fields(request).items() if key in self.counted_fields}
                content = self._encode(request, self._openings_of(request.prefix).current, fields)
                body = await Exchange(self._endpoint, self.settings).post(self.count_path, content)
                return int(body.get("input_tokens") or body["inputTokens"]) or None  # the second is Bedrock's
        return None

    async def aclose(self) -> None:
        await release(self._endpoint)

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
    def decode(self, body: Json, request: Request) -> Reply: ...

    @abstractmethod
    def tokens(self, usage: Json) -> Tokens: ...

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]:
        return [{"role": turn.role, "content": turn.text}]

    def locate(self, api_key: str | None, base_url: str | None, client: Any) -> Endpoint:
        if client is None:
            return Endpoint.find(self.sdk, api_key, base_url)
        if api_key is not None or base_url is not None:
            raise ConfigError("A client has its own key and base URL. Pass either client=, or api_key= and base_url=.")
        return Endpoint.of_client(self.sdk, client)

    def finish_setup(self) -> None:  # noqa: B027
        """For a wire's own checks of the settings."""

    def path_for(self, streamed: bool) -> str:
        return self.path

    def output_mode(self, prefix: Prefix) -> OutputMode:
        return self.quirks["output_mode"]

    def request_fields(self, request: Request, opening: Opening) -> Json:
        """The output's constraint and the tool choice."""
        fields = opening.constraint(request)
        if opening.tools or self.settings.server_tools:
            return fields | self.choice_fields(self._weaken(opening.choice(request)), request.parallel)
        return fields

    def effort_fields(self, effort: str | None) -> Json:
        return {} if effort is None else checked_effort(effort, self.effort_field)

    def user_fields(self, request: Request) -> Json:
        return self.settings.fields

    def must_stream(self, request: Request) -> bool:
        return False

    def takes_id(self, call_id: str, *, own: bool) -> bool:
        return re.fullmatch(self.quirks["call_id"], call_id) is not None

    def takes_forcing(self) -> bool:
        return self.quirks["forced_choice"]

    def takes_subset(self) -> bool:
        return self.quirks["allowed_tools"]

    # What a wire builds on.

    def reply(self, body: Json, raw: object, stop: Stop, detail: str, text: str, calls: Iterable[ToolCall]) -> Reply:
        """Only a reply that ended normally has calls."""
        ended = stop is Stop.END
        return Reply(
            self.origin,
            stop,
            clean(text),
            tuple(calls) if ended else (),
            dumps(raw).decode(),
            self._billed(body),
            "" if ended else self._safe(detail),
        )

    def vendors_tools(self, offer: Offer) -> list[Json]:
        """The server tools, and the search for deferred tools unless the user has chosen one."""
        chosen = self.settings.server_tools
        has_search = any(str(tool.get("type")).startswith("tool_search") for tool in chosen)
        return [*chosen, self.tool_search] if self.tool_search and offer.deferred and not has_search else [*chosen]

    def reached(self, cap: int, body: Json) -> bool:
        tokens = self._billed(body)
        return tokens is not None and tokens.output >= cap

    def _billed(self, body: Json) -> Tokens | None:
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # absent or unreadable
            tokens = self.tokens(body[self.usage_field])
            if tokens.input > 0:  # some servers fill in zeros for what they do not count
                return tokens
        return None

    def answer_tool(self, request: Request) -> str:
        return self._openings_of(request.prefix).current.answer_tool

    def _encode(self, request: Request, opening: Opening, fields: Json) -> bytes:
        return self._assemble(request, opening, merged(self.request_fields(request, opening), fields))

    def _assemble(self, request: Request, opening: Opening, fields: Json) -> bytes:
        if self not in request.memo:
            request.memo[self] = History(self)
        turns = request.memo[self].encode(request)
        head = b",".join(filter(None, (opening.fixed, members(fields))))
        start = b'{%b,"%b":[%b' % (head, self.history_field.encode(), opening.leading)
        return b"".join((start, memoryview(turns)[0 if opening.leading else 1 :], b"]}"))

    def _openings_of(self, prefix: Prefix) -> Openings:
        if prefix not in self._openings:
            # From a copy, or the entry would keep its own key alive.
            candidates = self._offers(replace(prefix))
            self._openings[prefix] = Openings(self.origin, map(self._opening, candidates))
        return self._openings[prefix]

    def _opening(self, offer: Offer) -> Opening:
        fields: Json = {"model": self.name} | self.prefix_fields(offer)
        leading = fields.pop(self.history_field, [])
        fixed = members({key: value for key, value in fields.items() if value})
        names = frozenset(tool.name for tool, _ in offer.tools)
        output, strict = self.output_fields(offer), all(compiled.strict for _, compiled in offer.tools)
        return Opening(fixed, output, members(leading), names, offer.answer_tool, offer.held_back, strict)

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
        mode = "auto" if choice.mode == "required" and not self.takes_forcing() else choice.mode
        keeps_names = mode != "none" and (self.takes_subset() or (mode == "required" and len(choice.names) == 1))
        return Choice(mode, choice.names if keeps_names else ())

    def _failure(self, error: Exception, exchange: Exchange) -> ModelFailure:
        fault, cause, began = exchange.explain(error)
        return ModelFailure(
            fault,
            self._safe(f"{self.name} at {self._endpoint.address}: {cause}"),
            retry_after=error.retry_after if isinstance(error, VendorError) else None,
            began=began,
            tokens=self._billed(exchange.body),
        )

    def _safe(self, message: str) -> str:
        return clean(self._endpoint.scrub(message, self.settings.headers)[:_LONGEST_MESSAGE])

    def _check(self, quirks: Mapping[str, Any], server_tools: object) -> None:
        if (server_tools and not self.runs_tools) or (quirks.get("tool_search") and not self.tool_search):
            lacking = "server tools" if server_tools and not self.runs_tools else "tool search"
            raise ConfigError(f"'{self.provider}:' has no {lacking}. Take that out, or use 'openai:' or 'anthropic:'.")
        for setting, value in quirks.items():
            check_quirk(setting, value)
        if quirks.get("output_mode", "schema") not in self.output_modes:
            raise ConfigError(f"On this API, output_mode must be one of {list(self.output_modes)}.")


def tool_call(name: object, arguments: object, wire_id: object) -> ToolCall:
    """Servers give arguments as JSON text, as an object, or for a tool without any, not at all."""
    text = arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments).decode()
    return ToolCall(clean(str(name or "")), clean(text) if text.strip() else "{}", clean(str(wire_id or "")))


def count(usage: Json | None, field: str) -> int:
    return max(int((usage or {}).get(field) or 0), 0)
