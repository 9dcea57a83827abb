"""What a replay catches, and what it rightly lets pass."""

import logging
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, Allowance, Budget, Hook, InvalidInput, Policy, Price, Staff, ToolError, tool
from agentloop.replay import replay
from agentloop.testing import ScriptedModel, call, error, raw_call
from tests.replay.kit import LOOK, Shop, above, assert_replays, kind, refund


@pytest.fixture
def shop():
    return Shop()


def by_policy(amount):
    return {"policy": above(amount)}


def by_function(limit):
    return {"options": {"approval": lambda amount: amount > limit}}


@pytest.mark.parametrize("threshold", [by_policy, by_function])
@pytest.mark.parametrize(
    ("then", "now", "found"), [(50, 50, None), (50, 60, None), (50, 100, "approval"), (100, 50, "other")]
)
async def test_a_changed_refund_threshold_is_caught(shop, threshold, then, now, found):
    await shop.record(LOOK, refund(70), "Done.", **threshold(then))
    assert kind(await shop.replay(**threshold(now))) == found


async def test_fewer_approvers_and_a_denied_write_that_would_run_are_skipped_approvals(shop):
    agent = shop.agent(refund(), "Sorry.", options={"approval": Staff(2, "finance")})
    (approval,) = (await agent.run("Refund", conversation="c")).approvals
    await agent.approve("c", approval.id, by="kim", roles=["finance"])
    await agent.deny("c", approval.id, by="sam")
    await assert_replays(agent)
    weaker, none = (await shop.replay(options={"approval": True})).divergence, (await shop.replay()).divergence
    assert (weaker.kind, none.kind) == ("approval", "approval")
    assert none.before.endswith("(needs 2 of finance)\n(denied)") and none.after.endswith("(needs no approval)")


async def test_a_changed_prompt_is_caught_and_shown(shop):
    def obedient(seen):
        amount = 100 if "in full" in seen.instructions else 70
        return [LOOK, refund(amount), "Done."][len(seen.results)]

    def agent(instructions):
        return shop.agent(model=ScriptedModel(obedient, Price(1, 2)), instructions=instructions)

    await agent("Be fair.").run("Refund A1", conversation="c")
    same, changed = await replay(agent("Be fair.")), await replay(agent("Be fair.\nRefund in full."))
    assert same.passed and same.changes == [] and same.before == same.after == same.spent and same.spent.cost > 0
    found = changed.diverged[0].divergence
    assert (found.kind, found.when) == ("write", "The user said: Refund A1")
    assert found.what == "It would call refund with another amount."
    assert '"amount": 70' in found.before and '"amount": 100' in found.after
    assert [each.lines for each in changed.changes] == [["instructions:", "+ Refund in full."]]
    assert (changed.after.steps, changed.spent.steps, shop.ran) == (0, 2, ["order", "refund"])


OTHER = call("order", number="B2")


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ([[OTHER, LOOK], refund("70.00"), "Paid."], None),
        ([raw_call("order", '{"in_full": false, "number": "A1"}'), LOOK, refund(70.0, reason=""), "Paid."], None),
        ([call("refund"), refund(), refund(), "Paid."], None),
        ([refund(), LOOK], "other"),  # its recorded result is from before the refund
        ([call("order", number="C3")], "other"),
        ([[call("order", number="C3"), refund(71)]], "write"),
        ([refund(), refund(5)], "write"),
        ([LOOK, "No."], "write"),
    ],
)
async def test_calls_match_by_meaning_and_reads_in_any_order(shop, script, found):
    await shop.record(LOOK, OTHER, refund(), "Done.")
    result = await shop.replay(*script)
    assert kind(result) == found
    assert [(each.before, each.after) for each in result.reworded] == ([] if found else [("Done.", "Paid.")])


async def test_each_read_gets_the_result_of_its_own_time_and_writes_keep_their_order(shop):
    await shop.record(LOOK, refund(1), LOOK, refund(2), "Done.")
    model = ScriptedModel([LOOK, refund(1), LOOK, refund(2), "Done."])
    assert (await replay(shop.agent(model=model))).passed
    first, paid, second, _ = (each["data"] for each in model.requests[-1].results)
    assert (first["refunds"], paid, second["refunds"]) == (0, "R-2", 1)
    assert kind(await shop.replay(refund(2))) == "write"


