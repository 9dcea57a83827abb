"""What an approver sees, or passes, is what runs, whatever form the values have."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, RootModel, SecretStr

from agentloop import InvalidInput, tool
from agentloop.testing import call
from tests.writes.bank import desk

HIDDEN = "(a hidden value)"
ANN, BOB = {"name": "ann", "iban": "DE-ANN", "cents": 100}, {"name": "bob", "iban": "DE-BOB", "cents": 9000}


class Line(BaseModel):
    name: str
    iban: SecretStr
    cents: int


class WithFee(BaseModel):
    cents: Annotated[int, AfterValidator(lambda cents: cents + 300)] = Field(
        validation_alias=AliasChoices("amount", "cents")
    )


class Transfer(BaseModel):
    cents: int
    fee: Annotated[int, AfterValidator(lambda fee: max(fee, 300))] = Field(300, exclude=True)
    token: SecretStr = SecretStr("of the backend")


Sorted = Annotated[list[Line], AfterValidator(lambda lines: sorted(lines, key=lambda line: line.name))]
Shares = RootModel[Annotated[dict[str, int], AfterValidator(lambda shares: shares | {"platform": 500})]]
Rewritten = Annotated[SecretStr, AfterValidator(lambda secret: SecretStr(secret.get_secret_value() + "-00"))]


class Case:
    def __init__(self, kind, sent):
        self.ran = []

        @tool(effect="write", approval=True)
        def pay(it: kind) -> str:
            """Pay."""
            self.ran.append(it)
            return "ok"

        self.agent = desk([call("pay", it=sent), "Done."], pay)

    async def ask(self):
        (self.asked,) = (await self.agent.run("Pay", conversation="c")).approvals
        return self.asked.arguments["it"]

    async def edit(self, it):
        return await self.agent.approve("c", self.asked.id, by="ops", arguments={"it": it})


@pytest.mark.parametrize(
    ("kind", "sent", "seen"),
    [
        (Sorted, [BOB, ANN], [ANN, BOB]),
        (list[SecretStr], ["DE11", "DE22"], ["DE11", "DE22"]),
        (Shares, {"seller": 9000}, {"seller": 9000, "platform": 500}),
        (WithFee, {"amount": 9000}, {"amount": 9300}),
        (Transfer, {"cents": 9000, "fee": 500}, {"cents": 9000, "fee": 500}),
        (Transfer, {"cents": 9000}, {"cents": 9000}),
        (Rewritten, "DE11", HIDDEN),
    ],
)
async def test_an_approval_shows_what_will_run(kind, sent, seen):
    assert await Case(kind, sent).ask() == seen


@pytest.mark.parametrize(
    ("kind", "sent", "passed", "seen"),
    [
        (Shares, {"seller": 9000}, {"seller": 8000}, {"seller": 8000, "platform": 500}),
        (WithFee, {"amount": 9000}, {"amount": 5000}, {"amount": 5300}),
        (Transfer, {"cents": 9000, "fee": 500}, {"cents": 9000, "fee": 0}, {"cents": 9000, "fee": HIDDEN}),
        (Rewritten, "DE11", "DE22", HIDDEN),
    ],
)
async def test_an_edit_that_would_run_other_values_is_asked_about_again(kind, sent, passed, seen):
    case = Case(kind, sent)
    await case.ask()
    (again,) = (await case.edit(passed)).approvals
    assert (again.arguments["it"], case.ran) == (seen, [])


@pytest.mark.parametrize("bob", [BOB, BOB | {"cents": 50}])
@pytest.mark.parametrize("form", [list, iter])
async def test_each_secret_stays_with_its_line(bob, form):
    case = Case(Sorted, [BOB, ANN])
    await case.ask()
    await case.edit(form([ANN, bob | {"iban": SecretStr("DE-BOB")}]))
    assert case.ran == [[Line(**ANN), Line(**bob)]]


async def test_the_words_for_a_hidden_value_never_run():
    case = Case(dict[str, Rewritten], {"ann": "DE11"})
    seen = await case.ask()
    with pytest.raises(InvalidInput, match="Pass the value itself"):
        await case.edit(seen | {"bob": HIDDEN})
    await case.edit(seen)
    assert case.ran == [{"ann": SecretStr("DE11-00")}]


async def test_an_entry_that_is_no_longer_added_can_be_struck_out():
    fees = {"platform": 500}
    case = Case(Annotated[dict[str, int], AfterValidator(lambda shares: fees | shares)], {"seller": 9000})
    await case.ask()
    fees.clear()
    await case.edit({"seller": 9000})
    assert case.ran == [{"seller": 9000}]
