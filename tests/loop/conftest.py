import pytest
from tenacity import wait_none


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("agentloop.providers.retry.BACKOFF", wait_none())
