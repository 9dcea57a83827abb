"""What is kept of recent conversations never changes an answer."""

import pytest

from agentloop import Agent, ConversationNotFound
from agentloop.engine import reader as folds
from agentloop.stores import SQLiteStore
from agentloop.testing import ScriptedModel


class Counting(SQLiteStore):
    """Each one stands for a process of its own."""

    commits_read = 0

    async def read(self, key, start=0):
        stored = await super().read(key, start)
        self.commits_read += len(stored.commits)
        return stored

    async def acquire(self, lease):
        commits = await super().acquire(lease)
        self.commits_read += len(commits)
        return commits


@pytest.fixture
async def stores(tmp_path):
    both = Counting(tmp_path / "runs.db"), Counting(tmp_path / "runs.db")
    yield both
    for store in both:
        await store.aclose()


async def say(store, answer, conversation="c", **options):
    return await Agent(ScriptedModel([answer]), store=store).run("Hello", conversation=conversation, **options)


def reader(store):
    return Agent(ScriptedModel([]), store=store)


async def test_agents_that_are_built_for_one_request_do_not_read_the_journal_again(stores):
    here, _ = stores
    for turn in range(10):
        await say(here, f"Answer {turn}")

    assert (await reader(here).status("c")).output == (await reader(here).resume("c")).output == "Answer 9"
    assert here.commits_read == 2


async def test_status_sees_what_another_process_added_deleted_and_began_anew(stores):
    here, there = stores
    await say(here, "First")
    await say(there, "Second")
    assert (await reader(here).status("c")).output == "Second"

    await reader(there).delete("c")
    for _ in range(3):
        await say(there, "Ann's", owner="ann")
    with pytest.raises(ConversationNotFound):
        await reader(here).status("c")
    assert (await reader(here).status("c", owner="ann")).output == "Ann's"

    await reader(there).delete("c", owner="ann")
    with pytest.raises(ConversationNotFound):
        await reader(here).status("c", owner="ann")


async def test_heavy_conversations_make_room_and_are_read_again(stores, monkeypatch):
    monkeypatch.setattr(folds, "MOST_WEIGHT", 1000)
    here, _ = stores
    await say(here, "old " * 500, "old")
    await say(here, "new " * 500, "new")

    assert (await reader(here).status("new")).output == "new " * 500 and here.commits_read == 1
    assert (await reader(here).status("old")).output == "old " * 500 and here.commits_read > 2
