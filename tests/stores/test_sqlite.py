import asyncio
import os
import pwd
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from agentloop import Agent, StoreError, tool
from agentloop.stores import SQLiteStore
from agentloop.testing import ScriptedModel, call
from tests.stores.test_contract import KEY, QUIET, add, hold
from tests.support.processes import FORK, PATIENCE, Child
from tests.support.stores import posting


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


@pytest.fixture
def synced(monkeypatch):
    """The inodes that the store has synced, in order."""
    inodes, name = [], "fdatasync" if hasattr(os, "fdatasync") else "fsync"
    sync = getattr(os, name)
    monkeypatch.setattr(os, name, lambda descriptor: (sync(descriptor), inodes.append(os.fstat(descriptor).st_ino)))
    return inodes


async def test_an_intent_and_its_result_are_synced_to_disk(tmp_path, synced):
    @tool(effect="write")
    def pay() -> None:
        synced.append("paid")

    def answer(request):
        synced.append("asked")
        return "Paid."

    with closing(SQLiteStore(tmp_path / "db")) as store:
        agent = Agent(ScriptedModel([call("pay"), answer]), tools=[pay], store=store)
        await agent.run("Pay")
        log, paid = (tmp_path / "db-wal").stat().st_ino, synced.index("paid")
    assert synced[paid - 1 : paid + 3] == [log, "paid", log, "asked"]


async def test_the_folders_of_a_new_file_are_synced(tmp_path, synced):
    with closing(SQLiteStore(tmp_path / "a/b/db")) as store:
        await store.idle("agent", 0)
    assert set(synced) == {(tmp_path / folder).stat().st_ino for folder in ("", "a", "a/b")}


async def test_what_is_read_or_released_is_synced_whoever_wrote_it(tmp_path, synced):
    (tmp_path / "link").symlink_to(tmp_path / "db")
    with closing(SQLiteStore(tmp_path / "db")) as writer, closing(SQLiteStore(tmp_path / "link")) as reader:
        held = await hold(writer)
        await reader.read(KEY)
        synced.clear()
        await add(writer, held)
        assert synced == []
        assert (await reader.read(KEY)).commits == [b"[]"]
        await writer.release(held)
        assert synced == [(tmp_path / "db-wal").stat().st_ino] * 2
        for _ in range(5):  # only the first finds anything new
            await reader.read(KEY)
        assert len(synced) == 3


async def test_commits_that_wait_together_share_a_sync(tmp_path, synced):
    with closing(SQLiteStore(tmp_path / "db")) as store:
        leases = [await hold(store, KEY._replace(conversation=str(number))) for number in range(50)]
        synced.clear()
        await asyncio.gather(
            *(store.append(each, b"[]", QUIET, durable=True, release=True, posting=posting(each)) for each in leases)
        )
        assert 1 < (count := len(synced)) < 10
        await store.read(KEY)
        assert len(synced) == count  # none was left over


async def test_an_old_sqlite_is_told_which_version_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.35"):
        await chatty(SQLiteStore(tmp_path / "db")).run("Hi")
    assert list(tmp_path.iterdir()) == []


async def test_text_that_a_reader_kept_in_the_log_goes_with_the_next_commit(tmp_path):
    with closing(SQLiteStore(tmp_path / "db")) as store, closing(sqlite3.connect(tmp_path / "db")) as reader:
        agent = chatty(store)
        await agent.run("my-secret", conversation="c")
        reader.executescript("BEGIN; SELECT * FROM agentloop_commits")
        await agent.delete("c")
        assert b"secret" in (tmp_path / "db-wal").read_bytes()
        reader.rollback()
        await agent.run("Hi")
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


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
        assert b"secret" not in on_disk().replace(b"secret-owner", b"")  # whose spending the ledger keeps
        await agent.delete_owner("secret-owner", by="ops")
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
