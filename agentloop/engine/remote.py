"""Where a run goes on. With `workers=`, a verb records what was asked, then follows another process's work."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from agentloop.core import decisions
from agentloop.core.codec import encode
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ApprovalClosed, ConversationBusy
from agentloop.core.inputs import Access
from agentloop.core.journal import Said, Traced
from agentloop.core.outcomes import Working
from agentloop.core.plan import KEY_SECONDS
from agentloop.engine import verbs
from agentloop.engine.config import Config, Workers
from agentloop.engine.reader import POLL_SECONDS, follow, read_cached
from agentloop.engine.session import Session
from agentloop.engine.tasks import serve
from agentloop.observers.live import Live
from agentloop.observers.telemetry import traceparent
from agentloop.stores.base import Key
from agentloop.toolkit.jobs import finite


async def carry(
    config: Config, access: Access, verb: Callable[[Session], Awaitable[Any]], patience: float | None
) -> Any:
    """For the verbs that may advance a run."""
    patience = config.limits(None).seconds if patience is None else patience
    outcome = await (
        _dispatch(config, config.workers, access, verb, patience, waits_its_turn=True)
        if config.workers
        else serve(config, access, verb, patience)
    )
    if isinstance(outcome, Working):
        raise ConversationBusy("This process is shutting down. The run is stored: `sweep` or `resume` carries it on.")
    if isinstance(outcome, ApprovalClosed):
        raise outcome
    return outcome


async def arrive(config: Config, access: Access, verb: Callable[[Session], Awaitable[Any]]) -> Any:
    """For what comes from outside. It is stored as soon as the lease is free, even if a run is queued for a worker."""
    if config.workers:
        return await _dispatch(config, config.workers, access, verb, config.limits(None).seconds, waits_its_turn=False)
    return await serve(config, access, verb, KEY_SECONDS)


async def reply(config: Config, access: Access, said: Said) -> Any:
    """Whoever holds the conversation is asked to store it, so that it need not wait for a slow tool or model."""

    def stored(conversation: Conversation, held: bool) -> Any:
        is_new = list(decisions.reply(conversation, said))
        return None if is_new else config.outcome(conversation, conversation.run, held)

    own = asyncio.ensure_future(serve(config, access, lambda session: verbs.reply(session, said)))
    try:
        pause = POLL_SECONDS
        while not (await asyncio.wait([own], timeout=pause))[0]:
            if outcome := await read_cached(config, access, stored):
                return outcome
            await config.store.post(Key(config.name, access.conversation), encode([said]))
            pause = 4 * POLL_SECONDS
        return own.result()
    finally:
        own.cancel()


async def _dispatch(
    config: Config,
    workers: Workers,
    access: Access,
    verb: Callable[[Session], Awaitable[Any]],
    patience: float,
    *,
    waits_its_turn: bool,
) -> Any:
    async def record(session: Session) -> tuple[Any, str | None, Live | None, int]:
        """With the id of the run to wait for, if there is one."""
        # First, and under the lease: so nothing is ever recorded that no worker will come for.
        await workers.wake(config.name, access.conversation)
        if waits_its_turn and session.is_queued:
            return None, session.run.id, None, 0  # as for a run that holds the lease
        result = await verb(session)
        if not (isinstance(result, Working) and session.is_queued):
            return result, None, None, 0
        if not session.run.traceparent and (parent := traceparent()):  # whoever queued the run keeps it in their trace
            session.record(Traced(parent))
        return result, session.run.id, session.live, session.lease.length + bool(session.uncommitted)

    while True:
        result, run, live, length = await serve(config, access, record, patience if waits_its_turn else KEY_SECONDS)
        if run is None:
            return result
        try:
            outcome = await _rest(config, access, run, patience, live, length)
        except TimeoutError:
            if not waits_its_turn:  # a webhook's sender needs to know only that it has been stored
                return await read_cached(config, access, partial(_standing, config, run))
            stored = "It is stored, and will be carried on. Call `resume` for the outcome."
            advice = stored if result else "Nothing was recorded: try again."
            raise ConversationBusy(f"No worker has taken up conversation {access.conversation!r}. {advice}") from None
        if result:
            return outcome


async def _rest(config: Config, access: Access, run_id: str, patience: float, live: Live | None, start: int) -> Any:
    """The outcome with which the run next comes to rest."""
    async with (
        aclosing(follow(config, access, live.saw if live else None, start)) as changes,
        asyncio.timeout(None) as alarm,
    ):
        async for conversation, held in changes:
            run = next(run for run in reversed(conversation.runs) if run.id == run_id)
            if not run.is_working:
                return config.outcome(conversation, run, held)
            # While a worker has it, the run's own deadline bounds the wait.
            alarm.reschedule(None if held else finite(asyncio.get_running_loop().time() + patience))
    raise AssertionError("Following ends only with an error.")


def _standing(config: Config, run_id: str, conversation: Conversation, held: bool) -> Any:
    run = next(run for run in reversed(conversation.runs) if run.id == run_id)
    return config.outcome(conversation, run, config.is_tended(conversation, held=held))
