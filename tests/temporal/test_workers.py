import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from agentloop import (
    Agent,
    Budget,
    ConfigError,
    ConversationBusy,
    ConversationNotFound,
    Done,
    InvalidInput,
    Policy,
    StoreError,
    tool,
)
from agentloop.temporal import Temporal
from agentloop.testing import ScriptedModel, call, hang, reply
from tests.loop.kit import ledger, look
from tests.support.postgres import free_port
from tests.support.processes import until
from tests.temporal import fleet
from tests.temporal.kit import exists, workflows, working

FULL_SIZE = bool(os.environ.get("CI"))


async def test_the_verbs_stay_the_same_and_only_ids_travel(agents):
    pay, paid = ledger(approval=True)
    steps = [call("look", item="hunter2"), call("pay", amount=5), "Paid hunter2."]
    front, back = agents(*steps, tools=[look, pay], budget=Budget(steps=2), load_deps=lambda owner: owner)
    async with working(back):
        events = [event async for event in front.stream("hunter2", conversation="c", owner="hunter2")]
        [approval] = events[-1].outcome.approvals
        twice = await asyncio.gather(*(front.approve("c", approval.id, by="sam") for _ in range(2)))
        events += [event async for event in front.stream_resume("c", grant=Budget(steps=1), by="sam")]
        handle = await workflows(front)
        await handle.result()  # it ends once the conversation is idle
        history = await handle.fetch_history()

    assert twice[0] == twice[1] and (twice[0].reason, paid) == ("steps", [5])
    assert [event.call.name for event in events if event.type == "result"] == ["look"]
    assert [event.text for event in events if event.type == "text_delta"] == [events[-1].outcome.output] == [steps[-1]]
    assert b"hunter2" not in b"".join(event.SerializeToString() for event in history.events)


async def test_messages_wait_their_turn_while_a_run_is_queued(agents):
    front, back = agents("One.", "Two.")
    first = asyncio.create_task(front.run("a", conversation="c"))
    await until(lambda: exists(front))
    second = asyncio.create_task(front.run("b", conversation="c"))
    assert await front.inbox() == [] and not (await front.status("c")).abandoned
    async with working(back):
        assert [(await each).output for each in (first, second)] == ["One.", "Two."]


@pytest.mark.slow
async def test_a_timer_expires_an_approval_with_no_sweep(agents):
    pay, paid = ledger(approval=True)
    front, back = agents(call("pay", amount=5), tools=[pay], policy=Policy(approval_hours=1 / 3600))
    async with working(back):
        await front.run("Pay", conversation="c")
        await (await workflows(front)).result()

    assert ((await front.status("c")).reason, paid) == ("approval_expired", [])


async def test_a_run_outlives_its_caller_and_can_be_cancelled(agents):
    front, back = agents(hang())
    async with working(back):
        caller = asyncio.create_task(front.run("Hi", conversation="c"))
        await until(lambda: back.setup.routes[0].model.requests)
        caller.cancel()
        await asyncio.wait([caller])
        assert not (await front.status("c")).abandoned
        assert (await front.cancel("c")).reason == "cancelled"


@pytest.mark.slow
async def test_a_worker_that_stops_finishes_its_write_and_another_carries_on(agents):
    started, paid = asyncio.Event(), []

    @tool(effect="write")
    async def pay(amount: int) -> None:
        started.set()
        await asyncio.sleep(0.2)
        paid.append(amount)

    front, back = agents([call("pay", amount=1), call("pay", amount=2)], reply("Paid."), tools=[pay])
    async with working(back):
        running = asyncio.create_task(front.run("Pay", conversation="c"))
        await started.wait()
    assert paid == [1]
    async with working(back):
        assert ((await running).output, paid) == ("Paid.", [1, 2])


@pytest.mark.slow
async def test_with_no_worker_the_caller_is_told_and_the_message_is_kept(agents):
    front, back = agents("Late.")
    with pytest.raises(ConversationBusy, match="It is stored"):
        await front.run("Hi", conversation="c", budget=Budget(seconds=1.5))
    async with working(back):
        assert (await front.resume("c")).output == "Late."


