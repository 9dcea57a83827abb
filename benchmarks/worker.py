"""One contestant on one workload and wire. It warms up, then obeys the runner: a command a line, answered in JSON."""

import asyncio
import cProfile
import gc
import importlib
import json
import os
import resource
import secrets
import sys
import time
import traceback
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

from benchmarks.contestants import Setup
from benchmarks.workloads import TOOLS, Workload, call_times, words

collector_marks: list[float] = []  # this thread's CPU clock at the start and at the end of each garbage collection
gc.callbacks.append(lambda *_: collector_marks.append(time.thread_time()))


async def play(contestant, workload: Workload) -> dict:
    """Time one batch of runs, then check every answer."""
    run, stream = contestant

    async def answer(case):
        if workload.delivery == "whole":
            return [await run(workload.prompt(case, turn), case) for turn in range(workload.turns)]
        return ["".join([text async for text in stream(workload.prompt(case), case)])]

    cases = [secrets.token_hex(8) for _ in range(workload.runs)]
    call_times.clear()
    collector_marks.clear()
    cpu, wall = time.process_time(), time.perf_counter()
    if (size := workload.at_once) > 1:
        waves = (cases[start : start + size] for start in range(0, len(cases), size))
        answers = [each for wave in waves for each in await asyncio.gather(*map(answer, wave))]
    else:
        answers = [await answer(case) for case in cases]
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    marks = collector_marks.copy()
    collecting = sum(end - start for start, end in zip(marks[::2], marks[1::2], strict=False))

    if wrong := set().union(*answers) - {"".join(words(workload.deltas))}:
        raise RuntimeError(f"A wrong answer: {wrong.pop()!r:.300}")
    if len(call_times) != workload.runs * workload.turns * workload.tool_steps:
        raise RuntimeError(f"{len(call_times)} tool calls in {workload.runs} runs of {workload.tool_steps}")
    steps = workload.all_steps
    figures = {"cpu_ms": 1000 * cpu / steps, "wall_ms": 1000 * wall / steps, "peak_mb": peak_bytes() / 1e6}
    figures["collector_ms"] = 1000 * collecting / steps
    if workload.runs == 1 and workload.tool_steps > 1:
        figures["each_step_ms"] = [round(1000 * (after - before), 3) for before, after in pairwise(call_times)]
    return figures


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


async def main(name: str, setup: dict, workload: dict, profile: str | None) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever a contestant prints stays out of the pipe
    job = Workload(**workload)
    build = importlib.import_module(f"benchmarks.contestants.with_{name.replace('-', '_')}").build
    contestant = await build(Setup(**setup))
    await play(contestant, replace(job.tiny(), runs=1, tool_steps=0))
    first_answer = {"first_answer_cpu_ms": 1000 * time.process_time()}
    rehearsal = replace(job.tiny(), runs=1, tool_steps=min(job.tool_steps, len(TOOLS)))
    await play(contestant, rehearsal)
    print(json.dumps(first_answer), file=answers, flush=True)

    counted = replace(job, runs=min(job.runs, 10))
    profiler, kept = cProfile.Profile() if profile else nullcontext(), []
    while command := (await asyncio.to_thread(sys.stdin.readline)).strip():
        if command == "rehearse":  # while the others played, caches went cold and pools dropped connections
            gc.collect()
            wave = replace(job, runs=min(job.runs, job.at_once), tool_steps=0, turns=1)
            figures = await play(contestant, wave if job.at_once > 1 else rehearsal)
        elif command.startswith("postgresql://"):  # to be counted on the way; its pool and statements are made first
            kept.append(contestant)  # one peer's pool hangs if it is collected
            contestant = await build(Setup(**setup | {"database": command}))
            figures = await play(contestant, counted)
        elif command == "count":
            figures = await play(contestant, counted) | {"steps": counted.all_steps}
        else:
            with profiler:
                figures = await play(contestant, job)
        print(json.dumps(figures), file=answers, flush=True)
    if profile:
        profiler.dump_stats(profile)


if __name__ == "__main__":
    # Leave at once either way: some peers' database threads would keep the process alive.
    try:
        asyncio.new_event_loop().run_until_complete(main(**json.loads(sys.argv[1])))
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
