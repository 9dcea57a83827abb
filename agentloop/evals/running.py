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
from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Finished, Said
from agentloop.core.text import clean
from agentloop.evals.cases import Case
from agentloop.evals.reports import Report, Result
from agentloop.evals.sandbox import sandboxed
from agentloop.evals.scoring import Seen, marks, observe


async def evaluate(
    agent: Agent[Any, Any],
    cases: Sequence[Case],
    *,
    concurrency: int = 4,
    run_writes: bool = False,
    on_result: Callable[[Result], object] = lambda result: None,
) -> Report:
    """Read tools really run. Writes only seem to, unless `run_writes`."""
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
    return Report(agent.name, [route.model.name for route in agent.setup.routes], began, run_writes, results)


async def _run(agent: Agent[Any, Any], case: Case) -> Result:
    began, usage, repairs = time.monotonic(), Usage(), 0
    try:
        outcome = await agent.run(**case.request)
        usage = replace(outcome.usage, seconds=time.monotonic() - began)
        entries = await agent.history(outcome.conversation, owner=outcome.owner)
        faulty = {entry.call for entry in entries if isinstance(entry, Finished) and entry.source == "arguments"}
        repairs = len(faulty) + sum(isinstance(entry, Said) and entry.role == "repair" for entry in entries)
        seen = observe(outcome, agent.setup, faulty)
        given = marks(case, seen)
    except (Exception, SystemExit) as error:
        logging.getLogger("agentloop").info("The case on line %d crashed", case.line, exc_info=error)
        seen = Seen("crashed", f"{type(error).__name__}: {error}")
        given, usage = marks(case, seen), replace(usage, seconds=time.monotonic() - began)
    finally:
        await agent.drain()
    return Result(case.id, case.line, case.digest, seen.ending, clean(seen.detail), given, repairs, usage)
