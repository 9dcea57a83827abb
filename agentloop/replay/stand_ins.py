"""What takes the place of an agent's tools, checks, hooks and context, and perhaps of its model: the recording."""

import re
import weakref
from base64 import b64decode
from collections.abc import Callable, Hashable
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from agentloop.agent import Agent
from agentloop.core.approvers import Need, Staff
from agentloop.core.journal import Finished, Reason, Status, Stopped
from agentloop.core.model import Choice, Model, Request
from agentloop.core.outcomes import Call
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.core.turns import Attachment, Reply, Stop, Tokens
from agentloop.evals.sandbox import sandboxed, stand_in, watched
from agentloop.replay.comparing import Comparison
from agentloop.replay.recording import RecordedCall, Recording
from agentloop.toolkit import deps as scoped
from agentloop.toolkit.context import Context, HandOff, Hook, Later, NeedsInfo, ToolError
from agentloop.toolkit.dumps import Dump
from agentloop.toolkit.files import File
from agentloop.toolkit.jobs import Ended, within
from agentloop.toolkit.tools import Tool

_BY_THE_POLICY = "This user may not use this tool.", "This tool may be used at most"
_FIGURE = r"([\d,]+(?:\.\d+)?)"
_EDIT = "The approver changed the arguments to"  # the engine adds it again


def understudy(agent: Agent[Any, Any], comparison: Comparison, deps: Any) -> Agent[Any, Any]:
    """Of the user's code, only validators and approval functions still run."""
    parts, stage = _StandIns(comparison, deps), comparison.stage
    context = parts.context if any(each.context for each in agent.setup.members) else None
    unrun = {"check_output": None, "load_deps": None}
    return sandboxed(agent, parts.tool, parts.model, store=stage, clock=stage, hooks=[parts], context=context, **unrun)


def files_of(recording: Recording, stored: tuple[Attachment, ...]) -> list[File]:
    return [File(b64decode(recording.conversation.files[each.id]), each.name) for each in stored]


