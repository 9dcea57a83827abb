"""OpenAI's Responses API, used without storage: the whole history goes with every request."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from agentloop.core.model import Choice, Listener, Request
from agentloop.core.turns import Attachment, Reply, Result, Stop, Text
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, dumps
from agentloop.providers.net.endpoint import OPENAI
from agentloop.providers.net.exchange import not_a_reply
from agentloop.providers.net.failures import BrokenReply
from agentloop.providers.net.streams import Assembler
from agentloop.providers.requests.history import Call, Replay
from agentloop.providers.requests.offers import Offer
from agentloop.providers.wires.base import WireModel, tool_call
from agentloop.providers.wires.openai_forms import (
    data_url,
    openai_choice,
    openai_function,
    openai_marked,
    openai_output,
    openai_pdf,
    openai_tokens,
)
from agentloop.providers.wires.untrusted import in_responses

_INCOMPLETE = {"max_output_tokens": Stop.LENGTH, "content_filter": Stop.REFUSAL}
_SEARCH = {"type": "tool_search"}
_THE_MODELS_OWN = ("message", "reasoning", "function_call")  # any other item comes from a tool that the vendor ran


class _ResponseAssembler(Assembler):
    """The closing event holds the whole response, so deltas are only for the listener."""

    def __init__(self, listener: Listener | None, cap: int) -> None:
        super().__init__(listener, cap)
        self._items: list[Json] = []
        self._calls: list[Json] = []
        self._commentary = False

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" if not self._commentary:  # which is the text only if no answer follows
                self.tell_text(event["delta"])
            case "response.function_call_arguments.delta" if self._calls:
                index = self._call_index(event.get("item_id"))
                self.tell_arguments(index, self._calls[index].get("name") or "", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.tell_thinking(event["delta"])
            case "response.output_item.added":
                self._commentary = event["item"].get("phase") == "commentary"
                if event["item"].get("type") == "function_call":
                    self._calls.append(event["item"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self.body = {"status": kind.removeprefix("response.")} | event["response"]
                self.closed = True
            case "response.output_text.delta" | "response.refusal.delta" | "response.function_call_arguments.delta":
                self.words.add(event["delta"])
            case _:
                self.feed_other(event)

    def _call_index(self, item_id: str | None) -> int:
        latest = len(self._calls) - 1
        return next((index for index in range(latest, -1, -1) if self._calls[index].get("id") == item_id), latest)

    def finish(self) -> bool:
        self.body["output"] = self.body.get("output") or self._items
        return self.closed


class OpenAIModel(WireModel):
    """A model behind OpenAI's Responses API, or behind a server that speaks it."""

    wire = "openai"
    sdk = OPENAI
    path = "/responses"
    count_path = "/responses/input_tokens"
    history_field = "input"
    assembler = _ResponseAssembler
    tokens = staticmethod(openai_tokens)
    shows_untrusted = in_responses
    wire_quirks: ClassVar[Quirks] = {"call_id": "[A-Za-z0-9_-]{1,64}"}
    output_modes = ("schema", "json", "prompt")
    effort_field = "reasoning.effort"
    reserved_fields = (
        *("instructions", "max_output_tokens", "text.format", "parallel_tool_calls"),
        *("previous_response_id", "conversation", "prompt", "background"),
    )
    counted_fields = ("reasoning", "text", "truncation")
    tool_search = _SEARCH

    def prefix_fields(self, offer: Offer) -> Json:
        tools = [{"type": "function"} | openai_function(*entry) for entry in offer.tools]
        tools = [tool | {"defer_loading": True} if tool["name"] in offer.deferred else tool for tool in tools]
        marked = openai_marked(offer, "input_text") if self.marks_instructions else []  # `instructions` takes no mark
        return {
            "instructions": "" if marked else offer.instructions,
            "tools": tools + self.vendors_tools(offer),
            # JSON mode looks for the word in the input, and not in the instructions.
            "input": [*marked, {"role": "system", "content": "Answer in JSON."}] if offer.json_mode else marked,
        }

    def output_fields(self, offer: Offer) -> Json:
        if offer.output:
            return {"text": {"format": {"type": "json_schema"} | openai_output(offer.output)}}
        return {"text": {"format": {"type": "json_object"}}} if offer.json_mode else {}

    def choice_fields(self, choice: Choice, parallel: bool) -> Json:
        tools = [{"type": "function", "name": name} for name in choice.names]
        return openai_choice(choice, parallel, tools, {"type": "allowed_tools", "mode": choice.mode, "tools": tools})

    def generation_fields(self, request: Request, streamed: bool) -> Json:
        fields: Json = {"max_output_tokens": request.max_tokens, "store": False} | self.cache_key(request)
        if self.quirks["encrypted_reasoning"]:
            fields["include"] = ["reasoning.encrypted_content"]
        return fields | {"stream": True} if streamed else fields

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]:
        return [{"role": turn.role, "content": _content(turn.text, turn.files)}]

    def reply_messages(self, replay: Replay) -> list[Json]:
        if replay.raw is None:
            text = [{"role": "assistant", "content": replay.text}] if replay.text else []
            return [*text, *map(_foreign_call, replay.calls)]
        items = list(_mended(replay))
        # A bare reasoning id points into storage that is off.
        if replay.stale or not all(item.get("encrypted_content") or item.get("content") for item in _reasoning(items)):
            items = _without_reasoning(items)
        items = _without_blanks(items)
        while items and items[-1].get("type") == "reasoning":  # it needs an item after it
            items.pop()
        return items

    def result_messages(self, results: list[tuple[Call, Result]]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": _content(result.content, result.files)}
            for call, result in results
        ]

    def decode(self, body: Json, request: Request) -> Reply:
        items = body.get("output")
        if body.get("status") == "failed":
            raise BrokenReply("The response failed, and the server did not say why.")
        if not isinstance(items, list):
            raise not_a_reply(body)
        messages = [item for item in items if item.get("type") == "message"]
        answer = "".join(_words(item, "text") for item in messages if item.get("phase") != "commentary")
        text = answer if answer.strip() else "".join(_words(item, "text") for item in messages)
        uses = (item for item in items if item.get("type") == "function_call")
        calls = (tool_call(use.get("name"), use.get("arguments"), use.get("call_id")) for use in uses)
        refusal = "".join(_words(item, "refusal") for item in messages)
        stop, detail = (Stop.REFUSAL, refusal) if refusal else self._stop(body)
        reply = self.reply(body, items, stop, detail, text, calls)
        # llama.cpp calls a reply completed even when the cap cut it.
        if stop is Stop.END and reply.tokens and reply.tokens.output >= request.max_tokens:
            reply = replace(reply, stop=Stop.LENGTH, detail="max_output_tokens", calls=())
        return _with_server_use(reply, items)

    def _stop(self, body: Json) -> tuple[Stop, str]:
        status = body.get("status") or "completed"
        if status == "incomplete":
            reason = str((body.get("incomplete_details") or {}).get("reason") or status)
            return _INCOMPLETE.get(reason, Stop.UNKNOWN), reason
        if status not in ("completed", "complete"):
            return Stop.UNKNOWN, str(status)
        if any(item.get("status") == "incomplete" for item in body["output"] if "arguments" in item):
            return Stop.LENGTH, "max_output_tokens"
        return Stop.END, ""


