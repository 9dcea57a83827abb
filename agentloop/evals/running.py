"""Runs the trials of all cases, several at once."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import product
from typing import Any

from agentloop.agent import Agent
from agentloop.core.errors import InvalidInput
from agentloop.core.model import Model
from agentloop.evals.cases import Case
from agentloop.evals.pool import work_through
from agentloop.evals.reports import Report, Result
from agentloop.evals.trials import Trial
from agentloop.evals.values import MISSING
from agentloop.providers import resolve_model


async def evaluate(
    agent: Agent[Any, Any],
    cases: Sequence[Case],
    *,
    repeat: int = 1,
    concurrency: int = 4,
    run_writes: bool = False,
    world: Callable[[Case], Any] | None = None,
    user_model: str | Model | None = None,
    on_result: Callable[[Result], object] = lambda result: None,
    on_interrupt: Callable[[Report], object] = lambda report: None,
) -> Report:
    """Writes only seem to run, unless `run_writes`, or `world` returns or yields a `World` for each trial.

    If this is cancelled, as by Ctrl-C, `on_interrupt` gets a report of the trials that have finished, if any have.
    """
    if not cases or min(concurrency, repeat) < 1:
        raise InvalidInput("An eval needs at least one case, and a concurrency and a repeat of at least 1.")
    if not world and (stateful := [case.id for case in cases if case.state is not MISSING]):
        raise InvalidInput(f"The case {stateful[0]!r} has a 'state', so it needs evaluate(world=), from Python.")
    config, began = agent.setup, datetime.now(UTC)
    user = resolve_model(user_model) if user_model else config.routes[0].model
    trials, finished = list(product(cases, range(1, repeat + 1))), dict[int, Result]()

    async def run(index: int) -> None:
        finished[index] = await Trial(agent, *trials[index], run_writes, world, user).run()
        on_result(finished[index])

    def report() -> Report:
        models = {each.agent: [route.model.name for route in each.routes] for each in config.members}
        results = [finished[index] for index in sorted(finished)]
        about = agent.name, models.pop(config.agent), began, run_writes or bool(world), results
        user_name = user.name if any(result.user_usage for result in results) else None
        return Report(*about, transfers=models, user_model=user_name, unfinished=len(trials) - len(results))

    try:
        await work_through(range(len(trials)), run, concurrency, lambda: finished and on_interrupt(report()))
    finally:
        if isinstance(user_model, str):
            await user.aclose()
    return report()
