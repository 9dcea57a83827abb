"""One conversation, carried on by another agent."""

import pytest

from agentloop import Agent, Budget, ConfigError, Context, Hook, InvalidInput, Policy, ToolError, ToolRules, tool
from agentloop.stores import MemoryStore
from agentloop.testing import WIRES, FakeVendor, ScriptedModel, call, hang
from tests.support.stores import Crash, crashing
from tests.waiting.kit import ANN, RECEIPT, SEND, Desk, look, statuses
from tests.writes.bank import pay, payer

THERE, BACK = call("transfer_to_billing"), call("transfer_to_triage")


def agent(name, *script, **settings):
    return Agent(ScriptedModel(script), name=name, **{"store": MemoryStore(), **settings})


def requests(of):
    return of.setup.routes[0].model.requests


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), [*zip(WIRES, WIRES, strict=True), *zip(WIRES, reversed(WIRES), strict=True)]
)
async def test_billing_carries_on_keeps_the_conversation_and_can_transfer_back(first, second, streamed):
    paid, script = [], [[call("look"), THERE], pay(5), "Refunded.", BACK, "What else?"]
    with FakeVendor(script) as vendor:
        billing = Agent(
            vendor.model(second),
            name="billing",
            description="Refunds.",
            instructions="Bill.",
            tools=[payer(paid)],
            store="memory://",
        )
        triage = Agent(
            vendor.model(first),
            name="triage",
            instructions="Sort.",
            tools=[look],
            transfers=[billing],
            store="memory://",
        )
        if streamed:
            events = [event async for event in triage.stream("Refund me", **ANN)]
            assert [event.agent for event in events if event.type == "transfer"] == ["billing"]
        outcome = events[-1].outcome if streamed else await triage.run("Refund me", **ANN)
        assert (outcome.output, outcome.agent, outcome.usage.steps, paid) == ("Refunded.", "billing", 3, [5])
        assert outcome.path[3:7] == ("executing", "validating", "executing", "transferring")
        assert (await triage.run("Something else", **ANN)).agent == "triage"
        await triage.aclose()
    assert [each.instructions for each in vendor.requests] == ["Sort.", "Bill.", "Bill.", "Bill.", "Sort."]
    assert [each.tools for each in vendor.requests[:2]] == [
        ["look", "transfer_to_billing"],
        ["pay", "transfer_to_triage"],
    ]
    assert "Refunds." in str(vendor.requests[0].body)


async def test_a_write_beside_a_transfer_runs_once_whoever_asks_again(store_url):
    refund = payer(paid := [])
    billing = agent("billing", pay(5), "Done.", tools=[refund])
    triage = agent("triage", [THERE, pay(5), THERE], tools=[refund], transfers=[billing], store=store_url)
    assert statuses(await triage.run("Refund me", **ANN)) == ["ok", "ok", "skipped", "repeated"] and paid == [5]
    assert (await triage.derive().status("c", owner="ann")).agent == "billing"


async def test_a_transfer_after_a_failure_is_skipped():
    triage = agent("triage", [call("nope"), THERE], "Sorry.", transfers=[agent("billing")])
    outcome = await triage.run("Go")
    assert (statuses(outcome), outcome.agent) == (["error", "skipped"], "triage")


async def test_a_transfer_is_skipped_if_its_run_ends_before_the_reply_is_answered():
    tools = [payer([], approval="owner")]
    triage = agent("triage", [THERE, pay(5)], "All right.", tools=tools, transfers=[agent("billing")])
    assert (await triage.run("Go", **ANN)).agent == "triage"
    assert (await triage.run("Never mind", **ANN)).output == "All right."
    assert all("Skipped" in each["error"] for each in requests(triage)[-1].results)


async def test_the_first_agent_lends_its_deps_and_callbacks_and_billing_brings_its_hooks():
    seen = []

    class Watch(Hook):
        def __init__(self, name):
            self.name = name

        def on_call(self, ctx, call):
            seen.append((self.name, call.name, ctx.deps))

    def check(ctx, output):
        if output == "Unchecked.":
            raise ToolError("Try again.")

    unused = {"load_deps": lambda owner: "billing's", "on_done": seen.append, "on_approval": seen.append}
    own = {"tools": [payer([], approval=True)], "hooks": [Watch("billing")], "check_output": check}
    billing = agent("billing", pay(5), "Unchecked.", "Paid.", **own, **unused)
    told = []
    lent = {"load_deps": lambda owner: "triage's", "on_done": told.append, "on_approval": told.append}
    triage = agent("triage", THERE, transfers=[billing], hooks=[Watch("triage")], **lent)
    (approval,) = (await triage.run("Go", **ANN)).approvals
    events = [event async for event in triage.stream_approve("c", approval.id, by="ops")]
    assert "Unchecked." not in [event.text for event in events if event.type == "text_delta"]
    assert told == [approval, events[-1].outcome]
    assert set(seen) == {("triage", "transfer_to_billing", "triage's"), ("billing", "pay", "triage's")}


