"""A typed answer and a call's arguments, while they are being written."""

import asyncio
import copy
import json
from random import Random

import pytest

from agentloop import Agent, tool
from agentloop.observers import partials
from agentloop.observers.partials import PartialJson
from agentloop.testing import WIRES, FakeVendor, ScriptedModel, call, cut_stream, hang

DOCUMENT = {"a": [1250, -0.5e-3, True, None, [], {}], 'k"ey': 'é\n"\\u 😀 [{,:', "": {"b": [{"c": ""}]}}


@tool(effect="read")
def find(words: list[str]) -> None:
    """Find words."""


def leads_to(partial, whole):
    if isinstance(partial, dict):
        return all(leads_to(member, whole[key]) for key, member in partial.items())
    if isinstance(partial, list):
        return len(partial) <= len(whole) and all(map(leads_to, partial, whole))
    return whole.startswith(partial) if isinstance(partial, str) else partial == whole


def snapshots(pieces):
    parser = PartialJson()
    return (value for piece in pieces if (value := parser.feed(piece)) is not None)


@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False, "indent": 1}])
def test_however_text_is_cut_each_snapshot_leads_to_the_whole_and_never_changes(style):
    text, rng = f"```json\n{json.dumps(DOCUMENT, **style)}\n``` [1]", Random(0)
    for cuts in [range(len(text)), *(sorted(rng.sample(range(len(text)), 20)) for _ in range(100))]:
        pieces = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        seen = [(value, copy.deepcopy(value)) for value in snapshots(pieces)]

        assert all(value == then and leads_to(value, DOCUMENT) for value, then in seen)
        assert seen[-1][0] == DOCUMENT


@pytest.mark.parametrize("rest", ["nope,", '"\\x"', "{1:2}", "[" * 500, "1" * 500, '"\\ud83d' + "." * 500], ids=len)
def test_broken_json_stops_the_snapshots(rest):
    seen = list(snapshots(['{"a": 1, "b": ', rest, ', "c": 2}']))
    assert seen[0] == {"a": 1}
    assert not any("c" in value for value in seen)


def test_a_slow_stream_is_parsed_once_and_snapshots_share_what_is_finished(monkeypatch):
    parsed, parse = [], partials.from_json
    monkeypatch.setattr(partials, "from_json", lambda text, **options: parsed.append(text) or parse(text, **options))
    text = json.dumps({"rows": [{"n": number} for number in range(200)], "essay": "words " * 500})

    seen = list(snapshots(text[start : start + 5] for start in range(0, len(text), 5)))

    assert sum(map(len, parsed)) < 2 * len(text)
    assert seen[10]["rows"][0] is seen[-1]["rows"][0]


@pytest.mark.parametrize("wire", WIRES)
async def test_arguments_and_the_answer_grow_on_every_wire(wire):
    words = [f"word {number}" for number in range(20)]
    with FakeVendor([[call("find", words=[]), call("find", words=words)], json.dumps({"value": words})]) as vendor:
        agent = Agent(vendor.model(wire), tools=[find], output=list[str], store="memory://")
        events = [event async for event in agent.stream("Go")]

    arguments = {(event.index, event.name): event.value for event in events if event.type == "partial_arguments"}
    answers = [event.value for event in events if event.type == "partial_output"]
    assert arguments == {(0, "find"): {"words": []}, (1, "find"): {"words": words}}
    assert len(answers) > 3
    assert all(leads_to(answer, words) for answer in answers)
    assert answers[-1] == words


async def test_the_last_piece_before_a_pause_is_shown():
    essay = "word " * 200
    agent = Agent(ScriptedModel([hang('{"value": ["' + essay)]), output=list[str], store="memory://")

    async with asyncio.timeout(10), agent.stream("Go") as stream:
        shown = await anext(event async for event in stream if getattr(event, "value", None) == [essay])

    assert shown.type == "partial_output"


async def test_nothing_of_a_broken_reply_follows_its_discard():
    model = ScriptedModel([cut_stream('{"value": ["' + "old " * 200), '{"value": ["new"]}'])
    events = [event async for event in Agent(model, output=list[str], store="memory://").stream("Go")]

    after = events[[event.type for event in events].index("discard") :]
    values = [event.value for event in after if event.type == "partial_output"]
    assert values
    assert all(leads_to(value, ["new"]) for value in values)


async def test_a_text_answer_has_no_partial_output():
    events = [event async for event in Agent(ScriptedModel(['{"a": 1}']), store="memory://").stream("Go")]
    assert {event.type for event in events} == {"state", "text_delta", "outcome"}
