import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from agentloop.testing import FakeVendor, call, error


@pytest.mark.slow
def test_with_an_open_and_silent_pipe_the_demo_plays_its_tour_and_leaves_nothing_behind():
    silent, held_open = os.pipe()
    done = subprocess.run([sys.executable, "-m", "agentloop.cli", "demo"], stdin=silent, capture_output=True, text=True)
    os.close(silent)
    os.close(held_open)

    assert (done.returncode, done.stderr) == (0, "")
    story = ["stand-in, not a language model", "Booked: ticket 1", "budget_exceeded", "Handed off: steps", "Resolved"]
    places = [done.stdout.index(part) for part in story]
    assert places == sorted(places)
    assert os.listdir() == []


TOURS = {
    "orders": ["Which item", "I have refunded $10.00", "Needs staff", "not confirmed", "has paid", "● A colleague"],
    "front": [
        "→ repair_desk",
        "Booked",
        "There is news",
        "→ front_desk",
        "→ order_desk",
        "Asking the bank",
        "has paid",
    ],
}


@pytest.mark.parametrize("desk", TOURS)
def test_the_other_tours_show_questions_waits_events_and_transfers(shell, desk):
    tour = shell.run("demo", desk).output

    places = [tour.index(part) for part in TOURS[desk]]
    assert places == sorted(places)


def test_the_named_model_is_that_of_every_desk(shell, monkeypatch):
    with FakeVendor([call("transfer_to_order_desk"), "Hello from afar."]) as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)

        assert "Hello from afar." in shell.run("demo", "front", "--model", "openai-chat:mine", typed=["Hi"]).output

    assert [request.body["model"] for request in vendor.requests] == ["mine", "mine"]


def test_in_a_browser_a_stand_in_bank_pays(shell, monkeypatch):
    from agentloop.cli import stand_in_bank, web

    def serve(agent, *_, **__):
        [approval] = agent.run_sync("Refund the espresso machine", conversation="c", owner="demo").approvals
        agent.approve_sync("c", approval.id, by="sam")
        give_up = time.monotonic() + 10
        while (outcome := agent.status_sync("c", by="sam")).state != "done" and time.monotonic() < give_up:
            time.sleep(0.01)
        print(outcome.output)

    monkeypatch.setattr(stand_in_bank, "SECONDS", 0.01)
    monkeypatch.setattr(web, "serve", serve)

    assert "Its reference is T-1" in shell.run("demo", "orders", "--web").output


def test_piped_lines_are_played_in_place_of_the_tour(shell):
    said = shell.run("demo", typed=["Who are you?", "Is FR-9034 covered?", "An evening, please", "/grant"]).output

    assert "I am a rule-based stand-in" in said
    assert "No product with that serial number" in said
    assert said.index("6/6") < said.index("found no evening visit")
    assert "Booked" not in said


@pytest.mark.parametrize("model", [[], ["--model", "openai-chat:my-model"]])
def test_the_demo_uses_the_named_model_or_else_a_vendor_whose_key_is_set(shell, monkeypatch, model):
    with FakeVendor(["Hello from afar."]) as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)

        assert "Hello from afar." in shell.run("demo", *model, typed=["Hi"]).output

    assert vendor.requests[0].wire == ("openai-chat" if model else "anthropic")


def test_a_tour_whose_model_fails_says_so_and_exits_with_an_error(shell, monkeypatch):
    with FakeVendor([error(401)]) as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)

        assert "--model stand-in" in shell.run("demo", status=1).stderr


def test_a_gemini_key_counts_only_where_its_extra_is_installed(shell, monkeypatch):
    with FakeVendor(["Hello from afar."]) as vendor:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", vendor.url)
        monkeypatch.setenv("GEMINI_API_KEY", "any")
        assert "Hello from afar." in shell.run("demo", typed=["Hi"]).output

        monkeypatch.setitem(sys.modules, "google.genai", None)
        assert "rule-based stand-in" in shell.run("demo", typed=["Hi"]).output


@pytest.mark.parametrize(
    ("desk", "tool"), [("repair", "lookup_warranty"), ("orders", "order_status"), ("front", "order_status")]
)
def test_each_desk_can_be_the_agent_of_other_commands(shell, desk, tool):
    target = f"agentloop.cli.demo:{desk}"

    assert f"✓ {tool}" in shell.run("chat", target, "--conversation", "c", typed=["I ordered a washer"]).output
    assert tool in shell.run("show", target, "c").output
    assert "has no customer 'eve'" in shell.run("chat", target, "--owner", "eve", typed=["Hi"], status=1).stderr


@pytest.mark.parametrize("file", ["repair_desk", "order_desk", "front_desk", "meeting_rooms"])
def test_each_toolset_can_be_chatted_with_as_a_file(shell, monkeypatch, pytestconfig, file):
    with FakeVendor(["Hello from afar."]) as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)

        assert "Hello from afar." in shell.run("chat", f"{pytestconfig.rootpath}/tools/{file}.py", typed=["Hi"]).output


def test_the_wheel_is_told_to_carry_each_desk_and_its_policy(pytestconfig):
    from agentloop.cli.demo import DESKS

    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())
    carried = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]

    for desk in DESKS.values():
        for path in (f"tools/{desk.file}", f"policies/{Path(desk.file).stem}.toml"):
            assert carried[path] == f"agentloop/cli/bundled/{path}"
