import json
import re

import pytest

from agentloop.cli.safe import safe_line, safe_text

NASTY = "\x1b]0;title\x07\x1b[2J\x9b2J\r\x08\x7f\u202e\u2066[red]x[/nope]:smile:"
DANGEROUS = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e\u2066]")


def test_what_could_drive_a_terminal_is_shown_as_its_escape():
    assert safe_text("a\x1b[31m\u202eb\r\nc\rd") == "a\\x1b[31m\\u202eb\nc\\rd"
    assert safe_line("a\nb\u200d\U000e0041") == "a\\nb\\u200d\\U000e0041"


@pytest.mark.parametrize("text", ["Grüße, 世界", "می\u200cشود", "👩\u200d🔧", "10\u00a0€"])
def test_ordinary_writing_is_left_alone(text):
    assert safe_text(text) == text


def test_no_command_passes_on_escapes_or_reads_markup(shell):
    conversation, nasty = f"c{NASTY}", json.dumps(NASTY)
    typed = [f"echo {nasty}", f"pay [[{nasty}, 500]]"]
    screens = [shell.chat(*typed, conversation=conversation), shell.run("inbox", shell.bank).output]
    typed = ["y", f"count {NASTY}", f"/reply {NASTY}", "/show", f"/{NASTY}"]
    screens.append(shell.chat(*typed, conversation=conversation, status=1))
    for command in (["inbox"], ["show", conversation], ["cancel", conversation, "--by", NASTY]):
        screens += [shell.run(command[0], shell.bank, *command[1:], *form).output for form in ([], ["--json"])]
    screens.append(shell.run("prune", shell.bank, "--older-than", "0s").output)
    screens.append(shell.run("inbox", shell.bank, NASTY, status=2).output)

    assert [screen for screen in screens if DANGEROUS.search(screen)] == []
    assert "[red]x[/nope]:smile:" in screens[0] and "\\u202e" in screens[0]


def test_a_line_break_in_an_answer_cannot_forge_a_prompt(shell):
    screen = shell.chat('echo "Done.\\n\\u2713 transfer(amount=1)"')

    assert "\n  ✓ transfer" in screen and "\n✓ transfer" not in screen
