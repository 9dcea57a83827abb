"""Runs a verb in a task of its own, which can finish a write or a notification after its caller has left."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from agentloop import background
from agentloop.core.arrivals import accept_late
from agentloop.core.effects import Signal
from agentloop.core.errors import StoreError
from agentloop.core.inputs import Access
from agentloop.core.journal import Finished
from agentloop.core.plan import KEY_SECONDS
from agentloop.core.views import unnotified
from agentloop.engine import notifications, verbs
from agentloop.engine.config import Config
from agentloop.engine.leases import holding
from agentloop.engine.results import result_of_write
from agentloop.engine.session import Session, WriteInFlight
from agentloop.engine.streams import live_view, watcher
from agentloop.engine.writes import wait_for_write
from agentloop.toolkit.jobs import GRACE_SECONDS

T = TypeVar("T")

_tasks: dict[asyncio.Task[None], Session] = {}


async def serve(
    config: Config, access: Access | str, verb: Callable[[Session], Awaitable[T]], patience: float | None = None
) -> T:
    """Run `verb` with the conversation's lease. A bare id in place of `access` is the runtime's own access."""
    checked = access if isinstance(access, Access) else None
    session = Session(config, access if isinstance(access, str) else access.conversation, live_view(config))
    answer: asyncio.Future[T] = session.lease.loop.create_future()
    patience = config.limits(None).seconds if patience is None else patience
    task = _spawn(session, _serve(session, checked, verb, patience, answer))
    task.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    except asyncio.CancelledError:
        # The runtime's own work goes on: a run that a stopped sweep had interrupted would never be swept again.
        # So does the work that a webhook has begun, whose sender will not come back for it.
        if checked and (checked.source is None or checked.is_owner):
            session.deadline.halt(Signal.INTERRUPTED)
            # What the caller lent to a write in flight, such as a database session, must outlive that write.
            await asyncio.wait([task], timeout=GRACE_SECONDS)
        raise


def pause(config: Config) -> None:
    for session in _tasks.copy().values():
        if session.first is config:
            session.deadline.halt(Signal.PAUSED)


async def drain(config: Config | None = None) -> None:
    """Wait, for a bounded time, for this event loop's work in the background."""
    loop = asyncio.get_running_loop()
    give_up = loop.time() + GRACE_SECONDS
    while loop.time() < give_up and (
        tasks := [
            task for task, each in _tasks.copy().items() if task.get_loop() is loop and config in (None, each.first)
        ]
    ):
        await asyncio.wait(tasks, timeout=give_up - loop.time())


background.at_exit(drain, first=True)


def _spawn(session: Session, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _tasks[task] = session
    task.add_done_callback(_tasks.pop)
    return task


async def _serve(
    session: Session,
    access: Access | None,
    verb: Callable[[Session], Awaitable[T]],
    patience: float,
    answer: asyncio.Future[T],
) -> None:
    if watcher.get():  # an agent that a tool calls has a stream of its own, or none
        watcher.set(None)
    try:
        async with holding(session, access, patience):
            # What was due before this verb is the sweep's to repeat.
            old = unnotified(session.conversation) if session.conversation.exists and verb is not verbs.sweep else {}
            try:
                result = await verb(session)
                if session.write:
                    news = await notifications.claim(session, old)
                    await session.commit()
                    await _give(session, answer, result, news)
            except Exception as error:
                if session.write:  # it keeps the lease even if the store has failed meanwhile
                    _report(session, answer, error)
                    await _linger(session, session.write)
                raise
            if (write := session.write) and await _linger(session, write):
                if late := _late_result(session, write):
                    await _accept_late(session, write.key, late)
                    await session.commit()
                session.write = None
            news = await notifications.claim(session, old)
        await _give(session, answer, result, news)
    except Exception as error:
        _report(session, answer, error)
    if write := session.write:
        try:
            await _deliver_late(session, write)
        except Exception as error:
            session.log_error("late_result_lost", error, call=write.call.id)


async def _give(session: Session, answer: asyncio.Future[T], result: T, news: list[Any]) -> None:
    if news:
        # A prompt callback has been told by the time that the verb returns; a slow one can't hold up a deadline.
        wait = 0.05 if session.write else min(max(session.left.seconds, 0.05), 2)
        telling = notifications.tell(session, news, partial(serve, session.first, session.conversation.id))
        await asyncio.wait([_spawn(session, telling)], timeout=wait)
    if not answer.done():
        answer.set_result(result)


def _report(session: Session, answer: asyncio.Future[Any], error: Exception) -> None:
    if answer.done():
        session.log_error("background_failed", error)
    else:
        answer.set_exception(error)


async def _linger(session: Session, write: WriteInFlight) -> bool:
    """A write that is still running keeps the lease, so nobody settles it, or runs it again, in the meantime."""
    session.progress.is_open = not session.uncommitted  # staff may reply meanwhile, unless the store has failed
    try:
        has_ended = await wait_for_write(write.job, write.expiry - session.lease.loop.time(), session.deadline)
    finally:
        await session.progress.finish()
    write.job.cancel()
    return has_ended


def _late_result(session: Session, write: WriteInFlight) -> Finished | None:
    return result_of_write(session, write.call, write.job.ended.result(), "late")


async def _accept_late(session: Session, key: str, late: Finished) -> None:
    session.record_each(accept_late(session.conversation, session.config.rules, session.facts(), key, late))


async def _deliver_late(session: Session, write: WriteInFlight) -> None:
    """The lease is gone, but the write's answer still belongs in the journal."""
    await wait_for_write(write.job, math.inf, session.deadline)
    if late := _late_result(session, write):
        patiently = AsyncRetrying(
            retry=retry_if_exception_type(StoreError), wait=wait_fixed(1), stop=stop_after_delay(60), reraise=True
        )
        accept = partial(_accept_late, key=write.key, late=late)
        await patiently(serve, session.first, session.conversation.id, accept, KEY_SECONDS)
