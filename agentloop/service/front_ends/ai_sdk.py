"""The AI SDK's UI message stream. All that follows one of the user's messages makes up one assistant message."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, NotRequired

from pydantic import BaseModel, Field
from starlette.responses import Response
from starlette.types import ASGIApp
from typing_extensions import TypedDict

from agentloop.core.rules import CALLED_OFF
from agentloop.observers.projection import Item, Message, ShownCall, Standing
from agentloop.service.exchanges import Exchange, Upload
from agentloop.service.feeds import Json, encode
from agentloop.service.files import links
from agentloop.service.front_ends.turns import Answer, Chunks, Encoder, Sent, is_asked, read_if_any, take_turn
from agentloop.service.operations import Operation

_STATES = {
    "pending": "input-available",
    "done": "output-available",
    "failed": "output-error",
    "denied": "output-denied",
}
_STATUSES = {state: status for status, state in _STATES.items()}
_FAILED = "This did not succeed."


class UIPart(TypedDict):
    """Only the keys that are read."""

    type: str
    id: NotRequired[str | None]
    text: NotRequired[str]
    url: NotRequired[str]
    filename: NotRequired[str | None]
    toolCallId: NotRequired[str]
    state: NotRequired[str]
    output: NotRequired[Any]
    errorText: NotRequired[str | None]
    approval: NotRequired[dict[str, Any] | None]
    providerMetadata: NotRequired[dict[str, dict[str, Any]] | None]


class UIMessage(TypedDict):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]


class UIChat(BaseModel):
    """What `useChat` sends. Other keys are ignored."""

    id: str
    messages: list[UIMessage] = Field(min_length=1)
    message_id: str | None = Field(None, alias="messageId")


async def run_ai_sdk(exchange: Exchange, body: UIChat) -> ASGIApp:
    """Take a turn for the AI SDK's `useChat`."""
    # The client adds the response to the message that it names, or else to its last.
    end = next((at for at, each in enumerate(body.messages, 1) if each["id"] == body.message_id), None)
    *earlier, last = body.messages[:end]
    seen, sent = await read_if_any(exchange, body.id), _sent(last) if last["role"] == "user" else None
    answers = _answers(last) if last["role"] == "assistant" else []
    return await take_turn(exchange, body.id, seen, AiSdk(earlier, last), sent, answers)


async def resume_ai_sdk(exchange: Exchange) -> ASGIApp:
    """Replay what has followed the user's last message, and follow a run at work. It is a 204 if there is none."""
    if (seen := await read_if_any(exchange, exchange.conversation)) is None:
        return Response(status_code=204)
    last = next(each for each in reversed(seen.messages) if each["role"] == "user")
    return await take_turn(
        exchange, exchange.conversation, seen, AiSdk([], UIMessage(id=last["id"], role="user", parts=[]))
    )


async def read_ai_sdk(exchange: Exchange) -> ASGIApp:
    """Read the conversation as `useChat`'s `messages`. One that has not begun has none."""
    if (seen := await read_if_any(exchange, exchange.conversation)) is None:
        return Json([])
    messages: list[dict[str, Any]] = [{"id": "greeting", "role": "assistant", "parts": []}]
    files, standing = links(exchange, exchange.conversation), seen.standing
    for item in seen.items:
        if "role" in item and item["role"] == "user":
            if not messages[-1]["parts"]:
                messages.pop()
            parts = [
                {"type": "file", "mediaType": each["media_type"], "filename": each["name"], "url": files + each["id"]}
                for each in item.get("files", ())
            ]
            messages.append(
                {"id": item["id"], "role": "user", "parts": [*parts, {"type": "text", "text": item["text"]}]}
            )
            messages.append({"id": _reply_id(item["id"]), "role": "assistant", "parts": []})
        elif not is_asked(item):
            messages[-1]["parts"] += [{"type": "step-start"}, _part(item)]
    asked = [_part(each, standing) for each in seen.items if is_asked(each)]
    messages[-1]["parts"] += [{"type": "step-start"}, *asked] if asked else []
    messages[-1]["metadata"] = standing
    return Json(messages)


