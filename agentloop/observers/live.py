"""The part of a run's one view that a stream shows as it happens. `projection` has the rest."""

from collections.abc import Callable
from dataclasses import replace

from agentloop.core import events as ev
from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.outcomes import Call
from agentloop.core.states import Move, State
from agentloop.core.turns import Stop
from agentloop.observers.projection import Setup, answer_id, shown_call


class Live:
    """Turns entries, and a reply's deltas where there are any, into the events of a stream."""

    def __init__(
        self, put: Callable[[ev.Progress], None], setup: Setup, *, for_owner: bool, is_checked: Callable[[str], bool]
    ):
        """`is_checked` says whether an agent's answers are."""
        self._put, self._for_owner, self._checks, self._setup = put, for_owner, is_checked, setup
        self._is_checked = self._is_draft = False  # an answer is a draft until it has passed
        self._has_begun = self._is_summary = False
        self._is_open = self._has_text = False  # whether the current reply has shown anything, and any text
        self._withheld = self._answer = ""  # the second is the id that the owner's answer will have
        self.is_listening = False  # to the current reply's deltas

    def text(self, delta: str) -> None:
        self._is_open = True
        if self._shows_text:
            self._has_text = True
            self._put(ev.TextDelta(delta, message=self._answer))

    def retract(self) -> None:
        self._end(is_kept=False, is_answer=False)

    def show(self, event: ev.ThinkingDelta | ev.PartialOutput | ev.PartialArguments) -> None:
        self._is_open = True
        if not self._for_owner and (self._shows_text or event.type != "partial_output"):
            self._put(event)

    def saw(self, conversation: Conversation, entry: j.Entry) -> None:
        """An entry that has just been applied."""
        if self._for_owner and not self._has_begun:
            self._has_begun = True
            self._put(ev.Begun())
        if isinstance(entry, j.Asked | j.Replied):
            self._is_checked = self._checks(conversation.agent)
            self._is_draft = self._is_checked or self._setup.output.schema is not None
            if self._for_owner:
                self._answer = answer_id(conversation.run.id, conversation.run.path.count(State.DONE))
        match entry:
            case j.Progressed():
                self._put(ev.ProgressEvent(entry.text, entry.call))
            case j.Asked():
                self._is_summary, self.is_listening = entry.wrap_up, False
            case j.Replied(reply=reply):
                # A reply comes whole if it was held back, or another process heard its deltas.
                was_shown = self.is_listening and self._shows_text
                self._withheld = reply.text if not was_shown and reply.stop in (Stop.END, Stop.PAUSE) else ""
                if self._withheld and self._shows_text:
                    self._release()
                self._is_open = not self._is_summary and not (reply.stop is Stop.PAUSE and not reply.calls)
            case j.Answered(by=None) | j.Moved(move=Move.REQUEST_TOOLS):
                self._release()
                self._end(is_kept=True, is_answer=isinstance(entry, j.Answered))
            case j.Broke() | j.Said(role="repair") | j.Stopped() | j.Moved(move=Move.REGENERATE):
                self._end(is_kept=not self._is_open, is_answer=False)
        for event in _shown(conversation, entry, self._setup) if self._for_owner else _events_of(conversation, entry):
            self._put(event)

    @property
    def _shows_text(self) -> bool:
        """Text that a hook may still refuse is held back. A summary is for staff."""
        if self._for_owner:
            return not (self._is_draft or self._is_summary)
        return self._is_summary or not self._is_checked

    def _release(self) -> None:
        if self._withheld and not (self._for_owner and self._is_draft):
            self._has_text = True
            self._put(ev.TextDelta(self._withheld, message=self._answer))
        self._withheld = ""

    def _end(self, *, is_kept: bool, is_answer: bool) -> None:
        # An owner is left with the answer alone.
        if (self._has_text and not is_answer) if self._for_owner else not is_kept:
            self._put(ev.Discard(led_to_call=is_kept))
        self._is_open, self._has_text, self._withheld = False, False, ""


def _shown(conversation: Conversation, entry: j.Entry, setup: Setup) -> list[ev.Progress]:
    if isinstance(entry, j.Intended | j.Finished):
        calls = [conversation.calls[entry.call]]
    elif isinstance(entry, j.Moved) and entry.move is Move.REQUEST_TOOLS:
        calls = conversation.run.batch
    else:
        return []
    return [ev.ShownCallEvent(seen) for call in calls if (seen := shown_call(call, setup)) and seen["kind"] == "tool"]


def _events_of(conversation: Conversation, entry: j.Entry) -> list[ev.Progress]:
    if isinstance(entry, j.Finished):
        return [ev.ResultEvent(Call.of(conversation.calls[entry.call]))]
    if isinstance(entry, j.Asked) and entry.wrap_up:
        return [ev.WrapUp()]
    if isinstance(entry, j.Transferred):
        return [ev.TransferEvent(entry.agent)]
    if not isinstance(entry, j.Moved | j.Started):
        return []
    run = conversation.run
    calls = (ev.CallEvent(Call.of(call)) for call in run.batch if run.state is State.TOOL_REQUESTED)
    return [ev.StateEvent(run.state, replace(run.usage, seconds=run.seconds), run.limits), *calls]
