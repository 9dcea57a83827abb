"""One request of any front end: do what is new in it, then tell the client what it lacks.

A client sends its whole history, which proves nothing. Only a message that the journal lacks, and answers to what the
journal has open, are taken from it. So a request that is sent again, or that holds nothing new, only watches.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

from starlette.types import ASGIApp

from agentloop.agent import Stream
from agentloop.core.errors import ConversationNotFound, MessageConflict
from agentloop.observers.projection import Item, Message, ShownCall, Standing, View, standing
from agentloop.service import bodies
from agentloop.service.exchanges import NO_WORDS, Exchange, Upload, checked_id, validated
from agentloop.service.feeds import Feed, encode
from agentloop.service.files import read_uploads
from agentloop.service.operations import refuse_without_deps
from agentloop.service.problems import Problem, explaining

Chunks = Iterator[Any]
QUIET_SECONDS = 1.0  # a run that is over sooner is spared the cost of watching for staff replies


class Sent(NamedTuple):
    """The message with which the client's history ends."""

    id: str
    text: str
    uploads: list[Upload]


class Answer(NamedTuple):
    """To a question or an approval. One with an `error` declines it."""

    id: str
    value: Any = None
    error: str | None = None


class Verdict(bodies.Deny):
    approved: bool


def is_asked(item: Item) -> bool:
    """Whether it is open, and the customer's to answer."""
    return "kind" in item and item["status"] == "pending" and item["kind"] != "tool"


class Encoder(ABC):
    """It keeps track of what its client has. A protocol says how each thing is written."""

    headers: ClassVar[list[tuple[bytes, bytes]]] = []

    def __init__(self) -> None:
        self.items: Sequence[Item] = ()
        self.has: dict[str, str] = {}  # the ids of the client's messages and calls, with each call's status
        self.told: dict[str, Item] = {}  # those of them that it is known to have as they are here
        self._standing: Standing | None = None
        self._answer, self._written = "", list[str]()  # the id of the answer that is being written, and its text

    def frame(self, name: str, data: Any, _: int | None) -> bytes:
        return b"".join(b"data: %b\n\n" % self.dump(chunk) for chunk in self._chunks(name, data))

    def _chunks(self, name: str, data: Any) -> Chunks:
        match name:
            case "begin":
                self.items = data
                yield from self.begin()
                yield from self._catch_up()
            case "answer":
                self._answer = data
            case "text_delta":
                yield from () if self._written else self.start_text(self._answer, "assistant")
                self._written.append("".join(data))
                yield from self.add_text(self._answer, self._written[-1])
            case "discard":
                yield from self._discard(led_to_call=data)
            case "progress":
                yield from self.progress(data["text"])
            case "call":
                yield from self._tell(data)
            case "reply" if not self._written:  # or it comes with the next view, so as not to split an answer
                yield from self._tell(data)
            case "view":
                self.items, self._standing = data
                yield from self._catch_up()
            case "end":
                yield from self.finish(
                    self._standing, [each for each in self.items if "kind" in each and is_asked(each)]
                )
            case "error":
                yield from self._discard(led_to_call=False)
                yield from self.fail(data["error"], data["message"])

    def _catch_up(self) -> Chunks:
        if self._written:
            answer = next((each for each in reversed(self.items) if each["id"] == self._answer), None)
            if answer and "role" in answer and (answer["text"] or "").strip() == "".join(self._written).strip():
                self.has[self._answer], self.told[self._answer], self._written = "", answer, []
                yield from self.end_text(self._answer)
            yield from self._discard(led_to_call=False)
        for item in self.news():
            yield from self._tell(item)

    def _discard(self, *, led_to_call: bool) -> Chunks:
        if self._written:
            self._written = []
            yield from self.end_text(self._answer)
            yield from self.retract(led_to_call=led_to_call)

    def _tell(self, item: Item) -> Chunks:
        """What is asked of the customer is kept for `finish`."""
        had = self.has.get(item["id"])
        if "role" in item and had is None:
            self.has[item["id"]], self.told[item["id"]] = "", item
            yield from self.message(item)
        elif "kind" in item and not is_asked(item) and had != item["status"]:
            self.has[item["id"]], self.told[item["id"]] = item["status"], item
            yield from self.call(item) if had is None else ()
            yield from self.result(item) if item["status"] != "pending" else ()

    @abstractmethod
    def dump(self, chunk: Any) -> bytes: ...
    @abstractmethod
    def begin(self) -> Chunks: ...
    @abstractmethod
    def news(self) -> Iterable[Item]:
        """Those of `items` that this response can carry."""

    @abstractmethod
    def start_text(self, name: str, role: str) -> Chunks: ...
    @abstractmethod
    def add_text(self, name: str, text: str) -> Chunks: ...
    @abstractmethod
    def end_text(self, name: str) -> Chunks: ...
    @abstractmethod
    def retract(self, *, led_to_call: bool) -> Chunks: ...
    @abstractmethod
    def progress(self, text: str) -> Chunks: ...
    @abstractmethod
    def message(self, message: Message) -> Chunks: ...
    @abstractmethod
    def call(self, call: ShownCall) -> Chunks: ...
    @abstractmethod
    def result(self, call: ShownCall) -> Chunks: ...
    @abstractmethod
    def finish(self, standing: Standing | None, asked: list[ShownCall]) -> Chunks:
        """There is no standing if the conversation has not begun."""

    @abstractmethod
    def fail(self, code: str, words: str) -> Chunks: ...


async def read_if_any(exchange: Exchange, conversation: str) -> View | None:
    if "/" in checked_id("A conversation's id", conversation):  # or no other route could name it
        raise Problem(422, "invalid", "A conversation's id must have no slash.")
    try:
        return await exchange.agent.read(conversation, owner=exchange.principal.id)
    except ConversationNotFound:
        return None


