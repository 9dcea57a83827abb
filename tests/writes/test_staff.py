"""Approvals that take several people, or a role."""

import pytest

from agentloop import ApprovalClosed, ConfigError, InvalidInput, Policy, Staff, ToolRules, tool
from agentloop.testing import call
from tests.writes.bank import Bank, pay, statuses

FINANCE = Staff(count=2, role="finance")


async def waiting(*, policy=None, store=None, **options):
    bank = Bank(pay(5000), "Done.", store=store)
    agent = bank.agent({"policy": policy}, **options)
    return bank, agent, (await agent.run("Pay", conversation="c", owner="ann")).approvals


def approve(agent, approval, by, **options):
    return agent.approve("c", approval.id, **{"by": by, "roles": ["finance"], **options})


@pytest.mark.parametrize(
    "how",
    [
        {"approval": FINANCE},
        {"approval": lambda amount: FINANCE if amount > 1000 else False},
        {"approval": True, "policy": Policy(tools={"pay": ToolRules(approval=FINANCE)})},
        {
            "policy": Policy(
                tools={"pay": {"approval": {"count": 2, "role": "finance"}, "approval_above": {"amount": 9}}}
            )
        },
    ],
)
async def test_two_different_people_with_the_role_must_approve(how, store_url):
    bank, agent, (approval,) = await waiting(store=store_url, **how)
    assert (approval.count, approval.role, approval.approved_by) == (2, "finance", ())
    for stranger in ({"by": "sam", "roles": ["support"]}, {"by": "ann"}):
        with pytest.raises(InvalidInput):
            await approve(agent, approval, **stranger)
    for _ in range(2):
        (still,) = (await approve(agent, approval, "sam", note="Checked the invoice.")).approvals
        assert (still.id, still.approved_by, bank.paid) == (approval.id, ("sam",), [])
    assert "invoice" not in str(await agent.history("c", owner="ann"))
    assert (await approve(agent, approval, "kim")).output == (await approve(agent, approval, "sam")).output == "Done."
    assert (bank.paid, bank.contexts[0].approvers) == ([5000], ("sam", "kim"))


async def test_one_denial_closes_it():
    bank, agent, (approval,) = await waiting(approval=FINANCE)
    await approve(agent, approval, "sam")
    assert statuses(await agent.deny("c", approval.id, by="kim")) == ["denied"] and bank.paid == []


async def test_an_edit_voids_the_others_approvals_and_nobody_approves_it_unseen():
    bank, agent, (first,) = await waiting(approval=Staff(count=3))
    await approve(agent, first, "sam")
    (second,) = (await approve(agent, first, "kim", arguments={"amount": 9000})).approvals
    assert (second.arguments, second.approved_by) == ({"amount": 9000}, ("kim",))
    assert (await approve(agent, first, "kim", arguments={"amount": 9000})).approvals == (second,)
    with pytest.raises(ApprovalClosed, match="other arguments"):
        await approve(agent, first, "lee")
    await approve(agent, second, "lee")
    assert bank.paid == []
    await approve(agent, second, "sam")
    assert (bank.paid, bank.contexts[0].approvers) == ([9000], ("kim", "lee", "sam"))


async def test_an_edit_that_passes_a_threshold_needs_the_second_person():
    bank, agent, (first,) = await waiting(approval=lambda amount: FINANCE if amount > 5000 else True)
    (second,) = (await approve(agent, first, "sam", arguments={"amount": 9000})).approvals
    assert (second.count, bank.paid) == (2, [])


async def test_an_approval_that_expires_starts_again_and_a_deploy_cannot_lower_it():
    bank, agent, (first,) = await waiting(approval=FINANCE)
    await approve(agent, first, "sam")
    bank.clock.skip(days=2)
    await agent.sweep()
    (second,) = (await bank.agent(approval=True).resume("c", by="sam")).approvals
    assert (second.count, second.role, second.approved_by) == (2, "finance", ())


async def test_two_roles_are_two_approvals():
    _, _, approvals = await waiting(
        approval=FINANCE, policy=Policy(tools={"pay": ToolRules(approval=Staff(role="legal"))})
    )
    assert [each.role for each in approvals] == ["finance", "legal"]


@pytest.mark.parametrize(
    "given", [{"count": 0}, {"count": "2"}, {"count": True}, {"role": ""}, {"role": ["finance"]}, {"cuont": 2}]
)
def test_staff_that_make_no_sense_are_refused(given):
    with pytest.raises(ConfigError):
        ToolRules(approval=given)


async def test_a_process_that_lacks_the_tool_asks_again_with_no_old_vote_or_summary():
    bank = Bank([call("hold"), pay(5)])
    hold = tool(lambda: None, effect="write", name="hold", approval=True)
    new = bank.agent({"tools": [hold, bank.tool(approval=Staff(count=2))]})
    held, first = (await new.run("Go", conversation="c")).approvals
    await approve(new, first, "sam")
    await approve(new, first, "kim", arguments={"amount": 9000})
    (again,) = (await approve(new.derive(tools=[hold]), held, "kim")).approvals
    assert (again.count, again.approved_by, again.arguments) == (2, (), {"amount": 9000}) and "9000" in again.summary
