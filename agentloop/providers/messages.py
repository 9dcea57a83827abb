"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar

from agentloop.core.model import Choice, Listener, Request, ToolSpec
from agentloop.core.turns import Reply, Result, Stop, Tokens
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, dumps, loads, parse_object
from agentloop.providers.endpoint import ANTHROPIC
from agentloop.providers.failures import VendorError
from agentloop.providers.history import Call, Replay
from agentloop.providers.offers import Offer, with_examples
from agentloop.providers.schemas import Compiled
from agentloop.providers.streams import Assembler
from agentloop.providers.transport import not_a_reply
from agentloop.providers.wire import WireModel, count, tool_call

_STOPS = {
    "end_turn": Stop.END,
    "tool_use": Stop.END,
    "stop_sequence": Stop.END,
    "pause_turn": Stop.PAUSE,
    "compaction": Stop.PAUSE,
    "max_tokens": Stop.LENGTH,
    "model_context_window_exceeded": Stop.CONTEXT,
    "refusal": Stop.REFUSAL,
    "schema_enforcement_failed": Stop.MALFORMED,
}
_THINKING = ("thinking", "redacted_thinking")
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_MOST_UNSTREAMED = 21_333  # tokens; more may take over ten minutes, which Anthropic wants streamed


class _MessageAssembler(Assembler):
    def __init__(self, listener: Listener | None) -> None:
        super().__init__(listener)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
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
                self.body |= event["delta"] | {"usage": (self.body.get("usage") or {}) | usage}
            case "message_stop":
                self.closed = True
            case _ if event.get("error"):
                raise VendorError(event)

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            self._calls[index] = len(self._calls)
        elif block["type"] == "text":
            self.tell_text(block.get("text", ""))

    def _extend(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._pieces[index, "text"].append(delta["text"])
                self.tell_text(delta["text"])
            case "input_json_delta":
                self._pieces[index, "input"].append(delta["partial_json"])
                if index in self._calls:
                    self.tell_arguments(self._calls[index], self._blocks[index]["name"], delta["partial_json"])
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
            block, text = self._blocks[index], "".join(pieces)
            if field != "input":
                block[field] = (block.get(field) or "") + text
            elif text.strip():
                arguments = parse_object(text)
                block["input"] = text if arguments is None else arguments
        self.body["content"] = list(self._blocks.values())
        return self.closed and bool(self.body.get("stop_reason"))


class AnthropicModel(WireModel):
    """A model behind Anthropic's Messages API, or behind a server that speaks it."""

    provider = "anthropic"
    sdk = ANTHROPIC
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    assembler = _MessageAssembler
    # An unknown name on this wire may be a gateway's alias for a Claude that refuses a forced choice.
    wire_quirks: ClassVar[Quirks] = {"call_id": "[A-Za-z0-9_-]+", "forced_choice": False, "pdfs": True}
    output_modes = ("schema", "prompt")
    effort_field = "output_config.effort"
    reserved_fields = ("system", "output_config.format", "thread", "compaction", "resumption", "fallbacks")
    counted_fields = ("thinking", "output_config", "speed")
    loose_output = False

    def prefix_fields(self, offer: Offer) -> Json:
        system: list[Json] = [{"type": "text", "text": offer.instructions}] if offer.instructions else []
        tools = [_tool(*entry) for entry in offer.tools]
        if self.quirks["cache_control"] and (shared := system or tools):
            shared[-1] |= _BREAKPOINT  # for all conversations; the request's own breakpoint follows this one's end
        return {"system": system, "tools": tools}

    def output_fields(self, offer: Offer) -> Json:
        if offer.output:
            return {"output_config": {"format": {"type": "json_schema", "schema": offer.output.schema}}}
        return {}

    def choice_fields(self, choice: Choice, parallel: bool) -> Json:
        if choice == Choice() and parallel:
            return {}
        sent: Json = {"type": "any" if choice.mode == "required" else choice.mode}
        if choice.names:
            sent = {"type": "tool", "name": choice.names[0]}
        if not parallel and choice.mode != "none":
            sent["disable_parallel_tool_use"] = True
        return {"tool_choice": sent}

    def generation_fields(self, request: Request, streamed: bool) -> Json:
        fields: Json = {"max_tokens": request.max_tokens}
        if self.quirks["cache_control"]:
            fields |= _BREAKPOINT
        return fields | {"stream": True} if streamed else fields

    def must_stream(self, request: Request) -> bool:
        return request.max_tokens > _MOST_UNSTREAMED

    def takes_subset(self) -> bool:
        return False

    def reply_messages(self, replay: Replay) -> list[Json]:
        blocks = list(_replayed(replay))
        while blocks and blocks[-1].get("type") in _THINKING:  # a message may not end in thinking
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def result_messages(self, results: list[tuple[str, Result]]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": result.content}
            | ({"is_error": True} if result.is_error else {})
            for call_id, result in results
        ]
        return [{"role": "user", "content": blocks}]

    def decode(self, body: Json, request: Request) -> Reply:
        blocks, reason = body.get("content"), body.get("stop_reason")
        if not isinstance(blocks, list):
            raise not_a_reply(body)
        details = body.get("stop_details") or {}
        detail = ": ".join(map(str, filter(None, (reason, details.get("category"), details.get("explanation")))))
        text = "".join(block.get("text") or "" for block in blocks if block.get("type") == "text")
        uses = (block for block in blocks if block.get("type") == "tool_use")
        calls = (tool_call(use.get("name"), use.get("input"), use.get("id")) for use in uses)
        return self.reply(body, blocks, _STOPS.get(str(reason), Stop.UNKNOWN), detail or "no stop reason", text, calls)

    def tokens(self, usage: Json) -> Tokens:
        parts = usage.get("iterations") or [usage]  # the top level leaves out compaction and advisors
        fields = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, output, read, written = (sum(count(part, field) for part in parts) for field in fields)
        return Tokens(fresh + read + written, output, read, written)


def _tool(tool: ToolSpec, compiled: Compiled) -> Json:
    examples = [*map(dict, tool.examples)]
    fit = not examples or _all_fit(dumps([compiled.schema, *examples]))
    optional = {
        "description": tool.description if fit else with_examples(tool),
        "input_examples": fit and examples,
        "strict": compiled.strict,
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


def _replayed(replay: Replay) -> Iterator[Json]:
    calls = iter(replay.calls)
    for block in [{"type": "text", "text": replay.text}] if replay.raw is None else replay.raw:
        kind = block.get("type")
        if kind == "tool_use":
            if call := next(calls, None):
                yield block | _use(call)
        elif (block.get("text") or "").strip() if kind == "text" else not (replay.stale and kind in _THINKING):
            yield block
    yield from map(_use, calls)


def _use(call: Call) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": loads(call.arguments)}
