"""Runs a verb in a task of its own, which can finish a write or a notification after its caller has left."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from agentloop.core.errors import StoreError
from agentloop.core.journal import Finished, Notified, Notifying
from agentloop.core.outcomes import HandedOff
from agentloop.core.views import unclaimed, untold
from agentloop.engine.access import Access
from agentloop.engine.holding import holding
from agentloop.engine.jobs import GRACE_SECONDS, Job
from agentloop.engine.results import result_of_write
from agentloop.engine.setup import Setup
from agentloop.engine.worker import Sink, Worker, Writing
from agentloop.engine.writes import KEY_SECONDS, accept_late, outlast
from agentloop.stores.base import Signal

T = TypeVar("T")
NOTIFY_SECONDS = 60

# Set by a stream, for the one verb that it calls.
current_sink: ContextVar[Sink | None] = ContextVar("agentloop_sink", default=None)
_tasks: dict[asyncio.Task[None], Worker] = {}


async def serve(
    setup: Setup, access: Access | str, verb: Callable[[Worker], Awaitable[T]], patience: float | None = None
) -> T:
    """Run `verb` with the conversation's lease. A bare id in place of `access` is the runtime's own access."""
    checked = access if isinstance(access, Access) else None
    worker = Worker(setup, access if isinstance(access, str) else access.conversation, current_sink.get())
    answer: asyncio.Future[T] = worker.lease.loop.create_future()
    patience = setup.limits(None).seconds if patience is None else patience
    task = _spawn(worker, _serve(worker, checked, verb, patience, answer))
    task.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    except asyncio.CancelledError:
        # The runtime's own work goes on: a run that a stopped sweep had interrupted would never be swept again.
        if checked:
            worker.halt(Signal.INTERRUPTED)
            # What the caller lent to a write in flight, such as a database session, must outlive that write.
            await asyncio.wait([task], timeout=GRACE_SECONDS)
        raise


def pause(setup: Setup) -> None:
    """For a shutdown: stop each run of this process once its write in flight has ended. A sweep carries them on."""
    for worker in _tasks.copy().values():
        if worker.setup is setup:
            worker.halt(Signal.PAUSED)


async def drain(setup: Setup | None = None) -> None:
    """Wait, for a bounded time, for this event loop's work in the background."""
    loop = asyncio.get_running_loop()
    give_up = loop.time() + GRACE_SECONDS
    while loop.time() < give_up and (
        tasks := [
            task for task, each in _tasks.copy().items() if task.get_loop() is loop and setup in (None, each.setup)
        ]
    ):
        await asyncio.wait(tasks, timeout=give_up - loop.time())


