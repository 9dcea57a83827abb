from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agentloop import Agent, InvalidInput, tool
from agentloop.evals import read_cases
from agentloop.testing import ScriptedModel


class Line(BaseModel):
    amount: Decimal


class Bill(BaseModel):
    due: date | None
    count: int
    lines: list[Line]


@tool(effect="read")
def look_up(number: str) -> str:
    """Find a bill."""
    return number


AGENT = Agent(ScriptedModel(), tools=[look_up], output=Bill, store="memory://")
GOOD = '{"prompt": "Crème\u2028brûlée", "output": {"count": 1}}'
CLEAN = f'{GOOD}\n{{"id": 7, "prompt": "b", "owner": null, "calls": []}}\n'


def read(folder, data):
    (folder / "cases.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_cases(folder / "cases.jsonl", AGENT)


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{CLEAN}",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\t\n"),
        CLEAN[:-1],
    ],
    ids=["bom", "crlf", "cr", "blank lines", "no last newline"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    clean, cases = read(tmp_path, CLEAN), read(tmp_path, saved)

    assert [(case.id, case.turns[0].subject) for case in cases] == [("#1", "Crème\u2028brûlée"), ("7", "b")]
    assert [replace(case, line=0) for case in cases] == [replace(case, line=0) for case in clean]


@pytest.mark.parametrize(
    ("members", "fault"),
    [
        ('"ouput": {}', "no key 'ouput'. Did you mean 'output'?"),
        ('"output": {"lines": [{"ammount": 1}]}', "output.lines[0] has no field 'ammount'. Did you mean 'amount'?"),
        ('"calls": [{"name": "lookup"}]', "Did you mean 'look_up'?"),
        ('"calls": [{"name": "look_up", "args": {}}]', "A call has no key 'args'"),
        ('"calls": [{"name": "look_up", "arguments": {"numbr": "1"}}]', "Did you mean 'number'?"),
        ('"calls": [{"name": "look_up", "result": 1}]', "is a read"),
        ('"calls": ["look_up"]', "A call must be an object"),
        ('"calls": [], "history": [{"role": "user", "contnet": "a"}]', "Did you mean 'content'?"),
        ('"calls": [], "roles": "admin"', "'roles' must be a list"),
        ('"calls": [], "files": ["gone.png"]', "gone.png"),
        ('"calls": [], "calls": []', "given twice"),
        ('"calls": [], "id": "#1"', "Line 1 has the id"),
        ('"calls": [], "note": "\\ud83d"', "half of a character"),
        ('"output": {"count": "1"}', "output.count must be of type integer, not string."),
        ('"output": {"count": NaN}', "NaN is not JSON"),
        ('"output": {"due": "03/04/2025"}', "Write it like '2025-01-31'"),
        ('"output": {"lines": [{"amount": "1,50"}]}', "Write it like '1234.50'"),
        ('"output": {}', "names no field"),
        ('"output": {"count": 1}, "outcome": "needs_approval"', "has no output"),
        ('"outcome": "handoff"', "Did you mean 'handed_off'?"),
        ('"outcome": "failed"', "needs a 'reason'"),
        ('"note": "only this"', "expects nothing"),
        ('"calls": [],', "not JSON"),
    ],
)
def test_a_faulty_case_is_an_error_that_names_its_line(tmp_path, members, fault):
    with pytest.raises(InvalidInput, match=r"cases\.jsonl, line 3: ") as raised:
        read(tmp_path, f'{GOOD}\r\n\r\n{{"prompt": "a", {members}}}\r\n')

    assert fault in str(raised.value)


@pytest.mark.parametrize(
    ("data", "fault"),
    [(b"\n \n", "has no cases"), (CLEAN.encode("utf-16"), "line 1: .* UTF-8"), (b'\n"\xe8"', "line 2: .* UTF-8")],
)
def test_a_file_with_nothing_to_read_is_refused(tmp_path, data, fault):
    with pytest.raises(InvalidInput, match=fault):
        read(tmp_path, data)


def test_a_case_is_the_same_case_however_it_is_spelt(tmp_path):
    outputs = ['{"count": 1, "due": null}', '{"due": null, "count": 1.0}', '{"count": 2, "due": null}']

    first, respelt, changed = read(tmp_path, "\n".join(f'{{"prompt": "a", "output": {each}}}' for each in outputs))

    assert first.digest == respelt.digest != changed.digest
