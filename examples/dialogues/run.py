"""Score a model on dialogues with the three sample desks. Each trial has a new database, and is judged by it.

    python -m examples.dialogues.run --url http://127.0.0.1:8090/v1 --model smollm3 --save scores

The dialogues are invented and model-labelled. Wording may be tuned on those named tune/, and never on held/.
"""

import argparse
import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from agentloop import Agent, Budget, Model, OpenAIChatModel
from agentloop.evals import Case, Report, World, evaluate, read_cases
from tools import meeting_rooms, order_desk, repair_desk

NOW = datetime(2027, 3, 1, 9)
SECONDS = 1800  # for one message. The desks' own limits suit a hosted model
# Holds are placed beforehand, as random ids would give the model another prompt in each trial.
HOLDS = ", ".join(
    f"('hold_{zlib.crc32(f'{day} {time}'.encode()):08x}', '2027-03-0{day} {time}', 'demo', {NOW.timestamp() + 1})"
    for day, time in product("2345", repair_desk.VISIT_TIMES)
)


class Desk(NamedTuple):
    build: Callable[..., Agent[Any, str]]
    setup: str  # SQL, which a case's `seed` follows
    state: str  # the query whose rows are a case's `state`


DESKS = {
    "repair_desk": Desk(
        partial(repair_desk.build, clock=lambda: NOW),
        f"""{repair_desk.SCHEMA} INSERT INTO holds VALUES {HOLDS};
        UPDATE products SET warranty_until = iif(name = 'dishwasher', '2026-10-01', '2028-05-01')""",
        "SELECT slot, serial FROM tickets ORDER BY number",
    ),
    "order_desk": Desk(order_desk.build, order_desk.SCHEMA, "SELECT order_id, cents FROM refunds ORDER BY number"),
    "meeting_rooms": Desk(
        partial(meeting_rooms.build, now=lambda: NOW),
        meeting_rooms.SCHEMA,
        "SELECT owner, room, start, end FROM bookings WHERE NOT cancelled ORDER BY id",
    ),
}


async def score(name: str, model: Model, only: str = "", **options: Any) -> Report:
    """Of one desk, on the dialogues whose ids begin with `only`."""
    desk = DESKS[name]

    def world(case: Case) -> Iterator[World]:
        with TemporaryDirectory() as folder:
            database = Path(folder) / "desk.db"
            with closing(sqlite3.connect(database)) as db:
                db.executescript(f"{desk.setup}; {case.seed or ''}")

            def state() -> list[Any]:
                with closing(sqlite3.connect(database)) as db:
                    return db.execute(desk.state).fetchall()

            fresh = desk.build(model, store="memory://", database=database)
            policy = fresh.setup.policy
            patient = policy.model_copy(update={"budget": replace(policy.budget or Budget(), seconds=SECONDS)})
            yield World(agent=fresh.derive(policy=patient), state=state)

    agent = desk.build(model, store="memory://")
    cases = [case for case in read_cases(Path(__file__).with_name(f"{name}.jsonl"), agent) if case.id.startswith(only)]
    return await evaluate(agent, cases, world=world, concurrency=1, **options)  # in order, for the prompt cache


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", required=True, help="of a server that speaks Chat Completions")
    parser.add_argument("--model", required=True)
    parser.add_argument("--desk", choices=list(DESKS), action="append")
    parser.add_argument("--only", default="", help="how the ids begin, such as held/")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the reports, which have the transcripts")
    args = parser.parse_args()
    # A small model can repeat itself for minutes, so a cut reply gets no larger cap.
    settings: dict[str, Any] = {"max_tokens": 300, "output_limit": 300, "fields": {"temperature": args.temperature}}
    model = OpenAIChatModel(args.model, api_key="none", base_url=args.url, **settings)

    def show(name: str, result: Any) -> None:
        print("passed" if result.passed else "missed", name, result.id, flush=True)

    for name in args.desk or DESKS:
        report = await score(name, model, args.only, repeat=args.repeat, on_result=partial(show, name))
        print(f"{name}: {report.summary.passed.count} of {report.summary.passed.of}", flush=True)
        if args.save:
            args.save.mkdir(parents=True, exist_ok=True)
            (args.save / f"{name}.json").write_bytes(report.to_json())
    await model.aclose()


if __name__ == "__main__":
    asyncio.run(main())
