"""Telling `on_handoff`, `on_approval` and `on_done`. A claim in the journal keeps two processes from both doing so."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import Any

from agentloop.core.journal import Notified, Notifying
from agentloop.core.outcomes import Approval, Done, HandedOff
from agentloop.core.views import to_notify, unnotified
from agentloop.engine.session import Session
from agentloop.toolkit.jobs import Job

CALLBACKS = {Done: "on_done", HandedOff: "on_handoff", Approval: "on_approval"}
NOTIFY_SECONDS = 60  # for one call; a claim lasts twice as long


async def claim(session: Session, old: Container[str]) -> list[Any]:
    """The answers, handoff or approvals to tell of, once this has been committed."""
    config, conversation = session.config, session.conversation
    if not conversation.exists or not config.callbacks:
        return []
    names, now = unnotified(conversation), config.clock.time()
    ids = [each for each in to_notify(conversation, now) if each not in old and names[each] in config.callbacks]
    if not ids:
        return []
    await session.commit()  # apart from the claim, so that after a crash here the next sweep tells at once
    items = [session.outcome(run) for each, run in conversation.answers.items() if each in ids]
    if len(items) < len(ids):
        outcome = session.outcome()
        items += [outcome] if isinstance(outcome, HandedOff) else [each for each in outcome.approvals if each.id in ids]
    session.record(*(Notifying(item.id, config.clock.time() + 2 * NOTIFY_SECONDS) for item in items))
    return items


async def tell(session: Session, items: list[Any], under_lease: Callable[..., Awaitable[None]]) -> None:
    """Without the lease, so that the callback may use any verb. The sweep repeats whatever is not marked as told."""
    told: set[str] = set()

    async def record(*, has_ended: bool) -> None:
        with contextlib.suppress(Exception):
            await under_lease(partial(_mark, ids=[item.id for item in items], told=told, has_ended=has_ended))

    renewed = time.monotonic()
    for item in items:
        job, began = Job(session.config.callbacks[CALLBACKS[type(item)]], item), time.monotonic()
        # A thread can't be stopped, so its claim is renewed for as long as it runs.
        while not await job.wait(renewed + NOTIFY_SECONDS - time.monotonic()):
            if (renewed := time.monotonic()) - began >= 0.99 * NOTIFY_SECONDS:
                job.cancel()
            await record(has_ended=False)
        if error := job.ended.result().error:
            session.log_error("notification_failed", error, id=item.id)
        else:
            told.add(item.id)
    await record(has_ended=True)


async def _mark(session: Session, ids: list[str], told: set[str], has_ended: bool) -> None:
    conversation, now = session.conversation, session.config.clock.time()
    for each in ids if conversation.exists else ():
        if each in told - conversation.notified:
            session.record(Notified(each))
        elif each in unnotified(conversation):
            failures = conversation.notifying.get(each, (0, 0))[1]
            pause = min(10 * 2 ** min(failures - 2, 10), 3600) if failures > 1 else 0
            session.record(Notifying(each, now + (pause if has_ended else 2 * NOTIFY_SECONDS), failed=has_ended))
