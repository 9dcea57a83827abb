import pytest
from tenacity import wait_none

from tests.wires.stub import WIRES, Stub


@pytest.fixture
async def stub():
    async with Stub() as stub:
        yield stub


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture(autouse=True)
def unknown_habits(monkeypatch):
    """A server may get the port of an earlier one."""
    monkeypatch.setattr("agentloop.providers.wires.thinking._opens", {})


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("agentloop.providers.retry.BACKOFF", wait_none())
