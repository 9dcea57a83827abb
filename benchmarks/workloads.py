"""What every contestant is asked to do, and the tools that it does it with."""

import time
from dataclasses import dataclass, replace

MODELS = {"messages": "claude-sonnet-5-6", "responses": "gpt-5.4-mini", "chat": "gpt-5.4-mini"}
INSTRUCTIONS = "You run a repair desk. Look up what you need, then answer."
SUBJECTS = ["order", "customer", "product", "invoice", "shipment", "warranty", "repair", "part", "refund", "ticket"]
RECORD = ("The parcel left the depot on Monday and was signed for at the door. " * 30)[:2000]


@dataclass(frozen=True)
class Workload:
    title: str
    target: float | None  # the fastest peer's CPU over ours
    runs: int  # in one round
    tool_steps: int = 0  # one more step gives the answer
    together: bool = False
    sqlite: bool = False
    deltas: int = 8
    delivery: str = "whole"  # or, for a stream: "burst", "flushed", "paced"

    @property
    def steps(self) -> int:
        return self.tool_steps + 1

    def tiny(self) -> "Workload":
        return replace(self, runs=min(self.runs, 2), tool_steps=min(self.tool_steps, 3), deltas=min(self.deltas, 20))

    def prompt(self, run: str) -> str:
        """The server reads its script from the prompt, so it needs no setting up."""
        return f"Case {run}: {self.tool_steps} lookups, {self.deltas} words, {self.delivery}."


WORKLOADS = {
    "short": Workload("5 tool steps a run", 2.5, runs=30, tool_steps=5),
    "long": Workload("100 tool steps a run", 3.5, runs=1, tool_steps=100),
    "crowd": Workload("200 runs at once", 3.5, runs=200, tool_steps=2, together=True),
    "flushed": Workload("2,000 deltas, each flushed", 3, runs=1, deltas=2000, delivery="flushed"),
    "burst": Workload("2,000 deltas in one burst", 8, runs=1, deltas=2000, delivery="burst"),
    "sqlite": Workload("30 steps, each in SQLite", 4, runs=2, tool_steps=30, sqlite=True),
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


TOOLS = [_lookup(subject) for subject in SUBJECTS]
