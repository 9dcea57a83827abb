"""A `load_deps` that yields, and what a caller lends to a write."""

import asyncio
import contextlib
import sqlite3
import threading
from collections.abc import Iterable

import pytest
from pydantic import BaseModel, computed_field, field_serializer

from agentloop import Agent, Context, Hook, ToolError, tool
from agentloop.testing import ScriptedModel, call
from tests.support.processes import until
from tests.writes.bank import Bank, Gate, begin, pay, statuses


def sessions(log, style, fail=None, swallow=False):
    def load(owner):
        if fail == "entry" and log.count("open") == 0:
            raise ToolError("No connection.")
        log.append("open")
        try:
            yield object()
        except Exception as error:
            log.append(f"rollback {type(error).__name__}")
            if not swallow:
                raise
        else:
            if fail == "exit":
                raise ToolError("The commit was lost.")
            log.append("commit")

    async def load_async(owner):
        with contextlib.contextmanager(load)(owner) as session:
            yield session

    return {
        "sync": load,
        "async": load_async,
        "lambda": lambda owner: load(owner),
        "decorated": contextlib.contextmanager(load),
        "async decorated": contextlib.asynccontextmanager(load_async),
    }[style]


styles = pytest.mark.parametrize("style", ["sync", "async", "lambda", "decorated", "async decorated"])


@styles
async def test_each_call_and_callback_has_a_session_of_its_own_which_ends_before_its_result(style):
    log, seen = [], []

    class Watch(Hook):
        async def on_result(self, ctx, call):
            seen.append(ctx.deps)

    @tool(effect="write", check=lambda ctx: seen.append(ctx.deps))
    async def pay(ctx: Context) -> None:
        seen.append(ctx.deps)
        log.append("pay")

    model = ScriptedModel([call("pay"), "Paid."])
    agent = Agent(model, tools=[pay], hooks=[Watch()], load_deps=sessions(log, style), store="memory://")
    assert statuses(await agent.run("Pay")) == ["ok"]
    assert log == ["open", "commit", "open", "pay", "commit", "open", "commit"]
    assert len(set(seen)) == 3


@styles
@pytest.mark.parametrize(
    ("trouble", "fail", "status"),
    [
        (ToolError("No."), None, "error"),
        (OSError(), None, "unknown"),
        (None, "exit", "unknown"),
        (None, "entry", "error"),
    ],
)
async def test_the_tools_error_is_thrown_in_and_a_failed_commit_is_unknown(style, trouble, fail, status):
    log, bank = [], Bank(pay(), "Over.", troubles=[trouble])
    agent = bank.agent({"load_deps": sessions(log, style, fail, swallow=True)}, clean_errors=[ToolError])
    assert statuses(await agent.run("Pay")) == [status]
    assert log[1:] == ([f"rollback {type(trouble).__name__}"] if trouble else [])
    assert len(bank.keys) == (fail != "entry")


async def test_a_sync_tool_uses_its_connection_in_the_thread_that_opened_it(tmp_path):
    def connect(owner):
        with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
            yield connection

    @tool(effect="read")
    def count(ctx: Context) -> list:
        together.wait()
        return ctx.deps.execute("SELECT 1")

    together = threading.Barrier(3, timeout=30)
    helper = Agent(ScriptedModel([[call("count")] * 3, "Three."]), name="helper", tools=[count], store="memory://")
    model = ScriptedModel([call("helper", task="Count"), [call("count")] * 3, "Six."])
    outcome = await Agent(model, tools=[count, helper.as_tool("Counts.")], load_deps=connect, store="memory://").run(
        "Go"
    )
    assert [each.result["data"] for each in outcome.calls] == ["Three.", *[[[1]]] * 3]


async def test_an_async_session_stays_open_for_as_long_as_its_sync_write_runs():
    log, gate = [], Gate()
    agent = Bank(pay(), troubles=[gate]).agent({"load_deps": sessions(log, "async")}, timeout=0.05)
    assert ((await agent.run("Pay", conversation="c")).reason, log) == ("unknown_write", ["open"])
    gate.open()
    await agent.aclose()
    assert (statuses(await agent.status("c")), log) == (["ok"], ["open", "commit"])


async def test_a_cancelled_verb_raises_only_once_its_write_has_ended():
    gate = Gate()
    bank = Bank(pay(), troubles=[gate])
    running = begin(bank.agent())
    await gate.reached()
    running.cancel()
    assert not (await asyncio.wait([running], timeout=0.1))[0]
    gate.open()
    await asyncio.wait([running])
    assert running.cancelled() and statuses(await bank.agent().status("c")) == ["ok"]


def flush(*_):
    raise OSError("The flush has failed.")


class Row:
    total = property(flush)
    __str__ = flush


class Receipt(BaseModel):
    total: int


class Computed(BaseModel):
    @computed_field
    def total(self) -> int:
        flush()


class Serialized(Receipt):
    @field_serializer("total")
    def read(self, _):
        flush()


class Streamed(BaseModel):
    rows: Iterable[int]