def _sent(message: UIMessage) -> Sent:
    uploads = []
    for part in (each for each in message["parts"] if each["type"] == "file"):
        kind, _, data = part.get("url", "").partition(",")
        is_inline = kind.startswith("data:") and kind.endswith(";base64")
        uploads.append(Upload(part.get("filename") or "", data if is_inline else None))
    texts = (each.get("text", "") for each in message["parts"] if each["type"] == "text")
    return Sent(message["id"], "\n".join(texts), uploads)


def _answers(message: UIMessage) -> list[Answer]:
    answers = []
    for part in message["parts"]:
        match part.get("state"), part.get("toolCallId"):
            case "approval-responded", str(name):
                approval = part.get("approval") or {}
                verdict = {"approved": approval.get("approved"), "reason": approval.get("reason") or ""}
                answers.append(Answer(name, verdict))
            case "output-available", str(name):
                answers.append(Answer(name, part.get("output")))
            case "output-error", str(name):
                answers.append(Answer(name, error=part.get("errorText") or ""))
    return answers


def _reply_id(message: str) -> str:
    return f"{message}-reply"


def _mark(name: str, role: str) -> dict[str, Any]:
    """A client keeps no id of a text but this, by which it can later be told what it lacks."""
    return {"providerMetadata": {"agentloop": {"id": name, "role": role}}}


def _has(message: UIMessage) -> dict[str, str]:
    """Text that is still `streaming` was cut short, by the stop button or the network."""
    has = {message["id"]: ""}
    for part in (each for each in message["parts"] if each.get("state") != "streaming"):
        mark = (part.get("providerMetadata") or {}).get("agentloop", {})
        if isinstance(name := part.get("toolCallId") or part.get("id") or mark.get("id"), str):
            has[name] = _STATUSES.get(part.get("state", ""), "pending")
    return has


def _input(call: ShownCall, standing: Standing | None) -> dict[str, Any]:
    """A client runs a call, or waits for its user to, unless it is told that the server does."""
    schemas = {each["call"]: each["schema"] for each in standing["waits"]} if standing else {}
    form = {"toolMetadata": {"schema": schemas[call["id"]]}} if call["id"] in schemas else {}
    is_ours = call["kind"] != "question" or not is_asked(call)
    return {"toolCallId": call["id"], "input": call["arguments"], "providerExecuted": is_ours, **form}


def _output(call: ShownCall) -> dict[str, Any]:
    return {"done": {"output": call["result"]}, "failed": {"errorText": _FAILED}}.get(call["status"], {})


def _part(item: Item, standing: Standing | None = None) -> dict[str, Any]:
    if "role" in item:
        if item["text"] is None:
            return {"type": "data-output", "id": item["id"], "data": item.get("output")}
        return {"type": "text", "text": item["text"], "state": "done", **_mark(item["id"], item["role"])}
    part = {"type": f"tool-{item['name']}", "state": _STATES[item["status"]], **_input(item, standing), **_output(item)}
    if item["kind"] == "approval" and item["status"] == "pending":
        part |= {"state": "approval-requested", "approval": {"id": item["id"]}}
    elif item["kind"] == "approval" and item["status"] != "failed":
        part["approval"] = {"id": item["id"], "approved": item["status"] == "done"}
    return part