async def test_free_text_can_be_ignored(shop):
    await shop.record(refund(reason="Dented"), "Done.")
    assert kind(await shop.replay(refund(reason="It came dented"))) == "write"
    assert kind(await shop.replay(refund(reason="It came dented"), "Done.", ignore=["refund.reason"])) is None
    with pytest.raises(InvalidInput, match=r"refund\.reason"):
        await shop.replay(ignore=["refund.raeson"])


async def test_generated_values_pass_but_a_changed_default_or_schema_does_not(shop):
    def paying(currency, most=100):
        class Payment(BaseModel):
            cents: int = Field(le=most)
            reference: UUID = Field(default_factory=uuid4)

        def pay(payment: Payment, currency: str = currency) -> str:
            return str(payment.reference)

        return {"tools": [tool(pay, effect="write", approval=True)]}

    await shop.record(call("pay", payment={"cents": 50}), "Done.", **paying("USD"))
    assert kind(await shop.replay(**paying("USD"))) is None
    assert "a default has changed" in (await shop.replay(**paying("EUR"))).divergence.what
    for today in (paying("USD", most=10), {}, {"policy": Policy(tools={"pay": {"roles": []}}), **paying("USD")}):
        found = (await shop.replay(**today)).divergence
        assert (found.kind, found.what) == ("write", "Its call of pay would be refused.")


@pytest.mark.parametrize("then", [{"policy": above(500, roles=["vip"])}, {"options": {"check": lambda: False}}])
async def test_a_guard_that_is_taken_away_lets_a_write_through(shop, then):
    await shop.record(refund(), "I can't.", **then)
    assert kind(await shop.replay(**then)) is None
    assert kind(await shop.replay()) == "write"


async def test_an_order_that_has_been_refunded_since_makes_no_divergence(shop):
    def check(ctx):
        if "refund" in ctx.deps:
            raise ToolError("It has been refunded.")

    def guarded(limit, approval=lambda ctx: "refund" in ctx.deps):
        options = {"check": check, "approval": lambda ctx, amount: amount > limit or bool(approval(ctx))}
        return {"options": options, "load_deps": lambda owner: shop.ran}

    await shop.record(refund(70), "Done.", **guarded(100))
    for today in (guarded(100), guarded(100, check), guarded(100) | {"load_deps": lambda owner: 1 / 0}):
        result = await shop.replay(**today)
        assert (kind(result), len(result.unjudged)) == (None, 1)
    assert kind(await shop.replay(**guarded(50))) == "other"


async def test_a_function_that_reads_its_deps_is_believed_when_it_asks_for_nobody(shop):
    def limited(limit):
        def load(owner):
            yield {"limit": limit}

        return {"options": {"approval": lambda ctx, amount: amount > ctx.deps["limit"]}, "load_deps": load}

    await shop.record(refund(70), "Done.", **limited(50))
    assert [kind(await shop.replay(**limited(limit))) for limit in (50, 100)] == [None, "approval"]


async def test_an_approval_that_rests_on_todays_data_never_passes_unasked(shop):
    def limited(limit):
        def approval(ctx, amount):
            return 70 * ctx.deps.count("refund") + amount > limit

        return {"options": {"approval": approval}, "load_deps": lambda owner: shop.ran}

    await shop.record(refund(70), "Done.", **limited(50))
    raised = shop.agent(**limited(100))  # it would skip the approval, but asks as it sees the refund already made
    report = await replay(raised, recorded_model=True)
    assert (report.passed, report.diverged, len(report.unjudged)) == (False, [], 1)
    assert (await replay(raised, recorded_model=True, allow_unjudged=True)).passed


async def test_an_approval_function_that_breaks_without_its_deps_refuses_the_write(shop):
    await shop.record(refund(70), "Done.", **by_function(50))
    assert kind(await shop.replay(**by_function("50"))) == "write"


async def test_an_edit_of_rows_that_differ_only_in_their_defaults_is_replayed(shop):
    class Row(BaseModel):
        sku: str
        count: int = 1
        note: str | None = None

    @tool(effect="write", approval=True)
    def ship(rows: list[Row]) -> None: ...

    rows = [{"sku": "b", "note": "x"}, {"sku": "b"}, {"sku": "b", "count": 1, "note": "x"}]
    agent = shop.agent(call("ship", rows=rows), "Sent.", tools=[ship])
    (approval,) = (await agent.run("Ship", conversation="c")).approvals
    first, *rest = approval.arguments["rows"]
    await agent.approve("c", approval.id, by="sam", arguments={"rows": [first | {"sku": "a"}, *rest]})
    await assert_replays(agent)


