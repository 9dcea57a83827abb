"""One trial of one case, on its own copy of the agent."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import Usage
from agentloop.core.journal import Entry, Finished, Said
from agentloop.core.model import Model
from agentloop.core.text import clean
from agentloop.evals.cases import Case
from agentloop.evals.dialogue import Dialogue, OutOfStep
from agentloop.evals.expected import WantedCall
from agentloop.evals.personas import impersonate, transcript
from agentloop.evals.reports import Mark, Result, total
from agentloop.evals.sandbox import Answer, sandboxed, stand_in
from agentloop.evals.scoring import Seen, marks, observe
from agentloop.evals.values import MISSING
from agentloop.evals.worlds import World, entered
from agentloop.evals.writes import as_recorded
from agentloop.toolkit.context import Context, Later, ToolError
from agentloop.toolkit.tools import Tool


@dataclass
class Trial:
    agent: Agent[Any, Any]
    case: Case
    number: int
    run_writes: bool
    make_world: Callable[[Case], Any] | None
    user_model: Model
    _marks: list[Mark] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _entries: Sequence[Entry] = ()
    _user_spent: list[Usage] = field(default_factory=list)
    _dialogue: Dialogue | None = None

    async def run(self) -> Result:
        began, case = time.monotonic(), self.case
        try:
            async with entered(self.make_world, case) if self.make_world else nullcontext() as world:
                seen = await self._play(world)
        except (Exception, SystemExit) as error:
            logging.getLogger("agentloop").info("The case on line %d crashed", case.line, exc_info=error)
            seen = Seen("crashed", f"{type(error).__name__}: {error}")
        folded = self._dialogue and self._dialogue.folded
        user = total(self._user_spent) if self._user_spent else None
        seconds = time.monotonic() - began - (user.seconds if user else 0)
        is_dialogue = len(case.turns) > 1 or case.turns[0].verb == "persona" or self.make_world
        return Result(
            case.id,
            case.line,
            case.digest,
            seen.ending,
            clean(" ".join(filter(None, [seen.detail, *dict.fromkeys(self._notes)]))),
            [*marks(case.expected, seen), *self._marks],
            sum(map(_is_repair, self._entries)),
            replace(total([run.usage for run in folded.runs] if folded else []), seconds=seconds),
            self.number,
            user,
            transcript(self._entries, folded) if folded and is_dialogue else [],
        )

    async def _play(self, world: World | None) -> Seen:
        case, settings = self.case, world.settings(self.agent) if world else {}
        agent = sandboxed((world and world.agent) or self.agent, self._tool_for, **settings)
        dialogue = Dialogue(agent, owner=case.owner, roles=case.roles, history=case.history, results=case.calls)
        self._dialogue = dialogue
        try:
            await self._play_turns(dialogue)
        finally:
            await agent.drain()
        if world and case.state is not MISSING:
            self._marks.append(await world.mark(case.state))
        return self._seen(dialogue, 0)

    async def _play_turns(self, dialogue: Dialogue) -> None:
        for number, turn in enumerate(self.case.turns, 1):
            before, place = len(self._entries), f"turn {number}"
            try:
                if turn.verb == "persona":
                    await impersonate(turn, dialogue, self.user_model, self._user_spent)
                else:
                    await dialogue.play(turn)
            except OutOfStep as fault:
                self._marks.append(Mark("outcome", "turns", place, False, f"to {turn.verb}", str(fault)))
                return
            finally:  # what a turn has spent counts even if it crashed
                self._entries = await dialogue.entries() if dialogue.outcome else ()
            if turn.expected:
                given = marks(turn.expected, self._seen(dialogue, before))
                self._marks += [replace(mark, place=f"{place}: {mark.place}") for mark in given]

    def _seen(self, dialogue: Dialogue, since: int) -> Seen:
        if dialogue.outcome is None:
            return Seen("nothing")
        return observe(dialogue.outcome, dialogue.agent.setup, dialogue.folded, self._entries[since:])

    def _tool_for(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        writes = [each for each in self.case.writes if each["name"] == tool.name]
        if writes and not (self.make_world or self.run_writes):
            return as_recorded(tool, writes)
        return stand_in(tool, answer) if (answer := self._answer_for(tool)) else tool

    def _answer_for(self, tool: Tool[..., Any]) -> Answer | None:
        if tool.effect == "read":
            recorded = [call for call in self.case.reads if call.name == tool.name]
            return self._recorded(recorded) if recorded else None
        if self.make_world:
            return None
        if tool.signature.promises:  # if it really ran, its result would be sent to a conversation that is gone
            return lambda ctx, arguments: Later()
        results = [call for call in self.case.calls if call.name == tool.name]
        return None if self.run_writes else lambda ctx, arguments: results.pop(0).answer() if results else None

    def _recorded(self, calls: list[WantedCall]) -> Answer:
        """Equal calls get their results in order, and the last one again and again."""

        def answer(ctx: Context[Any], arguments: dict[str, Any]) -> Any:
            fit = [call for call in calls if call.values == arguments] or [c for c in calls if c.values is None]
            if not fit:
                self._notes.append(f"A call of {calls[0].name} had no recorded result.")
                raise ToolError("No result is available for these arguments.")
            if len(fit) > 1:
                calls[:] = [call for call in calls if call is not fit[0]]
            return fit[0].answer()

        return answer


def _is_repair(entry: Entry) -> bool:
    if isinstance(entry, Finished):
        return entry.source == "arguments"
    return isinstance(entry, Said) and entry.role == "repair"
