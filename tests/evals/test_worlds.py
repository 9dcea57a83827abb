"""Real writes, against what is made anew for each trial and never against the agent's own deps."""

import asyncio

import pytest

from agentloop import Agent, Context, InvalidInput, Later, tool
from agentloop.evals import World, evaluate, make_cases
from agentloop.testing import ScriptedModel, call, hang
from tests.evals.kit import wrong
from tools import order_desk


@tool(effect="write")
def pay(ctx: Context[list], amount: int) -> Later[str]:
    ctx.deps.append(amount)
    return Later()


def pays(request):
    return "Paid." if request.results else call("pay", amount=5)


def teller(**settings):
    return Agent(ScriptedModel(pays), tools=[pay], load_deps=lambda owner: pytest.fail("Production."), **settings)


def cases(agent, *states, **more):
    case = {"prompt": "Pay", "calls": [{"name": "pay", "result": "T-1"}], **more}
    return make_cases(agent, [case | {"state": state} for state in states])


def returned(case):
    book = [*(case.seed or ())]
    return World(deps=book, state=lambda: book)


async def test_each_trial_writes_to_its_own_deps_and_is_judged_by_them(tmp_path):
    agent = teller(store=f"sqlite:///{tmp_path}/real.db")

    def is_short(book):
        return len(book) < 2

    listed = cases(agent, [1, 5], [1], lambda book: sum(book) == 6, is_short, lambda book: None, seed=[1])
    report = await evaluate(agent, listed, world=returned, repeat=2)

    missed = {"state": "[1,5]"}
    assert [wrong(result) for result in report.results] == [{}, {}, missed, missed, {}, {}, *[missed] * 4]
    assert report.ran_writes and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_world_is_cleared_up_after_its_state_is_read_even_if_that_fails(kind):
    steps = []

    def state():
        steps.append("read")
        raise OSError("Gone.")

    def sync(case):
        yield World(deps=[], state=state)
        steps.append("cleared")

    async def asynchronous(case):
        for world in sync(case):
            yield world

    agent = teller()
    [result] = (await evaluate(agent, cases(agent, [5]), world=sync if kind == "sync" else asynchronous)).results

    assert (steps, result.passed, result.detail) == (["read", "cleared"], False, "OSError: Gone.")
    assert result.usage.steps == 2


@pytest.mark.parametrize("world", [lambda a: World(), lambda a: World(agent=a), lambda a: World(agent=a.derive())])
async def test_a_world_that_would_use_the_agents_own_deps_is_refused(world):
    agent = teller()

    [result] = (await evaluate(agent, cases(agent, [5]), world=lambda case: world(agent))).results

    assert "the agent's own deps" in result.detail and result.usage.steps == 0


async def test_fresh_deps_are_refused_for_a_write_that_holds_its_own_database(tmp_path):
    agent = order_desk.build(ScriptedModel(), store="memory://", database=tmp_path / "real.db")
    world = World(deps=order_desk.Shopper("demo", "Ada"))

    report = await evaluate(agent, make_cases(agent, [{"prompt": "Refund", "calls": []}]), world=lambda case: world)

    assert "refund_order is a method" in report.results[0].detail and list(tmp_path.iterdir()) == []


async def test_a_state_is_never_left_unchecked():
    agent = teller()

    with pytest.raises(InvalidInput, match=r"needs evaluate\(world="):
        await evaluate(agent, cases(agent, [5]), run_writes=True)
    [result] = (await evaluate(agent, cases(agent, [5]), world=lambda case: World(deps=[]))).results

    assert not result.passed and "needs state=" in result.detail


async def test_a_cancelled_eval_hands_over_what_has_finished_and_clears_up():
    agent = teller().derive(model=ScriptedModel([call("pay", amount=5), "Paid.", hang()]))
    model, reports, worlds = agent.setup.routes[0].model, [], []

    def world(case):
        worlds.append(case.id)
        yield returned(case)
        worlds.remove(case.id)

    options = {"world": world, "concurrency": 1, "on_interrupt": reports.append}
    running = asyncio.create_task(evaluate(agent, cases(agent, [5], [5], [5]), **options))
    while len(model.requests) < 3:
        await asyncio.sleep(0.001)
    running.cancel()
    await asyncio.wait([running])

    [report] = reports
    assert running.cancelled() and (len(report.results), report.unfinished, worlds) == (1, 2, [])
    assert len(model.requests) == 3
