"""Anthropic's Messages API."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar

from agentloop.core.model import Choice, Listener, Request, ToolSpec
from agentloop.core.turns import Reply, Result, Stop, Text, Tokens
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, clean, dumps, loads, parse_object
from agentloop.providers.net.clouds import client_kinds
from agentloop.providers.net.endpoint import ANTHROPIC
from agentloop.providers.net.exchange import not_a_reply
from agentloop.providers.net.streams import Assembler
from agentloop.providers.requests.history import Call, Replay
from agentloop.providers.requests.offers import Offer, with_examples
from agentloop.providers.schemas import Compiled
from agentloop.providers.wires.arguments import Arguments
from agentloop.providers.wires.base import STOPS, WireModel, count, tool_call
from agentloop.providers.wires.messages_blocks import file_block, reply_blocks, result_block, server_bytes, text_block
from agentloop.providers.wires.untrusted import in_messages

_STOPS = STOPS | {"pause_turn": Stop.PAUSE, "compaction": Stop.PAUSE, "schema_enforcement_failed": Stop.MALFORMED}
_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BM25_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
_REGEX_SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
_LEAST_THINKING = 1024  # tokens
_MOST_UNSTREAMED = 21_333  # tokens; more may take over ten minutes, which Anthropic wants streamed


class _MessageAssembler(Assembler):
    def __init__(self, listener: Listener | None, cap: int) -> None:
        super().__init__(listener, cap)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._inputs: defaultdict[int, Arguments] = defaultdict(Arguments)
        self._calls: dict[int, int] = {}  # a block's index -> its number among the calls

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "message_start":
                self.body = event["message"]
                for index, block in enumerate(self.body.get("content") or ()):
                    self._open(index, block)
            case "message_delta":
                # Usage is cumulative, and null where it has not changed.
                usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                if not any(map(usage.get, _INPUT)):  # some gateways fill in zeros
                    usage = {key: value for key, value in usage.items() if key not in _INPUT}
                self.body |= event["delta"] | {"usage": (self.body.get("usage") or {}) | usage}
            case "message_stop":
                self.closed = True
            case _:
                self.feed_other(event)

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            self._calls[index] = len(self._calls)
        elif block["type"] == "text":
            self.tell_text(block.get("text") or "")

    def _extend(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._pieces[index, "text"].append(delta["text"])
                self.tell_text(delta["text"])
            case "input_json_delta":
                new = self._inputs[index].add(delta["partial_json"])
                if index in self._calls:
                    self.tell_arguments(self._calls[index], self._blocks[index]["name"], new)
                else:
                    self.words.add(new)
            case "thinking_delta":
                self._pieces[index, "thinking"].append(delta["thinking"])
                self.tell_thinking(delta["thinking"])
            case "signature_delta":
                self._pieces[index, "signature"].append(delta["signature"])
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case _:
                self._blocks[index] |= {key: value for key, value in delta.items() if key != "type"}

    def finish(self) -> bool:
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = (self._blocks[index].get(field) or "") + "".join(pieces)
        for index, streamed in self._inputs.items():
            if (text := streamed.text).strip():
                arguments = parse_object(text)
                self._blocks[index]["input"] = text if arguments is None else arguments
        self.body["content"] = list(self._blocks.values())
        return self.closed and bool(self.body.get("stop_reason"))


class AnthropicModel(WireModel):
    """A model behind Anthropic's Messages API, or behind a server that speaks it."""

    wire = "anthropic"
    sdk = ANTHROPIC
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    assembler = _MessageAssembler
    shows_untrusted = in_messages
    # An unknown name on this wire may be a gateway's alias for a Claude that refuses a forced choice.
    wire_quirks: ClassVar[Quirks] = {
        "call_id": "[A-Za-z0-9_-]+",
        "forced_choice": False,
        "pdfs": True,
        "cache_control": True,
    }
    output_modes = ("schema", "prompt")
    effort_field = "output_config.effort"
    reserved_fields = ("system", "output_config.format", "thread", "compaction", "resumption", "fallbacks")
    counted_fields = ("thinking", "output_config", "speed")
    loose_output = False
    tool_search = _BM25_SEARCH

    def finish_setup(self) -> None:
        if "AsyncAnthropicBedrock" in client_kinds(self._endpoint.client):  # its InvokeModel has only this one
            self.tool_search = _REGEX_SEARCH

    def prefix_fields(self, offer: Offer) -> Json:
        system = [text_block(offer.instructions)] if offer.instructions else []
        tools = [_tool(tool, compiled, tool.name in offer.deferred) for tool, compiled in offer.tools]
        tools += map(dict, self.vendors_tools(offer))
        if shared := system or [tool for tool in tools if not tool.get("defer_loading")]:
            shared[-1] |= self.breakpoint()  # for all conversations; the request's own follows this one's end
        return {"system": system, "tools": tools}

    def output_fields(self, offer: Offer) -> Json:
        if offer.output:
            return {"output_config": {"format": {"type": "json_schema", "schema": offer.output.schema}}}
        return {}

    def choice_fields(self, choice: Choice, parallel: bool) -> Json:
        if choice.mode == "auto" and not choice.names and parallel:
            return {}
        sent: Json = {"type": "any" if choice.mode == "required" else choice.mode}
        if choice.names:
            sent = {"type": "tool", "name": choice.names[0]}
        if not parallel and choice.mode != "none":
            sent["disable_parallel_tool_use"] = True
        return {"tool_choice": sent}

    def generation_fields(self, request: Request, streamed: bool) -> Json:
        fields: Json = {"max_tokens": request.max_tokens} | self.breakpoint()
        if self.settings.server_tools and (container := self._container(request)):
            fields["container"] = {"id": container}
        return fields | {"stream": True} if streamed else fields

    def user_fields(self, request: Request) -> Json:
        fields = self.settings.fields
        match fields.get("thinking"):
            case {"budget_tokens": int(budget), **thinking} if budget >= request.max_tokens:  # the cap has been clamped
                fields = {key: value for key, value in fields.items() if key != "thinking"}
                if (half := request.max_tokens // 2) >= _LEAST_THINKING:
                    fields["thinking"] = thinking | {"budget_tokens": half}
        return fields

    def takes_forcing(self) -> bool:
        return super().takes_forcing() and "budget_tokens" not in (self.settings.fields.get("thinking") or ())

    def must_stream(self, request: Request) -> bool:
        return request.max_tokens > _MOST_UNSTREAMED

    def takes_subset(self) -> bool:
        return False

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]:
        content = [*map(file_block, turn.files), text_block(turn.text)] if turn.files else turn.text
        return [{"role": turn.role, "content": content}]

    def reply_messages(self, replay: Replay) -> list[Json]:
        return [{"role": "assistant", "content": blocks}] if (blocks := reply_blocks(replay)) else []

    def result_messages(self, results: list[tuple[Call, Result]]) -> list[Json]:
        return [{"role": "user", "content": [result_block(call.id, result) for call, result in results]}]

    def decode(self, body: Json, request: Request) -> Reply:
        blocks, reason = body.get("content"), body.get("stop_reason")
        if not isinstance(blocks, list):
            raise not_a_reply(body)
        details = body.get("stop_details") or {}
        detail = ": ".join(map(str, filter(None, (reason, details.get("category"), details.get("explanation")))))
        text, calls = "", []
        for block in blocks:
            if (kind := block.get("type")) == "text":
                text += block.get("text") or ""
            elif kind == "tool_use":
                calls.append(tool_call(block.get("name"), block.get("input"), block.get("id")))
        reply = self.reply(
            body, blocks, _STOPS.get(str(reason).lower(), Stop.UNKNOWN), detail or "no stop reason", text, calls
        )
        if reply.tokens and (parts := body["usage"].get("iterations")):
            others = (part for part in parts if part.get("model") not in (None, body.get("model")))
            reply = replace(reply, advisors=tuple((clean(str(part["model"])), self.tokens(part)) for part in others))
        if size := server_bytes(blocks, request.prefix.deferred):
            return replace(
                reply, server_bytes=size, container=clean(str((body.get("container") or {}).get("id") or ""))
            )
        return reply

    def tokens(self, usage: Json) -> Tokens:
        fresh = output = read = written = 0
        for part in usage.get("iterations") or [usage]:  # the top level leaves out compaction and advisors
            fresh += count(part, "input_tokens")
            output += count(part, "output_tokens")
            read += count(part, "cache_read_input_tokens")
            written += count(part, "cache_creation_input_tokens")
        searches = count(usage.get("server_tool_use"), "web_search_requests")
        return Tokens(fresh + read + written, output, read, written, searches=searches)

    def billed_as(self, body: Json, usage: Json) -> tuple[object, object]:
        return body.get("model"), "fast" if usage.get("speed") == "fast" else usage.get("service_tier")

    def _container(self, request: Request) -> str:
        """The one that this conversation used last. When it has expired, the loop marks its replies as stale."""
        replies = (turn for turn in reversed(request.turns[request.stale :]) if isinstance(turn, Reply))
        return next((reply.container for reply in replies if reply.container and reply.origin == self.origin), "")


def _tool(tool: ToolSpec, compiled: Compiled, deferred: bool) -> Json:
    examples = [*map(dict, tool.examples)]
    fit = not examples or _all_fit(dumps([compiled.schema, *examples]))
    optional = {
        "description": tool.description if fit else with_examples(tool),
        "input_examples": fit and examples,
        "strict": compiled.strict,
        "defer_loading": deferred,
    }
    return {"name": tool.name, "input_schema": compiled.schema} | {
        key: value for key, value in optional.items() if value
    }


@lru_cache(maxsize=4096)
def _all_fit(source: bytes) -> bool:
    """pydantic reads some values that their schema does not allow, and one such example would fail the request."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    schema, *examples = loads(source)
    try:
        return all(map(Draft202012Validator(schema, registry=Registry()).is_valid, examples))
    except Exception:  # a pattern or a reference that this validator can't read
        return False
