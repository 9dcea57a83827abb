"""What the ledger's queries take on a full store, and what the ledger adds to each step. It prints Markdown.

The model is in this process and takes no time. PostgreSQL is a server of its own on this machine, with no fsync.
A query's time includes the server's, and a step's CPU does not.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from secrets import token_hex
from statistics import median
from typing import NamedTuple

from agentloop import Agent, Done, NeedsApproval, Price, Status, tool
from agentloop.core.turns import Reply, Stop, Tokens, ToolCall
from agentloop.testing import ScriptedModel, call
from benchmarks.report import number
from benchmarks.waiting import database, expect, head, row
from benchmarks.wide.kit import AMPLE
from benchmarks.workloads import RECORD

MONTH = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 2, 1, tzinfo=UTC)
REQUESTS, WRITES, STEPS = 7, 3, 5  # in a conversation of the full store; in a timed run
PAGE = 50  # of the console
THINGS = "lamp", "kettle", "blue raincoat", "desk chair", "pair of boots", "headset", "garden hose"
FAULTS = "arrived broken", "never came", "is the wrong size", "was charged twice", "stopped working after a week"


class Sizes(NamedTuple):
    conversations: int
    tries: int  # of each query
    runs: int  # in a round
    rounds: int


FULL, TINY = Sizes(100_000, 7, 3, 151), Sizes(300, 1, 1, 1)


# A full store


def post(index: int, total: int, chance: random.Random):
    """One conversation's rows. They all fall in one month, and an owner has about ten conversations."""
    from agentloop.core.ledger import Heading, Spend, Tally, Write
    from agentloop.stores.postings import Post

    at, order = MONTH[0].timestamp() + 30 * 86_400 * index / total, f"A-{index:06}"
    fault, model = chance.choice(FAULTS), f"vendor:model-{index % 3}-20300101"
    request = f"Hello, the {chance.choice(THINGS)} from order {order} {fault}. Could you refund it, please?"
    arguments = f'{{"order":"{order}","cents":{chance.randrange(20_000)},"reason":"{fault}"}}'
    changes = [Spend(at + step, model, 2000 + step, 3_000_000 + index) for step in range(REQUESTS)]
    for step in range(WRITES):
        name = "close_account" if index % 1000 == step == 0 else ("refund", "credit", "notify")[step]
        write = Write(f"call_{step}_{token_hex(4)}", at + step, name, arguments, Status.PENDING, token_hex(16), (), 1)
        changes += [write, write._replace(status=Status.OK)]
    state = "waiting" if index % 500 == 0 else "handed_off" if index % 10 == 1 else "done"
    heading = Heading(f"customer-{chance.randrange(total // 10)}", state, request, at + REQUESTS)
    if state == "handed_off":
        heading = heading._replace(since=at, reason="requested", kind="handoff", claimed_by=f"ops-{index % 7}")
    tallies = [Tally("run", at, "run", state)]
    if index % 5 == 1:
        tallies += [Tally("handoff", at, "1", "steps"), Tally("approval_decided", at, "2", "approved", index % 900)]
    conversation = f"c_{token_hex(12)}"
    texts = [conversation, heading.owner, request, *[arguments] * WRITES]
    return Post("desk", conversation, token_hex(12), heading, True, changes, texts, (), tallies)


async def fill(agent: Agent, total: int, is_sqlite: bool) -> int:
    """Gives the bytes that the ledger takes."""
    from agentloop.stores.postings import replace

    chance, ask = random.Random(1), partial(agent.setup.store.ledger, agent.name, writes=True)
    for start in range(0, total, 500):
        await ask(partial(replace, posts=[post(each, total, chance) for each in range(start, min(start + 500, total))]))
    for index in range(PAGE):  # the inbox reads the journals of the items that it gives
        expect(NeedsApproval, await agent.run(f"Refund order A-{index}", conversation=f"real-{index}", owner="ann"))
        await agent.claim(f"real-{index}", by="sam")
    if is_sqlite:
        return await ask(lambda sql: sql("PRAGMA page_count")[0][0] * sql("PRAGMA page_size")[0][0])
    await ask(lambda sql: sql("ANALYZE"))  # as autovacuum soon would
    return await ask(lambda sql: sql("SELECT pg_database_size(current_database())")[0][0])


