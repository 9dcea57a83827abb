"""What waiting runs cost a store and a process, and what their verbs cost. It prints Markdown.

The model is in this process and takes no time. PostgreSQL is a server of its own on this machine, with no fsync, and
its CPU is not counted.
"""

import argparse
import asyncio
import gc
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from secrets import token_hex
from statistics import median
from typing import NamedTuple

from agentloop import Agent, Context, Done, HandedOff, HandOff, Later, Waiting, tool
from agentloop.core.turns import Reply, Stop, Text, Tokens, ToolCall
from agentloop.engine import reader
from agentloop.stores.base import Key
from agentloop.testing import Clock, ScriptedModel
from benchmarks.report import number
from benchmarks.wide.kit import AMPLE, resident_mb
from benchmarks.workloads import RECORD

REPORTS = 100


class Sizes(NamedTuple):
    real: int  # waiting runs that are really made. One in ten has a timed event
    copies: int  # of each in the store, itself included
    page: int
    long: int  # earlier messages in a long conversation, each with a call
    rounds: int


FULL, TINY = Sizes(2000, 50, 100, 1000, 21), Sizes(10, 3, 2, 3, 1)


class Obedient(ScriptedModel):
    """It calls the tool that a message names, and else answers. It keeps nothing, and reads only the last turn."""

    async def complete(self, request):
        last, tokens = request.turns[-1], Tokens(len(RECORD) * len(request.turns), 10)
        if isinstance(last, Text) and last.text.startswith("Call "):
            return Reply(self.origin, Stop.END, "", (ToolCall(last.text[5:], "{}", token_hex(4)),), tokens=tokens)
        return Reply(self.origin, Stop.END, "That is all.", (), tokens=tokens)


@tool(effect="write", repeatable=True)
async def pay() -> Later[str]:
    return Later(expires=timedelta(days=30))


@tool(effect="read")
async def look() -> str:
    return RECORD


@tool(effect="read")
async def report(ctx: Context) -> str:
    for step in range(REPORTS):
        ctx.progress(f"Step {step}")
    await asyncio.sleep(0)
    return RECORD


@tool(effect="read")
async def escalate() -> None:
    raise HandOff("It is odd.")


def desk(url: str) -> Agent:
    tools = [pay, look, report, escalate]
    billing = Agent(Obedient(), name="billing", tools=tools, store="memory://")
    return Agent(Obedient(), name="triage", tools=tools, transfers=[billing], store=url, budget=AMPLE, clock=Clock())


def expect(kind: type, outcome):
    if not isinstance(outcome, kind):
        raise RuntimeError(f"A wrong outcome: {outcome!r:.600}")
    return outcome


async def timed(prepare, rounds: int) -> str:
    """Medians of CPU and wall time, in ms. `prepare` is not timed, and gives the work."""
    figures = []
    for _ in range(rounds + 1):
        work = await prepare()
        cpu, wall = time.process_time(), time.perf_counter()
        await work()
        figures.append((1000 * (time.process_time() - cpu), 1000 * (time.perf_counter() - wall)))
    return " / ".join(number(median(column)) for column in zip(*figures[1:], strict=True))


def row(*cells) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def head(*cells) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


# A full store


async def upkeep(agent: Agent, sizes: Sizes) -> list[str]:
    async def sweep():
        assert await agent.sweep() == []

    async def page():
        assert len(await agent.inbox(limit=sizes.page + 1)) == sizes.page  # one more, so that it looks to the end

    return [await timed(partial(asyncio.sleep, 0, work), sizes.rounds) for work in (sweep, page)]


async def fill(agent: Agent, sizes: Sizes) -> str:
    """Gives the memory that each run has left behind, once the cache of folds is full."""

    async def begin(indexes) -> None:
        for index in indexes:
            expect(Waiting, await agent.run("Call pay", conversation=f"w{index}"))
            if index % 10 == 0:
                await agent.wake(f"w{index}", "Chase the bank.", at=datetime.now(UTC) + timedelta(days=1))

    def copy(execute) -> None:
        numbers = " UNION ALL ".join(f"SELECT '/{each}' AS n" for each in range(1, sizes.copies))
        each = f"CROSS JOIN ({numbers}) AS copies WHERE since IS NULL"  # but for those in the inbox
        real = f"agentloop_commits JOIN agentloop_conversations USING (journal) {each}"
        execute(f"INSERT INTO agentloop_commits SELECT journal || n, position, format, entries FROM {real}", ())
        real = f"agentloop_conversations {each}"
        kept = "length, token, lease_until, cancel, since, working, due, updated, in_ledger, mail"
        execute(f"INSERT INTO agentloop_conversations SELECT agent, id || n, journal || n, {kept} FROM {real}", ())

    warm = sizes.real // 4
    await begin(range(warm))
    before = resident_mb(), sys.getallocatedblocks()
    await begin(range(warm, sizes.real))
    after, count = (resident_mb(), sys.getallocatedblocks()), sizes.real - warm
    agent.setup.store.transact(copy)
    return (
        f"{1e6 * (after[0] - before[0]) / count:.0f} bytes, and {(after[1] - before[1]) / count:.2f} of Python's blocks"
    )


