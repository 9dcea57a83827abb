"""A replayed conversation as an eval case. It expects what the agent did in the replay."""

import json
import os
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentloop.agent import Agent
from agentloop.core import journal as j
from agentloop.core.budget import LIMIT_NAMES, UNLIMITED
from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Status
from agentloop.core.run import CallRecord
from agentloop.core.states import State
from agentloop.core.text import digest, json_or_text
from agentloop.evals import make_cases
from agentloop.evals.reports import can_write
from agentloop.replay.comparing import Comparison
from agentloop.replay.matching import Ignored, as_written
from agentloop.replay.recording import Ending, Step
from agentloop.toolkit.redaction import Redactor
from agentloop.toolkit.results import as_data
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.signatures import ANYTHING

_OUTCOMES = {State.AWAITING_APPROVAL: "needs_approval"}  # the others have their state's name
_UNPLAYABLE = "an expiry, outage, unknown write, exceeded allowance or read that hands off"


class CaseFile:
    """Cases are only ever added to its end, each as soon as its conversation has been replayed."""

    def __init__(self, path: str | os.PathLike[str], agent: Agent[Any, Any], ignore: Ignored) -> None:
        self.path, self.saved, self._agent, self._ignore = Path(path), 0, agent, ignore
        try:
            text = self.path.read_text(encoding="utf-8-sig") if self.path.exists() else ""
            cases = [json.loads(line.removeprefix("\ufeff")) for line in text.split("\n") if line.strip()]
            self._cases = {str(case.get("id")): case for case in cases}
        except (ValueError, AttributeError, OSError):
            raise InvalidInput(f"{path} is not a file of cases, so none can be added to it. Name another.") from None
        if not can_write(self.path):
            raise InvalidInput(f"Can't save to {path}. Name a file in a folder that exists and can be written.")
        self._gap = "" if not text or text.endswith("\n") else "\n"

    def add(self, comparison: Comparison) -> list[str]:
        """Returns what the user should know of the case. Raises `InvalidInput` if it can't be a case."""
        writer = _Writer(comparison, self._ignore, f"{self.path.stem}_files")
        case = writer.case()
        if self._cases.get(case["id"]) == case:
            return ["The file already has this case, so it was not added again."]
        if case["id"] in self._cases:
            raise InvalidInput(f"{self.path} has another case of that id, which was left as it is.")
        turns = [{key: value for key, value in turn.items() if key != "files"} for turn in case["turns"]]
        make_cases(self._agent, [case | {"turns": turns}])
        for name, data in writer.files.items():
            (self.path.parent / name).parent.mkdir(mode=0o700, exist_ok=True)
            (self.path.parent / name).write_bytes(b64decode(data))
        with open(self.path, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(f"{self._gap}{json.dumps(case)}\n")  # in ASCII, so that it can't drive a terminal
        self._gap, self.saved = "", self.saved + 1
        self._cases[case["id"]] = case
        return writer.notes


class _Writer:
    def __init__(self, comparison: Comparison, ignore: Ignored, folder: str) -> None:
        self._comparison, self._recording, self._config = comparison, comparison.recording, comparison.config
        self._ignore, self._folder = ignore, folder
        policies = [member.policy for member in self._config.members]
        kinds = [kind for each in policies for kind in (*each.redact, *each.redact_input)]
        self._redactor = Redactor(kinds, [pattern for each in policies for pattern in each.redact_patterns])
        self._staff: dict[str | None, str] = {}
        self.files: dict[str, str] = {}
        self.notes: list[str] = []

    def case(self) -> dict[str, Any]:
        comparison, conversation = self._comparison, self._recording.conversation
        steps, turns, played = self._recording.steps[: comparison.number + 1], list[dict[str, Any]](), 0
        for step in steps:
            if (more := self._turns(step)) is None:
                break
            has_write = any(call.asked or call.started is not None for call in step.calls)
            if more and has_write and played < min(len(comparison.marks), len(steps) - 1):
                # Or the next message could withdraw a request for approval, and the case would not see it.
                more[-1]["expect"] = _outcome(comparison.marks[played][1])
            turns, played = turns + more, played + 1
        if not played:
            raise InvalidInput("No case can play its first run, as after an outage or a read that hands off.")
        if played < len(steps):
            self.notes.append(f"Cut short before what no case can play: {_UNPLAYABLE}.")
        elif comparison.result.divergence:
            self.notes.append("Cut short at the divergence.")
        for tool in sorted(comparison.read_deps):
            self.notes.append(f"The approval function of {tool} reads deps, so the case misses a lower limit there.")
        name = conversation.id if self._hidden(conversation.id) == conversation.id else digest(conversation.id)[:12]
        count, ending = comparison.marks[played - 1] if played <= len(comparison.marks) else (None, None)
        calls = list(comparison.stage.conversation.calls.values())[:count]
        if ending is None and not comparison.diverging and not comparison.stage.conversation.run.is_working:
            ending = Ending.of(comparison.stage.conversation)
        case = {
            "id": name,
            "note": "From a replay" + (", up to a step that no case can play." if played < len(steps) else "."),
            "owner": self._hidden(conversation.owner),
            "history": [{"role": turn.role, "content": self._hidden(turn.text)} for turn in self._recording.history],
            "turns": turns,
            "reads": list(self._reads()),
            "writes": list(self._writes(calls)),
        }
        run = comparison.stage.conversation.run
        is_asking = comparison.diverging and run.state is State.AWAITING_APPROVAL
        expected: dict[str, Any] = {"outcome": "needs_approval" if is_asking and not ending else "any"}
        if ending:
            expected = _outcome(ending)
            expected["agent"] = ending.agent if self._config.team else None
            if self._config.output.schema and played == len(steps) and run.answered and not run.answered.by:
                expected["output"] = self._hidden(as_written(run.answered.output, run.last_words, self._ignore))
        given = {key: value for key, value in (case | expected).items() if value or key == "output"}
        return given | {"calls": list(self._calls(calls)), "extra_reads": True, "invalid_calls": True}

    def _turns(self, step: Step) -> list[dict[str, Any]] | None:
        """None for what no case can play."""
        is_last = self._comparison.result.divergence and step is self._comparison.step
        if not is_last and not _is_playable(step):
            return None
        entry, hidden = step.entry, self._hidden
        if isinstance(entry, j.Rung):
            entry = self._recording.conversation.events[entry.id].woken
        elif step.kind == "sweep" or (isinstance(entry, j.Woken) and entry.due is not None):
            return []
        turn: dict[str, Any]
        match entry:
            case j.Said(role="user"):
                turn = {"prompt": hidden(entry.text), "roles": list(step.started.roles if step.started else ())}
                turn["files"] = [self._file(each.id, each.media_type) for each in entry.files]
            case j.Woken():
                turn = {"event": hidden(entry.text), "source": hidden(entry.source), "roles": list(entry.roles)}
                turn["untrusted"] = entry.untrusted
            case j.Decided(verdict="denied"):
                turn = {"deny": self._named(entry), "by": self._name(entry.by), "reason": hidden(entry.reason)}
            case j.Decided(verdict="approved") | j.Endorsed():
                edit = entry.arguments if isinstance(entry, j.Decided) else None
                turn = {"approve": self._named(entry), "by": self._name(entry.by)}
                turn["arguments"] = edit and hidden(json_or_text(edit))
            case j.Finished(source="complete"):
                told = self._told(entry)
                return [{"complete": self._named(entry), **({"error": told["error"]} if "error" in told else told)}]
            case j.Said(role="staff"):
                turn = {"reply": hidden(entry.text), "by": self._name(entry.by)}
            case j.Resumed():
                grant = {name: getattr(step.grant, name) or 0 for name in LIMIT_NAMES}
                return [{"resume": hidden(step.note), "grant": {k: v for k, v in grant.items() if 0 < v < UNLIMITED}}]
            case _ if step.kind == "resolve":
                output = json_or_text(step.output) if step.output and self._config.output.schema else step.output
                return [{"resolve": hidden(output or None)}]
            case _:
                return [{"cancel": True}] if step.kind == "cancel" else None
        return [{key: value for key, value in turn.items() if value}]

    def _calls(self, calls: list[CallRecord]) -> Iterator[dict[str, Any]]:
        """The writes, transfers and questions, and a read at which the replay stopped."""
        for number, call in enumerate(calls):
            tool, recorded = self._config.of(call.agent).tools.get(call.name), self._comparison.pairs.get(call.id)
            is_made_again = call.status is Status.SKIPPED and any(e.name == call.name for e in calls[number + 1 :])
            if not tool or call.source == "arguments" or is_made_again:
                continue
            if tool.effect == "write" or call is self._comparison.diverging:
                arguments = recorded.arguments if recorded and call.was_edited else call.arguments
                yield {"name": call.name, "arguments": self._arguments(call, arguments, self._ignore)}
            elif tool.transfer or call.wait:
                yield {"name": call.name}

    def _writes(self, calls: list[CallRecord]) -> Iterator[dict[str, Any]]:
        """Those that got as far as their check."""
        for call in (each for each in calls if self._config.of(each.agent).rules.is_write(each)):
            recorded = self._comparison.pairs.get(call.id)
            if call is self._comparison.diverging:
                yield {"name": call.name, "approval": bool(call.approvals or not recorded)}
            elif recorded and (call.approvals or call.intents or call.source == "check"):
                ended = recorded.result or recorded.refusal
                write = {"name": call.name, "approval": bool(call.approvals)}
                if ended and ended.status is not Status.WAITING:
                    write |= {"handoff": self._hidden(ended.handoff)} if ended.handoff else self._told(ended)
                yield write | ({"refused": True} if recorded.refusal and not call.approvals else {})

    def _reads(self) -> Iterator[dict[str, Any]]:
        for call in self._recording.calls.values():
            config = self._config.of(call.record.agent)
            tool, result = config.tools.get(call.record.name), call.result
            if not (tool and result) or tool.effect == "write" or tool.transfer or tool.signature.promises:
                continue
            with suppress(Invalid):  # today's tool could not be called so
                if result.status is not Status.WAITING and tool.spec not in config.prefix.search:
                    arguments = self._arguments(call.record, call.arguments, frozenset())
                    yield {"name": tool.name, "arguments": arguments, **self._told(result)}

    def _arguments(self, call: CallRecord, arguments: str, ignore: Ignored) -> Any:
        written = self._config.of(call.agent).tools[call.name].signature.shape.read(arguments)
        return self._hidden({key: value for key, value in written.items() if (call.name, key) not in ignore})

    def _told(self, finished: j.Finished) -> dict[str, Any]:
        told = self._hidden(json_or_text(finished.result))
        if finished.status is Status.OK:
            return {"result": told.get("data")}
        return {key: told[key] for key in ("error", "hint") if key in told}

    def _named(self, entry: j.Decided | j.Endorsed | j.Finished) -> Any:
        """With its arguments only if the reply made several calls of that tool."""
        conversation = self._recording.conversation
        name = entry.call if isinstance(entry, j.Finished) else conversation.approvals[entry.approval].asked.call
        call = self._recording.calls[name]
        alike = (each for each in self._recording.calls.values() if each.step == call.step and each is not call)
        if call.record.was_edited or all(each.record.name != call.record.name for each in alike):
            return call.record.name
        return {"name": call.record.name, "arguments": self._arguments(call.record, call.arguments, self._ignore)}

    def _name(self, by: str | None) -> str:
        return self._staff.setdefault(by, f"staff-{len(self._staff) + 1}")

    def _file(self, name: str, media_type: str) -> str:
        if self._redactor:
            raise InvalidInput("It has files, which the policy's redaction can't be applied to.")
        path = f"{self._folder}/{digest(name)[:16]}.{media_type.partition('/')[2]}"
        self.files[path] = self._recording.conversation.files[name]
        return path

    def _hidden(self, value: Any) -> Any:
        return json.loads(as_data(value, ANYTHING, self._redactor, 2**40)[0])


def _outcome(ending: Ending) -> dict[str, Any]:
    reason = {"reason": ending.reason} if ending.reason else {}
    return {"outcome": _OUTCOMES.get(ending.state, str(ending.state)), **reason}


def _is_playable(step: Step) -> bool:
    """An eval has no crash, outage, unknown write or other conversation, and no read that asks for a person."""
    outside = j.Reason.UNKNOWN_WRITE, j.Reason.TIME, j.Reason.ALLOWANCE, j.Reason.MODEL_ERROR
    is_over = any(asked.excess for call in step.calls for _, asked in call.asked)
    is_handed_off = any(call.result and call.result.handoff and call.started is None for call in step.calls)
    return bool(step.ending and step.ending.reason not in outside and not is_over and not is_handed_off)
