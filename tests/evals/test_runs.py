import asyncio
from decimal import Decimal

import pytest

from agentloop import Agent, Allowance, Budget, Context, Hook, Policy, Price, ToolRules, tool
from agentloop.testing import ScriptedModel, call, error, reply
from tests.evals.kit import wrong


class Desk(Hook):
    """Whatever reaches the outside world is in `effects`."""

    def __init__(self):
        self.effects, self.heard = [], []

    def on_result(self, ctx, call):
        self.heard.append(call.name)

    @tool(effect="read")
    def find(self, ctx: Context, order: str = "", page: int = 1) -> list:
        """Find an order."""
        return [ctx.owner, ctx.roles, ctx.deps]

    def was_refunded(self):
        self.effects.append("reconcile")

    @tool(effect="write", approval=lambda amount: amount > 50, reconcile=was_refunded, idempotent=True)
    def refund(self, amount: Decimal) -> int:
        """Refund an order."""
        self.effects.append(amount)
        return 1

    def agent(self, script, **settings):
        told = {"on_handoff": self.effects.append, "on_approval": self.effects.append}
        settings = {"tools": [self.find, self.refund], **told, **settings}
        return Agent(ScriptedModel(script, Price(1, 2)), hooks=[self], **settings)


@pytest.fixture
def desk():
    return Desk()


def refund(amount, **more):
    return {"name": "refund", "arguments": {"amount": amount}, **more}


async def test_a_write_is_scored_and_seems_to_succeed_but_never_runs(score, desk):
    agent = desk.agent([call("find"), call("refund", amount="10.00"), lambda request: str(request.results[-1])])
    answer = "{'status': 'ok', 'data': {'number': 7}}"

    report = await score(agent, {"calls": [refund(10, result={"number": 7}), {"name": "find"}], "output": answer})

    assert wrong(report.results[0]) == {}
    assert (desk.effects, desk.heard) == ([], ["find"])


async def test_a_deferred_write_never_runs_and_the_search_for_it_is_not_counted(score, desk):
    script = [call("search_tools", query="refund"), call("call_found_tool", name="refund", arguments={"amount": "5"})]
    agent = desk.agent([*script, "Done."], tools=[], deferred_tools=[desk.refund])

    report = await score(agent, {"calls": [refund(5)]})

    assert (wrong(report.results[0]), desk.effects) == ({}, [])


async def test_writes_run_when_asked_to_and_the_agent_itself_is_left_as_it_was(score, desk):
    agent = desk.agent([call("refund", amount="10"), "Done."] * 3, store="memory://")

    await score(agent, {"calls": [refund(10)]})
    await score(agent, {"calls": [refund(10)]}, run_writes=True)
    await agent.run("Go")

    assert desk.effects == [10, 10]


@pytest.mark.parametrize("run_writes", [False, True])
async def test_a_call_that_needs_approval_is_scored_and_nobody_is_asked(score, desk, run_writes):
    agent = desk.agent(lambda request: call("refund", amount="80"))
    cases = [{"calls": [refund(80)]}, {"calls": [refund(8)]}, {"outcome": "done"}]

    report = await score(agent, *cases, run_writes=run_writes)

    assert list(map(wrong, report.results)) == [{}, {"refund.amount": '"80"'}, {"outcome": "needs_approval"}]
    assert desk.effects == []


async def test_a_handoff_tells_nobody_and_the_store_is_never_made(score, desk, tmp_path):
    agent = desk.agent(lambda request: call("find"), budget=Budget(steps=1))

    report = await score(agent, {"outcome": "handed_off", "reason": "steps"}, {"outcome": "handed_off"})
    await agent.aclose()

    assert list(map(wrong, report.results)) == [{}, {"outcome": "handed_off (steps)"}]
    assert (report.summary.handed_off.rate, desk.effects) == (1, [])
    assert [path.name for path in tmp_path.iterdir()] == ["cases.jsonl"]