async def plans(agent: Agent, explain: str) -> list[str]:
    """Of the query with which a sweep finds its conversations, and the inbox does."""
    store, sent, found = agent.setup.store, [], []
    transact = store.transact

    def tapped(work, **options):
        return transact(lambda execute: work(lambda *query: sent.append(query) or execute(*query)), **options)

    store.transact = tapped
    for verb in (agent.sweep, agent.inbox):
        sent.clear()
        await verb()
        sent[:] = [query for query in sent if "agentloop_conversations" in query[0]]
        steps = transact(lambda execute: execute(f"{explain} {sent[0][0]}", sent[0][1]), writes=False)
        found.append("; ".join(step[-1].strip(" ->") for step in steps if ":" not in step[-1]))
    del store.transact
    return found


async def crowd(agent: Agent, sizes: Sizes, is_sqlite: bool) -> None:
    total = sizes.real * sizes.copies
    for index in range(sizes.page):
        expect(HandedOff, await agent.run("Call escalate", conversation=f"h{index}"))
    empty, memory = await upkeep(agent, sizes), await fill(agent, sizes)
    if not is_sqlite:  # as autovacuum soon would
        agent.setup.store.transact(lambda execute: execute("ANALYZE agentloop_conversations, agentloop_commits", ()))
    full = await upkeep(agent, sizes)
    found = await plans(agent, "EXPLAIN QUERY PLAN" if is_sqlite else "EXPLAIN (COSTS OFF)")
    head("CPU / wall, ms", "no run waits", f"{total:,} wait, with {total // 10:,} timed events", "plan")
    for cells in zip(("An idle `sweep`", f"A page of {sizes.page} in `inbox`"), empty, full, found, strict=True):
        row(*cells)
    print(f"\nMemory held for each waiting run: {memory}.")


async def all_come_due(agent: Agent, sizes: Sizes) -> None:
    agent.setup.clock.skip(days=2)
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    count = len(await agent.sweep())
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert count == sizes.real * sizes.copies // 10
    print(
        f"\nOne `sweep` that delivers all {count:,} events to their waiting runs: {cpu:.1f} s of CPU, in {wall:.1f} s."
    )


# The verbs. Each function sets a conversation up, and gives the work.


async def completing(agent: Agent, conversation: str):
    (wait,) = expect(Waiting, await agent.run("Call pay", conversation=conversation)).waits
    return partial(agent.complete, conversation, wait.call, result="T-1", source="bank")


async def waking(agent: Agent, conversation: str):
    return partial(agent.wake, conversation, "It was delivered.")


async def transferring(agent: Agent, conversation: str):
    other = "triage" if (await agent.status(conversation)).agent == "billing" else "billing"
    return partial(agent.run, f"Call transfer_to_{other}", conversation=conversation)


async def calling(name: str, agent: Agent, conversation: str):
    return partial(agent.run, f"Call {name}", conversation=conversation)


VERBS = {
    "A message with one read, to compare": partial(calling, "look"),
    "`complete`": completing,
    "`wake`": waking,
    "A message with a transfer": transferring,
    f"A message with one read that calls `ctx.progress` {REPORTS} times": partial(calling, "report"),
}


async def verbs(agent: Agent, sizes: Sizes) -> None:
    async def begun(length: int) -> str:
        conversation = token_hex(8)
        for _ in range(length):
            expect(Done, await agent.run("Call look", conversation=conversation))
        return conversation

    async def prepare(verb, conversation: str | None, is_cached: bool):
        conversation = conversation or await begun(1)
        work = await verb(agent, conversation)
        if not is_cached:  # as in a process that has not served this conversation lately
            reader.take(agent.setup, Key(agent.name, conversation))

        async def checked() -> None:
            outcome = expect(Done, await work())
            assert all(call.status == "ok" for call in outcome.calls)

        return checked

    long = await begun(sizes.long)
    head("CPU / wall, ms, to the answer", "1 earlier message", "not cached", f"{sizes.long:,} or more", "not cached")
    for title, verb in VERBS.items():
        cases = ((conversation, is_cached) for conversation in (None, long) for is_cached in (True, False))
        row(title, *[await timed(partial(prepare, verb, *case), sizes.rounds) for case in cases])


@contextmanager
def database(kind: str):
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/runs.db"
    else:
        from tests.support.postgres import Postgres

        with Postgres() as server:
            yield server.url


async def measure(kind: str, url: str, sizes: Sizes) -> None:
    print(f"\n## {kind}")
    agent = desk(url)
    await crowd(agent, sizes, kind == "sqlite")
    await verbs(agent, sizes)
    await all_come_due(agent, sizes)
    await agent.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiting", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--tiny", action="store_true", help="only prove that everything runs")
    options = parser.parse_args()
    for kind in options.stores:
        with database(kind) as url:
            asyncio.run(measure(kind, url, TINY if options.tiny else FULL))


if __name__ == "__main__":
    main()
