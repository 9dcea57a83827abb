"""The fake accepts what the real vendors accepted, but for the rules on which it is stricter on purpose."""

import json
import os
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(
    ("wire", "file", "server"),
    [
        ("anthropic", "anthropic.jsonl", "anthropic.com"),
        ("openai", "responses.jsonl", "openai.com"),
        ("openai-chat", "chat.jsonl", "openai.com"),
    ],
)
def test_the_fake_accepts_what_the_vendor_accepted(wire, file, server):
    exchanges = map(json.loads, Path(FOLDER, file).read_bytes().splitlines())
    accepted = [each for each in exchanges if each["server"] == server and each["status"] == 200]
    refused = [(each["name"], rejection) for each in accepted for rejection in BY_NAME[wire].check(each["request"])]

    assert len(accepted) > 100
    assert [(name, rejection) for name, rejection in refused if rejection.rule not in STRICTER[wire]] == []
    assert {rejection.rule for _, rejection in refused} == STRICTER[wire].keys()
    for each in accepted:
        assert len(BY_NAME[wire].see(each["request"]).tools) == len(each["request"].get("tools", ()))
