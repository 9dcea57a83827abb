"""What a case expects of a dialogue or of one turn, and the results that it has for calls."""

import json
from typing import Any, NamedTuple

from agentloop.agent import Config
from agentloop.core.errors import InvalidInput
from agentloop.core.inputs import words
from agentloop.core.journal import Reason
from agentloop.evals.keys import checked, one_of
from agentloop.evals.wants import Want, wants
from agentloop.toolkit.completions import WRONG, read_completion
from agentloop.toolkit.context import NeedsInfo, ToolError
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.tools import Tool

EXPECTED_KEYS: dict[str, Any] = {
    "calls": list,
    "extra_reads": bool,
    "invalid_calls": bool,
    "output": object,
    "contains": str | list,
    "outcome": str,
    "reason": str,
    "agent": str,
}
MARKS = "Give it 'output', 'contains', 'calls', 'outcome' or 'agent'."
_CALL_KEYS = {"name": str, "arguments": dict, "result": object, "error": str, "hint": str}
_OUTCOMES = ("done", "needs_approval", "waiting", "handed_off", "failed", "any")


class WantedCall(NamedTuple):
    name: str
    arguments: list[Want]
    result: Any = None  # what a stand-in returns, or what completes a call that waits
    can_wait: bool = False
    has_result: bool = False  # which may be null, or an error
    error: str = ""
    hint: str = ""
    values: dict[str, Any] | None = None  # of a recorded read: all of its arguments, as the tool gets them

    def answer(self) -> Any:
        if self.error:
            raise ToolError(self.error, hint=self.hint)
        if self.hint:
            raise NeedsInfo(self.hint)
        return self.result


class Expected(NamedTuple):
    outcomes: tuple[str, ...]  # each as `ending` spells it
    output: list[Want]
    calls: list[WantedCall] | None  # None where they are not scored
    agent: str | None  # who is to have the conversation at the end
    contains: list[str]
    extra_reads: bool
    invalid_calls: bool  # are let pass, as they never ran


def ending(outcome: str, reason: str | None) -> str:
    return f"{outcome} ({reason})" if reason else str(outcome)


def has_marks(data: dict[str, Any]) -> bool:
    return bool(data.get("contains") or data.keys() & {"output", "calls", "outcome", "agent", "state"})


def read_expected(data: dict[str, Any], config: Config) -> Expected:
    if "agent" in data:
        one_of("agent", data["agent"], [config.agent, *config.team])
    if data.get("extra_reads") and "calls" not in data:
        raise InvalidInput("'extra_reads' loosens 'calls'. To allow reads and nothing else, add \"calls\": [].")
    calls = [read_call(call, config) for call in data["calls"]] if "calls" in data else None
    contains = data.get("contains", [])
    return Expected(
        _outcomes(data, calls),
        _output(data["output"], config) if "output" in data else [],
        calls,
        data.get("agent"),
        [words("What an answer contains", each) for each in ([contains] if isinstance(contains, str) else contains)],
        data.get("extra_reads", False),
        data.get("invalid_calls", False),
    )


def _outcomes(data: dict[str, Any], calls: list[WantedCall] | None) -> tuple[str, ...]:
    outcome = data.get("outcome")
    reason = data.get("reason", "requested" if outcome == "handed_off" else None)
    if outcome is not None:
        one_of("outcome", outcome, _OUTCOMES)
    if (outcome in ("handed_off", "failed")) != (reason is not None):
        raise InvalidInput("The outcome 'failed' needs a 'reason', 'handed_off' may have one, and others have none.")
    if reason is not None:
        one_of("reason", reason, [each.value for each in Reason])
    if "output" in data and outcome in ("needs_approval", "waiting", "failed"):
        raise InvalidInput(f"A run that ends as {outcome} has no output. Leave 'output' out.")
    if outcome:
        return (ending(outcome, reason),)
    if "output" in data or "state" in data:
        return ("done",)
    may_wait = calls is None or any(call.can_wait and not call.has_result for call in calls)
    return ("done", "needs_approval", "waiting") if may_wait else ("done", "needs_approval")


def _output(expected: Any, config: Config) -> list[Want]:
    root = config.output.schema or {"type": "string"}
    return wants("output", expected, root["properties"]["value"] if config.output.wrapped else root, root)


def read_call(written: Any, config: Config, *, is_recorded: bool = False) -> WantedCall:
    """One of a case's `calls` or, if it `is_recorded`, of its `reads`."""
    data = checked("A call", written, _CALL_KEYS, "name")
    members, faults = config.members, []
    tools = [each.tools[spec.name] for each in members for spec in (*each.prefix.tools, *each.prefix.deferred)]
    one_of("tool", data["name"], list(dict.fromkeys(tool.name for tool in tools)))
    if "result" in data and (data.get("error") or data.get("hint")):
        raise InvalidInput(f"{data['name']} has a 'result' and an 'error' or 'hint'. A call ends in only one way.")
    for tool in (each for each in tools if each.name == data["name"]):  # agents may have different reads of one name
        try:
            return _recorded(tool, data) if is_recorded else _wanted(tool, data)
        except InvalidInput as fault:
            faults.append(fault)
    raise faults[0]


def _call(tool: Tool[..., Any], data: dict[str, Any]) -> WantedCall:
    schema = {"properties": {}, **tool.spec.schema}
    arguments = wants(tool.name, data["arguments"], schema, schema) if data.get("arguments") else []
    error, hint, can_wait = data.get("error", ""), data.get("hint", ""), tool.signature.promises is not None
    has_result = "result" in data or bool(error or hint)
    return WantedCall(tool.name, arguments, data.get("result"), can_wait, has_result, error, hint)


def _wanted(tool: Tool[..., Any], data: dict[str, Any]) -> WantedCall:
    call = _call(tool, data)
    if "result" in data and (promised := tool.signature.promises):
        try:
            read_completion(call.result, promised)
        except InvalidInput as fault:
            why = str(fault).removeprefix(WRONG).strip()
            raise InvalidInput(f"The 'result' of {tool.name} is not of the type in its Later[...]. {why}") from None
    elif call.has_result and tool.effect == "read" and not call.can_wait:
        raise InvalidInput(f"{tool.name} is a read, and really runs. To give it a recorded result, list it in 'reads'.")
    return call


def _recorded(tool: Tool[..., Any], data: dict[str, Any]) -> WantedCall:
    call = _call(tool, data)
    if tool.effect != "read" or tool.transfer:
        raise InvalidInput(f"{tool.name} is not a read. List it in 'calls'.")
    if not call.has_result:
        raise InvalidInput(f"{tool.name} in 'reads' needs a 'result' or an 'error'.")
    if "arguments" not in data:
        return call
    try:
        return call._replace(values=tool.signature.shape.parse(json.dumps(data["arguments"])))
    except Invalid as fault:
        raise InvalidInput(f"{tool.name} in 'reads' needs all of its arguments, or none. {fault}") from None