async def test_mistakes_and_a_server_that_is_down_record_nothing(agents):
    with pytest.raises(ConfigError, match="share"):
        agents(store="memory://")
    for front, options, error in [
        (agents()[0], {"deps": object()}, InvalidInput),
        (agents(workers=Temporal(f"127.0.0.1:{free_port()}"))[0], {}, StoreError),
    ]:
        with pytest.raises(error):
            await front.run("Hi", conversation="c", **options)
        assert not await exists(front)


@pytest.mark.slow
async def test_three_workers_finish_everything_while_one_is_killed_and_one_frozen(temporal, postgres):
    url, count = postgres.fresh_url(), 300 if FULL_SIZE else 30
    postgres.execute("CREATE TABLE effects (conversation TEXT, amount INTEGER, worker INTEGER)", url)
    environment = {
        **os.environ,
        "FLEET_STORE": url,
        "FLEET_TEMPORAL": temporal,
        "FLEET_LEASE": "15" if FULL_SIZE else "3",
    }
    command = [
        sys.executable,
        "-m",
        "agentloop.cli",
        "worker",
        f"{fleet.__file__}:agent",
        "--concurrency",
        str(count // 6),
    ]
    front = fleet.build(url, temporal)

    def effects():
        return postgres.execute("SELECT conversation, amount, worker FROM effects", url)

    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE)) for _ in "abc"
        ]
        for worker in workers:
            stack.callback(worker.kill)
            assert b"Working for fleet" in worker.stderr.readline()
        runs = asyncio.gather(*(front.run("Pay", conversation=str(number)) for number in range(count)))
        # Each is hit just as one of its writes has taken effect.
        for worker, blow in zip(workers, [signal.SIGKILL, signal.SIGSTOP], strict=False):
            seen = set(effects())
            await until(lambda seen=seen, worker=worker: any(row[2] == worker.pid for row in set(effects()) - seen))
            worker.send_signal(blow)
        outcomes = await asyncio.wait_for(runs, 180)
        workers[1].send_signal(signal.SIGCONT)
        for worker in workers[1:]:
            worker.terminate()
        assert [await asyncio.to_thread(worker.wait, 60) for worker in workers[1:]] == [0, 0]

    made = Counter(row[:2] for row in effects())
    assert set(made.values()) == {1}
    for outcome in [await front.status(each.conversation) for each in outcomes]:
        assert isinstance(outcome, Done) or outcome.reason == "unknown_write"
        writes = {each.arguments["amount"]: each.status for each in outcome.calls if each.name == "pay"}
        for amount in (1, 2):
            assert writes.get(amount) in (
                ("ok", "unknown") if made[outcome.conversation, amount] else (None, "unknown", "skipped")
            )
    done = sum(isinstance(outcome, Done) for outcome in outcomes)
    print(f"{done} done, {count - done} handed off")
    pickups = [sum(entry.kind == "resumed" for entry in await front.history(str(number))) for number in range(count)]
    assert done > count // 2 and sum(times > 1 for times in pickups) >= 2, "runs were taken over"
    await front.aclose()


async def test_no_write_starts_after_cancel_has_returned(agents):
    pay, paid = ledger(repeatable=True)
    front, _ = agents(tools=[pay])
    script = ScriptedModel(lambda seen: reply(calls=[call("pay", amount=len(seen.results))], delay=0.01))
    back = Agent(script, name=front.name, tools=[pay], store=front.setup.store, workers=front.setup.workers)
    async with working(back):
        for pause in (0, 0.01, 0.03, 0.1):
            running = asyncio.create_task(front.run("Pay", conversation=f"c{pause}", budget=Budget(steps=1000)))
            await asyncio.sleep(pause)
            while isinstance(
                (await asyncio.gather(front.cancel(f"c{pause}"), return_exceptions=True))[0], ConversationNotFound
            ):
                await asyncio.sleep(0)
            count = len(paid)
            assert (await running).reason == "cancelled"
            assert len(paid) == count
