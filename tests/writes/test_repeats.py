"""The order of a reply's calls, and what becomes of a write that is asked for again."""

from dataclasses import dataclass, field, replace
from datetime import time
from decimal import Decimal
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from agentloop import Absent, Agent, Budget, Context, HandOff, Later, ToolError, tool
from agentloop.testing import ScriptedModel, call, error, hang, reply
from tests.loop.kit import ledger, look, scripted
from tests.support.processes import until
from tests.writes.bank import Bank, begin, desk, interrupt, pay, statuses

ANN = {"conversation": "c", "owner": "ann"}


@tool(effect="read")
async def transfer_to_human() -> None:
    raise HandOff("They want a person.")


async def test_a_write_before_a_handoff_runs_and_those_after_it_are_listed_as_open():
    write, paid = ledger()
    calls = [pay(1), call("transfer_to_human"), pay(2), call("look", item="a")]
    with scripted(calls, tools=[write, look, transfer_to_human]) as (agent, _):
        outcome = await agent.run("Pay")
    assert (statuses(outcome), paid) == (["ok", "error", "skipped", "skipped"], [1])
    assert [each.arguments for each in outcome.briefing.open] == [{"amount": 2}]


async def test_a_failure_skips_only_the_later_writes_and_names_itself():
    write, paid = ledger(check=lambda amount: amount > 0)
    with scripted([pay(1), pay(-1), call("look", item="a"), pay(2)], "Ok.", tools=[write, look]) as (agent, _):
        outcome = await agent.run("Pay")
    assert (statuses(outcome), paid) == (["ok", "error", "ok", "skipped"], [1])
    assert "pay in the same reply" in outcome.calls[3].result["error"]
    assert "again if it is still needed" in outcome.calls[3].result["hint"]


async def test_a_later_write_whose_check_needs_the_first_is_asked_about_in_its_turn():
    bank = Bank([pay(1), pay(2)], "Paid.")
    agent = bank.agent(approval=True, check=lambda amount: amount == 1 or bank.paid == [1])
    outcome = await agent.run("Pay", conversation="c")
    for _ in range(2):
        (approval,) = outcome.approvals
        outcome = await agent.approve("c", approval.id, by="ops")
    assert bank.paid == [1, 2]


@pytest.mark.parametrize(
    ("staffed", "own", "approver"), [(True, False, "staff"), (False, False, "owner"), (True, "owner", "owner")]
)
async def test_a_write_that_another_has_overtaken_runs_again_with_approval_and_a_new_key(staffed, own, approver):
    bank = Bank(pay(1), pay(2), [pay(1), pay(3)], pay(1), pay(1), "Paid.")
    agent = bank.agent({"staffed": staffed}, approval=lambda: own if len(bank.paid) == 2 else False)
    outcome = await agent.run("Pay", **ANN)
    assert statuses(outcome) == ["ok", "ok", "repeated", "skipped", "pending"]
    assert "pay has run" in outcome.calls[2].result["hint"]
    (approval,) = outcome.approvals
    assert (approval.approver, approval.repeats) == (approver, outcome.calls[0].id)
    assert approval.summary.startswith("Repeat")

    outcome = await agent.approve("c", approval.id, **({"by": "ops"} if approver == "staff" else {"owner": "ann"}))
    assert statuses(outcome)[-2:] == ["ok", "repeated"]
    assert (bank.paid, len(set(bank.keys))) == ([1, 2, 1], 3)


async def test_with_nothing_in_between_insisting_gets_nowhere():
    bank = Bank(pay(1), pay(2), *[pay(1)] * 4, troubles=[None, ToolError("No.")])
    outcome = await bank.agent().run("Pay")
    assert (outcome.reason, statuses(outcome)[2:], bank.paid) == ("loop", ["repeated"] * 4, [1])


@pytest.mark.parametrize("speaker", ["user", "reply", "note"])
async def test_what_people_say_in_between_lets_the_model_ask_again(speaker):
    bank = Bank(pay(), pay(), pay())
    agent = bank.agent()
    await agent.run("Pay", **ANN, budget=Budget(steps=1))
    if speaker != "note":
        await (agent.run("Once more", **ANN) if speaker == "user" else agent.reply("c", "Once more", by="ops"))
    outcome = await agent.resume("c", grant=Budget(steps=5), note="Again" if speaker == "note" else None, by="ops")
    assert (statuses(outcome), outcome.state) == (["ok", "repeated", "pending"], "awaiting_approval")


