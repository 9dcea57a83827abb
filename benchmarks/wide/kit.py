"""What the cases share: an agent, its tools, and the clocks."""

import asyncio
import gc
import os
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from secrets import token_hex

from agentloop import Agent, Budget, Done, Status, tool
from benchmarks.wide.model import ANSWER, Script
from benchmarks.workloads import INSTRUCTIONS, MODELS, RECORD

MODEL = f"anthropic:{MODELS['messages']}"
AMPLE = Budget(steps=10_000, seconds=600, tokens=10**9)
TICK = 0.001


@tool(effect="read")
async def lookup(key: str) -> str:
    """Look a record up."""
    return f"{key}: {RECORD}"


@tool(effect="read")
def lookup_sync(key: str) -> str:
    """Look a record up."""
    return f"{key}: {RECORD}"


@tool(effect="write")
async def refund(key: str) -> str:
    """Refund an order."""
    return f"{key} was refunded."


def agent_with(model=MODEL, **settings) -> Agent:
    usual = {"instructions": INSTRUCTIONS, "tools": [lookup, lookup_sync, refund], "store": "memory://"}
    return Agent(model, **usual | {"budget": AMPLE} | settings)


def sqlite() -> str:
    """The runner starts each case in a folder of its own."""
    return f"sqlite:///{token_hex(4)}.db"


def check(outcome, script: Script) -> Done:
    is_right = isinstance(outcome, Done) and (
        len(outcome.output.rows) == script.rows if script.rows else outcome.output == ANSWER
    )
    if not is_right or [call.status for call in outcome.calls] != [Status.OK] * script.steps * script.calls:
        raise RuntimeError(f"A wrong outcome: {outcome!r:.600}")
    return outcome


async def play(agent: Agent, script: Script, **options) -> Done:
    return check(await agent.run(script.prompt(), **options), script)


def resident_mb() -> float:
    gc.collect()
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * 1024 / 1e6


@dataclass
class Stall:
    """The longest that a timer was late, in ms: for any reason but the garbage collector, and for that alone."""

    ours: float = 0.0
    collector: float = 0.0

    def __str__(self) -> str:
        return f"{self.ours:.0f} ms, and {self.collector:.0f} ms for the collector"


@asynccontextmanager
async def watching() -> AsyncIterator[Stall]:
    stall, marks, is_over = Stall(), [], False

    def mark(*_) -> None:
        marks.append(time.perf_counter())

    async def tick() -> None:
        while not is_over:
            began = time.perf_counter()
            await asyncio.sleep(TICK)
            late = time.perf_counter() - began - TICK
            if len(marks) % 2:  # another thread has collected, and has yet to say so
                marks.extend([time.perf_counter()] * 2)
            pauses = [-marks.pop(0) + marks.pop(0) for _ in range(len(marks) // 2)]
            stall.ours = max(stall.ours, 1000 * (late - sum(pauses)))
            stall.collector = max(stall.collector, 1000 * max(pauses, default=0))

    gc.callbacks.append(mark)
    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0)
    try:
        yield stall
    finally:
        is_over = True
        await ticking
        gc.callbacks.remove(mark)
