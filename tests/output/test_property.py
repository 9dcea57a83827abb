"""Generated types, from the schema that each vendor is sent to the value that a tool or the caller gets."""

import json
import os
from random import Random

import pytest
from jsonschema import Draft202012Validator

from agentloop import Agent, tool
from agentloop.providers.schemas import SUBSETS, compile_schemas
from agentloop.testing import ScriptedModel, raw_call
from agentloop.testing.strict import anthropic_problems, openai_problems
from tests.output.kinds import kind
from tests.support.gemini_schemas import gemini_problems

TYPES = int(os.environ.get("AGENTLOOP_TYPES") or (1500 if os.environ.get("CI") else 100))
BATCHES = 5
RULES = {"anthropic": anthropic_problems, "openai": openai_problems, "openai-tuned": openai_problems}
RULES["gemini"] = gemini_problems
GOOD_REASONS = ("free keys", "is recursive", "null or be left out", "more than")


def build(generated, received):
    def take(it):
        received.append(it)

    take.__annotations__["it"] = generated.annotation
    model = ScriptedModel()
    tools = [tool(take, effect="read")]
    return model, Agent(model, tools=tools, output=list[generated.annotation], store="memory://")


def expressed(sample, agent, vendor):
    """The arguments and the answer that this vendor's grammar would let the model write."""
    schemas = compile_schemas(agent.setup.prefix, vendor)
    for compiled, wrap in (
        (schemas.tools["take"], lambda it: {"it": it}),
        (schemas.output, lambda it: {"value": [it]}),
    ):
        if compiled.strict:
            assert RULES[vendor](compiled.schema) == []
        elif vendor in RULES:
            assert any(reason in compiled.why_not for reason in GOOD_REASONS), compiled.why_not
        written = wrap(sample.full if compiled.strict and vendor.startswith("openai") else sample.sparse)
        Draft202012Validator(compiled.schema).validate(written)
        yield json.dumps(written)


@pytest.mark.parametrize("batch", range(BATCHES))
async def test_valid_values_come_back_equal_and_invalid_ones_never_arrive(batch):
    for seed in range(batch, TYPES, BATCHES):
        generated, received = kind(Random(seed), depth=3), []
        model, agent = build(generated, received)
        for vendor in SUBSETS:
            sample, bad = generated.good(), generated.bad()
            arguments, answer = expressed(sample, agent, vendor)
            model.add(raw_call("take", json.dumps({"it": bad})), raw_call("take", arguments))
            model.add(json.dumps({"value": [bad]}), answer)

            outcome = await agent.run("Go")

            assert [call.status for call in outcome.calls] == ["error", "ok"], (seed, outcome.calls)
            assert (received.pop(), received) == (sample.value, []), seed
            assert (outcome.output, outcome.usage.steps) == ([sample.value], 4), seed
            assert (await agent.status(outcome.conversation)).output == [sample.value], seed