def _content(text: str, files: tuple[Attachment, ...]) -> str | list[Json]:
    return [{"type": "input_text", "text": text}, *map(_file, files)] if files else text


def _file(file: Attachment) -> Json:
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    return {"type": "input_file"} | openai_pdf(file)


def _with_server_use(reply: Reply, items: list[Json]) -> Reply:
    if not (ran := [item for item in items if item.get("type") not in _THE_MODELS_OWN]):
        return reply
    actions = (item.get("action") or {} for item in ran if item.get("type") == "web_search_call")
    searches = sum(action.get("type", "search") == "search" for action in actions)  # opening a page is not one
    tokens = reply.tokens and replace(reply.tokens, searches=searches)
    return replace(reply, tokens=tokens, server_bytes=len(dumps(ran)))


def _words(message: Json, field: str) -> str:
    content = message.get("content") or ()
    parts = [{"text": content}] if isinstance(content, str) else content
    return "".join(part.get(field) or "" for part in parts)


def _function_call(call: Call) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _foreign_call(call: Call) -> Json:
    """OpenAI gives each deferred tool a namespace of its name, and looks its calls up by that."""
    return _function_call(call) | ({"namespace": call.name} if call.deferred else {})


def _mended(replay: Replay) -> Iterator[Json]:
    calls = iter(replay.calls)
    for item in replay.raw:
        item.pop("created_by", None)  # OpenAI writes it, and refuses to read it
        if item.get("type") != "function_call":
            yield item
        elif call := next(calls, None):
            yield item | _function_call(call)


def _reasoning(items: list[Json]) -> Iterator[Json]:
    return (item for item in items if item.get("type") == "reasoning")


def _without_reasoning(items: list[Json]) -> list[Json]:
    """An item's id ties it to the reasoning before it, so the ids go too, and with them items that need one."""
    kept = (item for item in items if item.get("type") in ("message", "function_call"))
    return [{key: value for key, value in item.items() if key != "id"} for item in kept]


def _without_blanks(items: list[Json]) -> list[Json]:
    """A blank message stays only as the item that the reasoning before it requires."""
    return [
        item
        for before, item in zip([{}, *items], items, strict=False)
        if item.get("type") != "message" or _words(item, "text").strip() or before.get("type") == "reasoning"
    ]
