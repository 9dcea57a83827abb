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


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("agentloop.providers.retry.BACKOFF", wait_none())
