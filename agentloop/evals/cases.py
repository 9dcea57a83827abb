"""A case file: one JSON object a line. All of it is checked against the agent before any case runs."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from agentloop.agent import Agent, Config
from agentloop.core.errors import InvalidInput, suggest
from agentloop.core.inputs import earlier_turns, identifier, words
from agentloop.core.journal import Reason
from agentloop.core.text import digest
from agentloop.evals.wants import Want, wants
from agentloop.toolkit.completions import WRONG, read_completion
from agentloop.toolkit.files import File
from agentloop.toolkit.tools import Tool

_KEYS: dict[str, Any] = {
    "id": str | int,
    "note": str,
    "prompt": str,
    "owner": str,
    "roles": list,
    "history": list,
    "files": list,
    "output": object,
    "calls": list,
    "outcome": str,
    "reason": str,
    "agent": str,
}
_CALL_KEYS = {"name": str, "arguments": dict, "result": object}
_TURN_KEYS = {"role": str, "content": str}
_OUTCOMES = ("done", "needs_approval", "waiting", "handed_off", "failed")
_KINDS: dict[Any, str] = {list: "a list", dict: "an object"}


class WantedCall(NamedTuple):
    name: str
    arguments: list[Want]
    result: Any  # what the stand-in for a write returns, or what completes a call that waits
    can_wait: bool = False
    has_result: bool = False  # which may be null


@dataclass(frozen=True)
class Case:
    id: str
    line: int
    request: dict[str, Any]  # the arguments of `Agent.run`
    outcomes: tuple[str, ...]  # each as `ending` spells it
    output: list[Want]
    calls: list[WantedCall] | None  # None where they are not scored
    agent: str | None = None  # who is to have the conversation at the end

    @property
    def digest(self) -> str:
        """Of what it asks and expects, however that was spelt."""
        request = self.request | {"files": [file.attachment.id for file in self.request["files"]]}
        # What a case does not use adds nothing, so that saved reports can still be compared.
        calls = (
            None
            if self.calls is None
            else [
                [call.name, _in_order(call.arguments), call.result, *([call.has_result] if call.can_wait else [])]
                for call in self.calls
            ]
        )
        parts = [request, self.outcomes, _in_order(self.output), calls, *([self.agent] if self.agent else [])]
        return digest(json.dumps(parts, sort_keys=True))


def _in_order(listed: list[Want]) -> list[Want]:
    return sorted(listed, key=lambda want: str(want.path))


def ending(outcome: str, reason: str | None) -> str:
    return f"{outcome} ({reason})" if reason else str(outcome)


def read_cases(path: str | os.PathLike[str], agent: Agent[Any, Any]) -> list[Case]:
    """Raises `InvalidInput`, naming the line, at the first fault."""
    cases: dict[str, Case] = {}
    for number, line in enumerate(_lines(Path(path)), 1):
        if not line.strip():
            continue
        try:
            case = _case(_decoded(line), agent.setup, Path(path).parent, number, f"#{len(cases) + 1}")
            if (first := cases.setdefault(case.id, case)) is not case:
                raise InvalidInput(f"Line {first.line} has the id {case.id!r} too. Change one.")
        except InvalidInput as fault:
            raise InvalidInput(f"{path}, line {number}: {fault}") from None
    if not cases:
        raise InvalidInput(f'{path} has no cases. Write one a line, such as {{"prompt": "Hi", "calls": []}}.')
    return list(cases.values())


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")  # `splitlines` would also split inside strings
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}, line {number}: This is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise InvalidInput(f"Can't read {path}: {error.strerror}.") from None


def _decoded(line: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InvalidInput(f"The key {key!r} is given twice. Keep one.")
        return dict(pairs)

    def refuse(constant: str) -> NoReturn:
        raise InvalidInput(f"{constant} is not JSON. For no value, write null.")

    try:
        # A byte-order mark also starts a later line, where files were joined.
        data = json.loads(line.removeprefix("\ufeff"), object_pairs_hook=once_each, parse_constant=refuse)
        json.dumps(data, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InvalidInput(f"This is not JSON: {fault}. Write each case as one object, on one line.") from None
    except UnicodeEncodeError:
        raise InvalidInput("A \\u escape is only half of a character. Complete it, or take it out.") from None
    return data


def _checked(what: str, data: Any, keys: dict[str, Any], required: str) -> dict[str, Any]:
    """A null counts as left out, except where it can be a value."""
    if not isinstance(data, dict):
        raise InvalidInput(f'{what} must be an object, such as {{"{required}": ...}}.')
    for key, value in data.items():
        if key not in keys:
            raise InvalidInput(f"{what} has no key {key!r}. {suggest(key, keys)}")
        if value is not None and not isinstance(value, keys[key]):
            raise InvalidInput(f"{key!r} must be {_KINDS.get(keys[key], 'a string')}.")
    if data.get(required) is None:
        raise InvalidInput(f"{what} needs {required!r}.")
    return {key: value for key, value in data.items() if value is not None or keys[key] is object}


def _case(written: Any, config: Config, folder: Path, line: int, default_id: str) -> Case:
    data = _checked("A case", written, _KEYS, "prompt")
    if data.keys().isdisjoint(("output", "calls", "outcome", "agent")):
        raise InvalidInput("This case expects nothing. Give it 'output', 'calls', 'outcome' or 'agent'.")
    if "agent" in data:
        _one_of("agent", data["agent"], [config.agent, *config.team])
    calls = [_call(call, config) for call in data["calls"]] if "calls" in data else None
    return Case(
        str(data.get("id", default_id)),
        line,
        _request(data, config, folder),
        _outcomes(data, calls),
        _output(data["output"], config) if "output" in data else [],
        calls,
        data.get("agent"),
    )


def _request(data: dict[str, Any], config: Config, folder: Path) -> dict[str, Any]:
    history = [_checked("A turn of 'history'", turn, _TURN_KEYS, "role") for turn in data.get("history", ())]
    earlier_turns(history)
    files = [File.load(folder / words("A file's path", name)) for name in data.get("files", ())]
    config.attach(files)
    return {
        "prompt": words("The prompt", data["prompt"]),
        "owner": identifier("owner", data["owner"]) if "owner" in data else None,
        "roles": [identifier("A role", role) for role in data.get("roles", ())],
        "history": history,
        "files": files,
    }


def _outcomes(data: dict[str, Any], calls: list[WantedCall] | None) -> tuple[str, ...]:
    outcome = data.get("outcome")
    reason = data.get("reason", "requested" if outcome == "handed_off" else None)
    if outcome is not None:
        _one_of("outcome", outcome, _OUTCOMES)
    if (outcome in ("handed_off", "failed")) != (reason is not None):
        raise InvalidInput("The outcome 'failed' needs a 'reason', 'handed_off' may have one, and others have none.")
    if reason is not None:
        _one_of("reason", reason, [each.value for each in Reason])
    if "output" in data and outcome in ("needs_approval", "waiting", "failed"):
        raise InvalidInput(f"A run that ends as {outcome} has no output. Leave 'output' out.")
    if outcome:
        return (ending(outcome, reason),)
    if "output" in data:
        return ("done",)
    may_wait = calls is None or any(call.can_wait and not call.has_result for call in calls)
    return ("done", "needs_approval", "waiting") if may_wait else ("done", "needs_approval")


def _output(expected: Any, config: Config) -> list[Want]:
    root = config.output.schema or {"type": "string"}
    return wants("output", expected, root["properties"]["value"] if config.output.wrapped else root, root)


def _call(written: Any, config: Config) -> WantedCall:
    data = _checked("A call", written, _CALL_KEYS, "name")
    members, faults = config.members, []
    tools = [each.tools[spec.name] for each in members for spec in (*each.prefix.tools, *each.prefix.deferred)]
    _one_of("tool", data["name"], list(dict.fromkeys(tool.name for tool in tools)))
    for tool in (each for each in tools if each.name == data["name"]):  # agents may have different reads of one name
        try:
            return _call_of(tool, data)
        except InvalidInput as fault:
            faults.append(fault)
    raise faults[0]


def _call_of(tool: Tool[..., Any], data: dict[str, Any]) -> WantedCall:
    promised = tool.signature.promises
    if "result" in data and promised:
        try:
            read_completion(data["result"], promised)
        except InvalidInput as fault:
            why = str(fault).removeprefix(WRONG).strip()
            raise InvalidInput(f"The 'result' of {tool.name} is not of the type in its Later[...]. {why}") from None
    elif "result" in data and tool.effect == "read":
        raise InvalidInput(
            f"{tool.name} is a read, and really runs. Only a write, or a tool that declares Later, takes a 'result'."
        )
    schema = {"properties": {}, **tool.spec.schema}
    arguments = wants(tool.name, data["arguments"], schema, schema) if data.get("arguments") else []
    return WantedCall(tool.name, arguments, data.get("result"), promised is not None, "result" in data)


def _one_of(what: str, word: str, known: Sequence[str]) -> None:
    if word not in known:
        raise InvalidInput(f"There is no {what} {word!r}. {suggest(word, known)}")
