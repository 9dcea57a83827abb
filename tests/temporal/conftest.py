from secrets import token_hex

import pytest

from agentloop import Agent
from agentloop.temporal import Temporal
from agentloop.testing import ScriptedModel
from tests.loop.kit import look
from tests.support.temporal import temporal_server


@pytest.fixture(scope="session")
def temporal():
    with temporal_server() as address:
        yield address


@pytest.fixture
def agents(temporal, tmp_path):
    """A front end, whose own model and tools must never be used, and the same agent as a worker has it."""

    def make(*steps, tools=(look,), **options):
        shared = {"name": token_hex(4), "store": f"sqlite:///{tmp_path}/db", "workers": Temporal(temporal), **options}
        return Agent(ScriptedModel(), tools=tools, **shared), Agent(ScriptedModel(list(steps)), tools=tools, **shared)

    return make
