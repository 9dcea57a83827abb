import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentloop.cli import main

BANK = f"{Path(__file__).with_name('bank.py')}:agent"


@pytest.fixture(autouse=True)
def clean_room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "FORCE_COLOR"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("GOOGLE_API_KEY", "GEMINI_API_KEY", "AGENTLOOP_STORE", "AGENTLOOP_DEMO_MODEL"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("AGENTLOOP_BY", "sam")
    monkeypatch.setenv("COLUMNS", "200")


class Shell:
    bank = BANK

    def run(self, *args, typed=(), status=0):
        result = CliRunner().invoke(main, args, input="\n".join(typed), catch_exceptions=False, color=True)
        assert result.exit_code == status, result.output
        return result

    def chat(self, *typed, conversation="c", **more):
        return self.run("chat", self.bank, "--conversation", conversation, typed=typed, **more).output

    def json(self, command, *args):
        return json.loads(self.run(command, self.bank, *args, "--json").stdout)

    def transfers(self):
        return Path("transfers").read_text().split() if Path("transfers").exists() else []


@pytest.fixture
def shell():
    return Shell()
