"""What one process can hold. A case yields rows of a title and a finding; `scale` shrinks it for a trial."""

import asyncio
import gc
import os
import sys
import threading
import time

from agentloop import Budget, HandedOff, tool
from benchmarks.wide.features import pdf
from benchmarks.wide.kit import agent_with, lookup, lookup_sync, play, resident_mb, sqlite, watching
from benchmarks.wide.model import Script

ARRIVALS = 400  # a second


async def first_use(scale):
    async with watching() as building:
        agent = agent_with(store=sqlite())
    async with watching() as running:
        await play(agent, Script(steps=1))
    yield "Longest stall, if a process builds its first `Agent` on the event loop", building
    yield "Longest stall in its first run, which imports the SDK", running


async def prepared(scale):
    import anthropic  # noqa: F401

    agent = agent_with(store=sqlite())
    gc.freeze()
    async with watching() as running:
        await play(agent, Script(steps=1))
    yield "The same, after `import anthropic` and `gc.freeze()` at start-up", running


async def crowd(scale):
    """The model answers nobody until all are waiting, so a cap anywhere would end in handoffs."""
    size, agent = int(5000 * scale), agent_with(store=sqlite(), budget=Budget(seconds=120))
    await play(agent, Script())
    before, runs, script = resident_mb(), [], Script(crowd=size + 1, apart=1 / ARRIVALS)
    async with watching() as arriving:
        began = time.monotonic()
        for number in range(size):
            runs.append(asyncio.create_task(play(agent, script)))
            await asyncio.sleep(began + number / ARRIVALS - time.monotonic())
    async with watching() as waiting:
        cpu = time.process_time()
        await asyncio.sleep(3 * scale)
        share = (time.process_time() - cpu) / (3 * scale)
    each = 1000 * (resident_mb() - before) / size
    async with watching() as leaving:
        for run in [*runs, asyncio.create_task(play(agent, script))]:
            await run
    yield f"{size:,} runs waiting at once, on SQLite", f"{each:.0f} kB each, and {share:.0%} of a core"
    yield f"Longest stall as they arrive, {ARRIVALS} a second", arriving
    yield "Longest stall as they wait", waiting
    yield "Longest stall as they end", leaving


async def calm_crowd(scale):
    """Without the two stalls that are not agentloop's: full collections, and Linux growing the table of open files."""
    gc.set_threshold(700, 10, 1000)
    os.close(os.dup2(1, 8000))
    async for title, found in crowd(scale):
        if "arrive" in title:
            yield "The same arrivals, with full collections put off and the file table grown beforehand", found


async def hung(scale):
    size, never, entered = int(1000 * scale), threading.Event(), []

    @tool(effect="read")
    def hang(key: str) -> None:
        entered.append(key)
        never.wait()

    async def timed() -> float:
        began = time.perf_counter()
        for _ in range(20):
            await play(agent, Script("lookup_sync", 1))
        return (time.perf_counter() - began) * 50

    agent = agent_with(tools=[hang, lookup_sync])
    await timed()
    alone, runs = await timed(), [asyncio.create_task(play(agent, Script("hang", 1))) for _ in range(size)]
    async with asyncio.timeout(60):
        while len(entered) < size:
            await asyncio.sleep(0.05)
    yield f"A run with a sync tool, beside {size:,} that hang", f"{await timed():.1f} ms, and {alone:.1f} ms alone"
    never.set()
    await asyncio.gather(*runs)


async def attachments(scale):
    agent, number, sizes = agent_with(store=sqlite()), max(int(20 * scale), 2), []
    for _ in range(number):
        await play(agent, Script(), files=[pdf(int(10e6 * scale))])
        sizes.append(resident_mb())
    found = f"{sizes[number // 4]:.0f} MB, {sizes[-1]:.0f} MB"
    yield f"Memory after {number // 4 + 1} and {number} conversations with {10 * scale:g} MB attached", found


async def many(scale):
    """One run in ten spends its budget, and so waits in the inbox."""
    agent = agent_with(store=sqlite(), tools=[lookup], budget=Budget(steps=1, wrap_up=False))

    async def take(numbers) -> None:
        for number in numbers:
            if number % 10:
                await play(agent, Script())
            else:
                assert isinstance(await agent.run(Script(steps=1).prompt()), HandedOff)

    done = 0
    for size in (int(10_000 * scale), int(100_000 * scale)):
        numbers, done = iter(range(done, size)), size
        await asyncio.gather(*(take(numbers) for _ in range(32)))
        yield (
            f"Memory after {size:,} runs on SQLite",
            f"{resident_mb():.0f} MB, {sys.getallocatedblocks():,} blocks of Python's",
        )
        pages, began = [await agent.inbox()], time.perf_counter()
        while len(pages) < 10 and (page := await agent.inbox(after=pages[-1][-1].cursor)):
            pages.append(page)
        each = 1000 * (time.perf_counter() - began) / min(len(pages), 9)
        assert sum(map(len, pages)) == min(size // 10, 1000)
        pages = page = None  # or the next size's memory would count them
        yield f"`inbox()` over {size:,} conversations", f"{each:.0f} ms a page of 100"


CASES = {case.__name__: case for case in (first_use, prepared, crowd, calm_crowd, hung, attachments, many)}
