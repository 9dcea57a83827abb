"""The fake accepts what the real vendors accepted, but for the rules on which it is stricter on purpose."""

import json
import os
from pathlib import Path

import pytest

from agentloop.core.model import Prefix
from agentloop.providers.schemas import compile_schemas
from agentloop.testing.strict import anthropic_problems, openai_problems
from agentloop.testing.wires import BY_NAME

FOLDER = os.environ.get("AGENTLOOP_RECORDINGS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="AGENTLOOP_RECORDINGS does not name a folder of recorded traffic")

STRICTER = {
    "anthropic": {
        "signature": "the fake can verify only its own signatures",
        "repeated_id": "the vendor has taken one id in two turns, but does not say how far uniqueness must reach",
    },
    "openai": {
        "signature": "the fake can verify only its own encrypted reasoning",
        "stored_state": "the fake keeps no responses or conversations",
    },
    "openai-chat": {},
}


RECORDED = pytest.mark.parametrize(
    ("wire", "file", "server"),
    [
        ("anthropic", "anthropic.jsonl", "anthropic.com"),
        ("openai", "responses.jsonl", "openai.com"),
        ("openai-chat", "chat.jsonl", "openai.com"),
    ],
)


def accepted_by(server, file):
    exchanges = map(json.loads, Path(FOLDER, file).read_bytes().splitlines())
    return [each for each in exchanges if each["server"] == server and each["status"] == 200]


def strict_schemas(request):
    holders = [tool.get("function", tool) for tool in request.get("tools", ())]
    holders += [request.get("text", {}).get("format", {}), request.get("response_format", {}).get("json_schema", {})]
    holders += [request.get("output_config", {}).get("format", {}) | {"strict": True}]
    keys = ("input_schema", "parameters", "schema")
    return [holder[key] for holder in holders if holder.get("strict") for key in keys if holder.get(key)]


@RECORDED
def test_strict_schemas_that_the_vendor_accepted_pass_the_rules_and_stay_strict_when_compiled(wire, file, server):
    vendor, problems = ("anthropic", anthropic_problems) if wire == "anthropic" else ("openai", openai_problems)
    schemas = [schema for each in accepted_by(server, file) for schema in strict_schemas(each["request"])]

    assert len(schemas) > 20
    for schema in schemas:
        compiled = compile_schemas(Prefix(output=schema), vendor).output
        assert (problems(schema), compiled.why_not, problems(compiled.schema)) == ([], "", [])


@RECORDED
def test_the_fake_accepts_what_the_vendor_accepted(wire, file, server):
    accepted = accepted_by(server, file)
    refused = [(each["name"], rejection) for each in accepted for rejection in BY_NAME[wire].check(each["request"])]

    assert len(accepted) > 100
    assert [(name, rejection) for name, rejection in refused if rejection.rule not in STRICTER[wire]] == []
    assert {rejection.rule for _, rejection in refused} == STRICTER[wire].keys()
    for each in accepted:
        seen = BY_NAME[wire].see(each["request"])
        assert len(seen.tools + seen.deferred) == len(each["request"].get("tools", ()))
