"""The loop: plan, perform, record, until the run is at rest."""

from collections.abc import Awaitable, Callable
from typing import Any

from agentloop.core import effects as e
from agentloop.core.plan import plan
from agentloop.engine import calls, compaction, request, reservations, writes
from agentloop.engine.deadline import Halted
from agentloop.engine.session import Session
from agentloop.stores import versions
from agentloop.stores.base import LeaseLost

PERFORM: dict[type, Callable[..., Awaitable[e.Finding]]] = {
    e.Transfer: request.transfer,
    e.AddContext: request.add_context,
    e.Pause: request.pause,
    e.GiveUp: request.give_up,
    e.Compact: compaction.compact,
    e.Count: request.count,
    e.ReserveRequest: reservations.reserve_request,
    e.Send: request.send,
    e.CheckAnswer: request.check_answer,
    e.CheckReads: calls.check_reads,
    e.RunReads: calls.run_reads,
    e.Validate: calls.validate,
    e.CheckWrite: calls.check_write,
    e.Describe: calls.describe,
    e.ReserveWrite: reservations.reserve_write,
    e.RunWrite: writes.run_write,
    e.Reconcile: writes.reconcile,
    e.ShowResult: writes.show_result,
}


async def advance(session: Session, *, spent: float = 0.0, gives_way: bool = False) -> None:
    """`spent` is working time that has gone by already."""
    while not session.config.workers and session.run.is_working:
        config = session.config
        await versions.keep(config.store, config.name, config.rules, config.prefix, config.clock.time())
        with session.working(spent):  # anew for each agent, whose policy may leave less time
            if not await _work(session, gives_way):
                return
        spent = 0.0


async def _work(session: Session, gives_way: bool) -> bool:
    """Whether another agent is to carry on."""
    conversation, config, rules = session.conversation, session.config, session.config.rules
    finding: e.Finding = None
    step: Any
    facts = session.facts(finding, gives_way)
    while (step := plan(conversation, rules, facts)) is not e.REST:
        if type(step) is list:  # this takes no time, so the facts stand
            session.record(*step)
            continue
        if type(step) is e.Commit:
            session.record(*step.entries)
            await session.commit()
        else:
            try:
                finding = await PERFORM[type(step)](session, *step)
            except Halted:
                finding = e.HALTED
            finally:
                if session.progress.is_open:
                    await session.progress.finish()
            if session.config is not config:
                return True
        facts = session.facts(finding, gives_way)
    if session.deadline.signal is e.Signal.LEASE_LOST and conversation.run.is_working:
        raise LeaseLost(session.lease.key)
    return False
