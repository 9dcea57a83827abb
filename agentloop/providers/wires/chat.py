"""Chat Completions: OpenAI's older API, and the one that most other servers speak."""

from typing import ClassVar

from agentloop.core.model import Choice, Request
from agentloop.core.turns import Attachment, Reply, Result, Stop, Text, ToolCall
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, dumps, loads
from agentloop.providers.net.clouds import azure_prefix, mark_messages
from agentloop.providers.net.endpoint import OPENAI
from agentloop.providers.net.exchange import not_a_reply
from agentloop.providers.net.failures import BrokenReply, VendorError
from agentloop.providers.requests.history import Call, Replay
from agentloop.providers.requests.offers import Offer
from agentloop.providers.requests.openings import Opening
from agentloop.providers.wires.base import STOPS, WireModel, tool_call
from agentloop.providers.wires.chat_stream import ChatAssembler, text_of
from agentloop.providers.wires.gemini_contents import NO_SIGNATURE
from agentloop.providers.wires.openai_forms import (
    data_url,
    openai_choice,
    openai_function,
    openai_marked,
    openai_output,
    openai_pdf,
    openai_tokens,
)
from agentloop.providers.wires.untrusted import in_chat

_STOPS = STOPS | {"": Stop.END}
_BROKEN_OFF = ("error", "network_error", "insufficient_system_resource")
_ANSWERS = "answer_calls"  # where a stored reply keeps its calls of the answer tool, which go back as text
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")


class OpenAIChatModel(WireModel):
    """A model behind Chat Completions, at OpenAI or on a compatible server."""

    wire = "openai-chat"
    sdk = OPENAI
    path = "/chat/completions"
    assembler = ChatAssembler
    tokens = staticmethod(openai_tokens)
    shows_untrusted = in_chat
    wire_quirks: ClassVar[Quirks] = {"call_id": "[A-Za-z0-9_.:-]{1,40}"}
    output_modes = ("schema", "json", "tool", "prompt")
    effort_field = "reasoning_effort"
    reserved_fields = (
        *("max_completion_tokens", "response_format", "parallel_tool_calls", "functions", "function_call"),
        *("n_predict", "best_of"),  # llama.cpp's cap, and vLLM's hidden `n`
    )
    joins_text = True  # many chat templates insist that roles alternate
    results_hold_files = False
    runs_tools = False
    may_refuse_reasoning = True

    def prefix_fields(self, offer: Offer) -> Json:
        plain = [{"role": "system", "content": offer.instructions}] if offer.instructions else []
        return {
            "tools": [{"type": "function", "function": openai_function(*entry)} for entry in offer.tools],
            "messages": openai_marked(offer, "text") if self.marks_instructions else plain,
        }

    def output_fields(self, offer: Offer) -> Json:
        if offer.output:
            return {"response_format": {"type": "json_schema", "json_schema": openai_output(offer.output)}}
        return {"response_format": {"type": "json_object"}} if offer.json_mode else {}

    def choice_fields(self, choice: Choice, parallel: bool) -> Json:
        tools = [{"type": "function", "function": {"name": name}} for name in choice.names]
        subset = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
        return openai_choice(choice, parallel, tools, subset)

    def generation_fields(self, request: Request, streamed: bool) -> Json:
        fields: Json = {self.quirks["cap_field"]: request.max_tokens} | self.cache_key(request)
        if self.vendor == "openai":  # other servers store nothing, and some refuse the field
            fields["store"] = False
        if streamed:
            fields["stream"] = True
        if streamed and self.quirks["stream_options"]:
            fields["stream_options"] = {"include_usage": True}
        return fields

    def _assemble(self, request: Request, opening: Opening, fields: Json) -> bytes:
        content = super()._assemble(request, opening, fields)
        if self.marks_instructions or not (mark := self.breakpoint()):
            return content
        body = loads(content)
        mark_messages(body["messages"], mark["cache_control"])
        return dumps(body)

    def path_for(self, streamed: bool) -> str:
        return azure_prefix(self._endpoint.client, self.name) + self.path

    def takes_id(self, call_id: str, *, own: bool) -> bool:
        # Gateways issue ids longer than OpenAI's, and tie reasoning to them.
        return (own and self.vendor != "openai" and bool(call_id.strip())) or super().takes_id(call_id, own=own)

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]:
        if turn.role == "assistant":
            return self.reply_messages(Replay(turn.text, []))
        bridge = (
            self.reply_messages(Replay("Noted.", [])) if after_results and not self.quirks["user_after_tool"] else []
        )
        content = [{"type": "text", "text": turn.text}, *map(_file, turn.files)] if turn.files else turn.text
        return [*bridge, {"role": "user", "content": content}]

    def reply_messages(self, replay: Replay) -> list[Json]:
        if not (replay.text or replay.calls):
            return []
        echo, received = "never" if replay.bare else self.quirks["echo_reasoning"], replay.raw or {}
        message: Json = {"role": "assistant", "content": replay.text or None}
        if echo == "always" or (echo == "received" and received.get("reasoning_content") is not None):
            message["reasoning_content"] = ""  # DeepSeek wants the field even where there is nothing to put in it
        if replay.stale or echo == "never":
            received = {}
        message |= _reasoning(received)
        if isinstance(received.get("content"), list) and (replay.calls or _ANSWERS not in received):
            message["content"] = received["content"]
        if replay.calls:
            originals = received.get("tool_calls") or [{}] * len(replay.calls)
            message["tool_calls"] = [*map(_call, replay.calls, originals)]
            if self.quirks["signed_calls"] and not received:
                message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": NO_SIGNATURE}}
        return [message]

    def result_messages(self, results: list[tuple[Call, Result]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": result.content} for call, result in results]

    def decode(self, body: Json, request: Request) -> Reply:
        if not body.get("choices"):
            raise not_a_reply(body)
        choice = body["choices"][0]
        message, reason = choice.get("message") or {}, str(choice.get("finish_reason") or "")
        if choice.get("error"):
            raise VendorError(choice)
        if reason.lower() in _BROKEN_OFF:
            raise BrokenReply(f"The reply broke off with the finish reason {reason!r}.")
        if not reason and (tokens := self._billed(body)) and tokens.output >= request.max_tokens:
            reason = "length"
        stop = Stop.MALFORMED if "malformed" in reason.lower() else _STOPS.get(reason.lower(), Stop.UNKNOWN)
        if refusal := message.get("refusal"):
            stop, reason = Stop.REFUSAL, str(refusal)
        text, uses = text_of(message.get("content")), message.get("tool_calls") or []
        if (name := self.answer_tool(request)) and (answers := [use for use in uses if _read(use).name == name]):
            uses = [use for use in uses if use not in answers]
            message = message | {"tool_calls": uses, _ANSWERS: answers}
            if not uses:  # an answer beside other calls was given before their results, and does not count
                text = "\n".join(dict.fromkeys(_read(use).arguments for use in answers))
        return self.reply(body, message, stop, reason, text, map(_read, uses))


def _file(file: Attachment) -> Json:
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"type": "file", "file": openai_pdf(file)}


def _read(use: Json) -> ToolCall:
    function = use.get("function") or {}
    return tool_call(function.get("name"), function.get("arguments"), use.get("id"))


def _reasoning(received: Json) -> Json:
    return {field: received[field] for field in _REASONING if received.get(field)}


def _call(call: Call, received: Json) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function} | _reasoning(received)