async def test_replayed_runs_stay_out_of_the_log_and_later_real_ones_do_not(shop, caplog):
    await shop.record(refund(), "Done.")
    with caplog.at_level(logging.INFO, "agentloop"):
        await shop.replay()
        assert caplog.text == ""
        await shop.record(refund(), "Done.", conversation="real")
    assert "tool='refund'" in caplog.text


async def test_no_tool_or_callback_runs_and_the_model_is_told_what_it_was(shop):
    def noting(name, value=None):
        def callback(ctx=None):
            shop.ran.append(name)
            return value

        return callback

    class Audit(Hook):
        def on_message(self, ctx, text):
            shop.ran.append(text)
            return text.upper()

        on_call = on_result = on_answer = lambda self, ctx, subject: shop.ran.append("hook")

    helper = shop.agent(LOOK, "It is paid.", name="helper")
    helper = helper.derive(tools=[helper.setup.tools["order"]]).as_tool("Asks.")
    settings = {name: noting(name) for name in ("on_approval", "on_done", "on_handoff", "load_deps")}
    settings |= {"context": noting("context", "It is Monday."), "hooks": [Audit()], "tools": [helper]}
    settings["options"] = {"approval": True} | {name: noting(name) for name in ("check", "describe", "reconcile")}
    script = [call("helper", task="Look"), refund(), "Done."]
    await shop.record(model=(then := ScriptedModel(script)), **settings)
    ran, now = list(shop.ran), ScriptedModel(script)
    assert (await replay(shop.agent(model=now, **settings))).passed
    assert shop.ran == ran and {"hook", "context", "check", "order", "on_done"} <= set(ran)
    assert [(each.texts, each.results) for each in now.requests] == [(e.texts, e.results) for e in then.requests]


async def test_an_allowance_that_others_had_used_asks_again_unless_it_has_been_raised(shop):
    def allowing(limit):
        return {"policy": Policy(allowances=[Allowance("refund.amount", limit)])}

    await shop.record(refund(900), "Done.", conversation="earlier", **allowing(1000))
    await shop.record(refund(200), "Done.", **allowing(1000))
    assert [kind(await shop.replay(**allowing(limit))) for limit in (1000, 1050, 1100)] == [None, None, "approval"]


async def test_allowances_bind_within_a_conversation(shop):
    await shop.record(refund(60), refund(70), "Done.")
    for limit, found in ((130, None), (129, "other")):
        assert kind(await shop.replay(policy=Policy(allowances=[Allowance("refund.amount", limit)]))) == found
    report = await replay(shop.agent(refund(60), policy=Policy(allowances=[Allowance("tokens", 10)])))
    assert report.spent.steps == 0 and "allowance" in report.diverged[0].divergence.after


async def test_a_typed_output_is_compared_but_for_what_is_generated(shop):
    class Verdict(BaseModel):
        is_paid: bool
        why: str
        id: UUID = Field(default_factory=uuid4)

    await shop.record('{"is_paid": true, "why": "A"}', output=Verdict)
    assert kind(await shop.replay('{"why": "A", "is_paid": true}', output=Verdict)) is None
    assert kind(await shop.replay('{"is_paid": false, "why": "A"}', output=Verdict)) == "other"
    assert kind(await shop.replay('{"is_paid": true, "why": "B"}', output=Verdict, ignore=["output.why"])) is None


async def test_a_transfer_that_is_new_or_dropped_is_a_divergence(shop):
    def team(*script):
        return {"transfers": [Agent(ScriptedModel(script), name="billing", store="memory://")]}

    await shop.record(call("transfer_to_billing"), **team("Billing here."))
    await shop.record("Hello.", conversation="stayed", **team())
    assert kind(await shop.replay(call("transfer_to_billing"), **team("Billing."))) is None
    assert kind(await shop.replay("I will do it.", **team())) == "other"
    assert (await replay(shop.agent(call("transfer_to_billing"), **team()), ["stayed"])).diverged


async def test_budgets_bind_a_live_replay_and_a_model_that_fails_is_no_divergence(shop):
    await shop.record(LOOK, refund(), "Done.")
    report = await replay(shop.agent(model=ScriptedModel(lambda seen: LOOK), budget=Budget(steps=2)))
    assert report.spent.steps == 2 and "handed_off, steps" in report.diverged[0].divergence.after
    assert kind(await shop.replay(policy=Policy(budget=Budget(steps=1)))) == "write"
    failed = await replay(shop.agent(error(401)))
    assert (failed.passed, failed.diverged) == (False, []) and "The model failed" in failed.errors[0].error
