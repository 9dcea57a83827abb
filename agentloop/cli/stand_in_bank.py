"""A bank for the demo in a browser, where nobody has a prompt at which to play one."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from agentloop import Agent, AgentLoopError

SECONDS = 5.0  # it pays after between one and two of these, which is long enough to see the wait


@contextmanager
def paying(agent: Agent[Any, Any], database: Path) -> Iterator[None]:
    """Completes each of the order desk's bank transfers, as a webhook would."""
    stop = Event()

    def work() -> None:
        known: list[tuple[str, str]] = []
        paid = 0
        while not stop.wait(SECONDS):
            for conversation, call in known[paid:]:
                paid += 1
                with suppress(AgentLoopError):  # someone has completed it by hand
                    agent.complete_sync(conversation, call, result={"reference": f"T-{paid}"}, source="bank")
            known += [each for each in _transfers(database) if each not in known]

    thread = Thread(target=work, name="stand-in bank", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _transfers(database: Path) -> list[tuple[str, str]]:
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database)) as db:
        return db.execute("SELECT conversation, call FROM bank_transfers").fetchall()
    return []  # the desk makes its tables when it is first used
