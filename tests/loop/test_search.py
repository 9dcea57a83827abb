import pytest

from agentloop import ConfigError, Policy, ToolRules, tool
from agentloop.testing import call, raw_call
from tests.loop.kit import ledger, look, scripted, statuses


def filler(number):
    return tool(lambda: number, effect="read", name=f"report_{number}", description=f"Fetch sales report {number}.")


MANY = [filler(number) for number in range(500)]
SEARCH = call("search_tools", query='paying "amounts" (NOT')


def through(name, **arguments):
    return call("call_found_tool", name=name, arguments=arguments)


async def test_a_deferred_tool_is_found_and_called_under_its_own_rules_with_one_prefix():
    pay, paid = ledger(approval=True)
    with scripted(SEARCH, through("pay", amount=5), "Paid.", deferred_tools=[*MANY, pay]) as (agent, model):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        assert (approval.name, approval.arguments) == ("pay", {"amount": 5})
        outcome = await agent.approve("c", approval.id, by="sam")

    assert paid == [5] and [each.name for each in outcome.calls] == ["search_tools", "pay"]
    assert outcome.calls[0].result["data"] == [
        {"name": "pay", "description": "Pay an amount.", "arguments": pay.spec.schema}
    ]
    assert [request.tools for request in model.requests] == [["look", "search_tools", "call_found_tool"]] * 3


async def test_a_tool_that_the_role_may_not_use_is_neither_found_nor_run():
    pay, paid = ledger()
    policy = Policy(tools={"pay": ToolRules(roles=["billing"])})
    with scripted(SEARCH, through("pay", amount=5), "No.", deferred_tools=[pay], policy=policy) as (agent, _):
        outcome = await agent.run("Pay")

    assert (outcome.calls[0].result["data"], statuses(outcome), paid) == ([], ["ok", "error"], [])


async def test_faulty_calls_through_the_search_are_repaired():
    calls = [
        through("pay", amount="5 kg"),
        through("nope"),
        through("call_found_tool"),
        call("call_found_tool", name="pay"),
    ]
    with scripted([*calls, call("search_tools", query="?")], "No.", deferred_tools=[ledger()[0]]) as (agent, _):
        assert statuses(await agent.run("Pay")) == ["error"] * 4 + ["ok"]


def test_a_deferred_tool_cannot_be_forced_or_given_twice():
    for options in [{"deferred_tools": MANY, "tool_choice": "report_1"}, {"deferred_tools": [look]}]:
        with pytest.raises(ConfigError), scripted(**options):
            pass


@pytest.mark.parametrize("wrapper", ['{"name": "pay", "arguments": %s}', '{"arguments": %s, "name": "pay"}'])
async def test_a_call_through_the_search_is_read_as_strictly_as_any_other(wrapper):
    pay, paid = ledger()
    calls = [raw_call("call_found_tool", wrapper % each) for each in ('{"amount": 5, "amount": 50}', '{"amount": 5}')]
    with scripted(*calls, "Paid.", deferred_tools=[pay]) as (agent, _):
        outcome = await agent.run("Pay")
    assert (statuses(outcome), paid) == (["error", "ok"], [5])
    assert "comes twice" in outcome.calls[0].result["error"]
