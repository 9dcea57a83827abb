import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agentloop.evals import Report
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


def test_a_turn_that_can_not_be_played_says_why(run, shell):
    Path("turns.jsonl").write_text(json.dumps({"turns": [{"prompt": "Hi"}, {"resolve": "Bye"}], "calls": []}))
    page = shell.run("eval", "parrot.py:agent", "turns.jsonl", status=3).stdout
    assert "could not be played. " in page and "expected to" not in page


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


def test_json_has_the_comparison_and_the_saved_report_does_not(run):
    run([QUIET, LOUD], "--save", "before.json", status=3)
    args = "--json", "--compare", "before.json", "--save", "now.json"

    printed = json.loads(run([QUIET, LOUD, {"output": "GO"}], *args, name="loud", status=3).stdout)

    found = printed.pop("comparison")
    assert (found["cases"], found["broken"], found["fixed"]) == (2, ["quiet"], [LOUD["id"]])
    assert (found["now"]["passed"], found["p_value"], found["is_significant"]) == ({"count": 1, "of": 2}, 1, False)
    assert printed == json.loads(Path("now.json").read_text())
    unrelated = json.loads(run([{"output": "Go"}], *args).stdout)["comparison"]
    assert (unrelated["cases"], unrelated["before"], unrelated["now"]) == (0, None, None)


def test_progress_in_a_log_counts_the_misses(run, monkeypatch):
    monkeypatch.setattr("agentloop.cli.commands.measuring.LINE_SECONDS", 1e-9)

    assert "Finished: 2 of 2, 1 missed" in run([QUIET, LOUD], status=3).stderr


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


FLAKY = """
import itertools, os, signal
from agentloop import Agent
from agentloop.testing import ScriptedModel, hang

def flaky(request, turn=itertools.count()):
    if request.texts[-1] == "stop":
        os.kill(os.getpid(), signal.SIGINT)
        return hang()
    return "no" if next(turn) % 4 == 3 else "yes"

agent = Agent(ScriptedModel(flaky))
broken = Agent(ScriptedModel(lambda request: "no"))
"""


def test_repeats_give_pass_k_and_a_comparison_tells_a_change_from_noise(shell, tmp_path):
    Path("flaky.py").write_text(FLAKY)
    cases = case_file(tmp_path, *({"prompt": f"Is it {n}?", "output": "yes"} for n in range(8))).name

    def page(name, *args):
        done = shell.run("eval", f"flaky.py:{name}", cases, "--concurrency", "1", *args, status=3)
        return " ".join(done.stdout.split())

    first = page("agent", "--repeat", "4", "--save", "first.json")

    assert "#1 line 1 · 3 of 4 trials passed" in first and "24 of 32 trials passed (75%)" in first
    assert "pass^1 75% 49% to 84% pass^2 50% 34% to 66% pass^3 25% 16% to 51% pass^4 0% 0% to 37%" in first
    assert "could be noise (p = 1)" in page("agent", "--repeat", "2", "--compare", "first.json")
    assert "Worse by more than noise (p = 0.0078)" in page("broken", "--compare", "first.json")


def test_a_missed_dialogue_is_shown_as_text(run):
    page = run([{"prompt": None, "turns": [{"prompt": "one"}, {"prompt": "\x1b[2J"}], "contains": "two"}], status=3)

    assert "│ agent: one" in page.stdout and "│ user: \\x1b[2J" in page.stdout


@pytest.mark.slow
def test_ctrl_c_shows_and_saves_what_has_finished_beside_an_earlier_report(tmp_path):
    (tmp_path / "flaky.py").write_text(FLAKY)
    earlier = (Path(__file__).parents[1] / "evals/saved/single_prompts.json").read_text()
    (tmp_path / "report.json").write_text(earlier)
    cases = case_file(tmp_path, *({"prompt": prompt, "output": "yes"} for prompt in ("a", "b", "stop", "c")))
    command = [
        Path(sys.executable).with_name("agentloop"),
        "eval",
        "flaky.py",
        cases,
        "--concurrency=1",
        "--save=report.json",
    ]

    def heeds_ctrl_c():  # as a job in the background does not
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, preexec_fn=heeds_ctrl_c)

    assert done.returncode == 130 and "Traceback" not in done.stderr
    assert "Interrupted: 2 of 2 passed (100%), and 2 did not finish." in done.stdout
    assert (tmp_path / "report.json").read_text() == earlier
    assert len(Report.load(tmp_path / "report.partial.json").results) == 2


@pytest.mark.parametrize("report", ["5d909bf.json", "single_prompts.json"])
def test_cases_and_reports_of_earlier_releases_are_still_compared(shell, report):
    saved = Path(__file__).parent.parent / "evals" / "saved"
    paths = [str(saved / name) for name in ("teller.py", "cases.jsonl", report)]

    page = " ".join(shell.run("eval", *paths[:2], "--compare", paths[2], status=3).stdout.split())

    assert "passed 66.6% (2/3) 66.6% (2/3)" in page and "Only those" not in page
