import os
import pwd
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from agentloop import Agent, StoreError, tool
from agentloop.stores import SQLiteStore
from agentloop.testing import ScriptedModel, call
from tests.support.processes import FORK, PATIENCE, Child


def chatty(store=None):
    return Agent(ScriptedModel(lambda request: "Hello."), store=store)


async def test_the_default_store_is_made_on_first_use_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTLOOP_STORE", raising=False)
    agent = chatty()
    assert list(tmp_path.iterdir()) == []
    await agent.run("Hi")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {".agentloop": 0o700, "runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}
    await agent.aclose()


async def test_the_variable_chooses_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTLOOP_STORE", f"sqlite:///{tmp_path}/new/folder/db")
    await (agent := chatty()).run("Hi")
    await agent.aclose()
    assert (tmp_path / "new/folder/db").exists()


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/db", "."])
async def test_what_is_not_a_database_is_named_and_left_alone(tmp_path, path):
    (tmp_path / "notes.txt").write_text("Dear diary. " * 100)
    with pytest.raises(StoreError, match=f"{tmp_path}.*AGENTLOOP_STORE"):
        await chatty(SQLiteStore(tmp_path / path)).run("Hi")
    assert (tmp_path / "notes.txt").read_text() == "Dear diary. " * 100


def test_a_file_that_cannot_be_written_stops_the_run_before_the_model():
    async def try_to_write():
        await chatty("memory://").run("Loads what is loaded late, while this user can still read it.")
        if os.geteuid() == 0:  # root can write anything
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        with tempfile.TemporaryDirectory() as folder, ScriptedModel([]) as model:
            await (agent := chatty(SQLiteStore(path := Path(folder, "db")))).run("Hi")
            await agent.aclose()
            path.chmod(0o400)
            with pytest.raises(StoreError, match=r"readonly.*writable"):
                await Agent(model, store=SQLiteStore(path)).run("Hi")

    with Child(try_to_write) as child:
        child.result()


async def test_no_write_starts_on_a_full_disk_and_the_run_goes_on_once_there_is_room(tmp_path):
    paid = []

    @tool(effect="write")
    def pay(memo: str) -> None:
        paid.append(memo)

    def limit(pages):
        store.transact(lambda execute: execute(f"PRAGMA max_page_count = {pages}", ()))

    def fill_the_disk(request):
        limit(1)
        return call("pay", memo="x" * 20_000)

    with closing(SQLiteStore(tmp_path / "db")) as store:
        model = ScriptedModel([fill_the_disk, call("pay", memo="again"), "Paid."])
        agent = Agent(model, tools=[pay], store=store)
        with pytest.raises(StoreError, match=r"full.*has room"):
            await agent.run("Pay", conversation="c")
        assert paid == []
        limit(10_000)
        assert (await agent.resume("c")).output == "Paid."
        assert paid == ["again"]


async def test_an_intent_and_its_result_are_synced_to_disk(tmp_path):
    statements = []

    @tool(effect="write")
    def pay() -> None:
        statements.append("PAID")

    with closing(SQLiteStore(tmp_path / "db")) as store:
        agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay], store=store)
        await agent.inbox()
        store._connection.set_trace_callback(statements.append)
        await agent.run("Pay")
    story = [each for each in statements if each in ("PAID", "PRAGMA synchronous = FULL")]
    assert story == ["PRAGMA synchronous = FULL", "PAID", "PRAGMA synchronous = FULL"]


async def test_erased_text_is_in_none_of_the_files(tmp_path):
    def on_disk():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    with closing(SQLiteStore(tmp_path / "db")) as store:
        agent = chatty(store)
        for size in (1, 5000, 1):
            await agent.run("my-secret " * size, conversation="secret-id", owner="secret-owner")
            await agent.run("to be kept", conversation="other")
            await agent.aclose()  # moves the log into the main file
        await agent.run("my-secret", conversation="secret-id", owner="secret-owner")
        assert b"secret" in on_disk()
        await agent.delete("secret-id", owner="secret-owner")
        assert b"secret" not in on_disk()
        assert b"to be kept" in on_disk()


async def test_a_forked_child_keeps_its_commits_when_the_parent_closes(tmp_path):
    agent = chatty(SQLiteStore(tmp_path / "db"))
    await agent.run("Hi", conversation="parent")
    connected, parent_closed = FORK.Event(), FORK.Event()

    async def carry_on():
        await agent.run("Hi", conversation="before")
        connected.set()
        parent_closed.wait(PATIENCE)
        await agent.run("Hi", conversation="after")

    with Child(carry_on) as child:
        assert connected.wait(PATIENCE)
        await agent.aclose()
        parent_closed.set()
        child.result()
    assert (await agent.status("after")).output == "Hello."
    await agent.aclose()