async def test_billing_has_its_context_from_the_transfer_on_and_an_event_gets_a_fresh_one():
    days = iter(["Monday", "Monday", ConnectionError, "Tuesday"])

    def today(ctx):
        if (day := next(days)) is ConnectionError:
            raise day
        return day

    billing = agent("billing", "Paid.", "Noted.", context=lambda ctx: f"{ctx.owner} owes nothing")
    triage = agent("triage", THERE, transfers=[billing], context=today)
    await triage.run("Go", **ANN)
    assert "Monday\nann owes nothing" in requests(billing)[0].texts[-1] and "owes" not in str(requests(triage))
    assert "ConnectionError" in (await triage.wake("c", "A payment has come.")).briefing.why
    assert (await triage.resume("c", by="ops")).output == "Noted." and "Tuesday" in requests(billing)[1].texts[-1]


async def test_both_policies_bind():
    def card() -> str:
        return "4111 1111 1111 1111 for ann@example.com"

    inner = Policy(tools={"pay": ToolRules(approval="owner")}, redact=["email"])
    outer = Policy(
        tools={"pay": ToolRules(approval_above={"amount": 1}, max_calls=1)}, redact=["card"], approval_hours=72
    )
    tools = [payer(paid := []), tool(card, effect="read")]
    billing = agent("billing", [call("card"), pay(5)], pay(1), "Done.", tools=tools, policy=inner)
    triage = agent("triage", THERE, transfers=[billing], policy=outer)
    waiting = await triage.run("Go", **ANN)
    owners, staffs = waiting.approvals
    assert (owners.approver, staffs.approver, round((staffs.expires - waiting.since).total_seconds() / 3600)) == (
        "owner",
        "staff",
        72,
    )
    await triage.approve("c", owners.id, owner="ann")
    assert statuses(await triage.approve("c", staffs.id, by="ops")) == ["ok", "ok", "ok", "error"] and paid == [5]
    assert "4111" not in waiting.calls[1].result_json and "ann@" not in waiting.calls[1].result_json


async def test_the_policy_of_an_agent_in_between_binds_too():
    debts = agent("debts", pay(5), "No.", tools=[payer(paid := [])])
    policy = Policy(tools={"pay": ToolRules(roles=["finance"])})
    billing = agent("billing", call("transfer_to_debts"), transfers=[debts], policy=policy)
    outcome = await agent("triage", THERE, transfers=[billing]).run("Go")
    assert (outcome.agent, paid, requests(debts)[0].tools) == ("debts", [], ["pay", "transfer_to_billing"])


async def test_there_is_one_budget_which_billings_policy_can_only_lower():
    billing = agent("billing", *[BACK] * 9, budget=Budget(steps=50), policy=Policy(budget=Budget(steps=40)))
    outcome = await agent("triage", *[THERE] * 9, transfers=[billing], budget=Budget(steps=5)).run("Go")
    assert (outcome.reason, outcome.usage.steps) == ("steps", 5)

    triage = agent("triage", THERE, transfers=[agent("billing", hang(), policy=Policy(budget=Budget(seconds=0.05)))])
    assert (await triage.run("Go", **ANN)).reason == "time"
    with pytest.raises(InvalidInput, match="only staff"):
        await triage.resume("c", grant=Budget(seconds=10), owner="ann")


async def test_going_there_and_back_does_not_lift_the_callers_choice_of_tools():
    billing = agent("billing", BACK)
    triage = agent("triage", THERE, pay(5), "No.", tools=[payer(paid := [])], transfers=[billing])
    assert statuses(await triage.run("Go", tool_choice=["transfer_to_billing"])) == ["ok", "ok", "error"] and paid == []


