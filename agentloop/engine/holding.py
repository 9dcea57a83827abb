"""Taking a conversation's lease, in turn, and giving it back."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable

from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationBusy, StoreError
from agentloop.engine import folds
from agentloop.engine.access import Access, admit
from agentloop.engine.endings import call_off
from agentloop.engine.worker import Halted, Worker

_queues: dict[object, list[asyncio.Event]] = {}


@contextlib.asynccontextmanager
async def holding(worker: Worker, access: Access | None, patience: float) -> AsyncIterator[None]:
    """What the body records is committed only if it ends without an error."""
    setup, lease = worker.setup, worker.lease
    give_up = lease.loop.time() + patience
    async with _in_turn(worker, access, give_up):
        try:
            await _acquire(worker, access, give_up)
            if lease.inherits_cancel and worker.conversation.exists and not worker.run.is_over:
                call_off(worker)  # whoever is asking, as the store tells of it only once
                await worker.commit()
            if access:
                access.check(worker.conversation)
            yield
            await worker.commit(release=True)
        finally:
            if worker.holds_lease:
                # If this fails the lease just lapses, which must not hide the verb's own result.
                with contextlib.suppress(StoreError):
                    await setup.store.release(lease)
    folds.keep(setup, worker.conversation, lease.journal, lease.length)


@contextlib.asynccontextmanager
async def _in_turn(worker: Worker, access: Access | None, give_up: float) -> AsyncIterator[None]:
    """Within one event loop, verbs get the lease in the order in which they were called."""
    name, turn = (worker.lease.loop, id(worker.setup.store), worker.lease.key), asyncio.Event()
    queue = _queues.setdefault(name, [])
    queue.append(turn)
    try:
        if queue[0] is not turn:
            if access:
                await admit(worker.setup, access)
            await _wait(worker, turn.wait(), give_up)
        yield
    finally:
        queue.remove(turn)
        if queue:
            queue[0].set()
        else:
            del _queues[name]


async def _acquire(worker: Worker, access: Access | None, give_up: float) -> None:
    setup, lease = worker.setup, worker.lease
    known = folds.take(setup, lease.key)
    if known:
        lease.journal, lease.length = known.journal, known.length
    pause = 0.005
    while (commits := await setup.store.acquire(lease)) is None:
        if access:  # a stranger is told at once, and learns nothing from the wait
            await admit(setup, access)
            access = None
        await _wait(worker, asyncio.sleep(pause * random.uniform(0.5, 1.5)), give_up)
        pause = min(pause * 1.5, 0.2)
    worker.holds_lease = True
    if known and known.journal == lease.journal and known.length + len(commits) == lease.length:
        worker.conversation = known.conversation
    else:
        worker.conversation = Conversation(lease.key.conversation)
    await folds.catch_up(worker.conversation, commits)


async def _wait(worker: Worker, awaitable: Awaitable[object], give_up: float) -> None:
    try:
        await worker.bounded(awaitable, give_up - worker.lease.loop.time())
    except Halted:
        raise ConversationBusy(
            f"Another worker is still busy with conversation {worker.conversation.id!r}. "
            "Nothing was recorded: try again, or `cancel` it."
        ) from None
