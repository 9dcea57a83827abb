"""Runs advanced by a fleet of workers, through Temporal.

The journal stays the truth, and its leases still fence. Temporal adds a queue, failure detection and timers: each
conversation with work to do has one workflow, whose one activity sweeps that conversation. Only ids travel.
"""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from agentloop.agent import Agent
from agentloop.core.errors import ConfigError, ConversationBusy, StoreError
from agentloop.observers.log import log_error
from agentloop.threads import PerProcess
from agentloop.toolkit.jobs import GRACE_SECONDS

try:
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.exceptions import ApplicationError
    from temporalio.service import RPCError
    from temporalio.worker import Worker
except ImportError as missing:
    raise ConfigError("Workers need the `temporal` extra. Run: pip install 'agentloop[temporal]'") from missing

__all__ = ["Temporal", "work"]

HEARTBEAT_SECONDS = 1.0
AGAIN_SECONDS = 30.0  # after a callback has failed
LONGEST_SLEEP = 30 * 86400.0
_SECOND = timedelta(seconds=1)


class Temporal:
    """Pass it as `Agent(workers=)`. `options` go to `temporalio.client.Client.connect`: namespace, tls, api_key."""

    def __init__(self, address: str = "localhost:7233", **options: Any) -> None:
        self.address, self._options = address, options
        self._clients: PerProcess[list[Client]] = PerProcess(list)

    async def client(self) -> Client:
        if not (clients := self._clients.get()):
            try:
                clients.append(await Client.connect(self.address, **self._options))
            except RuntimeError:
                raise self._unreachable("it can't be reached") from None
        return clients[0]

    async def wake(self, agent: str, conversation: str) -> None:
        try:
            await (await self.client()).start_workflow(
                _Conversation.run,
                conversation,
                id=f"{len(agent)}:{agent}:{conversation}",  # the length keeps any two pairs apart
                task_queue=_queue(agent),
                start_signal="wake",
                task_timeout=3 * _SECOND,  # so that a frozen worker holds nothing up for long
                rpc_timeout=10 * _SECOND,
            )
        except RPCError as error:
            raise self._unreachable(error.message) from None

    def _unreachable(self, cause: str) -> StoreError:
        return StoreError(f"Can't use Temporal at {self.address}: {cause}. Nothing was recorded.")


@workflow.defn(name="agentloop-conversation", sandboxed=False)
class _Conversation:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, conversation: str) -> None:
        while True:
            self._woken = False
            due_in: float | None = await workflow.execute_activity(
                "advance",
                conversation,
                start_to_close_timeout=timedelta(days=30),  # the run has its own deadline
                heartbeat_timeout=5 * HEARTBEAT_SECONDS * _SECOND,
                retry_policy=RetryPolicy(initial_interval=_SECOND, backoff_coefficient=1),
            )
            if due_in is None and not self._woken:
                return
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=due_in)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(conversation)


async def work(
    agent: Agent[Any, Any],
    stop: asyncio.Event,
    *,
    concurrency: int = 100,
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """Advance the agent's runs until `stop` is set. Then writes in flight finish, and other workers take the rest."""
    if not isinstance(temporal := agent.setup.workers, Temporal):
        raise ConfigError("This agent advances its own runs. Give it workers=Temporal(address) to use workers.")
    local = agent.derive(workers=None)

    @activity.defn(name="advance")
    async def advance(conversation: str) -> float | None:
        beating = asyncio.create_task(_beat())
        try:
            if stop.is_set():
                raise ConversationBusy
            due_in = await local.recover(conversation)
            # What is due at once was left by a worker that is shutting down.
            return None if due_in is None else min(due_in or HEARTBEAT_SECONDS, LONGEST_SLEEP)
        except Exception as error:
            is_passing = isinstance(error, ConversationBusy | StoreError)
            if not isinstance(error, ConversationBusy):
                log_error("advance_failed", error, agent=agent.name, conversation=conversation)
            # Its message may hold anything, and Temporal would store it.
            delay = None if is_passing else AGAIN_SECONDS * _SECOND
            raise ApplicationError(type(error).__name__, next_retry_delay=delay) from None
        finally:
            beating.cancel()

    async with Worker(
        await temporal.client(),
        task_queue=_queue(agent.name),
        workflows=[_Conversation],
        activities=[advance],
        max_concurrent_activities=concurrency,
        max_cached_workflows=0,  # a cached workflow's next task would wait for the worker that has died
        disable_eager_activity_execution=True,
        graceful_shutdown_timeout=GRACE_SECONDS * _SECOND,
    ):
        on_ready()
        await stop.wait()
        local.pause()
    await local.drain()


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


def _queue(agent: str) -> str:
    return f"agentloop-{agent}"
