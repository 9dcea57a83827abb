"""AG-UI 1.0. Approvals and questions are interrupts, and a snapshot puts right a client whose history differs."""

from collections.abc import Iterable, Sequence
from typing import Any

from ag_ui import core as ag
from starlette.types import ASGIApp

from agentloop.core.rules import CALLED_OFF
from agentloop.core.text import json_or_text
from agentloop.observers.projection import Item, Message, ShownCall, Standing, View
from agentloop.service.exchanges import Exchange, Upload
from agentloop.service.feeds import encode
from agentloop.service.files import links
from agentloop.service.front_ends.turns import Answer, Chunks, Encoder, Sent, Verdict, read_if_any, take_turn
from agentloop.service.operations import Operation

_VERDICT = Verdict.model_json_schema()
_OWNS_PROGRESS = {"@ag-ui/client": {"authoritativeActivityTypes": ["progress"]}}  # so that a snapshot removes it
_ENDINGS = {"failed": "This did not succeed.", "denied": "This was declined."}


async def run_ag_ui(exchange: Exchange, body: ag.RunAgentInput) -> ASGIApp:
    """Take a turn in AG-UI. With no new message or answer, it gives the conversation, and follows a run at work."""
    seen, said = await read_if_any(exchange, body.thread_id), _said(body)
    sent = _sent(said[-1]) if said and isinstance(said[-1], ag.UserMessage) else None
    encoder = AgUi(body, links(exchange, body.thread_id))
    return await take_turn(exchange, body.thread_id, seen, encoder, sent, _answers(body, seen, sent))


def _said(body: ag.RunAgentInput) -> list[ag.Message]:
    return [each for each in body.messages if each.role in ("user", "assistant", "tool")]


def _text(content: str | Sequence[ag.ContentPart]) -> str:
    return content if isinstance(content, str) else "\n".join(each.text for each in content if each.type == "text")


def _sent(message: ag.UserMessage) -> Sent:
    uploads = []
    for part in () if isinstance(message.content, str) else message.content:
        if part.type != "text":
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            uploads.append(Upload(str(name or ""), part.source.value if part.source.type == "data" else None))
    return Sent(message.id, _text(message.content), uploads)


def _answers(body: ag.RunAgentInput, seen: View | None, sent: Sent | None) -> list[Answer]:
    """A client must cancel its interrupts before it can send a message, which withdraws them anyway."""
    is_new = sent and not (seen and any(each["id"] == sent.id for each in seen.messages))
    answers = [
        Answer(each.interrupt_id, each.payload) if each.status == "resolved" else Answer(each.interrupt_id, error="")
        for each in body.resume or ()
        if each.status == "resolved" or not is_new
    ]
    schemas = {each["call"]: each["schema"] for each in seen.standing["waits"]} if seen and not is_new else {}
    for each in body.messages if schemas else ():
        if each.role == "tool" and each.tool_call_id in schemas:  # of a tool in the browser, whose result is text
            text, is_text = _text(each.content), schemas[each.tool_call_id].get("type") == "string"
            answers.append(Answer(each.tool_call_id, text if is_text else json_or_text(text), each.error))
    return answers


def _json(value: Any) -> str:
    return encode(value).decode()


def _ids(items: Iterable[Item]) -> list[str]:
    """Of the messages that these make."""
    ids = []
    for item in items:
        has_result = "kind" in item and item["status"] != "pending"
        ids += [item["id"], f"{item['id']}-result"] if has_result else [item["id"]]
    return ids