class AiSdk(Encoder):
    """Each part begins a step, so a retraction removes no other, and only what is asked makes a client send again."""

    headers: ClassVar = [(b"x-vercel-ai-ui-message-stream", b"v1")]

    def __init__(self, earlier: Sequence[UIMessage], last: UIMessage) -> None:
        super().__init__()
        self._start = {"messageId": _reply_id(last["id"])} if last["role"] == "user" else {}
        self.has = _has(last)
        # The latest that has come from here shows how far the client has got. Nothing can be added to these.
        recent = next((at for at in reversed(range(len(earlier))) if earlier[at]["role"] == "user"), 0)
        self._earlier = {name for each in earlier[recent:] for name in _has(each)}

    def dump(self, chunk: Any) -> bytes:
        return b"[DONE]" if chunk is None else encode(chunk)

    def begin(self) -> Chunks:
        yield {"type": "start", **self._start}

    def news(self) -> Iterable[Item]:
        """From the last that the client has, up to the user's next message."""
        news: list[Item] = []
        known = [at for at, each in enumerate(self.items) if each["id"] in self._earlier]
        ours = [at for at, each in enumerate(self.items) if each["id"] in self.has]
        if not (known or ours):
            return news
        start, anchor = (known[-1] if known else ours[0]), max(known + ours)
        for at, item in enumerate(self.items):
            if (is_users := item.get("role") == "user") and at > anchor:
                break
            if is_users:
                continue
            if item["id"] in self.has or (at >= start and item["id"] not in self._earlier):
                news.append(item)
        return news

    def start_text(self, name: str, role: str) -> Chunks:
        yield {"type": "start-step"}
        yield {"type": "text-start", "id": name, **_mark(name, role)}

    def add_text(self, name: str, text: str) -> Chunks:
        yield {"type": "text-delta", "id": name, "delta": text}

    def end_text(self, name: str) -> Chunks:
        # Text that was not the answer after all must not pass for it in the client's next request.
        yield {"type": "text-end", "id": name} | ({} if name in self.has else _mark("", "assistant"))

    def retract(self, *, led_to_call: bool) -> Chunks:
        """Versions before 7 can't take text back, and stop at this chunk. So it is kept for text that broke off."""
        yield from () if led_to_call else [{"type": "reset-step"}]

    def progress(self, text: str) -> Chunks:
        yield {"type": "data-progress", "data": {"text": text}, "transient": True}

    def message(self, message: Message) -> Chunks:
        if message["text"] is None:
            yield from ({"type": "start-step"}, _part(message))
        else:
            yield from self.start_text(message["id"], message["role"])
            yield from self.add_text(message["id"], message["text"])
            yield from self.end_text(message["id"])

    def call(self, call: ShownCall) -> Chunks:
        yield {"type": "start-step"}
        yield from self._call(call, None)

    def result(self, call: ShownCall) -> Chunks:
        yield {"type": f"tool-{_STATES[call['status']]}", "toolCallId": call["id"], **_output(call)}

    def finish(self, standing: Standing | None, asked: list[ShownCall]) -> Chunks:
        fresh = [each for each in asked if each["id"] not in self.has]
        if fresh or not asked:
            yield {"type": "start-step"}
        for each in fresh:
            yield from self._call(each, standing)
        yield from [{"type": "message-metadata", "messageMetadata": standing}] if standing else ()
        if standing and standing["reason"] and standing["reason"] not in CALLED_OFF:
            yield from self.fail(standing["reason"], standing["notice"])
        else:
            yield from ({"type": "finish", "finishReason": "tool-calls" if asked else "stop"}, None)

    def fail(self, code: str, words: str) -> Chunks:
        yield from ({"type": "error", "errorText": words}, None)

    def _call(self, call: ShownCall, standing: Standing | None) -> Chunks:
        yield {"type": "tool-input-available", "toolName": call["name"], **_input(call, standing)}
        if call["kind"] == "approval":
            yield {"type": "tool-approval-request", "approvalId": call["id"], "toolCallId": call["id"]}


_CHUNKS = "The AI SDK's UI message stream."

OPERATIONS = [
    Operation("POST", "/ai-sdk", run_ai_sdk, body=UIChat, events=_CHUNKS, files="inline"),
    Operation("GET", "/ai-sdk/{id}", read_ai_sdk, list[UIMessage]),
    Operation("GET", "/ai-sdk/{id}/stream", resume_ai_sdk, events=_CHUNKS, may_be_empty=True),
]
