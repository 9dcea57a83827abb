"""What was said and what was done, gathered entry by entry as a journal is followed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError
from agentloop.core.machine import Move
from agentloop.core.outcomes import moment
from agentloop.core.records import as_data
from agentloop.engine.access import Access, Snapshot
from agentloop.engine.following import follow
from agentloop.engine.setup import Setup
from agentloop.service.shapes import Message, Moment


class Transcript:
    def __init__(self, setup: Setup, access: Access) -> None:
        self.setup, self._access = setup, access
        self._for_staff = access.by is not None
        self.messages: list[Message] = []
        self.timeline: list[Moment] = []

    def follow(self) -> aclosing[AsyncGenerator[Snapshot]]:
        return aclosing(follow(self.setup, self._access, self._add))

    async def read(self) -> Snapshot:
        async with self.follow() as snapshots:
            return await anext(snapshots)

    def _add(self, folded: Conversation, entry: j.Entry, _: int) -> None:
        match entry:
            case j.Opened():
                for turn in entry.history:
                    self._say(Message(number=0, role=turn.role, text=turn.text, at=moment(entry.at)))
            case j.Said(role="user" | "staff" as role):
                self._say(Message(number=0, role=role, text=entry.text, at=moment(entry.at)), entry.by)
            case j.Answered():
                self._answer(entry)
        if self._for_staff:
            self.timeline += _moments(folded, entry)

    def _say(self, message: Message, by: str | None = None) -> None:
        message["number"] = len(self.messages) + 1
        if self._for_staff:
            message["by"] = by
        self.messages.append(message)

    def _answer(self, entry: j.Answered) -> None:
        if entry.by is None:
            self._say(Message(number=0, role="assistant", text=entry.output, at=moment(entry.at)))
        # A person's answer is there already, as their reply. A typed one is shown as its type dumps it.
        if self.setup.output.schema is not None and (last := self.messages[-1])["text"] == entry.output:
            last["text"] = last["output"] = None
            with suppress(ConfigError):  # it was made with a type that has changed since
                last["output"] = as_data(self.setup.output.load(entry.output))


def _moments(folded: Conversation, entry: j.Entry) -> list[Moment]:
    def one(kind: str, call: str | None = None, detail: str = "") -> Moment:
        name, by = folded.calls[call].name if call else None, getattr(entry, "by", None)
        return Moment(at=moment(entry.at), run=folded.run.id, kind=kind, call=call, name=name, by=by, detail=detail)

    match entry:
        case j.Moved(move=Move.REQUEST_TOOLS):
            return [one("requested", call.id) for call in folded.run.batch]
        case j.ApprovalAsked():
            return [one(entry.kind, entry.call, entry.summary)]
        case j.Decided():
            return [one(entry.kind, folded.approvals[entry.approval][0].asked.call, entry.verdict)]
        case j.Intended():
            return [one(entry.kind, entry.call)]
        case j.Finished():
            return [one(entry.kind, entry.call, entry.status)]
        case j.Stopped():
            return [one(entry.kind, detail=entry.message)]
        case j.Said(role="note"):
            return [one("note", detail=entry.text)]
        case j.Claimed():
            return [one(entry.kind, detail="released" if entry.released else "")]
        case j.Started() | j.Resumed() | j.Answered() | j.Interrupted():
            return [one(entry.kind)]
    return []