async def test_a_result_reaches_whoever_has_the_conversation_by_then():
    d = Desk(SEND, BACK)
    triage = agent("triage", THERE, "Hello.", "It has arrived.", transfers=[d.build(name="billing")])
    await triage.run("Refund me", **ANN)
    await triage.run("Something else", **ANN)
    with pytest.raises(InvalidInput):
        await triage.complete("c", d.sent[0], result="T-1", source="bank")
    outcome = await triage.complete("c", d.sent[0], result=RECEIPT, source="bank")
    assert (outcome.agent, outcome.output) == ("triage", "It has arrived.")


async def test_the_first_agent_takes_over_for_good_when_a_deploy_removes_billing():
    triage = agent("triage", THERE, "Triage here.", "Still triage.", transfers=[agent("billing", "Billing here.")])
    await triage.run("Go", **ANN)
    alone = triage.derive(transfers=[])
    assert (await alone.status("c", owner="ann")).agent == "triage"
    assert (await alone.run("Hello?", **ANN)).output == "Triage here."
    assert (await triage.run("Hello?", **ANN)).output == "Still triage."


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("at", range(1, 5))
async def test_a_transfer_survives_a_crash_at_any_commit(at, lands):
    billing = agent("billing", *["Billing here."] * 2)
    triage = agent("triage", THERE, THERE, transfers=[billing])
    with pytest.raises(Crash):
        await triage.derive(store=crashing(triage.setup.store, at, lands=lands)).run("Go", message_id="m", **ANN)
    outcome = await triage.run("Go", message_id="m", **ANN)
    assert (outcome.output, outcome.agent, statuses(outcome)) == ("Billing here.", "billing", ["ok"])


async def test_a_sub_agent_can_transfer_among_agents_that_only_read():
    helper = agent("triage", THERE, transfers=[agent("billing", "Found.")]).as_tool("Helps.")
    outcome = await agent("main", call("triage", task="Find"), "Done.", tools=[helper]).run("Go")
    assert outcome.calls[0].result["data"] == "Found."
    with pytest.raises(ConfigError, match="may only read"):
        agent("triage", transfers=[agent("billing", tools=[payer([])])]).as_tool("Helps.")


def test_a_method_that_two_agents_share_is_one_write():
    class Shop:
        @tool(effect="write")
        def refund(self, ctx: Context, cents: int) -> str:
            return "Refunded."

    shop = Shop()
    assert agent("triage", tools=[shop.refund], transfers=[agent("billing", tools=[shop.refund])]).transfers
    with pytest.raises(ConfigError, match="different tools"):
        agent("triage", tools=[shop.refund], transfers=[agent("billing", tools=[Shop().refund])])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (lambda: {"transfers": [agent("billing", output=int)]}, "output types"),
        (lambda: {"transfers": [agent("triage")]}, "named 'triage'"),
        (lambda: {"transfers": [agent("a", transfers=[agent("b")]), agent("b")]}, "named 'b'"),
        (lambda: {"transfers": [agent("a", tools=[payer([])]), agent("b", tools=[payer([])])]}, "different tools"),
        (lambda: {"transfers": agent("billing")}, "list of agents"),
        (lambda: {"transfers": ["billing"]}, "list of agents"),
        (lambda: {"transfers": [agent("billing")], "policy": Policy(tools={"pay": ToolRules()})}, "lacks"),
    ],
)
def test_a_team_that_is_set_up_wrongly_is_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        agent("triage", **settings())


async def test_a_call_that_a_removed_agent_had_queued_does_not_run_without_its_policy():
    d, refund = Desk([SEND, pay(5)]), payer(paid := [])
    tools, policy = [d.agent.setup.tools["send"], refund], Policy(tools={"pay": ToolRules(approval="staff")})
    billing = d.agent.derive(name="billing", tools=tools, policy=policy)
    triage = agent("triage", THERE, "Sent.", tools=[refund], transfers=[billing])
    await triage.run("Go", **ANN)
    outcome = await triage.derive(transfers=[]).complete("c", d.sent[0], result=RECEIPT, source="bank")
    assert (statuses(outcome), paid) == (["ok", "ok", "skipped"], [])


async def test_an_event_is_redacted_for_whoever_may_get_it():
    triage = agent("triage", "Hi.", "Noted.", transfers=[agent("billing", policy=Policy(redact=["card"]))])
    await triage.run("Hi", **ANN)
    await triage.wake("c", "Card 4111 1111 1111 1111 has expired.")
    assert "4111" not in str(await triage.history("c", by="ops"))