@pytest.mark.parametrize("ending", ["left", "cancelled", "failed"])
async def test_a_message_that_is_sent_again_after_a_run_gave_no_answer_doubles_nothing(ending):
    bank = Bank(pay(), error(400) if ending == "failed" else hang(), error(400), pay(), "Paid.", pay(), "Again.")
    agent = bank.agent({"staffed": False})
    first = begin(agent, owner="ann")
    await until(lambda: len(bank.model.requests) == 2)
    await {"left": lambda: interrupt(first), "cancelled": lambda: agent.cancel("c", owner="ann")}.get(
        ending, lambda: first
    )()
    assert (await agent.run("Pay", **ANN)).state == "failed"
    assert (statuses(await agent.run("Pay", **ANN)), bank.paid) == (["repeated"], [5])
    assert (statuses(await agent.run("And another", **ANN)), bank.paid) == (["ok"], [5, 5])


@pytest.mark.parametrize("repeatable", [False, True])
async def test_a_write_that_was_judged_absent_keeps_its_key_across_runs_until_it_takes_effect(repeatable):
    bank = Bank(pay(), pay(), "Sorry.", pay(), "Paid.", pay(), "Paid.", troubles=[OSError(), ToolError("Busy.")])
    agent = bank.agent(reconcile=lambda: Absent(), repeatable=repeatable)
    for _ in range(3):
        await agent.run("Pay", **ANN)
    assert [key == bank.keys[0] for key in bank.keys] == [True, True, True, False]


async def test_a_repeatable_write_is_still_a_loop():
    write, paid = ledger(repeatable=True)
    with scripted(*[pay()] * 4, tools=[write]) as (agent, _):
        assert ((await agent.run("Pay")).reason, len(paid)) == ("loop", 4)


@pytest.mark.parametrize(("ids", "times"), [(("a", "a"), 1), (("a", "b"), 2), (("", ""), 2)])
async def test_a_call_that_a_server_sends_twice_is_one_call(ids, times):
    write, paid = ledger(repeatable=True)
    script = ScriptedModel([[pay(), pay()], "Paid."])

    class Doubling:
        def __getattr__(self, name):
            return getattr(script, name)

        async def complete(self, request):
            assert all(len(turn.results) == 2 for turn in request.turns if hasattr(turn, "results"))
            got = await script.complete(request)
            return replace(
                got, calls=tuple(replace(each, wire_id=id) for each, id in zip(got.calls, ids, strict=False))
            )

    outcome = await Agent(Doubling(), tools=[write], store="memory://").run("Pay")
    assert (len(outcome.calls), len(paid), outcome.output) == (times, times, "Paid.")


@pytest.mark.parametrize("staffed", [True, False])
@pytest.mark.parametrize(
    ("steps", "reason"),
    [([error(401)], "model_error"), ([error("blocked")], "refusal"), ([reply("")] * 3, "invalid_output")],
)
async def test_a_run_that_fails_after_a_write_goes_to_a_person(steps, reason, staffed):
    agent = Bank(pay(), *steps).agent({"staffed": staffed})
    outcome = await agent.run("Pay")
    assert (outcome.state, outcome.reason) == ("handed_off" if staffed else "failed", reason)
    assert len(await agent.inbox()) == staffed


@pytest.mark.parametrize("result", ["paid", Later()])
async def test_a_key_that_has_been_spent_is_not_given_to_another_write(result):
    month, keys = [1], []

    @tool(effect="write", reconcile=lambda: Absent())
    def rent(ctx: Context, due: int = Field(default_factory=lambda: month[0])):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError
        return result

    script = [call("rent"), call("rent", due=1), *(["Paid."] if result == "paid" else []), call("rent"), "Paid."]
    agent = desk(script, rent)
    await agent.run("Pay", **ANN)
    month[0] = 2
    await agent.run("Pay the next", **ANN)
    assert keys[0] == keys[1] != keys[2]


