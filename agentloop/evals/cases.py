"""Cases, from a file of one JSON object a line or from Python. All are checked against the agent before any runs."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from agentloop.agent import Agent, Config
from agentloop.core.errors import InvalidInput
from agentloop.core.inputs import earlier_turns, identifier
from agentloop.core.text import digest
from agentloop.evals.expected import EXPECTED_KEYS, MARKS, Expected, WantedCall, has_marks, read_call, read_expected
from agentloop.evals.keys import checked
from agentloop.evals.turns import Turn, read_turn
from agentloop.evals.values import MISSING
from agentloop.evals.wants import Want
from agentloop.evals.writes import read_write
from agentloop.toolkit.files import File

_KEYS: dict[str, Any] = {
    "prompt": str,
    "files": list,
    "turns": list,
    "id": str | int,
    "note": str,
    "owner": str,
    "roles": list,
    "history": list,
    "reads": list,
    "writes": list,
    "seed": object,
    "state": object,
    **EXPECTED_KEYS,
}
_SAID_KEYS = {"role": str, "content": str}


@dataclass(frozen=True)
class Case:
    id: str
    line: int
    owner: str | None
    roles: list[str]
    history: list[dict[str, str]]
    turns: list[Turn]
    expected: Expected
    reads: list[WantedCall]  # with their recorded results
    writes: list[dict[str, Any]]  # likewise
    seed: Any  # for whatever makes its world
    state: Any  # of its world, at the end: a value, a function that judges it, or `MISSING`

    @property
    def calls(self) -> list[WantedCall]:
        """Those whose results it may give. The turns' own count only if it has no list for the whole dialogue."""
        return self.expected.calls or [
            call for turn in self.turns if turn.expected for call in turn.expected.calls or ()
        ]

    @cached_property
    def digest(self) -> str:
        """Of what it asks and expects, however that was spelt."""
        first, expected = self.turns[0], self.expected
        request = {"owner": self.owner, "roles": self.roles, "history": self.history, "files": []}
        request |= {first.verb: first.subject, **first.options}
        # What a case does not use adds nothing, so that saved reports can still be compared.
        rest = {
            "first": first.expected and _plain(first.expected),
            "turns": [
                [*turn._replace(expected=None), turn.expected and _plain(turn.expected)] for turn in self.turns[1:]
            ],
            "reads": [call._replace(arguments=_in_order(call.arguments), values=None) for call in self.reads],
            "writes": self.writes,
            "seed": [] if self.seed is None else [self.seed],
            "state": [] if self.state is MISSING else [self.state],
        }
        parts = [request, *_plain(expected), *([key, value] for key, value in rest.items() if value)]
        return digest(json.dumps(parts, sort_keys=True, default=_named))


def _plain(expected: Expected) -> list[Any]:
    calls = [
        [call.name, _in_order(call.arguments), call.result, *[call.has_result] * call.can_wait]
        + [call.error, call.hint] * bool(call.error or call.hint)
        for call in expected.calls or ()
    ]
    others = expected.agent, sorted(expected.contains), expected.extra_reads, "invalid" * expected.invalid_calls
    return [
        expected.outcomes,
        _in_order(expected.output),
        None if expected.calls is None else calls,
        *filter(None, others),
    ]


def _in_order(listed: list[Want]) -> list[Want]:
    return sorted(listed, key=lambda want: str(want.path))


def _named(value: Any) -> str:
    """For what is not JSON, in words that are the same in the next process."""
    if isinstance(value, File):
        return value.attachment.id
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else repr(value)


def read_cases(path: str | os.PathLike[str], agent: Agent[Any, Any]) -> list[Case]:
    """Raises `InvalidInput`, naming the line, at the first fault."""
    lines = [(number, line) for number, line in enumerate(_lines(Path(path)), 1) if line.strip()]
    if not lines:
        raise InvalidInput(f'{path} has no cases. Write one a line, such as {{"prompt": "Hi", "calls": []}}.')
    return _cases(lines, _decoded, agent.setup, Path(path).parent, f"{path}, ", "line")


def make_cases(agent: Agent[Any, Any], cases: Iterable[Mapping[str, Any]]) -> list[Case]:
    """From dicts with a file's keys. A `seed` may be any object, and a `state` a function that says if it is right."""
    return _cases(enumerate(cases, 1), lambda data: data, agent.setup, Path(), "In ", "case")


def _cases(
    numbered: Iterable[tuple[int, Any]], read: Callable[[Any], Any], config: Config, folder: Path, where: str, unit: str
) -> list[Case]:
    cases: dict[str, Case] = {}
    for number, written in numbered:
        try:
            case = _case(read(written), config, folder, number, f"#{len(cases) + 1}")
            if (first := cases.setdefault(case.id, case)) is not case:
                raise InvalidInput(f"{unit.title()} {first.line} has the id {case.id!r} too. Change one.")
        except InvalidInput as fault:
            raise InvalidInput(f"{where}{unit} {number}: {fault}") from None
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


def _case(written: Any, config: Config, folder: Path, line: int, default_id: str) -> Case:
    data = checked("A case", written, _KEYS)
    turns, expected = _turns(data, config, folder), read_expected(data, config)
    if not has_marks(data) and not any(turn.expected for turn in turns):
        raise InvalidInput(f"This case expects nothing. {MARKS}")
    if not has_marks(data) and (last := turns[-1].expected):  # or the default could contradict it
        expected = expected._replace(outcomes=last.outcomes)
    history = [checked("A turn of 'history'", turn, _SAID_KEYS, "role") for turn in data.get("history", ())]
    earlier_turns(history)
    return Case(
        str(data.get("id", default_id)),
        line,
        identifier("owner", data["owner"]) if "owner" in data else None,
        [identifier("A role", role) for role in data.get("roles", ())],
        history,
        turns,
        expected,
        [read_call(call, config, is_recorded=True) for call in data.get("reads", ())],
        [read_write(call, config) for call in data.get("writes", ())],
        data.get("seed"),
        data.get("state", MISSING),
    )


def _turns(data: dict[str, Any], config: Config, folder: Path) -> list[Turn]:
    only = {key: data[key] for key in ("prompt", "files") if key in data}
    if "prompt" in only and "turns" not in data:
        return [read_turn(only, config, folder)]
    if not data.get("turns"):
        raise InvalidInput("A case needs 'prompt', or a list of 'turns'.")
    if only:
        raise InvalidInput(f"A case with 'turns' has its {next(iter(only))!r} in the first of them.")
    turns = []
    for number, written in enumerate(data["turns"], 1):
        try:
            turns.append(read_turn(written, config, folder))
        except InvalidInput as fault:
            raise InvalidInput(f"Turn {number}: {fault}") from None
    if turns[0].verb not in ("prompt", "persona"):
        raise InvalidInput("The user speaks first. Begin 'turns' with a 'prompt' or a 'persona'.")
    return turns
