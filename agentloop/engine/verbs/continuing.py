"""How a verb carries its run on, once this process has shown that it has the deps to do so."""

from typing import Any

from agentloop.core import arrivals, decisions
from agentloop.core import journal as j
from agentloop.core.decisions import Entries
from agentloop.core.errors import InvalidInput
from agentloop.core.run import Run
from agentloop.engine.loop import advance
from agentloop.engine.session import Session
from agentloop.toolkit import deps as scoped


async def load_deps(session: Session, given: Any, owner: str | None, seconds: float) -> None:
    load = session.config.load_deps
    if session.config.workers and given is not None and given is not session.deps:
        raise InvalidInput("deps= can't travel to another process. Give the agent load_deps= instead.")
    session.deps = await scoped.load(load, owner, seconds) if given is None and load else given


async def prepare(session: Session, deps: Any) -> None:
    """Raise, before anything is recorded, if this process could not carry the run on."""
    run = session.run
    session.config.enforceable(run.limits)
    await load_deps(session, deps, session.conversation.owner, run.limits.seconds)
    if run.started.has_deps and session.deps is None:
        raise InvalidInput(
            "This run began with deps, which are never stored. Pass deps=, or give the agent load_deps=."
        )


async def record_with_deps(session: Session, entries: Entries, deps: Any) -> bool:
    """Whether there was anything to record."""
    if (first := next(entries, None)) is None:
        return False
    await prepare(session, deps)
    session.record(first)
    session.record_each(entries)
    return True


async def go_on(session: Session) -> None:
    await session.commit()
    await advance(session)


async def proceed(session: Session, deps: Any) -> None:
    """With the open run, or with a new one for the events that have come."""
    config, conversation = session.config, session.conversation

    def opening(roles: tuple[str, ...]) -> list[j.Entry]:
        has_deps = deps is not None or session.run.started.has_deps
        return config.opening(
            j.Started(config.new_id("run"), config.limits(None), roles, has_deps, config.choice(None), True)
        )

    entries = iter(()) if session.is_queued else arrivals.go_on(conversation, config.rules, session.facts(), opening)
    if config.attention(conversation).since is not None:
        if await record_with_deps(session, entries, deps):
            await go_on(session)
        return
    # Stored first: should this process lack its deps, the run is then in the inbox, where a person will find it.
    session.record_each(entries)
    if session.run.is_working and not session.run.interrupted:
        await session.commit()
        await prepare(session, deps)
        await advance(session)


async def join(session: Session, run: Run, deps: Any, by: str | None) -> Any:
    """A repeat of a message or a decision. Whoever came first may not have got to the end."""
    entries = decisions.carry_on(session.conversation, session.config.rules, session.facts(), by)
    if run.is_working and await record_with_deps(session, entries, deps):
        await go_on(session)
    return session.outcome(run)
