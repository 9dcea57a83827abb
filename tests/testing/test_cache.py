"""The fake vendor's prompt cache, and how much of a run's input the default settings read from it."""

import pytest

from agentloop import Agent, Budget, tool
from agentloop.testing import FakeVendor, call, reply
from agentloop.testing.wires import BY_NAME

MARK = {"cache_control": {"type": "ephemeral"}}
LONG = "word" * 2000  # tokens
TOOL = {"name": "find", "input_schema": {"type": "object"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def request(*more, **fields):
    opening = {"model": "claude-sonnet-5-6", "system": [text(LONG, **MARK)], **MARK}
    return opening | {"messages": [{"role": "user", "content": [text(LONG), *more]}]} | fields


def bills(*bodies):
    """What each request read from the cache, and what it wrote."""
    wire, cached = BY_NAME["anthropic"], {}
    for body in bodies:
        seen = wire.see(body)
        seen.body = body
        bill = wire.discount(seen, cached)
        yield bill.cache_read, bill.cache_write


def test_a_prefix_is_written_once_and_then_read():
    assert [*bills(request(), request(), request(text("more")))] == [(0, 4000), (4000, 0), (4000, 1)]


def test_nothing_is_cached_without_a_breakpoint_or_below_the_models_minimum():
    bare, small = request(system=LONG, cache_control=None), request(model="claude-haiku-4-5")
    assert [*bills(bare, bare, small, small)] == [(0, 0)] * 4


@pytest.mark.parametrize(("kind", "count", "read"), [("text", 19, 4000), ("text", 20, 2000), ("tool_result", 50, 4000)])
def test_a_breakpoint_looks_back_20_positions_and_a_run_of_results_is_one(kind, count, read):
    assert [*bills(request(), request(*[text("more", type=kind)] * count))][1][0] == read


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"model": "claude-opus-5-6"}, 0),
        ({"tools": [TOOL]}, 0),
        ({"system": [text(LONG + "!", **MARK)]}, 0),
        ({"tool_choice": {"type": "none"}}, 2000),
        ({"output_config": {"effort": "low"}}, 2000),
        ({"messages": [{"role": "user", "content": LONG + "!"}]}, 2000),
        (request({"type": "image", "source": {"type": "url"}}), 2000),
        ({"messages": [{"role": "user", "content": LONG}], "max_tokens": 9}, 4000),
        ({"tools": [TOOL | {"defer_loading": True}]}, 4000),
    ],
)
def test_a_change_spoils_the_cache_from_its_own_part_on(change, read):
    assert [*bills(request(), request(**change))][1][0] == read


async def test_a_run_of_30_steps_reads_nine_tenths_of_its_input_from_the_cache():
    @tool(effect="read")
    def page(number: int) -> str:
        """Read a page of the manual."""
        return f"Page {number}. " + "Drain the hose. " * 60

    steps = [reply("Reading on.", [call("page", number=number)], thinking="Hm.") for number in range(29)]
    with FakeVendor([*steps, "Done."]) as vendor:
        agent = Agent(vendor.model("anthropic"), instructions="Help with repairs.", tools=[page], store="memory://")
        usage = (await agent.run("Read the manual", budget=Budget(steps=30))).usage
    print(f"{usage.cache_read_tokens / usage.input_tokens:.1%} of {usage.input_tokens:,} input tokens")
    assert (usage.steps, usage.input_tokens) == (30, vendor.billed.input)
    assert usage.cache_read_tokens >= 0.9 * usage.input_tokens
