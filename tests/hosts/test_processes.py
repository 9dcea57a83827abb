"""What a host does to the process: it patches it, forks it, interrupts it and ends it."""

import signal
import threading
import time

import pytest

from agentloop import Agent, Budget
from agentloop.testing import ScriptedModel, hang
from tests.hosts.kit import running
from tests.support.processes import PATIENCE


@pytest.mark.slow
def test_a_program_on_gevent(tmp_path):
    with running(f"tests.hosts.on_gevent {tmp_path}", {}) as program:
        assert program.wait(PATIENCE) == 0
    agent = Agent(ScriptedModel([]), store=f"sqlite:///{tmp_path}/runs.db")
    assert agent.status_sync("late").calls[0].status == "ok"


def test_a_time_limit_that_stops_the_caller_stops_the_run():
    """Celery's soft limit raises its exception from a signal's handler."""

    def expire(*_):
        raise TimeoutError

    def script(request):
        if request.texts[-1] == "Again":
            return "Done."
        time.sleep(0.05)  # until the caller is waiting
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return hang()

    agent = Agent(ScriptedModel(script), store="memory://")
    earlier = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeoutError):
            agent.run_sync("Go", conversation="c")
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert agent.run_sync("Again", conversation="c", budget=Budget(seconds=5)).output == "Done."
