import sqlite3
from contextlib import closing

import pytest

from agentloop import Agent
from agentloop.testing import WIRES, FakeVendor
from tests.replay.kit import assert_replays


@pytest.fixture(autouse=True)
async def replayed(monkeypatch):
    """With nothing changed, each conversation that a scenario has stored replays with no divergence."""
    served, carry = {}, Agent._carry

    def noting(agent, access, *rest):
        served.setdefault(agent, set()).add(access.conversation)
        return carry(agent, access, *rest)

    monkeypatch.setattr(Agent, "_carry", noting)
    yield
    for agent, conversations in list(served.items()):
        if stored := await agent.setup.store.marks(agent.name, list(conversations)):
            await assert_replays(agent, list(stored))
        await agent.setup.store.aclose()


class Stage:
    """A desk, on one wire of a fake vendor, that is spoken to either plainly or through streams."""

    def __init__(self, vendor, wire, streamed, folder):
        self.vendor, self.wire, self.streamed, self.folder = vendor, wire, streamed, folder
        self.database = folder / ".agentloop" / "desk.db"
        self.agent = None

    def open(self, build, store="memory://", **settings):
        self.agent = build(self.vendor.model(self.wire), store=store, database=self.database, **settings)

    def model_will(self, *steps):
        self.vendor.add(*steps)

    async def says(self, text, owner="demo", conversation=None):
        return await self._verb("run", "stream", text, conversation=conversation or owner, owner=owner)

    async def approves(self, waiting, by="sam", **more):
        [approval] = waiting.approvals
        return await self._verb("approve", "stream_approve", waiting.conversation, approval.id, by=by, **more)

    async def denies(self, waiting, reason):
        [approval] = waiting.approvals
        return await self._verb("deny", "stream_deny", waiting.conversation, approval.id, by="sam", reason=reason)

    async def completes(self, waiting, **more):
        [wait] = waiting.waits
        return await self._verb("complete", "stream_complete", waiting.conversation, wait.call, **more)

    async def hears(self, text, conversation="demo"):
        return await self._verb("wake", "stream_wake", conversation, text, source="dispatch")

    def last_pairs(self):
        """Each call in the latest request, with the status of its result. The vendor refuses any that has none."""
        request = self.vendor.requests[-1]
        return [(made.name, result["status"]) for made, result in zip(request.calls, request.results, strict=True)]

    def rows(self, query):
        with closing(sqlite3.connect(self.database)) as db:
            return db.execute(query).fetchall()

    async def _verb(self, plain, streamed, *args, **kwargs):
        if not self.streamed:
            return await getattr(self.agent, plain)(*args, **kwargs)
        events = [event async for event in getattr(self.agent, streamed)(*args, **kwargs)]
        assert self.vendor.requests[-1].streamed
        return events[-1].outcome


@pytest.fixture(params=[(wire, mode) for wire in WIRES for mode in ("plain", "streamed")], ids="-".join)
async def stage(request, tmp_path):
    wire, mode = request.param
    with FakeVendor() as vendor:
        stage = Stage(vendor, wire, mode == "streamed", tmp_path)
        yield stage
        await stage.agent.aclose()
