"""Intents, keys and repeats."""

import asyncio

import pytest

from agentloop import Agent, Budget, NeedsInfo, StoreError, ToolError, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call, error, raw_call
from tests.support.stores import Tapped, failing_once
from tests.writes.bank import Bank, pay, statuses


async def test_the_intent_is_stored_before_the_write_and_its_result_before_the_next(store_url):
    seen = []

    @tool(effect="write")
    async def pay(amount: int) -> None:
        seen.append([entry.kind for entry in await agent.history("c") if entry.kind in ("intended", "finished")])

    model = ScriptedModel([[call("pay", amount=1), call("pay", amount=2)], "Paid."])
    agent = Agent(model, tools=[pay], store=store_url)
    await agent.run("Pay", conversation="c")
    assert seen == [["intended"], ["intended", "finished", "intended"]]


async def test_no_write_starts_unless_its_intent_was_stored():
    bank = Bank(pay(), "Paid.", store=failing_once(MemoryStore(), "intended"))
    with pytest.raises(StoreError):
        await bank.agent().run("Pay", conversation="c")
    assert bank.keys == []
    assert (await bank.agent().resume("c")).output == "Paid."
    assert bank.paid == [5]


async def test_a_result_that_the_store_refused_is_stored_later():
    bank = Bank(pay(), "Paid.", store=failing_once(MemoryStore(), "finished"))
    agent = bank.agent()
    with pytest.raises(StoreError):
        await agent.run("Pay", conversation="c")
    await agent.aclose()
    assert statuses(await agent.resume("c")) == ["ok"]
    assert bank.paid == [5]


async def test_a_repeat_is_not_run_and_gets_the_first_result():
    bank = Bank([pay(), pay()], raw_call("pay", '{ "amount" : 5 }'), pay(6), "Paid.")
    outcome = await bank.agent().run("Pay")
    assert statuses(outcome) == ["ok", "repeated", "repeated", "ok"]
    assert outcome.calls[2].result["data"] == "receipt 1"
    assert bank.paid == [5, 6]


async def test_a_repeat_is_refused_across_a_failure_and_a_resume():
    bank = Bank(pay(), error(400), pay(), "Paid.")
    assert (await bank.agent().run("Pay", conversation="c")).reason == "model_error"
    assert statuses(await bank.agent().resume("c")) == ["ok", "repeated"]


async def test_a_repeatable_write_gets_a_key_for_each_call():
    bank = Bank([pay(), pay()], pay(), "Paid.")
    await bank.agent(repeatable=True).run("Pay")
    assert len(set(bank.keys)) == len(bank.paid) == 3


async def test_other_arguments_runs_and_conversations_have_other_keys():
    bank = Bank([pay(1), pay(2)], "Paid.", pay(1), "Paid.", pay(1), "Paid.")
    for conversation in ("a", "a", "b"):
        outcome = await bank.agent().run("Pay", conversation=conversation)
    assert len(set(bank.keys)) == 4
    assert outcome.calls[0].idempotency_key == bank.keys[-1]


@pytest.mark.parametrize("failure", [ToolError("No funds."), NeedsInfo("Which card?"), LookupError()])
async def test_a_clean_failure_skips_the_later_writes_and_frees_a_new_key(failure):
    bank = Bank([pay(1), pay(2)], pay(1), "Paid.", troubles=[failure])
    outcome = await bank.agent(clean_errors=[LookupError]).run("Pay")
    assert statuses(outcome)[1:] == ["skipped", "ok"]
    assert len(set(bank.keys)) == 2
    assert bank.paid == [1]


async def test_a_write_stopped_between_its_intent_and_its_start_takes_the_later_ones_with_it():
    async def stall(kinds):
        if "intended" in kinds and not bank.model.requests[1:]:
            await asyncio.sleep(0.5)

    bank = Bank([pay(1), pay(2)], "Nothing was paid.", store=Tapped(MemoryStore(), after=stall))
    agent = bank.agent()
    assert (await agent.run("Pay", conversation="c", budget=Budget(seconds=0.5))).reason == "time"
    assert statuses(await agent.resume("c", grant=Budget(seconds=60))) == ["skipped", "skipped"]
    assert bank.keys == []


@pytest.mark.parametrize(
    ("errors", "told"),
    [
        ([LookupError], "The call failed (KeyError) and had no effect."),
        ({LookupError: "No such account."}, "No such account."),
        ({LookupError: "Not this one.", KeyError: lambda error: error.args[0]}, "Balance too low"),
        ({KeyError: lambda error: error.missing}, "The call failed (KeyError) and had no effect."),
    ],
)
async def test_clean_errors_can_give_the_words_for_the_model(errors, told):
    bank = Bank(pay(), "Sorry.", troubles=[KeyError("Balance too low")])
    outcome = await bank.agent(clean_errors=errors).run("Pay")
    assert outcome.calls[0].result == {"status": "error", "error": told}