async def take_turn(
    exchange: Exchange,
    conversation: str,
    seen: View | None,
    encoder: Encoder,
    sent: Sent | None = None,
    answers: Sequence[Answer] = (),
) -> ASGIApp:
    agent, owner, items = exchange.agent, exchange.principal.id, list(seen.items if seen else ())
    asked = {each["id"]: each for each in items if "kind" in each and is_asked(each)}
    # Each with the id of what it answers. All are checked before the first is done.
    given = {each.id: each for each in answers if each.id in asked}
    verbs = [(name, _answer(exchange, conversation, asked[name], each)) for name, each in given.items()]
    if seen and verbs:
        refuse_without_deps(exchange, seen)
    if sent and _is_new(sent := _checked(exchange, sent), seen):
        files, roles = await read_uploads(exchange, sent.uploads), exchange.principal.roles
        options: dict[str, Any] = {"conversation": conversation, "owner": owner, "roles": roles, "files": files}
        verbs.append(("", agent.stream(sent.text, message_id=sent.id, **options)))
        if not (seen and sent.id in seen.message_ids):
            items.append(Message(id=sent.id, number=0, role="user", text=sent.text, at=datetime.now(UTC)))
    elif seen is None and answers:
        raise ConversationNotFound(conversation)
    unsent = [items]  # until a verb has taken the request, so that a refusal can still have its status

    async def act(feed: Feed) -> None:
        replies = asyncio.create_task(pass_on_replies(feed))
        try:
            await carry_out(feed)
        finally:
            replies.cancel()

    async def pass_on_replies(feed: Feed) -> None:
        """A verb's own stream has none."""
        await asyncio.sleep(QUIET_SECONDS)
        known = len(seen.messages) if seen else 0
        with suppress(Exception):  # the verb meets the same fault, and its last view has every reply
            async with aclosing(agent.follow(conversation, owner=owner)) as views:
                async for view in views:
                    if feed.has_ended:
                        return
                    if not unsent:
                        for each in (each for each in view.messages[known:] if each["role"] == "staff"):
                            feed.put("reply", each)
                        known = len(view.messages)

    async def carry_out(feed: Feed) -> None:
        def put(name: str, data: Any) -> None:
            if unsent:
                feed.put("begin", unsent.pop())
            feed.put(name, data)

        still_asked = set(asked)
        for name, stream in verbs:
            if name and name not in still_asked:  # an earlier answer has withdrawn it
                continue
            with explaining() if name and asked[name]["kind"] == "question" else nullcontext():
                ours = await _relay(stream, feed, put, exchange)
            view = await agent.read(conversation, owner=owner)
            still_asked = {each["id"] for each in view.items if is_asked(each)}
            latest = view.standing  # which may be of a later run, that this request does not wait for
            put("view", (view.items, ours if latest["state"] == "working" else latest))

    async def watch(feed: Feed) -> None:
        feed.put("begin", items)
        if seen is None:
            return
        feed.put("view", (items, first := seen.standing))
        if first["state"] != "working":
            return
        progress = None
        async with aclosing(agent.follow(conversation, owner=owner)) as views:
            async for view in views:
                feed.put_latest("view", (view.items, latest := view.standing))
                if latest["state"] != "working":
                    return
                if view.progress and view.progress != progress:
                    feed.put("progress", {"text": (progress := view.progress).text})

    feed = exchange.start(act) if verbs else exchange.follow(watch)
    feed.frame, feed.headers = encoder.frame, encoder.headers
    return feed


async def _relay(stream: Stream[Any], feed: Feed, put: Callable[[str, Any], None], exchange: Exchange) -> Standing:
    answer = ""
    async for event in stream.for_owner():
        match event.type:
            case "begun":
                put("answer", "")
            case "text_delta":
                if event.message != answer:
                    put("answer", answer := event.message)
                feed.put_text(event.text)
            case "discard":
                put("discard", event.led_to_call)
            case "progress":
                feed.put_latest("progress", {"text": event.text})
            case "shown_call":
                put("call", event.call)
            case "outcome":
                outcome = event.outcome
    return standing(outcome, exchange.agent.setup)


def _checked(exchange: Exchange, sent: Sent) -> Sent:
    checked_id("A message's id", sent.id)
    exchange.refuse_if_large(sent.text.encode())
    text = NO_WORDS if sent.uploads and not sent.text.strip() else sent.text
    return sent._replace(text=validated(bodies.Say, {"text": text}).text)


def _is_new(sent: Sent, seen: View | None) -> bool:
    """One that differs from its namesake counts as new: the verb knows whether that is only its redaction."""
    stored = next((each for each in reversed(seen.items) if each["id"] == sent.id), None) if seen else None
    if seen is None or stored is None:
        return True
    if "role" in stored and stored["text"] == sent.text and all(each.data is None for each in sent.uploads):
        return False
    if sent.id not in seen.message_ids:
        raise MessageConflict(sent.id)
    return True


def _answer(exchange: Exchange, conversation: str, asked: ShownCall, answer: Answer) -> Stream[Any]:
    agent, owner = exchange.agent, exchange.principal.id
    exchange.refuse_if_large(encode([answer.value, answer.error]))
    if asked["kind"] == "question":
        error = None if answer.error is None else answer.error.strip() or "The user did not answer."
        result = answer.value if error is None else None
        return agent.stream_complete(conversation, answer.id, result=result, error=error, owner=owner)
    verdict = validated(Verdict, answer.value if answer.error is None else {"approved": False})
    if verdict.approved:
        return agent.stream_approve(conversation, answer.id, owner=owner)
    return agent.stream_deny(conversation, answer.id, reason=verdict.reason.strip(), owner=owner)
