"""The service's time on one event loop: it sweeps from the start, and drains at the end.

A mounted app is told of neither, so a shift also begins with the first request, and listens for signals itself.
It passes a signal on only once it has drained: the server would wait for ever for an open stream, and would not wait
at all for a write that no request is waiting for.
"""

import asyncio
import contextlib
import itertools
import signal
import threading
from collections.abc import Coroutine, Iterator, Sequence
from contextvars import Context
from types import FrameType
from typing import Any

from agentloop.agent import Agent
from agentloop.observers.log import log_error
from agentloop.service.feeds import Feed
from agentloop.service.problems import restarting

SWEEP_SECONDS = 5.0


class Shift:
    def __init__(self, agents: Sequence[Agent[Any, Any]]) -> None:
        self._agents = agents
        self._tasks: set[asyncio.Task[None]] = set()
        self._ending = asyncio.Event()
        self.feeds: set[Feed] = set()
        self._task = asyncio.create_task(self._work(), context=Context())  # not the first request's

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    def refuse_if_ending(self) -> None:
        if self.is_ending:
            raise restarting()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def end(self) -> None:
        self._ending.set()
        await asyncio.wait([self._task])

    async def _work(self) -> None:
        with self._holding_back(signal.SIGTERM), self._holding_back(signal.SIGINT):
            sweeping = asyncio.create_task(self._keep_sweeping())
            try:
                await self._ending.wait()
            finally:
                sweeping.cancel()
            await self._drain()

    async def _keep_sweeping(self) -> None:
        # Side by side: a sweep lasts as long as the slowest run that it recovers.
        async with asyncio.TaskGroup() as sweeps:
            for agent in itertools.cycle(self._agents):
                sweeps.create_task(self._sweep(agent))
                await asyncio.sleep(SWEEP_SECONDS / len(self._agents))  # in turn, so that the pool gets no burst

    async def _sweep(self, agent: Agent[Any, Any]) -> None:
        try:
            await agent.sweep()
        except Exception as error:
            log_error("sweep_failed", error, agent=agent.name)

    async def _drain(self) -> None:
        draining = {asyncio.create_task(agent.drain()): agent for agent in self._agents}
        while draining:
            for agent in draining.values():
                agent.pause()  # again and again, for a verb that was on its way to a worker
            _, pending = await asyncio.wait(draining, timeout=0.05)
            draining = {task: draining[task] for task in pending}
        for feed in self.feeds:
            feed.end(restarting())

    @contextlib.contextmanager
    def _holding_back(self, number: signal.Signals) -> Iterator[None]:
        previous = signal.getsignal(number)
        if threading.current_thread() is not threading.main_thread() or previous in (None, signal.SIG_IGN):
            yield
            return
        loop, is_held, is_over = asyncio.get_running_loop(), False, False

        def pass_on(frame: FrameType | None) -> None:
            if callable(previous):
                previous(number, frame)
            else:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        def handle(_: int, frame: FrameType | None) -> None:
            nonlocal is_held
            if is_held or is_over or not loop.is_running():
                pass_on(frame)
            else:
                is_held = True
                loop.call_soon_threadsafe(self._ending.set)

        signal.signal(number, handle)
        try:
            yield
        finally:
            is_over = True
            if signal.getsignal(number) is handle and threading.current_thread() is threading.main_thread():
                signal.signal(number, previous)
            if is_held:
                pass_on(None)
