import pytest

from tests.console.kit import OrderDesk


@pytest.mark.parametrize(
    ("amount", "writes_meanwhile", "answer"),
    [
        ("80", False, "I have refunded $80.00 for A-1002."),
        ("80", True, "I have refunded $80.00 for A-1002."),
        ("120", True, "The bank has paid your refund. Its reference is T-1."),
        (None, True, "Sorry, the refund did not go through. Denied by the approver. Too late."),
    ],
)
async def test_the_stand_in_says_what_became_of_a_refund(tmp_path, amount, writes_meanwhile, answer):
    desk = OrderDesk(tmp_path)
    [asked] = (await desk.ask()).approvals
    if writes_meanwhile:
        await desk.ask("Any news on my refund?")
    if amount:
        outcome = await desk.agent.approve("c", asked.id, by="sam", arguments=asked.arguments | {"amount": amount})
    else:
        outcome = await desk.agent.deny("c", asked.id, by="sam", reason="Too late.")
    for wait in (each for each in outcome.waits if not each.ask_owner):
        outcome = await desk.agent.complete("c", wait.call, result={"reference": "T-1"}, source="bank")

    assert outcome.output == answer
    assert (await desk.ask("Any news on my refund?")).output == answer
