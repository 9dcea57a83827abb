"""One case, in a process of its own. It prints its rows of the table."""

import asyncio
import sys
import time
from statistics import median

from benchmarks.report import number
from benchmarks.wide import features, limits
from benchmarks.wide.kit import watching

ROUNDS = 3


async def measure(work, rounds: int) -> list[float]:
    """Medians of CPU, wall time and the longest stall, in ms. Watching costs CPU, so it has rounds of its own."""
    await work()
    figures = []
    for _ in range(rounds):
        cpu, wall = time.process_time(), time.perf_counter()
        await work()
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        async with watching() as stall:
            await work()
        figures.append((1000 * cpu, 1000 * wall, stall.ours))
    return [median(column) for column in zip(*figures, strict=True)]


async def feature(name: str, scale: float):
    (case, usual), found = features.CASES[name], {}
    small = max(int(usual * scale), 1)
    for size in (small, 10 * small):
        async for title, work in case(size):
            found.setdefault(title, []).append(await measure(work, ROUNDS if scale == 1 else 1))
    for title, (first, second) in found.items():
        cpu, wall, stall = (f"{number(one)} / {number(other)}" for one, other in zip(first, second, strict=True))
        yield title, f"{small:,} / {10 * small:,}", cpu, f"{second[0] / first[0]:.1f}x", wall, stall


async def main(scale: float, names: list[str]) -> None:
    for name in names:
        async for row in limits.CASES[name](scale) if name in limits.CASES else feature(name, scale):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]), sys.argv[2:]))
