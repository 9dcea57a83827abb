import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest


def approval_for(shell, amount):
    shell.chat(f'pay [["bo", {amount}]]')
    return shell.json("inbox")[0]["approvals"][0]["id"]


def test_an_approval_is_found_in_the_inbox_and_approved_once(shell):
    approval = approval_for(shell, 500)
    assert f"{approval} Send 500 to bo" in shell.run("inbox", shell.bank).stdout

    for _ in range(2):
        outcome = shell.json("approve", "c", approval, "--arguments", '{"to": "bo", "amount": 300}')

    assert (outcome["state"], outcome["output"], outcome["limits"]["seconds"]) == ("done", "The result was ok.", None)
    assert shell.transfers() == ["300"]
    assert "approved by sam" in shell.run("show", shell.bank, "c").stdout
    assert shell.run("inbox", shell.bank).stdout == "Nothing waits for a person.\n"


def test_a_denied_approval_stays_denied(shell):
    approval = approval_for(shell, 500)

    assert "Too much" in shell.json("deny", "c", approval, "--reason", "Too much")["calls"][0]["result"]["error"]
    assert "already denied" in shell.run("approve", shell.bank, "c", approval, status=1).stderr
    assert shell.transfers() == []


def test_a_handoff_is_resumed_once_the_grant_is_enough(shell):
    shell.chat("count")

    assert "short by 1 step," in shell.run("resume", shell.bank, "c", status=1).stderr
    assert shell.json("resume", "c", "--steps", "2")["output"] == "Counted."


def test_a_handoff_is_answered_and_resolved(shell):
    shell.chat("count")

    assert shell.json("reply", "c", "It is four.")["briefing"]["meanwhile"] == [["sam", "It is four."]]
    assert shell.json("resolve", "c")["output"] == "It is four."


@pytest.mark.parametrize(("finding", "status"), [("--happened", "ok"), ("--absent", "error")])
def test_an_unknown_write_is_settled(shell, finding, status):
    shell.chat('pay [["nowhere", 5]]')
    [call] = shell.json("show", "c")["status"]["briefing"]["unknown"]

    assert shell.json("settle", "c", call["id"], finding)["calls"][0]["status"] == status
    assert shell.json("show", "c")["history"][-1]["by"] == "sam"


def test_pruning_spares_what_is_open_until_it_is_cancelled(shell):
    shell.chat("Hi", conversation="over")
    shell.chat("count", conversation="open")

    assert shell.json("sweep") == shell.json("prune", "--older-than", "1h") == []
    assert shell.json("prune", "--older-than", "0s") == ["over"]
    assert shell.json("cancel", "open")["reason"] == "cancelled"
    assert shell.run("prune", shell.bank, "--older-than", "0s").stdout == "Erased 1 conversation.\n  open\n"


@pytest.mark.parametrize("command", [["sweep"], ["prune", "--older-than", "0s"]])
def test_upkeep_does_the_rest_and_fails_if_a_conversation_did(shell, command):
    for conversation in ("damaged", "sound"):
        shell.chat("Hi", conversation=conversation)
    with closing(sqlite3.connect(".agentloop/runs.db")) as db, db:
        if command == ["sweep"]:
            db.execute("UPDATE agentloop_conversations SET due = 0")
        db.execute(
            "CREATE TRIGGER fault BEFORE UPDATE ON agentloop_conversations WHEN old.id = 'damaged' "
            "BEGIN SELECT RAISE(ABORT, 'bad sector'); END"
        )

    result = shell.run(command[0], shell.bank, *command[1:], "--json", status=1)

    assert json.loads(result.stdout) == ["sound"] * (command[0] == "prune")
    assert result.stderr.count("Error: ") == result.stderr.count("Error: damaged: ") == 1


def test_only_the_commands_that_may_ask_the_model_need_its_key(shell):
    Path("keyed.py").write_text("from agentloop import Agent\nagent = Agent('anthropic:any', name='bank')")
    shell.chat("count")

    assert "ANTHROPIC_API_KEY" in shell.run("resume", "keyed.py", "c", status=1).stderr
    for command, *rest in map(str.split, ["inbox", "show c", "reply c Four", "resolve c", "prune --older-than 0s"]):
        printed = shell.run(command, "keyed.py", *rest).stdout
    assert printed.startswith("Erased 1")


def test_the_inbox_is_paged(shell):
    for conversation in "ab":
        shell.chat("count", conversation=conversation)

    [first] = shell.json("inbox", "--limit", "1")

    assert [item["conversation"] for item in shell.json("inbox", "--after", first["cursor"])] == ["b"]


def test_an_agent_may_be_named_by_module_and_import_its_neighbours(shell):
    Path("shop").mkdir()
    Path("shop/shop_name.py").write_text("NAME = 'corner'")
    build = "from agentloop import Agent, testing\nagent = Agent(testing.ScriptedModel(), name=NAME)"
    Path("shop/by_file.py").write_text(f"from shop_name import NAME\n{build}")
    Path("shop/by_module.py").write_text(f"from .shop_name import NAME\n{build}")

    assert "corner" in shell.run("chat", "shop/by_file.py").output
    assert "corner" in shell.run("chat", "shop.by_module:agent").output


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("inbox missing.py:agent", 1, "There is no file missing.py"),
        ("inbox no.such.module:agent", 1, "There is no module"),
        ("inbox BANKs", 1, "Did you mean 'agent'?"),
        ("inbox broken.py", 1, "broken.py, line 1"),
        ("inbox crashing.py", 1, "ZeroDivisionError: division by zero"),
        ("demo --model nobody:x", 1, "Unknown provider 'nobody'"),
        ("demo --model anthropic:x", 1, "ANTHROPIC_API_KEY"),
        ("show BANK nobody", 1, "No conversation 'nobody'"),
        ("resume BANK c --steps 0", 1, "above zero"),
        ("approve BANK c a --arguments {", 2, "not JSON"),
        ("approve BANK c a --arguments null", 2, "JSON object"),
        ("settle BANK c call_1", 2, "--happened"),
        ("complete BANK c call_1", 2, "one of --result, --text and --error"),
        ("complete BANK c call_1 --text a --error b", 2, "one of --result, --text and --error"),
        ("complete BANK c call_1 --result yes", 2, "not JSON"),
        ("complete BANK c call_1 --text a --source bank --owner demo", 2, "not both"),
        ("wake BANK c Hello --at 2030-01-31T09:00", 2, "has no zone"),
        ("wake BANK c Hello --at soon", 2, "such as 2030-01-31T09:00+01:00"),
        ("wake BANK nobody Hello", 1, "No conversation 'nobody'"),
        ("prune BANK --older-than soon", 2, "such as 30d"),
        ("inbx", 2, "No such command"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(shell, command, status, words):
    Path("broken.py").write_text("def (")
    Path("crashing.py").write_text("1 / 0")

    result = shell.run(*(word.replace("BANK", shell.bank) for word in command.split()), status=status)

    [line] = result.stderr.removeprefix("loading the bank\n").splitlines()
    assert line.startswith("Error: ") and words in line
    assert result.stdout == ""


def test_help_loads_no_sdk_and_no_terminal_library():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "agentloop.cli", "--help"], capture_output=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert b"inbox" in done.stdout and "click" in loaded
    assert loaded.isdisjoint(
        {"anthropic", "openai", "rich", "prompt_toolkit", "agentloop.testing", "pydantic", "asyncio"}
    )
