import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentloop.cli import main

DESK = '''
from pathlib import Path
from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call, hang

@tool(effect="read")
def order(item: str) -> dict:
    """Look an order up."""
    return {{"item": item, "paid": 40}}

@tool(effect="write", approval=lambda dollars: dollars > {threshold})
def refund(dollars: int) -> str:
    """Refund the customer."""
    with open("refunds", "a") as file:
        return str(file.write("paid "))

def script(seen):
    if "Hang" in seen.instructions and "first" in seen.texts[0]:
        print("hanging", flush=True)
        return hang()
    is_wanted = "only if" not in seen.instructions or "refund" in seen.texts[0]
    second = call("refund", dollars=40) if is_wanted else "It has shipped."
    return [call("order", item="kettle"), second, "Refunded."][len(seen.results)]

agent = Agent(ScriptedModel(script), instructions={instructions!r}, tools=[order, refund], store="sqlite:///runs.db")
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the desk changes within a second
    monkeypatch.setenv("COLUMNS", "160")
    deploy()


def deploy(instructions="Make the customer happy.", threshold=50):
    Path("desk.py").write_text(DESK.format(instructions=instructions, threshold=threshold))


def run(*args, typed="", status=0):
    result = CliRunner().invoke(main, args, input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def chat(conversation, text):
    run("chat", "desk.py", "--conversation", conversation, typed=text)


def test_the_manual_leads_from_a_bad_conversation_to_a_regression_test():
    page = (Path(__file__).parents[2] / "docs/replay.md").read_text()
    commands = re.search(r"to a regression test.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    find, save, test = (shlex.split(line)[1:] for line in commands.splitlines())
    chat("c-42", "Where is my kettle?")
    deploy("Refund only if the customer asks.")
    assert "c-42" in run(*find).stdout
    saved = run(*save, status=3)
    assert "It would drop a write: refund." in saved.stdout and "+ Refund only if the customer asks." in saved.stdout
    assert "billed" in saved.stderr
    run(*test)
    deploy()
    run(*test, status=3)
    assert Path("refunds").read_text() == "paid "


def test_writes_come_first_then_approvals_and_outside_text_stays_text():
    chat("asked\x1b[2J", "Where is it? \x1b]0;title\x07 [bold]\u202e")
    deploy(threshold=10)
    chat("approval", "A refund, please.")
    deploy("Refund only if asked.\x1b[0m", threshold=50)
    page = run("replay", "desk.py", status=3).stdout
    headings = ["Would write something else (1)", "Would skip an approval (1)", "Changed since", "Tokens and cost"]
    assert sorted(headings, key=page.index) == headings
    assert r"\x1b]0;title\x07 [bold]\u202e" in page and not set("\x1b\x07\u202e") & set(page)
    report = json.loads(run("replay", "desk.py", "--recorded-model", "--json", status=3).stdout)
    assert [each["divergence"] and each["divergence"]["kind"] for each in report["results"]] == ["approval", None]
    assert (report["passed"], report["spent"]["total_tokens"]) == (False, 0)
    assert "1 of 1 would go the same way." in run("replay", "desk.py", "--recorded-model", "--text", "where").stdout


def test_an_eval_saves_over_a_report_but_over_no_other_file():
    Path("cases.jsonl").write_text('{"prompt": "Hi", "outcome": "any"}')
    source = Path("desk.py").read_text()
    assert "not a report" in run("eval", "desk.py", "cases.jsonl", "--save", "desk.py", status=2).stderr
    assert Path("desk.py").read_text() == source
    for _ in range(2):
        run("eval", "desk.py", "cases.jsonl", "--save", "report.json")


def test_mistakes_are_one_line_and_never_pass():
    chat("c", "Hi")
    assert "no conversation 'd'" in run("replay", "desk.py", "d", status=1).stderr
    assert "nothing was replayed" in run("replay", "desk.py", "--owner", "nobody", status=1).stderr
    assert "not a file of cases" in run("replay", "desk.py", "--save-cases", "desk.py", status=1).stderr
    assert "Can't save" in run("replay", "desk.py", "--save-cases", "desk.py/cases.jsonl", status=1).stderr
    run("replay", "desk.py", "c", "--all", status=2)


def test_versions_are_shown_by_what_they_changed():
    chat("old", "Hi")
    deploy("Be brief.")
    chat("new", "Hi")
    page = run("versions", "desk.py").stdout
    assert "refund (write): Refund the customer." in page and "- Make the customer happy.\n+ Be brief." in page
    (only,) = json.loads(run("versions", "desk.py", "new", "--json").stdout)
    assert (only["definition"]["instructions"], only["models"]) == ("Be brief.", ["scripted"])


@pytest.mark.slow
def test_ctrl_c_reports_what_has_finished():
    chat("a", "The first")
    chat("b", "The second")
    deploy("Hang.")
    command = [sys.executable, "-m", "agentloop.cli", "replay", "desk.py", "--concurrency", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "hanging\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        page, _ = process.communicate(timeout=30)
    assert process.returncode == 130 and "1 of 2 would go the same way; 1 had not finished." in page


@pytest.mark.slow
def test_the_recorded_model_needs_no_key(monkeypatch):
    chat("c", "Hi")
    for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    desk = Path("desk.py")
    desk.write_text(desk.read_text().replace("ScriptedModel(script)", '"anthropic:claude-sonnet-5-6"'))
    assert "model: scripted -> claude-sonnet-5-6" in run("replay", "desk.py", "--recorded-model").stdout


@pytest.mark.slow
def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.replay", "--tiny"]
    assert "\n| 2 | 2 | " in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
