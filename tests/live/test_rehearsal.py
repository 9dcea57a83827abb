"""The live tests themselves, with the SDKs' variables pointing at a fake vendor."""

import os
import subprocess
import sys

import pytest

from agentloop.testing import WIRES, FakeVendor, call

pytestmark = pytest.mark.slow


def answer(request):
    if not request.tools:
        return '{"city": "Oslo", "day": "2030-05-06", "guests": 3}'
    return f"It is {request.results[-1]['data']}." if request.results else call("locker_code", locker=17)


def test_the_live_tests_pass_on_every_wire_of_the_fake_vendor(pytestconfig):
    command = [sys.executable, "-m", "pytest", "-m", "live", "tests/live"]
    with FakeVendor(answer) as vendor:
        env = os.environ | vendor.env | {"AGENTLOOP_LIVE_MODELS": ""}
        done = subprocess.run(command, cwd=pytestconfig.rootpath, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
    seen = {(request.wire, request.streamed) for request in vendor.requests}
    assert seen == {(wire, streamed) for wire in WIRES for streamed in (False, True)}
    assert len(vendor.requests) == 5 * len(WIRES)
