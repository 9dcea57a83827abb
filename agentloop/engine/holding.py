"""Taking a conversation's lease, in turn, and giving it back."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationBusy, StoreError
from agentloop.core.journal import decode
from agentloop.engine.access import Access, read_as
from agentloop.engine.setup import Folded
from agentloop.engine.worker import Halted, Worker

FOLDS_KEPT = 128

# Within one event loop, verbs get the lease in the order in which they were called.
_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


@contextlib.asynccontextmanager
async def holding(worker: Worker, access: Access | None, patience: float) -> AsyncIterator[None]:
    """What the body records is committed only if it ends without an error."""
    setup, lease = worker.setup, worker.lease
    queue = _queues.setdefault((lease.loop, id(setup.store), lease.key), asyncio.Lock())
    give_up = lease.loop.time() + patience
    await _join(worker, queue, access, patience)
    try:
        await _acquire(worker, access, give_up)
        if access:
            access.check(worker.conversation)
        yield
        await worker.commit(release=True)
    finally:
        try:
            if worker.holds_lease:
                # If this fails the lease just lapses, which must not hide the verb's own result.
                with contextlib.suppress(StoreError):
                    await setup.store.release(lease)
        finally:
            queue.release()
    if worker.conversation.exists:
        setup.folds[lease.key.conversation] = Folded(worker.conversation, lease.journal, lease.length)
        if len(setup.folds) > FOLDS_KEPT:
            setup.folds.popitem(last=False)


async def _join(worker: Worker, queue: asyncio.Lock, access: Access | None, patience: float) -> None:
    if not queue.locked() and patience > 0:
        await queue.acquire()
        return
    # The place in the queue is taken first, so that checking access can't reorder two messages.
    place = asyncio.ensure_future(queue.acquire())
    try:
        if access:
            await read_as(worker.setup, access)
        await worker.bounded(asyncio.shield(place), max(patience, 0.001))
    except BaseException as error:
        if not place.cancel():
            queue.release()
        if isinstance(error, Halted):
            raise _busy(worker) from None
        raise


async def _acquire(worker: Worker, access: Access | None, give_up: float) -> None:
    setup, lease = worker.setup, worker.lease
    # Taken out of the cache, so that no two workers ever share a fold.
    known = setup.folds.pop(lease.key.conversation, None)
    if known:
        lease.journal, lease.length = known.journal, known.length
    pause = 0.005
    while (commits := await setup.store.acquire(lease)) is None:
        if access:  # a stranger is told at once, and learns nothing from the wait
            await read_as(setup, access)
            access = None
        try:
            await worker.bounded(asyncio.sleep(pause * random.uniform(0.5, 1.5)), give_up - lease.loop.time())
        except Halted:
            raise _busy(worker) from None
        pause = min(pause * 1.5, 0.2)
    worker.holds_lease = True
    if known and known.journal == lease.journal and known.length + len(commits) == lease.length:
        worker.conversation = known.conversation
    else:
        worker.conversation = Conversation(lease.key.conversation)
    worker.conversation.replay(decode(commits))


def _busy(worker: Worker) -> ConversationBusy:
    return ConversationBusy(
        f"Another worker is still busy with conversation {worker.conversation.id!r}. "
        "Nothing was recorded: try again, or `cancel` it."
    )