async def cases(agent: Agent, http) -> dict[str, partial]:
    middle = MONTH[0].replace(day=15)
    conversation = f"{middle.timestamp()}:c"
    write = (await agent.writes(until=middle, limit=1))[0].cursor
    lists, writes, month = agent.conversations, agent.writes, partial(agent.spending, since=MONTH[0], until=MONTH[1])

    async def get(path: str, **query: object) -> object:
        response = (await http.get(path, params=query)).raise_for_status()
        return response.text.splitlines()[1:] if path.endswith(".csv") else response.json().get("items", [1])

    period = {"since": MONTH[0].isoformat(), "until": MONTH[1].isoformat()}
    search = partial(get, "/cases", limit=PAGE, count=True)
    return {
        "`conversations()`": partial(lists),
        "with `after`, halfway": partial(lists, after=conversation),
        "with `owner`": partial(lists, owner="customer-7"),
        "with a rare `state`": partial(lists, state="waiting"),
        "with `since`": partial(lists, since=middle),
        "with common `text`": partial(lists, text="Refund"),
        "with `text` that one in 100 have, none of them recent": partial(lists, text="a-000"),
        "with rare `text`": partial(lists, text="A-000123"),
        "with absent `text`": partial(lists, text="espresso machine"),
        "with absent `text` of two letters": partial(lists, text="eq"),
        "with `text`, `state` and `after`": partial(lists, text="A-000123", state="done", after=conversation),
        "with `text` and `owner`": partial(lists, text="kettle", owner="customer-7"),
        "`writes()`": partial(writes),
        "with `after`, halfway, and `until`": partial(writes, after=write, until=MONTH[1]),
        "with `since` and `until`": partial(writes, since=MONTH[0], until=middle),
        "with a rare `tool`": partial(writes, tool="close_account"),
        "with a common `tool` and `after`": partial(writes, tool="refund", after=write),
        "with `owner` and `tool`": partial(writes, owner="customer-7", tool="refund"),
        "`spending` for the month, by owner": partial(month, group="owner"),
        "by model": partial(month, group="model"),
        "by day": partial(month, group="day"),
        "`GET /inbox`, with its counts": partial(get, "/inbox", limit=PAGE),
        "with `kind`": partial(get, "/inbox", limit=PAGE, kind="approval"),
        "with `claimed_by`": partial(get, "/inbox", limit=PAGE, claimed_by="sam"),
        "with `unread`, and nothing to find": partial(get, "/inbox", limit=PAGE, unread=True),
        "`GET /cases`, with its total": partial(search),
        "closed": partial(search, state="closed"),
        "with `text` that all have": partial(search, text="refund"),
        "with `text` that one in seven have": partial(search, text="kettle"),
        "with an order's number": partial(search, text="A-000123"),
        "with two letters that none has": partial(search, text="eq"),
        "`GET /overview` for the month": partial(get, "/overview", **period),
        "`GET /writes.csv` for one day": partial(get, "/writes.csv", until=MONTH[0].replace(day=2).isoformat()),
    }


