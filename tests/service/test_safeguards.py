"""Several approvers, allowances and privacy, as they show over HTTP."""

import asyncio

from agentloop import Allowance, Policy, Staff, ToolRules
from agentloop.testing import call
from tests.service.kit import EVENTS, Caller, problem

TWO = Policy(tools={"refund": ToolRules(approval=Staff(count=2, role="finance"))})


async def asked_of_two(open_desk):
    desk = await open_desk([call("refund", cents=900), "Dealt with."], policy=TWO)
    await desk.ann.say()
    desk.fay, desk.gus = (Caller(desk.http, f"op-{name}+finance") for name in ("fay", "gus"))
    return desk, route_of(await desk.op.read("/cases/c"))


def route_of(case):
    return f"/cases/c/approvals/{case['approvals'][0]['id']}"


async def test_a_write_runs_once_two_different_people_with_the_role_have_approved(open_desk):
    desk, route = await asked_of_two(open_desk)
    lacking = await desk.op.post(f"{route}/approve")
    assert problem(lacking) == (403, "forbidden") and "finance" in lacking.text
    assert problem(await desk.op.post(f"{route}/approve", roles=["finance"])) == (422, "invalid")

    for click in await asyncio.gather(*(desk.fay.post(f"{route}/approve") for _ in range(3))):
        [asked] = click.json()["approvals"]
        assert (asked["count"], asked["role"], asked["approved_by"]) == (2, "finance", ["op-fay+finance"])
    assert desk.effects == [] and "fay" not in (await desk.ann.get("/conversations/c")).text

    assert (await desk.gus.post(f"{route}/approve")).json()["state"] == "done" and desk.effects == [900]
    votes = [(each["kind"], each["by"]) for each in (await desk.op.read("/cases/c"))["timeline"] if each["by"]]
    assert votes[:2] == [("endorsed", "op-fay+finance"), ("decided", "op-gus+finance")]
    assert (await desk.op.read("/writes"))["items"][0]["approvers"] == ["op-fay+finance", "op-gus+finance"]


async def test_an_edit_asks_again_with_only_the_editors_approval(open_desk):
    desk, route = await asked_of_two(open_desk)
    await desk.fay.post(f"{route}/approve")
    edited = (await desk.gus.post(f"{route}/approve", arguments={"cents": 800})).json()

    assert route_of(edited) != route and edited["approvals"][0]["approved_by"] == ["op-gus+finance"]
    assert problem(await desk.fay.post(f"{route}/approve")) == (409, "approval_closed") and desk.effects == []
    await desk.fay.post(f"{route_of(edited)}/approve")
    assert desk.effects == [800]


async def test_one_denial_by_any_operator_closes_it(open_desk):
    desk, route = await asked_of_two(open_desk)
    await desk.fay.post(f"{route}/approve")
    assert (await desk.op.post(f"{route}/deny")).json()["state"] == "done"
    assert problem(await desk.gus.post(f"{route}/approve")) == (409, "approval_closed") and desk.effects == []


async def test_a_spent_allowance_needs_a_grant_from_someone_other_than_the_owner(open_desk):
    desk = await open_desk(["Hi."], policy=Policy(allowances=[Allowance("tokens", 1, per="owner", period="month")]))
    said = await desk.op.say()
    assert said.json()["state"] == "handed_off" and "allowance" not in said.text
    case = await desk.op2.read("/cases/c")
    grant = {"handoff": case["handoff"], "grant": {"tokens": 50_000}}

    assert case["reason"] == "allowance"
    assert problem(await desk.op.post("/cases/c/resume", **grant)) == (403, "own_conversation")
    assert (await desk.op2.post("/cases/c/resume", **grant)).json()["output"] == "Hi."


async def test_an_operator_cannot_delete_their_own_case_while_staff_have_it(open_desk):
    desk = await open_desk([call("escalate"), call("refund", cents=5), "Hi."])
    for name in ("handed", "asked", "done"):
        await desk.op.say(to=name)

    for name in ("handed", "asked"):
        assert problem(await desk.op.delete(f"/cases/{name}")) == (403, "own_conversation")
        assert (await desk.op2.delete(f"/cases/{name}")).status_code == 204
    assert (await desk.op.delete("/cases/done")).status_code == 204


async def test_a_message_that_comes_again_after_a_deletion_runs_nothing(open_desk):
    desk, key = await open_desk(["Hi."]), {"idempotency-key": "k"}
    await desk.ann.say(headers=key)
    await desk.op.delete("/cases/c")

    for headers in (key, key | EVENTS):
        again = await desk.ann.say(headers=headers)
        assert problem(again) == (409, "key_reused") and "deleted" in again.text
    assert len(desk.model.requests) == 1 and (await desk.op.read("/cases"))["items"] == []


async def test_a_card_in_a_message_is_shown_to_nobody(open_desk):
    desk = await open_desk(["Noted."], policy=Policy(redact_input=["card"]))
    sent = [await desk.ann.say("Use 4111 1111 1111 1111", headers={"idempotency-key": "k"}) for _ in range(2)]
    assert sent[0].json() == sent[1].json()

    pages = [await desk.ann.get(path) for path in ("/conversations", "/conversations/c")]
    pages += [await desk.op.get(path) for path in ("/cases", "/cases/c", "/cases/c/history", "/owners/ann")]
    assert all("Use " in page.text and "4111 1111" not in page.text for page in pages)
