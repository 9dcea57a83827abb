"""What every contestant is asked to do, and the tools that it does it with."""

import time
from dataclasses import dataclass, replace

MODELS = {"messages": "claude-sonnet-5-6", "responses": "gpt-5.4-mini", "chat": "gpt-5.4-mini"}
INSTRUCTIONS = "You run a repair desk. Look up what you need, then answer."
SUBJECTS = ["order", "customer", "product", "invoice", "shipment", "warranty", "repair", "part", "refund", "ticket"]
RECORD = ("The parcel left the depot on Monday and was signed for at the door. " * 30)[:2000]
RECEIPT = "The repair is booked."


@dataclass(frozen=True)
class Workload:
    title: str
    target: float | None  # the fastest peer's CPU over ours
    runs: int  # in one round
    tool_steps: int = 0  # in a turn; one more step gives the answer
    turns: int = 1  # in each run's conversation
    writes: bool = False  # every other call does
    at_once: int = 1  # of the runs
    store: str | None = None  # "sqlite" or "postgres"
    deltas: int = 8
    delivery: str = "whole"  # or, for a stream: "burst", "flushed", "paced"

    @property
    def steps(self) -> int:
        return self.tool_steps + 1

    @property
    def all_steps(self) -> int:
        return self.runs * self.turns * self.steps

    def tiny(self) -> "Workload":
        return replace(self, runs=min(self.runs, 2), tool_steps=min(self.tool_steps, 3), deltas=min(self.deltas, 20))

    def prompt(self, run: str, turn: int = 0) -> str:
        """The server reads its script from the prompt, so it needs no setting up."""
        calls = f"{self.tool_steps * (turn + 1)} {'calls' if self.writes else 'lookups'}"
        return f"Case {run}: {calls}, {self.deltas} words, {self.delivery}."


WORKLOADS = {
    "short": Workload("5 tool steps a run", 2.5, runs=30, tool_steps=5),
    "long": Workload("100 tool steps a run", 3.5, runs=1, tool_steps=100),
    # In five waves: with one, a round's figure would turn on whether a full garbage collection fell inside it.
    "crowd": Workload("200 runs at once", 3.5, runs=1000, tool_steps=2, at_once=200),
    "flushed": Workload("2,000 deltas, each flushed", 3, runs=1, deltas=2000, delivery="flushed"),
    "burst": Workload("2,000 deltas in one burst", 8, runs=1, deltas=2000, delivery="burst"),
    "sqlite": Workload("30 steps, each in SQLite", 4, runs=2, tool_steps=30, store="sqlite"),
    "postgres": Workload(
        "50 conversations in PostgreSQL",
        5,
        runs=50,
        tool_steps=2,
        turns=3,
        writes=True,
        at_once=50,
        store="postgres",
    ),
    "paced": Workload("2,000 deltas, 1 ms apart", None, runs=1, deltas=2000, delivery="paced"),
}


def words(count: int) -> list[str]:
    return [f"word{number} " for number in range(count - 1)] + ["end."]


call_times: list[float] = []  # the process's CPU clock at each tool call


def _lookup(subject: str):
    async def lookup(key: str, limit: int) -> str:
        call_times.append(time.process_time())
        return f"{key}: {RECORD}"

    lookup.__name__ = lookup.__qualname__ = f"lookup_{subject}"
    lookup.__doc__ = f"""Look up the history of one {subject}.

    Args:
        key: The reference of the {subject}.
        limit: The most entries to give.
    """
    return lookup


async def book_repair(key: str, limit: int) -> str:
    """Book a repair.

    Args:
        key: The reference of the order.
        limit: The most that it may cost.
    """
    call_times.append(time.process_time())
    return f"{key}: {RECEIPT}"


TOOLS = [_lookup(subject) for subject in SUBJECTS]
