"""Replays conversations, several at once, each on its own copy of the agent."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import aclosing
from datetime import datetime
from typing import Any

from agentloop.agent import Agent
from agentloop.background import blocking
from agentloop.core.errors import AgentLoopError, ConversationNotFound, InvalidInput
from agentloop.evals.pool import work_through
from agentloop.evals.reports import total
from agentloop.observers import muted
from agentloop.replay.cases import CaseFile
from agentloop.replay.changes import changes
from agentloop.replay.comparing import Comparison
from agentloop.replay.matching import ignored
from agentloop.replay.playing import Playback
from agentloop.replay.recording import Recording
from agentloop.replay.reports import Report, Result
from agentloop.replay.source import Source
from agentloop.toolkit.shapes import Invalid


async def replay(
    agent: Agent[Any, Any],
    conversations: Iterable[str] | None = None,
    *,
    owner: str | None = None,
    state: str | None = None,
    since: datetime | None = None,
    text: str | None = None,
    limit: int | None = 100,
    recorded_model: bool = False,
    ignore: Iterable[str] = (),
    allow_unjudged: bool = False,
    deps: Any = None,
    save_cases: str | os.PathLike[str] | None = None,
    concurrency: int = 4,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
    on_interrupt: Callable[[Report], object] = lambda report: None,
) -> Report:
    """Those that are named, or else the latest `limit` that pass the filters. No tool runs, and the store is only read.

    The agent's model is asked, and billed, unless `recorded_model`. If this is cancelled, as by Ctrl-C, `on_interrupt`
    gets a report of the conversations that have finished.
    """
    filters: dict[str, Any] = {"owner": owner, "state": state, "since": since, "text": text}
    if isinstance(conversations, str):
        raise InvalidInput(f"Conversations are given in a list. Write [{conversations!r}].")
    if conversations is not None and any(each is not None for each in filters.values()):
        raise InvalidInput("Name conversations or give filters, and not both.")
    if any(type(each) is not int or each < 1 for each in (concurrency, 1 if limit is None else limit)):
        raise InvalidInput("limit and concurrency must be whole numbers above zero.")
    config, ignoring, finished = agent.setup, ignored(ignore, agent.setup), dict[str, Result]()
    cases = None if save_cases is None else CaseFile(save_cases, agent, ignoring)

    async def play(name: str) -> None:
        muted.set(True)  # only in this worker's task
        result = Result(name)
        try:
            recording = Recording(name, config.name, await source.entries(name))
            if not recording.steps:
                raise ConversationNotFound("It has been deleted, or has yet to begin.")
            comparison = Comparison(config, recording, ignoring, recorded_model=recorded_model)
            result = comparison.result
            await Playback(agent, comparison, deps).play()
        except Exception as error:
            logging.getLogger("agentloop").info("A conversation could not be replayed", exc_info=error)
            result.error = str(error) if isinstance(error, AgentLoopError) else f"{type(error).__name__}: {error}"
        try:
            if cases and not result.error:
                result.case_notes = cases.add(comparison)
        except (InvalidInput, Invalid, LookupError, OSError) as fault:
            result.unsaved = str(fault)
        finished[name] = result
        on_progress(len(finished), len(chosen))

    def report() -> Report:
        results = [finished[name] for name in chosen if name in finished]
        before, after, spent = (
            total([getattr(each, side) for each in results]) for side in ("before", "after", "spent")
        )
        about = config.name, recorded_model, len(chosen), results, changes(config, stored, results)
        has_allowances = any(each.policy.allowances for each in config.members)
        return Report(*about, before, after, spent, cases.saved if cases else 0, allow_unjudged, has_allowances)

    async with aclosing(Source(agent)) as source:
        if conversations is None:
            chosen = await source.find(limit, **filters)
        else:
            await source.check(chosen := list(dict.fromkeys(conversations)))
        if not chosen:
            raise ConversationNotFound(f"No conversation of {config.name!r} was found, so nothing was replayed.")
        stored = await source.versions()
        on_progress(0, len(chosen))
        await work_through(chosen, play, concurrency, lambda: on_interrupt(report()))
    return report()


replay_sync = blocking(replay)
