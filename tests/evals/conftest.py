import pytest

from agentloop.evals import evaluate, read_cases
from tests.evals.kit import case_file


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTLOOP_STORE", raising=False)

    async def score(agent, *cases, **options):
        return await evaluate(agent, read_cases(case_file(tmp_path, *cases), agent), **options)

    return score
