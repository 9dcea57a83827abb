import json
from pathlib import Path

import pytest

from tests.evals.kit import case_file

PARROT = """
from pathlib import Path
from agentloop import Agent
from agentloop.testing import ScriptedModel

def repeat(request):
    Path("asked").touch()
    print("thinking")
    return request.texts[-1]

agent = Agent(ScriptedModel(repeat))
loud = Agent(ScriptedModel(lambda request: repeat(request).upper()))
"""
QUIET = {"id": "quiet", "prompt": "hi", "output": "hi"}
LOUD = {"id": "loud\x1b[2J", "prompt": "[red]hey", "output": "[RED]HEY"}


@pytest.fixture
def run(shell, tmp_path):
    Path("parrot.py").write_text(PARROT)

    def run(cases, *args, name="agent", status=0):
        return shell.run("eval", f"parrot.py:{name}", case_file(tmp_path, *cases).name, *args, status=status)

    return run


def test_misses_are_listed_and_the_threshold_sets_the_exit_status(run):
    page = run([QUIET, LOUD], status=3).stdout

    assert "loud\\x1b[2J  line 2" in page
    assert 'expected "[RED]HEY", got "[red]hey"' in page
    assert "1 of 2 passed (50%), below the threshold of 100%" in page
    assert "meets the threshold of 50%" in run([QUIET, LOUD], "--threshold", "50%").stdout
    run([QUIET, LOUD], "--threshold", "0.51", status=3)
    assert not Path(".agentloop").exists()


def test_json_is_all_that_is_printed_and_is_what_is_saved(run):
    printed = json.loads(run([QUIET, LOUD], "--json", "--save", "report.json", status=3).stdout)

    assert printed == json.loads(Path("report.json").read_text())
    assert printed["summary"]["passed"] == {"count": 1, "of": 2}
    assert [result["passed"] for result in printed["results"]] == [True, False]
    assert printed["summary"]["cost"] is None


def test_a_comparison_goes_by_the_cases_that_have_not_changed(run):
    run([QUIET, LOUD], "--save", "report.json", status=3)
    later = [{"output": "GO"}, LOUD | {"id": "renamed"}, QUIET]

    page = " ".join(
        run(later, "--compare", "report.json", "--save", "report.json", name="loud", status=3).stdout.split()
    )

    assert "Of the 3 cases, 2 are the same in both" in page
    assert "passed 50% (1/2) 50% (1/2)" in page
    assert "now missed quiet now passed renamed" in page
    assert "No case is the same" in run([{"output": "Go"}], "--compare", "report.json").stdout


@pytest.mark.parametrize(
    ("case", "args", "status", "words"),
    [
        ({"outptu": "a"}, [], 1, "cases.jsonl, line 2: A case has no key 'outptu'"),
        (LOUD, ["--compare", "cases.jsonl"], 1, "is not a report"),
        (LOUD, ["--compare", "gone.json"], 1, "Can't read gone.json"),
        (LOUD, ["--save", "cases.jsonl"], 2, "would overwrite the cases"),
        (LOUD, ["--save", "nowhere/report.json"], 2, "Can't save"),
        (LOUD, ["--threshold", "90"], 2, "0.9 or 90%"),
    ],
)
def test_a_mistake_is_told_before_the_model_is_asked(run, case, args, status, words):
    assert words in run([QUIET, case], *args, status=status).stderr
    assert not Path("asked").exists()


def test_texts_that_only_look_alike_are_shown_apart(run):
    page = run([{"prompt": "caf\u00e9", "output": "cafe\u0301"}], status=3).stdout

    assert 'expected "cafe\\u0301", got "caf\\xe9"' in page


FRONT = """
from agentloop import Agent
from agentloop.testing import ScriptedModel, call

billing = Agent(ScriptedModel(lambda request: "Paid.", name="large"), name="billing")
agent = Agent(ScriptedModel(lambda request: call("transfer_to_billing"), name="small"), transfers=[billing])
"""


def test_the_page_has_each_agents_model_and_who_had_the_conversation(shell, tmp_path):
    Path("front.py").write_text(FRONT)
    cases = case_file(tmp_path, {"agent": "billing"}, {"agent": "agent"})

    page = " ".join(shell.run("eval", "front.py", cases.name, status=3).stdout.split())

    assert "small · billing: large" in page
    assert "agent expected agent, got billing" in page
