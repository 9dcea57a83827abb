"""Plays one recording, step by step, to a copy of the agent."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agentloop.agent import Agent
from agentloop.core import arrivals, decisions
from agentloop.core import journal as j
from agentloop.core.budget import UNLIMITED, Budget, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.decisions import Entries
from agentloop.core.effects import Facts
from agentloop.core.errors import AgentLoopError, ConfigError, InvalidInput
from agentloop.core.rules import Rules
from agentloop.core.states import State
from agentloop.core.stops import stop
from agentloop.core.text import json_or_text
from agentloop.core.turns import Tokens
from agentloop.replay.comparing import Comparison
from agentloop.replay.recording import Step
from agentloop.replay.stage import Halt
from agentloop.replay.stand_ins import files_of, understudy

STAFF = "replay"


class Playback:
    def __init__(self, agent: Agent[Any, Any], comparison: Comparison, deps: Any) -> None:
        self._comparison, self._recording, self._stage = comparison, comparison.recording, comparison.stage
        self._agent, self._id = understudy(agent, comparison, deps), comparison.recording.conversation.id
        self._owner = comparison.recording.conversation.owner

    async def play(self) -> None:
        """To its end, or to its first divergence."""
        comparison = self._comparison
        with suppress(Halt):
            for number, step in enumerate(self._recording.steps):
                comparison.begin(number)
                try:
                    await self._play(step)
                except ConfigError:
                    raise
                except AgentLoopError as refusal:
                    comparison.diverge_at_refusal(str(refusal))
                comparison.finish()

    async def _play(self, step: Step) -> None:
        comparison, stage = self._comparison, self._stage
        with suppress(Halt):
            await self._arrive(step)
            if step.has_worked and not comparison.has_worked:
                stage.is_still = step.kind != "time"
                await self._agent.recover(self._id)
        if comparison.result.divergence:
            raise Halt
        stage.is_still = False
        if stage.is_halted or step.asides or (comparison.is_cut and step.stop):
            await self._record(self._close)

    async def _arrive(self, step: Step) -> None:
        agent, entry, config = self._agent, step.entry, self._agent.setup
        match step.kind, entry:
            case "message", j.Said() if step.started:
                await self._say(entry, step.started)
            case "message", j.Said():  # it was only stored, for the model to see later
                files = tuple(each.attachment for each in files_of(self._recording, entry.files))
                said, run = replace(entry, text=config.redacted(entry.text), files=files), self._stage.conversation.run
                opening: list[j.Entry] = [replace(run.started, run=config.new_id("run"), for_events=False), said]
                await self._record(partial(decisions.receive, opening=opening))
            case "decision", j.Decided() | j.Endorsed():
                await self._decide(entry)
            case "resume", _:
                await agent.resume(self._id, grant=step.grant, note=step.note, by=getattr(entry, "by", None) or STAFF)
            case "result", j.Finished():
                await self._record(partial(self._give_result, recorded=entry))
            case "event", j.Woken():
                await self._record(lambda *_: [replace(entry, text=config.policy.redactor(entry.text))])
            case "reply", _:
                await self._record(lambda *_: [replace(entry)])
            case "time", _ if not step.has_worked:
                await self._record(arrivals.stop_or_expire)
            case "cancel", _:
                await self._record(decisions.cancel)
            case "resolve", j.Said(by=str(by)):
                output, is_typed = step.output or None, config.output.schema is not None
                resolve = partial(decisions.resolve, output=output, by=by, is_typed=is_typed, notify=False)
                await self._record(lambda own, rules, facts: resolve(own.run, rules, facts))

    async def _say(self, said: j.Said, started: j.Started) -> None:
        choice, is_first = started.choice, not self._stage.conversation.exists
        names = choice.names[0] if choice.names and choice.mode == "required" else choice.names
        await self._agent.run(
            said.text,
            files=files_of(self._recording, said.files),
            conversation=self._id,
            owner=self._owner,
            roles=started.roles,
            budget=self._budget(started.limits),
            tool_choice=names or choice.mode,
            history=[{"role": turn.role, "content": turn.text} for turn in self._recording.history if is_first],
        )

    def _budget(self, recorded: Limits) -> Budget:
        """The one that the message had, which today's policy caps. Real money is held to today's agent's as well."""
        own = self._agent.setup.budget
        if self._comparison.recorded_model:
            limits = replace(recorded, seconds=UNLIMITED)
        else:
            limits = recorded.within([own] if own else [])
        return Budget(limits.steps, limits.seconds, limits.tokens, limits.cost, limits.wrap_up)

    async def _decide(self, entry: j.Decided | j.Endorsed) -> None:
        approval = self._recording.conversation.approvals[entry.approval]
        twin = self._comparison.twins.get(self._recording.calls[approval.asked.call])
        waiting = [each.asked for each in self._stage.conversation.run.open_approvals if each.asked.call == twin]
        wanted = (each for each in waiting if (each.approver, each.count, each.role) == approval.need)
        if not (asked := next(wanted, None)):
            return  # the end of the step shows what came of that
        who: dict[str, Any] = {"by": entry.by or STAFF, "roles": [asked.role] if asked.role else []}
        who = {"owner": self._owner} if asked.approver == "owner" else who
        if isinstance(entry, j.Decided) and entry.verdict == "denied":
            await self._agent.deny(self._id, asked.approval, reason=entry.reason, **who)
        elif isinstance(entry, j.Decided) and entry.arguments:
            approve = partial(self._agent.approve, self._id, asked.approval, **who)
            try:
                await approve(arguments=json_or_text(entry.arguments))
            except InvalidInput:  # without their defaults, edited rows of a list can't always be told apart
                await approve(arguments=json_or_text(entry.pinned))
        else:
            await self._agent.approve(self._id, asked.approval, **who)

    def _give_result(self, own: Conversation, rules: Rules, facts: Facts, recorded: j.Finished) -> Entries:
        made = self._recording.calls[recorded.call]
        if twin := self._comparison.twins.get(made) or self._comparison.unpaired(made):
            files = tuple(each.attachment for each in files_of(self._recording, recorded.files))
            call, finished = own.calls[twin], replace(recorded, call=twin, files=files)
            if recorded.source == "complete":
                yield from arrivals.complete(own, rules, facts, finished)
            elif recorded.source == "settle":
                yield from decisions.settle(call, finished, has_result=False)
            elif call.intents:
                yield from arrivals.accept_late(own, rules, facts, call.intents[0].key, finished)

    def _close(self, own: Conversation, rules: Rules, facts: Facts) -> Entries:
        """Leave the run as the recorded one was left."""
        step, run = self._comparison.step, own.run
        yield from [j.Broke("It was never sent.", Tokens(), None)] if run.asking else []
        yield from map(replace, step.asides)
        if not self._comparison.is_cut:
            return
        if (was := step.stop) and (run.is_working or run.state is State.AWAITING_APPROVAL):
            yield from decisions.then_move(run, rules, facts, stop(run, facts, was.reason, was.message, say=was.say))
            if run.state is State.BUDGET_EXCEEDED:
                yield from decisions.then_move(run, rules, facts, [])
        elif step.is_interrupted and run.is_working:
            yield j.Interrupted(run.seconds)

    async def _record(self, decide: Callable[[Conversation, Rules, Facts], Iterable[j.Entry]]) -> None:
        await self._stage.record(self._agent.setup, decide)
