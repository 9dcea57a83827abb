"""Runs cases, several at once, each on its own copy of the agent."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from agentloop.agent import Agent
from agentloop.core.budget import Usage
from agentloop.core.errors import ConversationBusy, InvalidInput
from agentloop.core.journal import Said
from agentloop.core.outcomes import Outcome, Waiting, Working
from agentloop.core.text import clean
from agentloop.evals.cases import Case, WantedCall
from agentloop.evals.reports import Report, Result
from agentloop.evals.sandbox import sandboxed
from agentloop.evals.scoring import Seen, faulty_calls, marks, nearest, observe


async def evaluate(
    agent: Agent[Any, Any],
    cases: Sequence[Case],
    *,
    concurrency: int = 4,
    run_writes: bool = False,
    on_result: Callable[[Result], object] = lambda result: None,
) -> Report:
    """Read tools really run. Writes only seem to, unless `run_writes`, and one that declares `Later` always."""
    if not cases or concurrency < 1:
        raise InvalidInput("An eval needs at least one case, and a concurrency of at least 1.")
    slots = asyncio.Semaphore(concurrency)

    async def in_turn(case: Case) -> Result:
        async with slots:
            result = await _run(sandboxed(agent, case.calls or (), run_writes=run_writes), case)
        on_result(result)
        return result

    began = datetime.now(UTC)
    results = await asyncio.gather(*map(in_turn, cases))
    config = agent.setup
    models = {each.agent: [route.model.name for route in each.routes] for each in config.members}
    return Report(agent.name, models.pop(config.agent), began, run_writes, results, transfers=models)


async def _run(agent: Agent[Any, Any], case: Case) -> Result:
    began, usage, repairs = time.monotonic(), Usage(), 0
    try:
        outcome = await _see_through(agent, case)
        usage = replace(outcome.usage, seconds=time.monotonic() - began)
        entries = await agent.history(outcome.conversation, owner=outcome.owner)
        repairs = len(faulty_calls(entries)) + sum(isinstance(each, Said) and each.role == "repair" for each in entries)
        seen = observe(outcome, agent.setup, entries)
        given = marks(case, seen)
    except (Exception, SystemExit) as error:
        logging.getLogger("agentloop").info("The case on line %d crashed", case.line, exc_info=error)
        seen = Seen("crashed", f"{type(error).__name__}: {error}")
        given, usage = marks(case, seen), replace(usage, seconds=time.monotonic() - began)
    finally:
        await agent.drain()
    return Result(case.id, case.line, case.digest, seen.ending, clean(seen.detail), given, repairs, usage)


async def _see_through(agent: Agent[Any, Any], case: Case) -> Outcome[Any]:
    """Each call that waits gets the case's result for it, until one has none. No result serves twice."""
    outcome = await agent.run(**case.request)
    unused = [call for call in case.calls or () if call.can_wait]
    while isinstance(outcome, Waiting) and (found := await _next_result(agent, outcome, unused)):
        call, wanted = found
        unused = [each for each in unused if each is not wanted]
        after = await agent.complete(outcome.conversation, call, result=wanted.result, source="eval")
        if isinstance(after, Working):
            raise ConversationBusy("The run was stopped before it came to rest.")
        outcome = after
    return outcome


async def _next_result(
    agent: Agent[Any, Any], outcome: Waiting, unused: Sequence[WantedCall]
) -> tuple[str, WantedCall] | None:
    entries = await agent.history(outcome.conversation, owner=outcome.owner)
    waiting = {wait.call for wait in outcome.waits}
    for made in observe(outcome, agent.setup, entries).calls:
        if made.id in waiting and (wanted := nearest(unused, made)) and wanted.has_result:
            return made.id, wanted
    return None
