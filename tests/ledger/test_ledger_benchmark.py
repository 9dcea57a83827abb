import pytest

from tests.test_benchmarks import command


@pytest.mark.slow
def test_the_benchmark_runs():
    assert "| with absent `text` | 0 |" in command("ledger", "--tiny", "--stores", "sqlite")
    assert "| Each step writes |" in command("ledger", "--tiny", "--stores", "sqlite", "--against", ".")
