"""What all wires share: a model built from its settings, and one attempt, which ends in a reply or a failure."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Unpack

from agentloop.core.errors import ConfigError
from agentloop.core.model import Listener, ModelFailure, Price, Request
from agentloop.core.text import capped
from agentloop.core.turns import Reply, Stop, Tokens, ToolCall
from agentloop.providers.catalog import (
    Quirks,
    changes_rates,
    check_quirk,
    fixes_tier,
    provider_of,
    quirks_of,
    vendor_of,
)
from agentloop.providers.codec import Json, clean, dumps
from agentloop.providers.net.clients import release
from agentloop.providers.net.clouds import client_kinds
from agentloop.providers.net.endpoint import Endpoint, Sdk
from agentloop.providers.net.exchange import Exchange
from agentloop.providers.net.failures import VendorError
from agentloop.providers.net.limits import Overrun
from agentloop.providers.net.streams import Assembler
from agentloop.providers.requests.encoder import Encoder
from agentloop.providers.requests.history import current_files
from agentloop.providers.requests.openings import Opening
from agentloop.providers.schemas import SUBSETS
from agentloop.providers.settings import Settings, check_basics, checked_effort, checked_fields, merged
from agentloop.providers.wires.thinking import ThinkingFilter, hold_for, without_thinking
from agentloop.providers.wires.untrusted import Tools, always_searches

COUNT_SECONDS = 10.0  # a count is not worth the run's time, as there is an estimate

# Compatible servers pass on the word of whatever runs behind them. Any other word may mean a cut.
STOPS = {
    reason: stop
    for stop, reasons in {
        Stop.END: "stop end end_turn eos eos_token stop_sequence complete completed normal finished "
        "tool_calls tool_call tool_use function_call",
        Stop.LENGTH: "length max_tokens max_output_tokens max_completion_tokens",
        Stop.CONTEXT: "model_length model_context_window_exceeded context_length_exceeded",
        Stop.REFUSAL: "refusal content_filter content_filtered guardrail_intervened safety sensitive recitation",
    }.items()
    for reason in reasons.split()
}

_LONGEST_MESSAGE = 1000
_RESERVED = ("model", "tools", "tool_choice", "stream", "n", "max_tokens")


class WireModel(Encoder):
    wire: ClassVar[str]  # as in "WIRE:NAME"
    sdk: ClassVar[Sdk]
    path: ClassVar[str]
    count_path: ClassVar[str | None] = None
    usage_field: ClassVar[str] = "usage"
    assembler: ClassVar[type[Assembler]]
    shows_untrusted: ClassVar[Callable[[Json, Tools], bool]]  # of a reply's body
    wire_quirks: ClassVar[Quirks]
    effort_field: ClassVar[str]  # a dotted path, like those below
    reserved_fields: ClassVar[tuple[str, ...]] = ()  # that a user may not set, beside `_RESERVED` and the history
    counted_fields: ClassVar[tuple[str, ...]] = ()  # those of a user's that a request to count tokens takes
    runs_tools = True  # the API has tools that its vendor runs
    may_refuse_reasoning = False  # its fields for that are no standard, so some servers only write them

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
        check_basics(self.wire, name, max_tokens, price)
        self._check(quirks, server_tools)
        own_fields = checked_fields(fields, (*_RESERVED, self.history_field, *self.reserved_fields))
        settings = Settings(merged(own_fields, self.effort_fields(effort)), headers, server_tools, timeout)
        self._endpoint, name = self.locate(api_key, base_url, client), name.strip()
        known = quirks_of(self._endpoint.host, name, self.wire_quirks)
        if self.wire not in SUBSETS[known["schemas"]].wires:  # a gateway translates between wires
            known["schemas"] = "portable"
        origin = f"{self.wire}:{name}@{self._endpoint.address}"
        super().__init__(name, origin, settings, known | quirks, mode_is_chosen="output_mode" in quirks)
        self.vendor = vendor_of(self._endpoint.host, name)
        self.marks_instructions = self.quirks["cache_control"] and self.vendor == "openai"  # in OpenAI's own way
        self.provider = provider_of(self._endpoint.host, client_kinds(client), self.vendor or self.wire)
        self.output_limit = self.quirks["output_limit"]
        self.context_window = self.quirks["context_window"]
        self.account: Hashable = origin, self._endpoint, *settings.headers.items()
        self.max_tokens = max_tokens
        self.price = price
        self.at_list_price = not changes_rates(settings.fields)
        self.has_fixed_tier = fixes_tier(settings.fields)
        self._always_searches = always_searches(name, settings.fields)
        self.finish_setup()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self._endpoint.address!r})"

    async def complete(self, request: Request) -> Reply:
        if request.listener is None:
            return without_thinking(await self._attempt(request, None))
        listener = ThinkingFilter(request.listener, hold_for(self.origin, self.name, self.vendor))
        try:
            whole = await self._attempt(request, listener)
        except BaseException:
            listener.close()
            raise
        reply = without_thinking(whole)
        listener.close(whole, reply.text)
        return reply

    async def _attempt(self, request: Request, listener: Listener | None) -> Reply:
        opening = self._openings_of(request.prefix).current
        # Only a stream tells a model that is silent from one that is writing a long reply.
        streamed = listener is not None or self.settings.timeout is not None or self.must_stream(request)
        exchange = Exchange(self._endpoint, self.settings, request.max_tokens, request.seconds)
        assembler = partial(self._new_assembler, listener, request.max_tokens, opening)
        try:
            fields = merged(self.generation_fields(request, streamed), self.user_fields(request))
            content = self._encode(request, opening, fields)
            body = await exchange.post(self.path_for(streamed), content, assembler, streamed=streamed)
            reply = self.decode(body, request)
        except Overrun:
            return self._cut(exchange, request.max_tokens)
        except Exception as error:
            failure = self._failure(error, exchange, request)
            if isinstance(error, VendorError) and error.is_bad_generation:
                return Reply(self.origin, Stop.MALFORMED, tokens=failure.tokens, detail=self._safe(error.message))
            is_free = not (failure.tokens or exchange.written)
            mended = isinstance(error, VendorError) and is_free and self._give_way(error, request, opening)
        else:
            if listener is not None and reply.text and not (exchange.stream and exchange.stream.spoke):
                listener.text(reply.text)
            return reply
        if mended:  # nothing was generated or billed, so it is the same attempt
            return await self._attempt(request, listener)
        raise failure  # out here it has no context, for the SDK's exception holds the request and so the key

    def _new_assembler(self, listener: Listener | None, cap: int, opening: Opening) -> Assembler:
        stream = self.assembler(listener, cap)
        stream.answer_tool, stream.tools = opening.answer_tool, opening.tools
        return stream

    async def count_tokens(self, request: Request) -> int | None:
        with suppress(Exception):  # the caller has an estimate to fall back on
            async with asyncio.timeout(COUNT_SECONDS):
                return await self.ask_count(request, self._openings_of(request.prefix).current) or None
        return None

    async def aclose(self) -> None:
        await release(self._endpoint)

    # What a wire supplies, beside what `Encoder` asks for.

    @abstractmethod
    def decode(self, body: Json, request: Request) -> Reply: ...

    @abstractmethod
    def tokens(self, usage: Json) -> Tokens: ...

    async def ask_count(self, request: Request, opening: Opening) -> int | None:
        if not self.count_path:
            return None
        fields = {key: value for key, value in self.user_fields(request).items() if key in self.counted_fields}
        body = await Exchange(self._endpoint, self.settings).post(
            self.count_path, self._encode(request, opening, fields)
        )
        return int(body.get("input_tokens") or body["inputTokens"])  # the second is Bedrock's

    def billed_as(self, body: Json, usage: Json) -> tuple[object, object]:
        """The model and the service tier that a reply names."""
        return body.get("model"), body.get("service_tier")

    def locate(self, api_key: str | None, base_url: str | None, client: Any) -> Endpoint:
        if client is None:
            return Endpoint.find(self.sdk, api_key, base_url)
        if api_key is not None or base_url is not None:
            raise ConfigError("A client has its own key and base URL. Pass either client=, or api_key= and base_url=.")
        return Endpoint.of_client(self.sdk, client)

    def finish_setup(self) -> None:
        """For a wire's own checks of the settings."""

    def path_for(self, streamed: bool) -> str:
        return self.path

    def effort_fields(self, effort: str | None) -> Json:
        return {} if effort is None else checked_effort(effort, self.effort_field)

    def must_stream(self, request: Request) -> bool:
        return False

    # What a wire builds on.

    def reply(self, body: Json, raw: object, stop: Stop, detail: str, text: str, calls: Iterable[ToolCall]) -> Reply:
        """Only a reply that ended normally has calls."""
        ended, tokens = stop is Stop.END, self._billed(body)
        model, tier = self.billed_as(body, body[self.usage_field] if tokens else {})
        return Reply(
            self.origin,
            stop,
            clean(text),
            tuple(calls) if ended else (),
            dumps(raw).decode(),
            tokens,
            "" if ended else self._safe(detail),
            is_untrusted=self._always_searches or type(self).shows_untrusted(body, self.settings.server_tools),
            model=clean(str(model)[:200]) if model else "",
            tier=clean(str(tier)[:200]).lower() if tier else "",
        )

    def _billed(self, body: Json) -> Tokens | None:
        try:
            tokens = self.tokens(body[self.usage_field])
        except (AttributeError, KeyError, TypeError, ValueError):  # absent or unreadable
            return None
        return tokens if tokens.input > 0 else None  # some servers fill in zeros for what they do not count

    def _give_way(self, error: VendorError, request: Request, opening: Opening) -> bool:
        """Whether the request can now go without what the server refused. If not, every later one would fail too."""
        if error.is_bad_file and self._history_of(request).leave_files_out(request.turns):
            logging.getLogger("agentloop").info("%s refused a file, and now gets a note in its place", self.name)
        elif self.may_refuse_reasoning and error.is_bad_reasoning and self._history_of(request).leave_reasoning_out():
            logging.getLogger("agentloop").info("%s refused its own reasoning, and now gets none", self.name)
        elif error.is_bad_schema and self._openings_of(request.prefix).give_way(opening):
            logging.getLogger("agentloop").info("%s refused a schema, and now gets a looser one", self.name)
        else:
            return False
        return True

    def _cut(self, exchange: Exchange, cap: int) -> Reply:
        """In place of a reply that would not end. Its words are not worth keeping."""
        tokens = replace(self._billed(exchange.body) or Tokens(), output=max(exchange.written, cap), estimated=True)
        return Reply(self.origin, Stop.LENGTH, tokens=tokens, detail="The server wrote on far past the output cap.")

    def _failure(self, error: Exception, exchange: Exchange, request: Request) -> ModelFailure:
        fault, cause, began = exchange.explain(error)
        explained = not isinstance(error, VendorError) or error.is_explained
        if isinstance(error, VendorError) and error.is_bad_file and (files := current_files(request.turns)):
            names = " or ".join(repr(capped(file.name, 40)) if file.name else file.media_type for file in files)
            cause, explained = f"The message's file ({names}) was refused. {cause}", True
        return ModelFailure(
            fault,
            self._safe(f"{self.name} at {self._endpoint.address}: {cause}"),
            retry_after=error.retry_after if isinstance(error, VendorError) else None,
            began=began,
            tokens=self._billed(exchange.body),
            explained=explained,
        )

    def _safe(self, message: str) -> str:
        return clean(self._endpoint.scrub(message, self.settings.headers)[:_LONGEST_MESSAGE])

    def _check(self, quirks: Mapping[str, Any], server_tools: object) -> None:
        if (server_tools and not self.runs_tools) or (quirks.get("tool_search") and not self.tool_search):
            lacking = "server tools" if server_tools and not self.runs_tools else "tool search"
            raise ConfigError(f"'{self.wire}:' has no {lacking}. Take that out, or use 'openai:' or 'anthropic:'.")
        for setting, value in quirks.items():
            check_quirk(setting, value)
        if quirks.get("output_mode", "schema") not in self.output_modes:
            raise ConfigError(f"On this API, output_mode must be one of {list(self.output_modes)}.")


def tool_call(name: object, arguments: object, wire_id: object) -> ToolCall:
    """Servers give arguments as JSON text, as an object, or for a tool without any, not at all."""
    text = arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments).decode()
    return ToolCall(clean(str(name or "")), clean(text) if text.strip() else "{}", clean(str(wire_id or "")))


def count(usage: Json | None, field: str) -> int:
    return max(int(number), 0) if usage and (number := usage.get(field)) else 0
