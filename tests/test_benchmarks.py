"""The benchmark runs; nothing here is timed. The peers take part only in CI, since they must be installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import server
from benchmarks.workloads import INSTRUCTIONS, RECORD, TOOLS, WORKLOADS

pytestmark = pytest.mark.slow

CI = bool(os.environ.get("CI"))


def command(module, *arguments):
    line = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    return subprocess.check_output(line, cwd=Path(__file__).parents[1], text=True)


def test_the_contestants_run_and_their_results_become_a_table_and_a_chart(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    choice = "-w long flushed sqlite postgres import" if CI else "-w long --wires chat -c agentloop bare duties floor"

    command("run", "--tiny", "--rounds", "1", "--output", results, *choice.split())
    tables = command("report", results, "--chart", chart)

    ran = {result["contestant"] for result in json.loads(results.read_text())["results"]}
    peers = ["agno", "langchain", "openai-agents", "pydantic-ai"] if CI else []
    assert ran == {"agentloop", "bare", "duties", "floor", *peers}
    assert "| 100 tool steps a run | chat |" in tables
    assert ran <= set(ElementTree.parse(chart).getroot().itertext())


def test_the_front_ends_are_timed():
    assert "| A message after 6 others |" in command("front_ends", "--long", "3", "--tries", "1")


def test_evals_are_timed():
    assert "| 2 | 2 |" in command("evals", "--tiny")


def test_the_console_is_timed():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not on PATH.")
    assert command("console", "--turns", "2", "--tries", "1").splitlines()[-1].startswith("| 2 |")


def test_the_service_answers_every_conversation_on_each_kind_of_allowance(postgres):
    table = command(
        "service", *["--processes", "2", "--rates", "20", "20", "--tries", "1", "--seconds", "0.5", "--model", "0.1"]
    )

    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert [(row[1], row[6]) for row in rows] == [("one for each owner", "0"), ("one that all share", "0")]


def test_the_wide_cases_run_and_become_tables():
    tables = command("wide", "--tiny", *([] if CI else ["-c", "steps", "crowd"]))

    assert "| Writes on SQLite: steps | 1 / 10 |" in tables
    assert "| 20 runs waiting at once, on SQLite |" in tables


@pytest.mark.slow
def test_the_waiting_cases_run_and_no_query_reads_a_whole_table(tmp_path):
    stores = ["sqlite", "postgres"] if CI else ["sqlite"]

    tables = command("waiting", "--tiny", "--stores", *stores)

    assert tables.count("| `complete` |") == len(stores)
    assert "USING INDEX agentloop_due" in tables and "USING INDEX agentloop_inbox" in tables


@pytest.mark.parametrize(
    "lost", [RECORD[-20:], "call_a-0", INSTRUCTIONS, "lookup_ticket", WORKLOADS["short"].prompt("a")]
)
def test_the_server_refuses_a_request_that_leaves_something_out(lost):
    tools = [function.__name__ for function in TOOLS]
    whole = json.dumps([INSTRUCTIONS, WORKLOADS["short"].prompt("a"), "call_a-0", f"a-0: {RECORD}", tools])

    def second_request(body):
        server.steps_taken[b"a"] = 1
        return server.reply("/chat/chat/completions", body.encode())

    assert b"call_a-1" in second_request(whole)[0][0]
    with pytest.raises(server.Refused):
        second_request(whole.replace(lost, ""))