class AgUi(Encoder):
    def __init__(self, body: ag.RunAgentInput, files: str) -> None:
        super().__init__()
        self._run: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}
        self._files = files
        self._browser_tools = {each.name for each in body.tools or ()}
        self._sent_ids = [each.id for each in _said(body)]
        # A response that was stopped leaves part of a text. Only its length is kept, as a history can be large.
        self._lengths = {each.id: len(each.content or "") for each in body.messages if each.role == "assistant"}
        self._is_stale = False  # in a way that only a snapshot can mend

    def dump(self, chunk: ag.BaseEvent) -> bytes:
        return chunk.model_dump_json(by_alias=True).encode()

    def begin(self) -> Chunks:
        yield ag.RunStartedEvent(**self._run, protocol_version=ag.PROTOCOL_VERSION)
        answers = (each for each in self.items if "role" in each and each["role"] != "user")
        is_cut = any(self._lengths.get(each["id"]) != len(_words(each)) for each in answers)
        if self.items and (is_cut or self._sent_ids != _ids(self.items)):
            yield from self._snapshot(self._sent_ids, self.items)
        self.told = {each["id"]: each for each in self.items}
        self.has = {each["id"]: each["status"] if "kind" in each else "" for each in self.items}

    def news(self) -> Iterable[Item]:
        return self.items

    def start_text(self, name: str, role: str) -> Chunks:
        author = "staff" if role == "staff" else None
        yield ag.TextMessageStartEvent(message_id=name, role="user" if role == "user" else "assistant", name=author)

    def add_text(self, name: str, text: str) -> Chunks:
        yield from [ag.TextMessageContentEvent(message_id=name, delta=text)] if text else ()

    def end_text(self, name: str) -> Chunks:
        yield ag.TextMessageEndEvent(message_id=name)

    def retract(self, *, led_to_call: bool) -> Chunks:
        yield from self._snapshot([], list(self.told.values()))

    def progress(self, text: str) -> Chunks:
        self._is_stale = True
        yield ag.ActivitySnapshotEvent(message_id="progress", activity_type="progress", content={"text": text})

    def message(self, message: Message) -> Chunks:
        self._is_stale |= "files" in message
        yield from self.start_text(message["id"], message["role"])
        yield from self.add_text(message["id"], _words(message))
        yield ag.TextMessageEndEvent(message_id=message["id"])

    def call(self, call: ShownCall) -> Chunks:
        yield ag.ToolCallStartEvent(tool_call_id=call["id"], tool_call_name=call["name"], parent_message_id=call["id"])
        yield ag.ToolCallArgsEvent(tool_call_id=call["id"], delta=_json(call["arguments"]))
        yield ag.ToolCallEndEvent(tool_call_id=call["id"])

    def result(self, call: ShownCall) -> Chunks:
        yield ag.ToolCallResultEvent(message_id=f"{call['id']}-result", tool_call_id=call["id"], content=_result(call))

    def finish(self, standing: Standing | None, asked: list[ShownCall]) -> Chunks:
        if standing is None:
            yield ag.RunFinishedEvent(**self._run)
            return
        for each in asked:
            self.told[each["id"]] = each
            yield from self.call(each)
        if self._is_stale or list(map(_gist, self.told.values())) != list(map(_gist, self.items)):
            yield from self._snapshot(list(self.told), self.items)
        yield ag.StateSnapshotEvent(snapshot=standing)
        if standing["reason"] in CALLED_OFF:
            yield ag.RunFinishedEvent(**self._run, outcome=ag.RunFinishedCancelledOutcome())
        elif standing["reason"]:
            yield from self.fail(standing["reason"], standing["notice"])
        else:
            yield ag.RunFinishedEvent(**self._run, result=standing["output"], outcome=self._outcome(standing))

    def fail(self, code: str, words: str) -> Chunks:
        yield ag.RunErrorEvent(code=code, message=words)

    def _outcome(self, standing: Standing) -> ag.RunFinishedOutcome:
        """A question that the client has declared as one of its tools is left to that tool."""
        asked = [
            (each["id"], "tool_call", each["summary"], _VERDICT, each["expires"]) for each in standing["approvals"]
        ] + [
            (each["call"], "input_required", _prompt(each["arguments"]), each["schema"], each["expires"])
            for each in standing["waits"]
            if each["name"] not in self._browser_tools
        ]
        interrupts = [
            ag.Interrupt(
                id=name, tool_call_id=name, reason=why, message=words, response_schema=schema, expires_at=at.isoformat()
            )
            for name, why, words, schema, at in asked
        ]
        if interrupts:
            return ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        return ag.RunFinishedSuccessOutcome(pending_tool_call_ids=[each["call"] for each in standing["waits"]] or None)

    def _snapshot(self, had: list[str], items: Sequence[Item]) -> Chunks:
        wanted = dict.fromkeys(each["id"] for each in items)
        kept, self._is_stale = [each for each in had if each in wanted], False
        if kept != list(wanted)[: len(kept)]:  # a client keeps the order that it has, and adds the rest at the end
            yield ag.MessagesSnapshotEvent(messages=[])
        messages = [message for each in items for message in self._messages(each)]
        yield ag.MessagesSnapshotEvent(messages=messages, metadata=_OWNS_PROGRESS)

    def _messages(self, item: Item) -> Chunks:
        name = item["id"]
        if "kind" in item:
            function = ag.FunctionCall(name=item["name"], arguments=_json(item["arguments"]))
            yield ag.AssistantMessage(id=name, tool_calls=[ag.ToolCall(id=name, function=function)])
            if item["status"] != "pending":
                error = _ENDINGS.get(item["status"])
                yield ag.ToolMessage(id=f"{name}-result", tool_call_id=name, content=_result(item), error=error)
        elif item["role"] != "user":
            yield ag.AssistantMessage(id=name, content=_words(item), name="staff" if item["role"] == "staff" else None)
        else:
            parts: list[ag.ContentPart] = [
                (ag.ImagePart if each["media_type"].startswith("image/") else ag.DocumentPart)(
                    source=ag.UrlSource(value=self._files + each["id"], mime_type=each["media_type"]),
                    metadata={"filename": each["name"]},
                )
                for each in item.get("files", ())
            ]
            yield ag.UserMessage(id=name, content=[ag.TextPart(text=_words(item)), *parts] if parts else _words(item))


def _gist(item: Item) -> object:
    return item if "kind" in item else (item["id"], item["text"], "files" in item)


def _words(message: Message) -> str:
    return _json(message.get("output")) if message["text"] is None else message["text"]


def _result(call: ShownCall) -> str:
    return _ENDINGS.get(call["status"]) or (
        call["result"] if isinstance(call["result"], str) else _json(call["result"])
    )


def _prompt(arguments: dict[str, Any]) -> str | None:
    return next((each for each in arguments.values() if isinstance(each, str)), None)


OPERATIONS = [
    Operation("POST", "/ag-ui", run_ag_ui, body=ag.RunAgentInput, events="AG-UI 1.0 events.", files="inline"),
]