def _spawn(worker: Worker, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _tasks[task] = worker
    task.add_done_callback(_tasks.pop)
    return task


async def _serve(
    worker: Worker,
    access: Access | None,
    verb: Callable[[Worker], Awaitable[T]],
    patience: float,
    answer: asyncio.Future[T],
) -> None:
    current_sink.set(None)  # an agent that a tool calls has a stream of its own, or none
    try:
        async with holding(worker, access, patience):
            try:
                result = await verb(worker)
                if worker.writing:
                    notifying = await _notify(worker)
                    await worker.commit()
                    await _answer(notifying, answer, result)
            except Exception as error:
                if writing := worker.writing:  # it keeps the lease even if the store has failed meanwhile
                    _report(worker, answer, error)
                    await _linger(worker, writing)
                raise
            if (writing := worker.writing) and await _linger(worker, writing):
                if late := _late_result(worker, writing):
                    accept_late(worker, writing.key, late)
                    await worker.commit()
                worker.writing = None
            notifying = await _notify(worker)
        await _answer(notifying, answer, result)
    except Exception as error:
        _report(worker, answer, error)
    if writing := worker.writing:
        try:
            await _deliver_late(worker, writing)
        except Exception as error:
            worker.log_error("late_result_lost", error, call=writing.planned.call.id)


async def _answer(notifying: Callable[[], Awaitable[None]] | None, answer: asyncio.Future[T], result: T) -> None:
    if notifying:
        await notifying()
    if not answer.done():
        answer.set_result(result)


def _report(worker: Worker, answer: asyncio.Future[T], error: Exception) -> None:
    if answer.done():
        worker.log_error("background_failed", error)
    else:
        answer.set_exception(error)


async def _linger(worker: Worker, writing: Writing) -> bool:
    """A write that is still running keeps the lease, so nobody settles it, or runs it again, in the meantime."""
    has_ended = await outlast(worker, writing.job, writing.expiry - time.monotonic())
    if not has_ended:
        writing.job.cancel()
    return has_ended


def _late_result(worker: Worker, writing: Writing) -> Finished | None:
    return result_of_write(worker, writing.planned, writing.job.ended.result(), "late")


async def _deliver_late(worker: Worker, writing: Writing) -> None:
    """The lease is gone, but the write's answer still belongs in the journal."""
    await outlast(worker, writing.job, float("inf"))
    if late := _late_result(worker, writing):

        async def accept(holder: Worker) -> None:
            accept_late(holder, writing.key, late)

        patiently = AsyncRetrying(
            retry=retry_if_exception_type(StoreError), wait=wait_fixed(1), stop=stop_after_delay(60), reraise=True
        )
        await patiently(serve, worker.setup, worker.conversation.id, accept, KEY_SECONDS)


async def _notify(worker: Worker) -> Callable[[], Awaitable[None]] | None:
    """What tells `on_handoff` or `on_approval` of this worker's news. Call it once its claim has been committed."""
    setup, news = worker.setup, worker.news
    worker.news = set()
    if not news or not (setup.on_handoff or setup.on_approval):
        return None
    if not (news := news.intersection(unclaimed(worker.conversation, time.time()))):
        return None
    outcome = worker.outcome()
    callback = setup.on_handoff if isinstance(outcome, HandedOff) else setup.on_approval
    if callback is None:
        return None
    items = [outcome] if isinstance(outcome, HandedOff) else [each for each in outcome.approvals if each.id in news]
    await worker.commit()  # apart from the claim, so that after a crash here the next sweep tells at once
    for item in items:
        worker.record(Notifying(item.id, time.time() + 2 * NOTIFY_SECONDS))
    # A prompt callback has been told by the time that the verb returns; a slow one can't hold up a deadline.
    wait = 0.05 if worker.writing else min(max(worker.seconds_left, 0.05), 2)

    async def notify() -> None:
        await asyncio.wait([_spawn(worker, _tell(worker, callback, items))], timeout=wait)

    return notify


async def _tell(worker: Worker, callback: Callable[..., Any], items: list[Any]) -> None:
    """Without the lease, so that the callback may use any verb. The sweep repeats whatever is not marked as told."""
    told: set[str] = set()

    async def mark(holder: Worker, *, is_last: bool) -> None:
        for item in items if holder.conversation.exists else ():
            failures = holder.conversation.notifying.get(item.id, (0, 0))[1]
            if item.id in told - holder.conversation.notified:
                holder.record(Notified(item.id))
            elif item.id in untold(holder.conversation):
                pause = min(10 * 2 ** min(failures - 2, 10), 3600) if failures > 1 else 0
                holder.record(Notifying(item.id, time.time() + (pause if is_last else 2 * NOTIFY_SECONDS), is_last))

    async def record(*, is_last: bool) -> None:
        with contextlib.suppress(Exception):
            await serve(worker.setup, worker.conversation.id, lambda holder: mark(holder, is_last=is_last))

    renewed = time.monotonic()
    for item in items:
        job, began = Job(callback, item), time.monotonic()
        # A thread can't be stopped, so its claim is renewed for as long as it runs.
        while not await job.wait(renewed + NOTIFY_SECONDS - time.monotonic()):
            if time.monotonic() - began >= 0.99 * NOTIFY_SECONDS:
                job.cancel()
            renewed = time.monotonic()
            await record(is_last=False)
        if error := job.ended.result().error:
            worker.log_error("notification_failed", error, id=item.id)
        else:
            told.add(item.id)
    await record(is_last=True)