async def test_a_container_that_a_factory_makes_does_not_make_another_write():
    class Order(BaseModel):
        iban: Annotated[str, AfterValidator(str.upper)]
        tags: dict[str, str] = Field(default_factory=lambda: {"ref": uuid4().hex})

    def send(order: Order) -> None:
        pass

    orders = {"iban": "de89"}, {"iban": "DE89"}, {"iban": "DE89", "tags": {"ref": "mine"}}
    agent = desk([*(call("send", order=each) for each in orders), "Done."], tool(send, effect="write"))
    assert statuses(await agent.run("Go")) == ["ok", "repeated", "ok"]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [(int | Decimal, 5, "5.00"), (float | Decimal, 5.5, "5.50"), (time, "10:00:00+01:00", "09:00:00Z")],
)
async def test_equal_values_of_other_types_or_zones_are_one_write(kind, first, second):
    def send(value: kind) -> None:
        pass

    agent = desk([call("send", value=first), call("send", value=second), "Done."], tool(send, effect="write"))
    assert statuses(await agent.run("Go")) == ["ok", "repeated"]


@pytest.mark.parametrize("calls", [[{}, {"fees": []}], [{"fees": []}, {}]])
async def test_an_empty_list_is_another_write_than_what_a_factory_makes(calls):
    def set_fees(fees: list[str] = Field(default_factory=lambda: ["monthly"])) -> None:  # noqa: B008
        pass

    agent = desk([*(call("set_fees", **each) for each in calls), "Done."], tool(set_fees, effect="write"))
    assert statuses(await agent.run("Go")) == ["ok", "ok"]


@pytest.mark.parametrize("script", [[[pay(12), pay(12)]], [pay(12), pay(12)], [pay(12), error(400), pay(12)]])
async def test_an_edited_write_is_still_guarded_as_the_model_asked_for_it(script):
    bank = Bank(*script, pay(12), "Paid.")
    agent = bank.agent(approval=lambda: not bank.paid)
    (approval,) = (await agent.run("Pay", **ANN)).approvals
    outcome = await agent.approve("c", approval.id, by="ops", arguments={"amount": 10})
    if len(script) == 3:
        await agent.cancel("c", by="ops")
        outcome = await agent.run("Pay", **ANN)
    assert "an approver has changed its arguments" in outcome.calls[-2].result["hint"]
    assert (bank.paid, outcome.approvals[0].repeats) == ([10], approval.call_id)
    assert "has taken effect, with arguments that an approver edited: " in outcome.approvals[0].summary
    await agent.approve("c", outcome.approvals[0].id, by="ops")
    assert (bank.paid, len(set(bank.keys))) == ([10, 12], 2)


async def test_an_edit_into_a_write_that_still_waits_is_approved_as_a_repeat():
    keys = []

    @tool(effect="write", approval=True, name="pay")
    def transfer(ctx: Context, amount: int) -> Later[str]:
        keys.append((amount, ctx.idempotency_key))
        return Later()

    with scripted(pay(10), pay(12), tools=[transfer]) as (agent, _):
        for text in ("January", "February"):
            (approval,) = (await agent.run(text, **ANN)).approvals
            outcome = await agent.approve("c", approval.id, by="ops", arguments={"amount": 10})
        assert (len(keys), outcome.approvals[0].summary[:37]) == (1, "Repeat of a write that is still open:")
        await agent.approve("c", outcome.approvals[0].id, by="ops")
    assert [amount for amount, _ in set(keys)] == [10, 10]


@pytest.mark.parametrize(("factory", "ends"), [(list, "ok"), (lambda: ["none"], "repeated")])
async def test_a_value_that_a_validator_has_moved_is_not_taken_for_a_generated_one(factory, ends):
    @dataclass
    class Line:
        payee: str
        invoices: list[str] = field(default_factory=factory)

    @tool(effect="write")
    def settle(lines: Annotated[list[Line], AfterValidator(lambda rows: rows[::-1])]) -> None: ...

    calls = [call("settle", lines=[{"payee": "zed", "invoices": [each]}, {"payee": "amy"}]) for each in "12"]
    with scripted(calls, "Paid.", tools=[settle]) as (agent, _):
        first, second = (await agent.run("Pay")).calls
    assert (first.status, second.status) == ("ok", ends)
    assert ends == "ok" or "a person will be asked to approve it" in second.result["hint"]
