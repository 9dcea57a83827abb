"""The guide, followed to the letter: its files are saved, its commands are run, and they print what it shows."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.npm import node_modules
from tests.support.postgres import free_port
from tests.support.processes import until

ROOT = Path(__file__).parents[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.mark.slow
async def test_each_step_prints_what_the_guide_shows(tmp_path, postgres):
    text = (ROOT / "docs/guide.md").read_text().replace("postgresql://localhost/shop", postgres.fresh_url())
    text = text.replace("8000", str(free_port())).replace("8001", str(free_port()))
    for source, name in re.findall(r"^```\w+\n((?:#|//) (\w+\.\w+)\n.*?)^```", text, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(source)
    (tmp_path / "node_modules").symlink_to(node_modules())
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "AGENTLOOP_"))}
    shell = {"shell": True, "cwd": tmp_path, "env": env}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    commands = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", text, re.MULTILINE)
    assert len(commands) > 10
    with ExitStack() as stack:
        for command, shown in commands:
            if exported := re.fullmatch(r"export (\w+)=(.*)", command):
                env[exported[1]] = exported[2]
            elif command.endswith(" &"):
                server = stack.enter_context(subprocess.Popen(command[:-2], start_new_session=True, **shell))
                stack.callback(os.killpg, server.pid, signal.SIGKILL)
                await until(lambda: is_listening(int(re.search(r"--port (\d+)", command)[1])))  # noqa: B023
            else:
                ran = subprocess.run(command, capture_output=True, text=True, timeout=120, **shell)
                assert ran.returncode == 0 and shown.strip() in ran.stdout, (command, ran.stdout, ran.stderr)