def circle():
    rows = []
    rows.append(rows)
    return rows


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize(
    ("declared", "make", "status"),
    [
        (Receipt, Row, "unknown"),
        (list, lambda: [object(), Row()], "unknown"),
        (dict, lambda: {"rows": map(flush, [1])}, "unknown"),
        (list, lambda: [map(flush, [1])], "unknown"),
        (Computed, Computed, "unknown"),
        (Serialized, lambda: Serialized(total=1), "unknown"),
        (Streamed, lambda: Streamed(rows=map(flush, [1])), "unknown"),
        (list, lambda: [object()], "ok"),
        (list, circle, "ok"),
        (dict, lambda: {frozenset(): 1}, "ok"),
        (Receipt, dict, "ok"),
    ],
)
async def test_an_error_in_reading_a_result_is_thrown_in_and_makes_the_write_unknown(style, declared, make, status):
    log = []

    @tool(effect="write", clean_errors=[OSError, ValueError])
    def pay() -> declared:
        return make()

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay], load_deps=sessions(log, style), store="memory://")
    assert statuses(await agent.run("Pay")) == [status]
    assert log[1].startswith("commit" if status == "ok" else "rollback")


async def test_a_read_whose_result_raises_is_rolled_back_and_says_why():
    log = []

    @tool(effect="read")
    def find() -> list:
        return [Row()]

    model = ScriptedModel([call("find"), "No."])
    outcome = await Agent(model, tools=[find], load_deps=sessions(log, "sync"), store="memory://").run("Find")
    assert log == ["open", "rollback OSError"] and "could not be read" in outcome.calls[0].result["error"]


@styles
@pytest.mark.parametrize("kind", ["sync", "async", "sync around async"])
async def test_the_lazy_parts_of_a_result_are_read_before_the_commit(style, kind):
    log = []

    def pay_lazily():
        return {"paid": map(log.append, ["pay"]), "deeper": [map(log.append, ["tip"])]}

    async def pay_async():
        return pay_lazily()

    function = {"sync": pay_lazily, "async": pay_async, "sync around async": lambda: pay_async()}[kind]
    tools, model = [tool(function, effect="write", name="pay")], ScriptedModel([call("pay"), "Paid."])
    agent = Agent(model, tools=tools, load_deps=sessions(log, style), store="memory://")
    assert statuses(await agent.run("Pay")) == ["ok"]
    assert log == ["open", "pay", "tip", "commit"]


async def test_a_sync_session_keeps_its_thread_to_itself_while_an_async_tool_runs():
    local, committed, arrived = threading.local(), [], asyncio.Barrier(6)

    def load(owner):
        local.session = getattr(local, "session", [])  # as SQLAlchemy's scoped_session does
        yield local.session
        committed.append(vars(local).pop("session", None))

    @tool(effect="write")
    async def pay(ctx: Context) -> None:
        ctx.deps.append(ctx.owner)
        await arrived.wait()

    model = ScriptedModel(lambda request: "Paid." if request.results else call("pay"))
    agent, runs = Agent(model, tools=[pay], load_deps=load, store="memory://"), []
    for owner in "abcdef":
        runs.append(asyncio.create_task(agent.run("Pay", owner=owner)))
        await until(lambda: arrived.n_waiting == len(runs) % 6)
    await asyncio.gather(*runs)
    assert sorted(committed) == [[owner] for owner in "abcdef"]


@styles
async def test_an_async_write_that_times_out_is_cancelled_and_rolled_back(style):
    log = []

    @tool(effect="write", timeout=0.05)
    async def pay() -> None:
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel([call("pay")]), tools=[pay], load_deps=sessions(log, style), store="memory://")
    assert statuses(await agent.run("Pay")) == ["unknown"]
    await until(lambda: log[-1] != "open")
    assert log in (["open", "rollback CutShort"], ["open", "rollback NotStarted"])


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_an_async_tool_runs_in_the_task_that_entered_its_deps(is_wrapped):
    tasks = []

    async def load(owner):
        yield tasks.append(asyncio.current_task())

    async def pay():
        tasks.append(asyncio.current_task())

    write = tool((lambda: pay()) if is_wrapped else pay, effect="write", name="pay")
    await Agent(ScriptedModel([call("pay"), "Paid."]), tools=[write], load_deps=load, store="memory://").run("Pay")
    assert tasks[0] is tasks[1]


@styles
@pytest.mark.parametrize(("where", "status"), [("function", "unknown"), ("check", "error")])
async def test_an_exception_that_is_false_is_still_a_failure(style, where, status):
    class Faults(Exception):
        def __len__(self):
            return 0

    def fail():
        raise Faults

    log, parts = [], {"function": lambda: None} | {where: fail}
    write = tool(parts.pop("function"), effect="write", name="pay", **parts)
    model = ScriptedModel([call("pay"), "Sorry."])
    outcome = await Agent(model, tools=[write], load_deps=sessions(log, style), store="memory://").run("Pay")
    assert statuses(outcome) == [status] and "commit" not in log
