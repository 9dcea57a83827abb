"""Taking a conversation's lease, in turn, and giving it back."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial

from agentloop.core import decisions
from agentloop.core.errors import AgentLoopError, ConversationBusy, StoreError
from agentloop.core.inputs import Access
from agentloop.core.run import Run
from agentloop.engine import reader
from agentloop.engine.config import Config
from agentloop.engine.deadline import Halted
from agentloop.engine.session import Session
from agentloop.stores.base import Key

RESIGNAL_SECONDS = 0.05


class _Turn(asyncio.Event):
    """A verb's place in the queue for a lease. It is set when that verb is first."""

    session: Session | None = None
    is_blocked = False  # by a worker in another event loop

    @property
    def is_beginning(self) -> bool:
        """It is at work, but a reader of the store could not tell yet."""
        session = self.session
        return not (session is None or self.is_blocked or (session.holds_lease and session.lease.length))


_queues: dict[object, list[_Turn]] = {}
_kept_place: ContextVar[list[_Turn] | None] = ContextVar("agentloop_place", default=None)


@contextlib.asynccontextmanager
async def holding(session: Session, access: Access | None, patience: float) -> AsyncIterator[None]:
    """What the body records is committed only if it ends without an error.

    Within one event loop, verbs get the lease in the order in which they were called.
    """
    config, lease, session.access = session.config, session.lease, access
    name, give_up = (lease.loop, id(config.store), lease.key), lease.loop.time() + patience
    queue, kept = _queues.setdefault(name, []), _kept_place.get()
    if kept and kept[0] in queue:
        turn = kept.pop()
    else:
        queue.append(turn := _Turn())
    turn.session = session
    try:
        if queue[0] is not turn:
            await _wait(session, access, turn.wait, give_up)
        await _acquire(session, access, turn, give_up)
        if lease.inherits_cancel and session.conversation.exists:  # whoever is asking, as the store tells of it once
            session.record_each(decisions.cancel(session.conversation, session.config.rules, session.facts()))
            await session.commit()
        if access:
            access.check(session.conversation)
        yield
        await session.commit(release=True)
    finally:
        try:
            if session.holds_lease:
                # If this fails the lease just lapses, which must not hide the verb's own result.
                with contextlib.suppress(StoreError):
                    await config.store.release(lease)
        finally:
            _leave(name, turn)
    routes = session.config.routes
    reader.keep(config, reader.Folded(session.conversation, lease.journal, lease.length, routes, session.memos))


@contextlib.asynccontextmanager
async def keeping_place(config: Config, access: Access) -> AsyncIterator[None]:
    """For a verb that looks before it asks for the lease, so that no later one overtakes it meanwhile."""
    loop, kept = asyncio.get_running_loop(), list[_Turn]()
    name = loop, id(config.store), Key(config.name, access.conversation)

    def join() -> None:
        kept.append(_Turn())
        _queues.setdefault(name, []).extend(kept)

    joining, token = loop.call_soon(join), _kept_place.set(kept)  # just when any other verb's task would
    try:
        if name not in _queues:
            await asyncio.sleep(0)  # for a verb whose task has yet to start
        # Looking sooner would miss a run that was asked for first.
        while name in _queues and _queues[name][0].is_beginning:
            await asyncio.sleep(0.002)
        yield
    finally:
        joining.cancel()
        _kept_place.reset(token)
        if kept:
            _leave(name, kept.pop())


def _leave(name: object, turn: _Turn) -> None:
    (queue := _queues[name]).remove(turn)
    if queue:
        queue[0].set()
    else:
        del _queues[name]


@contextlib.asynccontextmanager
async def signalling(config: Config, access: Access, run: Run, *, is_held: bool) -> AsyncIterator[None]:
    """Tell whoever holds the conversation to cancel. The lease may pass to another worker first, who is told too."""
    key = Key(config.name, access.conversation)

    async def repeat() -> None:
        with contextlib.suppress(AgentLoopError):  # the verb itself will meet it
            while True:
                await asyncio.sleep(RESIGNAL_SECONDS)
                latest, held = await reader.latest_run(config, access)
                if held and latest.id == run.id and latest.is_working:
                    await config.store.cancel(key)

    # A lease that has lapsed is told too, since a sweep may be about to take it over.
    if (is_held or run.is_working) and access.may_cancel(run, staffed=config.staffed):
        await config.store.cancel(key)
    repeating = asyncio.create_task(repeat())
    try:
        yield
    finally:
        repeating.cancel()


async def _acquire(session: Session, access: Access | None, turn: _Turn, give_up: float) -> None:
    config, lease, pause = session.config, session.lease, 0.005
    if known := reader.take(config, lease.key):
        lease.journal, lease.length = known.journal, known.length
    while (commits := await config.store.acquire(lease)) is None:
        turn.is_blocked = True
        await _wait(session, access, partial(asyncio.sleep, pause * random.uniform(0.5, 1.5)), give_up)
        access, pause = None, min(pause * 1.5, 0.2)
    session.holds_lease = True
    if known and known.journal == lease.journal and known.length + len(commits) == lease.length:
        session.conversation, session.memos = known.conversation, known.memos
    await reader.catch_up(session.conversation, commits)
    session.config = config.of(session.conversation.agent)
    session.memos = session.memos if known and known.routes is session.config.routes else {}


async def _wait(session: Session, access: Access | None, wait: Callable[[], Awaitable[object]], give_up: float) -> None:
    if access:  # a stranger is told at once, and learns nothing from the wait
        await reader.read_cached(session.config, access, lambda *_: None)
    try:
        await session.deadline.bounded(wait(), give_up - session.lease.loop.time())
    except Halted:
        raise ConversationBusy(
            f"Another worker is still busy with conversation {session.conversation.id!r}. "
            "Nothing was recorded: try again, or `cancel` it."
        ) from None
