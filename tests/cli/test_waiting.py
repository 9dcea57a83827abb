import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.cli.test_safe_text import DANGEROUS, NASTY

SHIP, ASK, GIVE_UP = '{"ship": {"what": "tea"}}', '{"ask": {"question": "Where to?"}}', '{"give_up": {"say": "Sorry."}}'


@pytest.fixture
def shell(shell):
    shell.bank = str(Path(__file__).with_name("depot.py"))
    return shell


def text(shell, command, *args, status=0):
    return shell.run(command, shell.bank, *args, status=status).output


def waiting_call(shell, message):
    shell.chat(message)
    [wait] = shell.json("show", "c")["status"]["waits"]
    return wait["call"]


def test_a_call_is_completed_once_with_a_result_of_its_type(shell):
    call = waiting_call(shell, SHIP)

    assert "agentloop complete" in text(shell, "show", "c").partition("Waiting for a result")[2].partition(call)[2]
    assert "not of the type" in text(shell, "complete", "c", call, "--text", "7", status=1)
    assert "no question" in text(shell, "complete", "c", call, "--result", "7", "--owner", "demo", status=1)
    assert "no call 'call_1'" in text(shell, "complete", "c", "call_1", "--result", "7", status=1)
    for _ in range(2):
        assert shell.json("complete", "c", call, "--result", "7", "--source", "carrier")["output"] == "Got [7]."
    assert "another result" in text(shell, "complete", "c", call, "--error", "Lost.", status=1)
    assert all(words in text(shell, "show", "c") for words in ("Packing tea", "from complete by carrier"))


def test_a_call_fails_or_the_owner_answers(shell):
    assert 'Got ["Lost."]' in text(shell, "complete", "c", waiting_call(shell, SHIP), "--error", "Lost.")
    assert "from complete by sam" in text(shell, "show", "c")
    assert '"Oslo"]' in text(shell, "complete", "c", waiting_call(shell, ASK), "--text", "Oslo", "--owner", "demo")


def test_an_event_is_answered_once_and_kept_with_its_terms(shell):
    shell.chat("Hi")
    event = ["c", "It came.", "--event-id", "e1", "--source", "carrier", "--role", "vip", "--untrusted"]

    first, again = (shell.json("wake", *event) for _ in range(2))

    assert (first["output"], first["run"]) == ("Heard: It came.", again["run"])
    assert "from carrier · e1 · untrusted · roles: vip" in text(shell, "show", "c")


def test_an_event_for_later_is_delivered_by_the_sweep(shell, monkeypatch):
    shell.chat('{"transfer_to_yard": {}}')
    due = datetime.now(UTC) + timedelta(hours=1)

    assert "The event is stored. From" in text(shell, "wake", "c", "Ring.", "--at", "2999-01-01T00:00Z")
    text(shell, "wake", "c", "Ring.", "--at", due.isoformat())
    assert shell.json("sweep") == []
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)

    assert "c: done, with yard" in text(shell, "sweep")
    assert all(words in text(shell, "show", "c") for words in ("stored for 299", "Heard: Ring.", "yard has the"))


def test_staff_see_who_has_a_handoff_what_was_said_and_what_waits(shell):
    call = waiting_call(shell, SHIP)
    shell.chat('{"transfer_to_yard": {}}', GIVE_UP)

    assert all(words in text(shell, "inbox") for words in ("with yard", f"{call} ship waits"))
    held = text(shell, "wake", "c", "Found it.")
    assert all(words in held for words in ("The model sees it when", "Told     Sorry.", call, "with yard"))


def test_ending_a_run_needs_a_key_only_if_an_event_would_go_to_the_model(shell):
    Path("keyed.py").write_text("from agentloop import Agent\nagent = Agent('anthropic:any', name='depot')")
    shell.chat(GIVE_UP, "/wake Found it.")

    for command in ("resolve", "cancel"):
        assert "ANTHROPIC_API_KEY" in shell.run(command, "keyed.py", "c", status=1).stderr
    assert shell.json("show", "c")["status"]["state"] == "handed_off"


def test_in_the_repl_an_answer_is_read_as_its_tool_promised(shell):
    screen = shell.chat(ASK, "12", '{"confirm": {}}', "yes", ASK, "/answer /tmp", ASK, "/say Never mind")

    assert 'Got ["12", true, "/tmp"].' in screen and "Heard: Never mind" in screen
    assert "takes boolean" in screen


def test_in_the_repl_waiting_calls_are_listed_and_completed(shell):
    both = '{"track": {"what": "tea"}, "ask": {"question": "Where to?"}}'
    assert "No call waits" in shell.chat("Hi", "/complete 7", status=1)

    screen = shell.chat(both, "Oslo", "/complete 7", SHIP, "Hello?", '{"track": {"what": "jam"}}')

    assert 'Got ["7", "Oslo"].' in screen and "· Packing tea" in screen
    assert "Several calls wait" in shell.chat("/complete 7", status=1)
    assert "Heard: A late result" in shell.chat("/fail call_4 Lost.", "/complete call_3 7")


def test_in_the_repl_the_answer_to_an_event_is_shown_even_if_it_had_to_wait(shell):
    screen = shell.chat("Hi", "/wake It came.", GIVE_UP, "/wake Found it.", "/resolve")

    assert screen.count("● Heard: It came.") == screen.count("● Sorry.") == 1
    assert "● Heard: " in screen.partition("Resolved.")[2]


def test_no_new_view_passes_on_escapes(shell):
    tools = {"ship": "what", "ask": "question", "give_up": "say"}
    ship, ask, give_up = (json.dumps({tool: {key: NASTY}}) for tool, key in tools.items())
    screens = [shell.chat(ship, ask), text(shell, "show", "c"), shell.chat(NASTY, f"/wake {NASTY}", give_up)]
    screens += [text(shell, "wake", "c", NASTY, "--source", NASTY, "--event-id", NASTY, "--role", NASTY)]
    screens += [text(shell, "inbox"), shell.chat(f"/fail {NASTY}"), text(shell, "show", "c")]

    assert [screen for screen in screens if DANGEROUS.search(screen)] == []
    assert "Packing \\x1b" in screens[0]
