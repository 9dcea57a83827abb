"""Plays the turns of one conversation to an agent, through the verbs that an application would call."""

from collections.abc import Awaitable, Mapping, Sequence
from secrets import token_hex
from typing import Any

from agentloop.agent import Agent
from agentloop.core.codec import decode
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationBusy, InvalidInput, WrongState
from agentloop.core.journal import Entry
from agentloop.core.outcomes import NeedsApproval, Outcome, Waiting, Working
from agentloop.evals.expected import WantedCall
from agentloop.evals.scoring import Made, first_like, made_of, nearest
from agentloop.evals.turns import Turn
from agentloop.stores.base import Key

STAFF, SOURCE = "staff", "eval"


class OutOfStep(Exception):
    """The conversation is not where a turn needs it to be, as when there is nothing to approve."""


class Dialogue:
    """A call that waits is completed with the result of the one among `results` that is most like it."""

    def __init__(
        self,
        agent: Agent[Any, Any],
        *,
        owner: str | None = None,
        roles: Sequence[str] = (),
        history: Sequence[Mapping[str, str]] = (),
        results: Sequence[WantedCall] = (),
    ) -> None:
        self.agent, self.owner, self.conversation = agent, owner, f"c_{token_hex(12)}"
        self.outcome: Outcome[Any] | None = None
        self.folded = Conversation(self.conversation, agent.name)
        self._roles, self._history, self._commits = roles, history, 0
        self._unused = [call for call in results if call.can_wait]

    async def entries(self) -> list[Entry]:
        """The journal so far. This also brings `folded` up to date, by reading only what is new."""
        stored = await self.agent.setup.store.read(Key(self.agent.name, self.conversation), self._commits)
        self._commits += len(stored.commits)
        return self.folded.replay(decode(stored.commits)).entries.copy()

    async def play(self, turn: Turn) -> Outcome[Any]:
        """Any turn but a persona's."""
        if turn.verb == "prompt":
            options: dict[str, Any] = {"roles": self._roles, "history": () if self.outcome else self._history}
            self.outcome = await self.agent.run(
                turn.subject, conversation=self.conversation, owner=self.owner, **options | turn.options
            )
        else:
            await self._step(turn)
        while isinstance(self.outcome, Waiting) and (completion := await self._next_result(self.outcome)):
            await self._step(completion)
        assert self.outcome
        return self.outcome

    async def _step(self, turn: Turn) -> None:
        await self.entries()
        try:
            await self._verb(turn)
        except (WrongState, InvalidInput) as error:
            raise OutOfStep(str(error)) from None
        latest = await self.agent.status(self.conversation, owner=self.owner)  # a verb may report an earlier run
        if isinstance(latest, Working):
            raise ConversationBusy("The run was stopped before it came to rest.")
        self.outcome = latest

    def _verb(self, turn: Turn) -> Awaitable[object]:
        agent, conversation, (verb, subject, options, _) = self.agent, self.conversation, turn
        staff: dict[str, Any] = {"by": STAFF} | options
        match verb:
            case "approve" | "deny":
                pending = self.outcome.approvals if isinstance(self.outcome, NeedsApproval) else ()
                approvals = {each.call_id: each for each in pending}
                asked = approvals[self._pick(subject, list(approvals), "approval")]
                who = options | {"by": None, "owner": self.owner} if asked.approver == "owner" else staff
                decide = agent.approve if verb == "approve" else agent.deny
                return decide(conversation, asked.id, **{"roles": [asked.role] if asked.role else []} | who)
            case "complete":
                call = self.folded.calls[self._pick(subject, list(self.folded.waits), "its result")]
                who = {"owner": self.owner} if call.asks_owner and self.owner else {"source": SOURCE}
                return agent.complete(conversation, call.id, **who | options)
            case "event":
                return agent.wake(conversation, subject, **options)
            case "reply":
                return agent.reply(conversation, subject, **staff)
            case "resume":
                return agent.resume(conversation, note=subject or None, **staff)
            case "resolve":
                return agent.resolve(conversation, output=subject, **staff)
        assert verb == "cancel"
        return agent.cancel(conversation, **staff)

    def _pick(self, wanted: WantedCall | str, calls: Sequence[str], awaited: str) -> str:
        """The id of a call, unless that is what was given."""
        if isinstance(wanted, str):
            return wanted
        if found := first_like(wanted, self._made(calls)):
            return found.id
        like = " with those arguments" * bool(wanted.arguments)
        raise OutOfStep(f"No call of {wanted.name}{like} is waiting for {awaited}.")

    def _made(self, calls: Sequence[str]) -> list[Made]:
        return [made_of(self.folded.calls[call], self.agent.setup) for call in calls]

    async def _next_result(self, outcome: Waiting) -> Turn | None:
        """No result serves twice."""
        await self.entries()
        for made in self._made([wait.call for wait in outcome.waits]):
            if (wanted := nearest(self._unused, made)) and wanted.has_result:
                self._unused = [each for each in self._unused if each is not wanted]
                failure = wanted.error or wanted.hint
                return Turn("complete", made.id, {"error": failure} if failure else {"result": wanted.result})
        return None
