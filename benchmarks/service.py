"""A whole service: HTTP, PostgreSQL, streaming, an allowance and a model that takes 2 s. It prints Markdown.

Conversations arrive at random, whether or not earlier ones have ended. Each is one message, for which the model calls
a write and then streams its answer. Added latency is the time until the stream ends, less the model's 4 s. The load,
the model and the database run on the same cores as the service.
"""

import argparse
import asyncio
import gc
import math
import random
import re
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import product
from secrets import token_hex

from benchmarks import server
from benchmarks.database import Database, cpu_seconds
from benchmarks.environments import variables
from benchmarks.run import start
from benchmarks.wires import WIRES
from benchmarks.workloads import INSTRUCTIONS, MODELS, TOOLS, book_repair, words

ALLOWANCES = {"owner": "one for each owner", "agent": "one that all share"}
DELTAS = 20  # in the second half of the model's time
PARTS = "service", "database", "model", "load"


def calling(key: str) -> list[str]:
    wire = WIRES["messages"]
    first, *_, last = wire.stream(key, [], 800)
    block = f'{{"type":"tool_use","id":"toolu_{key}","name":"book_repair","input":{{}}}}'
    delta = f'{{"type":"input_json_delta","partial_json":"{{\\"key\\":\\"{key}\\",\\"limit\\":10}}"}}'
    events = {
        "content_block_start": f'"index":0,"content_block":{block}',
        "content_block_delta": f'"index":0,"delta":{delta}',
        "content_block_stop": '"index":0',
        "message_delta": '"delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"output_tokens":30}',
    }
    return [first, *(f'event: {kind}\ndata: {{"type":"{kind}",{rest}}}\n\n' for kind, rest in events.items()), last]


async def model(seconds: float) -> None:
    answer = server.chunked(list(WIRES["messages"].stream("answer", words(DELTAS), 900)), burst=False)
    pieces = [b"".join(answer[:4]), *answer[4 : DELTAS + 2], b"".join(answer[DELTAS + 2 :])]

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                end = time.monotonic() + seconds
                writes = pieces if b"tool_result" in body else server.chunked(calling(token_hex(8)), burst=True)
                for left, data in zip(reversed(range(len(writes))), writes, strict=True):
                    await asyncio.sleep(end - left * seconds / 2 / DELTAS - time.monotonic())
                    writer.write(data)
        writer.close()

    listener = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def service(store: str, per: str) -> None:
    import uvicorn

    from agentloop import Agent, Allowance, Policy, tool
    from agentloop.service import Principal, create_app

    agent = Agent(
        f"anthropic:{MODELS['messages']}",
        instructions=INSTRUCTIONS,
        tools=[*(tool(each, effect="read") for each in TOOLS), tool(book_repair, effect="write")],
        policy=Policy(allowances=[Allowance("cost", 1_000_000, per=per, period="day")]),
        store=store,
    )

    async def authenticate(request):
        return Principal(request.headers["x-owner"])

    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    web = uvicorn.Server(uvicorn.Config(create_app(agent, authenticate=authenticate), log_level="warning"))
    serving = asyncio.create_task(web.serve([listener]))
    async with agent.stream("Warm up") as events:
        async for _ in events:
            pass
    gc.freeze()  # as the manual advises
    print(listener.getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    web.should_exit = True
    await serving


async def converse(port: int) -> bool:
    """Each is a new owner's, which is the dearest case for an allowance of their own."""
    name, body = token_hex(8), '{"text": "Please book a repair for my kettle."}'
    head = f"POST /conversations/{name}/messages HTTP/1.1\r\nhost: 127.0.0.1\r\nx-owner: {name}\r\n"
    head += f"idempotency-key: {name}\r\naccept: text/event-stream\r\ncontent-type: application/json\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{head}connection: close\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        answer = await reader.read()
    finally:
        writer.close()
    return b"text_delta" in answer and b'"state":"done"' in answer and "".join(words(DELTAS)).encode() in answer


async def load(ports: list[int], rate: float, options: argparse.Namespace) -> list[float]:
    """Each one's added seconds, from when it was due. Arrivals stop as soon as the p99 can't be met."""
    count, added, due, chance = math.ceil(rate * options.seconds), [], time.monotonic(), random.Random(0)

    async def one(port: int, due: float) -> None:
        is_right = False
        with suppress(OSError):  # which includes a timeout
            is_right = await asyncio.wait_for(converse(port), 2 * options.model + 20)
        added.append(time.monotonic() - due - 2 * options.model if is_right else math.inf)

    async with asyncio.TaskGroup() as tasks:
        for number in range(count):
            if number % 20 == 0 and sum(each > options.p99 for each in added) > count / 100:
                break
            due += chance.expovariate(rate)
            await asyncio.sleep(due - time.monotonic())
            tasks.create_task(one(ports[number % len(ports)], due))
    return sorted(added)


def search(processes: int, per: str, database: Database, options: argparse.Namespace) -> Iterator[str]:
    """A row for each try. It halves the range between the best rate that passed and the least that failed."""
    with ExitStack() as stack:
        vendor = stack.enter_context(start(sys.executable, "service", "model", str(options.model), env={}))
        url, store = vendor.stdout.readline().strip(), database.fresh_url()
        workers = [
            stack.enter_context(start(sys.executable, "service", "service", store, per, env=variables(url)))
            for _ in range(processes)
        ]
        ports = [int(worker.stdout.readline()) for worker in workers]

        def used() -> list[float]:
            others = [cpu_seconds(each.pid) for each in (database.process, vendor)]
            return [sum(cpu_seconds(worker.pid) for worker in workers), *others, time.process_time()]

        low, high = options.rates
        for _ in range(options.tries):
            rate, before = math.sqrt(low * high), used()
            added = asyncio.run(load(ports, rate, options))
            costs = [1000 * (now - then) / len(added) for now, then in zip(used(), before, strict=True)]
            p50, p99 = (added[math.ceil(share * len(added)) - 1] for share in (0.5, 0.99))
            low, high = (rate, high) if p99 <= options.p99 else (low, rate)
            figures = [f"{each:,.0f}" for each in (rate, rate * 2 * options.model, 1000 * p50, 1000 * p99)]
            cells = [processes, ALLOWANCES[per], *figures, added.count(math.inf), *(f"{each:.1f}" for each in costs)]
            yield f"| {' | '.join(map(str, cells))} | {'met' if p99 <= options.p99 else 'missed'} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    add = parser.add_argument
    add("--processes", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    add("--per", nargs="+", choices=ALLOWANCES, default=list(ALLOWANCES), help="whom the allowance is for")
    add("--p99", type=float, default=0.25, help="the most added seconds")
    add("--rates", nargs=2, type=float, default=[20, 160], help="the range to search, in conversations a second")
    add("--tries", type=int, default=3)
    add("--seconds", type=float, default=10, help="of arrivals, at each rate")
    add("--model", type=float, default=2, help="seconds for each reply")
    options = parser.parse_args()
    head = ["processes", "allowance", "a second", "open at once", "p50 added, ms", "p99 added, ms", "failed"]
    head += [*(f"{part}, CPU ms each" for part in PARTS), f"p99 of {1000 * options.p99:g} ms"]
    print(f"| {' | '.join(head)} |\n{'| --- ' * len(head)}|")
    with Database() as database:
        for per, processes in product(options.per, options.processes):
            for row in search(processes, per, database, options):
                print(row, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model", seconds]:
            asyncio.run(model(float(seconds)))
        case ["service", store, per]:
            asyncio.run(service(store, per))
        case _:
            main()
