import logging
import os
import subprocess
import sys

import pytest
import structlog

from agentloop import tool
from agentloop.testing import FakeVendor, call
from tests.loop.kit import look, scripted

SCRIPT = """
import asyncio
from agentloop import Agent, tool

@tool(effect="read")
def broken() -> str:
    raise RuntimeError("logged, not printed")

agent = Agent("anthropic:claude-sonnet-5-6", tools=[broken])
assert asyncio.run(agent.run("Hi")).output == "one"
assert agent.run_sync("Hi").output == "two"
"""


@pytest.fixture
def events():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    yield capture.entries
    structlog.reset_defaults()


async def test_each_transition_request_and_call_is_logged_without_content(events):
    with scripted(call("look", item="hunter2"), "hunter2") as (agent, _):
        outcome = await agent.run("hunter2", conversation="c")

    assert [event["state"] for event in events if event["event"] == "transition"] == list(outcome.path[1:])
    assert [event["stop"] for event in events if event["event"] == "model_request"] == ["end", "end"]
    assert [(event["tool"], event["status"]) for event in events if event["event"] == "call"] == [("look", "ok")]
    assert {(event["conversation"], event["run"]) for event in events} == {("c", outcome.run)}
    assert "hunter2" not in str(events)


async def test_without_structlog_set_up_events_go_to_the_standard_library(caplog):
    broken = tool(lambda: 1 / 0, effect="read", name="broken")
    with caplog.at_level(logging.DEBUG), scripted(call("broken"), "ok", tools=[broken, look]) as (agent, _):
        await agent.run("Hi")

    assert {record.name for record in caplog.records if record.levelno >= logging.INFO} == {"agentloop"}
    assert "event='transition'" in caplog.text and "ZeroDivisionError" in caplog.text


def test_a_script_with_default_settings_prints_nothing_and_keeps_its_store_private(tmp_path):
    with FakeVendor([call("broken"), "one", "two"]) as vendor:
        environment = {**os.environ, **vendor.env, "AGENTLOOP_STORE": ""}
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, cwd=tmp_path, capture_output=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert (tmp_path / ".agentloop/runs.db").stat().st_mode & 0o777 == 0o600