async def queries(kind: str, url: str, sizes: Sizes) -> None:
    import httpx2

    from agentloop.service import Principal, create_app
    from benchmarks.database import cpu_seconds

    @tool(effect="write", approval=True)
    async def pay(order: str) -> str:
        return RECORD

    agent = Agent(ScriptedModel(lambda _: call("pay", order="A-1")), tools=[pay], name="desk", store=url)
    app = create_app(agent, authenticate=lambda _: Principal("sam", ["operator"]))
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://desk")
    size = await fill(agent, sizes.conversations, kind == "sqlite")
    rows = sizes.conversations * (REQUESTS + WRITES)
    stored = f"{sizes.conversations:,} conversations and {rows:,} rows, in {size / 1e6:.0f} MB"
    head(stored, "found", "best wall, ms", "least CPU, ms")
    server = None
    if kind == "postgres":
        ((backend,),) = await agent.setup.store.ledger(agent.name, lambda sql: sql("SELECT pg_backend_pid()"))
        server = int(Path(f"/proc/{backend}/stat").read_text().rpartition(")")[2].split()[1])

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), time.process_time() + (cpu_seconds(server) if server else 0)

    async with app.lifespan(), http:
        for title, query in (await cases(agent, http)).items():
            times = []
            for _ in range(sizes.tries):
                began, found = clocks(), await query()
                times.append([after - before for before, after in zip(began, clocks(), strict=True)])
            row(title, f"{len(found):,}", *(number(1000 * min(each)) for each in zip(*times, strict=True)))


# A step. This part also runs on a checkout that has no ledger.


class Stepping(ScriptedModel):
    """It calls the tool that the message names in each step but the last."""

    async def complete(self, request):
        step, tokens = len(request.turns) // 2, Tokens(len(RECORD) * len(request.turns), 10)

        if step == STEPS - 1:
            return Reply(self.origin, Stop.END, "That is all.", (), tokens=tokens)
        asked = ToolCall(request.turns[0].text.split()[0], f'{{"order":"A-{step}"}}', token_hex(4))
        return Reply(self.origin, Stop.END, "", (asked,), tokens=tokens)


@tool(effect="read")
async def look(order: str) -> str:
    return RECORD


@tool(effect="write")
async def refund(order: str) -> str:
    return RECORD


async def serve_rounds(url: str, runs: int) -> None:
    """For each line that names a tool, prints the CPU of a step in ms."""
    agent = Agent(Stepping(price=Price(input=1, output=5)), tools=[look, refund], store=url, budget=AMPLE)
    for line in sys.stdin:
        began = time.process_time()
        for index in range(runs):
            expect(Done, await agent.run(f"{line.strip()} the lamp that arrived broken", owner=f"customer-{index}"))
        print(1000 * (time.process_time() - began) / runs / STEPS, flush=True)
    await agent.aclose()


def steps(kind: str, against: Path, sizes: Sizes) -> None:
    """The two take turns, so that whatever else the machine is doing falls on both."""

    def start(checkout: Path, url: str) -> subprocess.Popen:
        line = [sys.executable, "-B", "-P", __file__, "--serve", url, str(sizes.runs)]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(line, env={**os.environ, "PYTHONPATH": str(checkout)}, **options)

    def one_round(worker: subprocess.Popen, name: str) -> float:
        print(name, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    head(f"Median CPU a stored step, ms, in runs of {STEPS}", "other checkout", "this one", "median ratio")
    here = Path(__file__).parents[1]
    with database(kind) as first, database(kind) as second, start(against, first) as old, start(here, second) as new:
        for title, name in ("Each step reads", "look"), ("Each step writes", "refund"):
            pairs = [(one_round(old, name), one_round(new, name)) for _ in range(sizes.rounds + 1)][1:]
            ratio = median(after / before for before, after in pairs)
            row(title, *(f"{median(column):.3f}" for column in zip(*pairs, strict=True)), f"{ratio:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledger", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="time steps here and there, and no queries")
    parser.add_argument("--tiny", action="store_true", help="only prove that everything runs")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sizes = TINY if options.tiny else FULL
    if options.serve:
        asyncio.run(serve_rounds(options.serve[0], int(options.serve[1])))
        return
    for kind in options.stores:
        print(f"\n## {kind}")
        if options.against:
            steps(kind, options.against.resolve(), sizes)
            continue
        with database(kind) as url:
            asyncio.run(queries(kind, url, sizes))


if __name__ == "__main__":
    main()