async def test_a_case_runs_as_its_owner_with_its_roles_and_history(score, desk):
    def script(request):
        return f"{request.texts[0]} {request.results[0].get('data')}" if request.results else call("find")

    policy = Policy(tools={"find": ToolRules(roles=["clerk"])})
    agent = desk.agent(script, policy=policy, load_deps=str.upper)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    clerk = {"owner": "bo", "roles": ["clerk"], "history": history, "output": "Hi ['bo', ['clerk'], 'BO']"}

    report = await score(agent, clerk, {"owner": "al", "output": "Go None"})

    assert list(map(wrong, report.results)) == [{}, {}]


async def test_a_case_that_crashes_or_fails_is_a_miss_and_the_rest_go_on(score, desk):
    agent = desk.agent([error(400), "Fine."], load_deps=lambda owner: {"bo": 1}[owner])
    cases = [{"owner": owner, "calls": [], "output": "Fine."} for owner in ("nobody", "bo", "bo")]

    report = await score(agent, *cases, concurrency=1)

    crashed, failed, fine = report.results
    assert (crashed.outcome, crashed.detail, failed.outcome) == (
        "crashed",
        "KeyError: 'nobody'",
        "failed (model_error)",
    )
    assert not any(mark.right for mark in crashed.marks + failed.marks)
    assert fine.passed
    assert report.summary.failed.count == 2


async def test_calls_match_in_any_order_but_none_serves_twice(score, desk):
    both = [call("find", order="A", page=2), call("find", order="A")]
    agent = desk.agent(lambda request: "Done." if request.results else both)

    def finds(*arguments):
        return {"calls": [{"name": "find", "arguments": each} for each in arguments]}

    report = await score(agent, finds({"order": "A"}, {"page": 2}), finds({"page": 1}, {"page": 1}), finds({}))

    assert list(map(wrong, report.results)) == [{}, {"find.page": "2"}, {"tool choice": "find, find"}]


async def test_a_repaired_call_counts_as_a_repair_and_one_that_was_dropped_as_a_choice(score, desk):
    agent = desk.agent(
        [call("refund", amount=True), call("refund", amount="5"), "Done.", call("refund"), "No.", "", "Hi."]
    )

    report = await score(agent, {"calls": [refund(5)]}, {"calls": []}, {"calls": []}, concurrency=1)

    assert list(map(wrong, report.results)) == [{}, {"tool choice": "refund"}, {}]
    assert [result.repairs for result in report.results] == [1, 1, 1]


async def test_tokens_and_cost_are_summed(score, desk):
    agent = desk.agent(lambda request: reply("Hi", input_tokens=1000, output_tokens=50))

    summary = (await score(agent, {"calls": []}, {"calls": []})).summary

    assert (summary.input_tokens, summary.output_tokens, summary.cost) == (2000, 100, pytest.approx(0.0022))
    assert summary.repaired.count == 0


async def test_cases_run_together_up_to_the_limit(score, desk):
    three, inside, crowds = asyncio.Barrier(3), set(), []

    async def meet(owner):
        inside.add(owner)
        await three.wait()
        crowds.append(len(inside))
        inside.remove(owner)

    agent = desk.agent(lambda request: "Hi", load_deps=meet, budget=Budget(seconds=5))

    report = await score(agent, *({"owner": owner, "calls": []} for owner in "abcdef"), concurrency=3)

    assert (report.summary.passed.count, max(crowds)) == (6, 3)


async def test_each_case_has_the_whole_of_an_allowance_and_a_pretended_write_counts(score, desk):
    def respond(request):
        amounts = request.texts[0].split()[len(request.results) :]
        return call("refund", amount=amounts[0]) if amounts else "Done."

    allowances = [Allowance("refund.amount", 50, period="day"), Allowance("cost", 5)]
    agent = desk.agent(respond, policy=Policy(allowances=allowances))
    cases = [{"prompt": prompt, "outcome": "done"} for prompt in ("40", "41", "30 31")]

    report = await score(agent, *cases)

    assert [wrong(result) for result in report.results] == [{}, {}, {"outcome": "needs_approval"}]
    assert desk.effects == []