class _StandIns(Hook):
    def __init__(self, comparison: Comparison, deps: Any) -> None:
        self._comparison, self._deps = comparison, deps
        self._config, self._stage = comparison.config, comparison.stage

    def tool(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        async def approval(_agentloop_context: Context[Any], **values: Any) -> Any:
            return await self._approver(tool, _agentloop_context, values)

        # What a sub-agent read decided whether its result was untrusted.
        untrusted = tool.untrusted or (bool(tool.agent) and tool.name in self._comparison.recording.untrusted)
        asks = approval if callable(tool.approval) else tool.approval
        unrun: dict[str, Any] = {"check": None, "describe": None, "timeout": None, "clean_errors": ()}
        return stand_in(replace(tool, approval=asks, untrusted=untrusted, idempotent=False, **unrun), self._result)

    def model(self, model: Model) -> Model:
        return _RecordedModel(model, self._comparison) if self._comparison.recorded_model else model

    async def context(self, ctx: Context[Any]) -> str:
        contexts = self._comparison.contexts
        return contexts.popleft() if contexts else ""

    async def on_call(self, ctx: Context[Any], call: Call) -> None:
        comparison, record = self._comparison, self._stage.conversation.calls[call.id]
        config = self._config.of(record.agent)
        if any(spec.name == call.name for spec in config.prefix.search):  # agentloop's own, which needs no stand-in
            return
        writes = [each for each in self._stage.conversation.run.pending if config.rules.is_write(each)]
        if record in writes[1:] and not record.approvals:  # the engine is looking ahead, to ask for approvals together
            rest = map(comparison.find, writes[writes.index(record) :])
            if not any(each and each.needs(comparison.number) for each in rest):  # a check may have ended that then
                raise ToolError("It is checked in its turn.")
            self._fill_allowances(record, comparison.find(record))
            return
        recorded = comparison.pair(record)
        self._fill_allowances(record, recorded)
        if refusal := recorded.refusal:
            tool, words = config.tools[call.name], json_or_text(refusal.result).get("error", "")
            is_due = recorded.ended <= comparison.number or not recorded.asked
            is_guarded = tool.check or callable(tool.approval) or config.methods["on_call"]
            if is_due and is_guarded and not words.startswith(_BY_THE_POLICY):
                raise _error(refusal)

    async def on_answer(self, ctx: Context[Any], output: Any) -> None:
        comparison = self._comparison
        words = self._stage.conversation.run.last_words
        same = comparison.last_reply or next((e for e in comparison.replies if e.entry.reply.text == words), None)
        if same and same in comparison.replies:
            comparison.replies.remove(same)
        # An answer in other words is not sent back, but is held for a person if the recorded one was.
        reply = same or next(reversed(comparison.step.replies), None)
        if reply and self._config.of(self._stage.conversation.agent).methods["on_answer"]:
            if isinstance(stop := reply.objection, Stopped):
                raise HandOff(stop.message, say=stop.say) if stop.reason is Reason.REQUESTED else ValueError()
            if stop and same:
                raise ToolError(stop)

    def _result(self, ctx: Context[Any], _: object) -> Any:
        comparison, call = self._comparison, self._stage.conversation.calls[ctx.call]
        recorded = comparison.pairs[call.id]
        if call.intents and (not recorded.result or (comparison.is_cut and recorded.ended > comparison.number)):
            comparison.halt()  # its worker died during this write
        if not (result := recorded.result):
            comparison.diverge_at(call)
        if recorded.ended == comparison.number:
            self._stage.now = max(self._stage.now, result.at)
        if result.status is Status.WAITING:
            return Later(timedelta(seconds=result.expires - self._stage.now), result.ask_owner)
        if result.status is not Status.OK:
            raise _error(result)
        data = to_json(json_or_text(result.result).get("data")).decode()
        return Dump(data, files_of(comparison.recording, result.files))

    def _fill_allowances(self, call: CallRecord, recorded: RecordedCall | None) -> None:
        """Of what other conversations had used, the journal has only what an approval's summary says."""
        self._stage.full.clear()
        for allowance in self._config.of(call.agent).rules.allowances.get(call.name, ()):
            words = re.escape(allowance.in_words.partition(" ")[2])
            for _, asked in recorded.asked if recorded else ():
                over = asked.excess and re.search(
                    rf"Over the allowance of {_FIGURE} {words} by {_FIGURE}", asked.summary
                )
                if over and sum(Decimal(each.replace(",", "")) for each in over.groups()) > allowance.most:
                    self._stage.full[allowance.meter(self._stage.now)] = allowance.most + 1

    async def _approver(self, tool: Tool[..., Any], ctx: Context[Any], values: dict[str, Any]) -> Any:
        """Today's function decides, unless it read its deps and then raised or asked for someone.

        The deps may hold the very write that is being replayed. So even the recorded answer proves nothing then.
        """
        comparison, call = self._comparison, self._stage.conversation.calls[ctx.call]
        if not (recorded := comparison.find(call)):
            return False  # the engine is only looking ahead
        then, looks = recorded.needs(comparison.number), list[str]()
        verdict, error = await self._consult(tool, ctx, values, looks.append)
        comparison.read_deps.update(looks)
        if not looks or (verdict is False and not error):
            return Ended(verdict, error).get()
        why = f"raised {type(error).__name__} with" if error else "asked for an approval after it read"
        if (words := f"The approval function of {tool.name} {why} today's deps.") not in comparison.result.unjudged:
            comparison.result.unjudged.append(words)
        if not error and any(each.meets(Need.of(verdict)) for each in then):
            return verdict  # it asks for no more than it did, and perhaps for less
        if not then:
            return False
        return "owner" if then[0].approver == "owner" else Staff(then[0].people, then[0].role)

    async def _consult(
        self, tool: Tool[..., Any], ctx: Context[Any], values: dict[str, Any], looked: Callable[[str], None]
    ) -> Ended:
        def on_deps() -> None:
            looked(tool.name)
            if failure:
                raise failure

        def keywords(ctx: Context[Any]) -> Any:
            return (), callback.keywords(watched(ctx, on_deps), values)

        callback, failure, seconds = tool.callbacks["approval"], None, min(ctx.remaining.seconds, 60)
        try:
            if callback.context and self._deps is None and self._config.load_deps:
                self._deps = await scoped.load(self._config.load_deps, ctx.owner, seconds)
        except Exception as error:
            failure = error
        if self._deps is None and not failure and self._comparison.recording.conversation.run.started.has_deps:
            failure = LookupError("There are no deps.")
        ctx = replace(ctx, deps=self._deps if callback.context else None)
        try:
            return await within(seconds, scoped.start(callback.function, ctx, keywords))
        except Exception as error:
            return Ended.raising(error)


def _error(finished: Finished) -> Exception:
    """That gives this result again."""
    told = json_or_text(finished.result)
    hint = told.get("hint", "").partition(_EDIT)[0].strip()
    if finished.status is Status.UNKNOWN:
        return TimeoutError("The recorded write gave no answer.")
    if finished.handoff is not None:
        return HandOff(finished.handoff, say=finished.say)
    if finished.status is Status.NEEDS_INFO:
        return NeedsInfo(hint)
    return ToolError(told.get("error", ""), hint=hint, data=told.get("data"))


class _RecordedModel:
    """It has the limits and the price of today's model, so that a budget binds as it would."""

    def __init__(self, model: Model, comparison: Comparison) -> None:
        # The engine keeps a conversation's models for as long as its store lives, so they must not keep the store.
        self._comparison: Comparison = weakref.proxy(comparison)
        self.name, self.origin, self.vendor = model.name, "recorded", model.vendor or "recorded"
        self.price, self.at_list_price, self.media_types = model.price, model.at_list_price, model.media_types
        self.output_limit, self.context_window = model.output_limit, model.context_window
        self.max_tokens, self.has_fixed_tier = model.max_tokens, getattr(model, "has_fixed_tier", False)
        self.account: Hashable = self

    def enforces(self, choice: Choice) -> bool:
        return True

    async def complete(self, request: Request) -> Reply:
        comparison, stage = self._comparison, self._comparison.stage
        comparison.last_reply = None
        if request.expects == "words" or request.turns is not stage.conversation.transcript.turns:  # a summary
            return Reply(self.origin, Stop.END, "(A summary.)", tokens=Tokens(1))
        if not comparison.replies:
            comparison.diverge_at_end()
        comparison.last_reply = recorded = comparison.replies.popleft()
        stage.now = max(stage.now, recorded.entry.at)
        return replace(recorded.entry.reply, origin=self.origin, tokens=recorded.entry.tokens, advisors=())

    async def count_tokens(self, request: Request) -> int | None:
        """Less the margin that the engine adds."""
        return next((max(each.input * 100 // 101 - 8, 1) for each in self._comparison.replies), 1)

    async def aclose(self) -> None:
        """There is nothing to close."""
