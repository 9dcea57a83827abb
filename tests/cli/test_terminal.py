import json
import re
import shutil
import subprocess
import sys
import time
from secrets import token_hex

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Terminal:
    def __init__(self):
        self.socket = f"agentloop-test-{token_hex(4)}"

    def tmux(self, *args):
        command = ["tmux", "-u", "-L", self.socket, "-f", "/dev/null", *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def enter(self, text):
        self.tmux("send-keys", "-l", f"{text}\r")

    def shows(self, text, *, last=False):
        """Wait for `text`: anywhere, or at the very end."""
        give_up = time.monotonic() + 30
        while True:
            screen = self.tmux("capture-pane", "-p", "-S", "-").rstrip()
            if screen.endswith(text) if last else text in screen:
                return screen
            assert time.monotonic() < give_up, f"{text!r} is not in:\n{screen}"
            time.sleep(0.02)

    def asks(self, after, prompt="for commands"):
        self.shows(after)
        return self.shows(prompt, last=True)


@pytest.fixture
def terminal(shell):
    terminal = Terminal()
    chat = [
        "sh",
        "-c",
        'trap : INT; "$@"; echo "exit $?"; read _',
        "sh",
        sys.executable,
        "-m",
        "agentloop.cli",
        "chat",
        shell.bank,
    ]
    terminal.tmux("new-session", "-d", "-x", "60", "-y", "20", "env", "-u", "COLUMNS", "PYTHONUTF8=1", *chat)
    yield terminal
    terminal.tmux("kill-server")


@pytest.mark.slow
def test_a_session_in_a_real_terminal(terminal, shell):
    terminal.asks("agentloop · bank")

    terminal.enter("ramble")
    assert "steps" in terminal.shows("Once upon a time")  # while the model is still at it
    terminal.tmux("send-keys", "C-c")
    assert terminal.asks("The conversation is kept").count("Once upon a time") == 1
    terminal.enter("Hi")
    terminal.asks("That makes 2 messages.")

    terminal.enter("echo " + json.dumps("12345\x1b]2;owned\x07 over"))  # the escape straddles two deltas
    terminal.asks("● 12345\\x1b]2;owned\\x07 over")
    assert "owned" not in terminal.tmux("display-message", "-p", "#{pane_title}")

    terminal.enter("count")
    terminal.asks("Handed off: steps", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
    terminal.enter("/grnt")
    terminal.asks("Did you mean '/grant'?", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
    terminal.enter("/grant")
    terminal.asks("Counted.")

    terminal.enter('pay [["bo", 500]]')
    terminal.shows("approve? [y/n]")
    assert shell.transfers() == []
    terminal.enter("y")
    terminal.asks("The result was ok.")
    assert shell.transfers() == ["500"]

    conversation = re.search(r"chat-\w+", terminal.shows("chat-"))[0]
    shell.run("wake", shell.bank, conversation, "It has cleared.")  # another process's answer comes unasked
    terminal.asks("There is news.")

    terminal.tmux("send-keys", "C-d")
    assert "Traceback" not in terminal.shows("exit 0")
