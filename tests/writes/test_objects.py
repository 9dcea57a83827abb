"""Arguments with objects of the user's own classes, extra fields, and callbacks that change what they are given."""

import itertools
import threading
from collections import UserDict, deque
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    create_model,
)
from pydantic.dataclasses import dataclass
from pydantic_core import core_schema

from agentloop import ApprovalClosed, Later, tool
from agentloop.testing import call
from tests.writes.bank import desk, statuses
from tests.writes.test_shown import Case

serials = itertools.count()


class Sum:
    def __init__(self, text):
        self.value = Decimal(text)


class Euros(Sum):
    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        in_cents = core_schema.plain_serializer_function_ser_schema(lambda it: f"{it.value:.2f}")
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema(), serialization=in_cents)


Bare = Annotated[str, AfterValidator(Sum)]
Declared = Annotated[Bare, PlainSerializer(lambda it: f"{it.value:.2f}")]
Masked = Annotated[Bare, PlainSerializer(lambda it: "0")]
Upper = Annotated[str, AfterValidator(str.upper)]


class Share(BaseModel):
    to: Upper
    amount: Bare
    serial: Euros = Field(default_factory=lambda: Euros(next(serials)))


ByName = Annotated[list[Share], AfterValidator(lambda shares: sorted(shares, key=lambda share: share.to))]


class Line(BaseModel):
    invoice: Upper
    cents: int


class Payout(BaseModel):
    to: str
    lines: list[Line]

    def __iter__(self):
        return iter(self.lines)


class Codes(RootModel[list[Upper]]):
    def __iter__(self):
        return iter(self.root)


class Account(BaseModel, extra="allow"):
    to: str = Field(alias="iban")


class Lock(BaseModel):
    keys: list[Upper]  # which `dict` would take for a mapping's method


def priced(kind):
    """A collection that knows its currency, from text such as "EUR 5"."""

    def read(text):
        made = kind({text[4:]: 1})
        made.currency = text[:3]
        return made

    return Annotated[str, AfterValidator(read)]


COLLECTIONS = [type(f"Own{kind.__name__}", (kind,), {}) for kind in (list, tuple, set, dict, UserDict)]


@dataclass
class Rates(Mapping):
    currency: str
    __getitem__, __iter__, __len__ = {}.__getitem__, {}.__iter__, {}.__len__


async def twice(kind, first, second):
    """The model insists on the second call."""

    def pay(it: kind) -> None: ...

    script = [call("pay", it=first), call("pay", it=second), call("pay", it=second), "Done."]
    return statuses(await desk(script, tool(pay, effect="write")).run("Pay"))[1:]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (tuple[Bare, set[str]], ["5", ["a", "b"]], ["5", ["b", "a"]]),
        (tuple[Bare, Upper], ["5", "de1"], ["5", "DE1"]),
        (Share, {"to": "ann", "amount": "5"}, {"to": "ANN", "amount": "5"}),
        (Euros, "5", "5.00"),
        (list[Declared], ["5"], ["5.0"]),
        (Codes, ["de1"], ["DE1"]),
        (Lock, {"keys": ["a"]}, {"keys": ["A"]}),
    ],
)
async def test_an_object_hides_no_repeat(kind, first, second):
    assert (await twice(kind, first, second))[0] == "repeated"


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (Masked, "5", "6"),
        (Euros, "5.001", "5.002"),
        (set[Bare], ["5"], ["6"]),
        (dict[Bare, int], {"5": 1}, {"6": 1}),
        (deque[SecretStr], ["a"], ["b"]),
        (Payout, *({"to": to, "lines": [{"invoice": "A1", "cents": 5}]} for to in ("ann", "bob"))),
        (Account, {"iban": "DE1", "to": "Ann"}, {"iban": "DE2", "to": "Ann"}),
        (Rates, {"currency": "EUR"}, {"currency": "USD"}),
        *((priced(kind), "EUR 5", "USD 5") for kind in COLLECTIONS),
    ],
)
async def test_values_that_are_dumped_alike_are_two_writes(kind, first, second):
    assert await twice(kind, first, second) == ["ok", "repeated"]


class Lists(BaseModel):
    cards: list[str] = Field(default_factory=list)
    limits: dict[str, int] = Field(default_factory=dict)
    frozen: bool = Field(default_factory=bool)


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (Lists, {"cards": []}, {"limits": {}}),
        (list[Lists], [{"cards": []}], [{"frozen": False}]),
        (
            ByName,
            [{"to": "bob", "amount": "1"}, {"to": "ann", "amount": "2"}],
            [{"to": "ann", "amount": "1"}, {"to": "bob", "amount": "2"}],
        ),
    ],
)
async def test_a_write_that_may_be_another_can_be_asked_for_again(kind, first, second):
    assert await twice(kind, first, second) == ["repeated", "pending"]


def converted(rate):
    return Annotated[int, AfterValidator(lambda cents: cents * rate[0])]


async def test_extra_fields_run_as_they_were_shown():
    rate = [2]

    class Payees(BaseModel):
        model_config = ConfigDict(extra="allow")
        __pydantic_extra__: dict[str, converted(rate)]

    case = Case(Payees, {"ann": 5})
    assert await case.ask() == {"ann": 10}
    rate[0] = 3
    await case.agent.approve("c", case.asked.id, by="ops")
    assert case.ran[0].model_extra == {"ann": 10}


async def test_the_extra_fields_of_a_dataclass_are_shown_as_they_will_run():
    @dataclass(config=ConfigDict(extra="allow"))
    class Payees:
        def __post_init__(self):
            self.ann, self.token = 2 * self.ann, "of the backend"

    assert await Case(Payees, {"ann": 5}).ask() == {"ann": 10}


async def test_what_was_shown_and_cannot_be_set_back_is_asked_about_again():
    fee = [1]
    case = Case(Annotated[Euros, AfterValidator(lambda it: Euros(it.value + fee[0]))], "5")
    assert await case.ask() == "6.00"
    fee[0] = 2
    (again,) = (await case.agent.approve("c", case.asked.id, by="ops")).approvals
    assert (again.arguments, case.ran) == ({"it": "7.00"}, [])
    await case.agent.approve("c", again.id, by="ops")
    assert case.ran[0].value == 7


async def test_an_object_that_a_factory_makes_is_approved_once():
    case = Case(Share, {"to": "ann", "amount": "5"})
    assert await case.ask() == {"to": "ANN", "amount": "5"}
    assert statuses(await case.agent.approve("c", case.asked.id, by="ops")) == ["ok"]


class Batch(BaseModel):
    model_config = ConfigDict(extra="allow")
    amounts: list[Euros]
    _lock = PrivateAttr(default_factory=threading.Lock)


@pytest.mark.parametrize("role", ["check", "approval", "describe"])
async def test_a_callback_cannot_change_what_runs(role):
    ran = []

    def meddle(batch, tags):
        batch.amounts[0].value = 0
        batch.amounts.append(Euros(1))
        batch.notes.clear()
        tags.clear()
        return True

    def pay(batch: Batch, tags: set[str]) -> None:
        ran.append(([each.value for each in batch.amounts], batch.notes, tags))

    script = [call("pay", batch={"amounts": ["5"], "notes": ["rent"]}, tags=["a"]), "Done."]
    agent = desk(script, tool(pay, effect="write", **{"approval": True, role: meddle}))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", asked.id, by="ops")
    assert ran == [([5], ["rent"], {"a"})]


async def test_a_check_knows_an_object_that_a_validator_has_looked_up():
    frozen = Sum(5)

    def pay(account: Annotated[str, AfterValidator(lambda _: frozen)]) -> None: ...

    write = tool(pay, effect="write", check=lambda account: account not in [frozen])
    assert statuses(await desk([call("pay", account="a"), "No."], write).run("Pay")) == ["error"]


async def test_the_rows_of_a_collection_with_attributes_run_as_they_were_approved():
    rates, paid = itertools.count(2), []

    class Row(BaseModel):
        cents: Annotated[int, AfterValidator(lambda cents: cents * next(rates))] = Field(alias="amount")

    class Batch(list):
        def __init__(self, rows):
            super().__init__(rows)
            self.size = len(rows)

    def pay(rows: Annotated[list[Row], AfterValidator(Batch)]) -> None:
        paid.extend(row.cents for row in rows)

    agent = desk([call("pay", rows=[{"amount": 100}]), "Done."], tool(pay, effect="write", approval=True))
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", approval.id, by="ops")
    assert approval.arguments == {"rows": [{"amount": paid[0]}]}


@pytest.mark.parametrize("kind", COLLECTIONS[:2] + COLLECTIONS[3:4])
async def test_setting_rows_back_keeps_their_collection_s_class_and_attributes(kind):
    got = []

    class Row(BaseModel):
        serial: int = Field(default_factory=lambda: next(serials))

    def in_yen(rows):
        made = kind(rows)
        made.currency = "JPY"
        return made

    is_mapping = issubclass(kind, dict)

    def pay(rows: Annotated[dict[int, Row] if is_mapping else list[Row], AfterValidator(in_yen)]) -> None:
        got.extend([type(rows), rows.currency, rows[0].serial])

    script = [call("pay", rows={"0": {}} if is_mapping else [{}]), "Done."]
    agent = desk(script, tool(pay, effect="write", approval=True))
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", approval.id, by="ops")
    assert got == [kind, "JPY", approval.arguments["rows"]["0" if is_mapping else 0]["serial"]]


class Hidden(BaseModel):
    name: str
    limit: int = 0
    _iban: str = PrivateAttr("")

    def model_post_init(self, _):
        self._iban = f"IBAN-{self.name}"


class Made(Hidden):
    _iban: str = PrivateAttr(default_factory=str)


class Limit(BaseModel):
    name: str
    limit: int = 0


@pytest.mark.parametrize(("row", "more"), [(Hidden, {}), (Made, {}), (Limit, {"limit": 0})])
async def test_rows_that_a_validator_has_reordered_are_asked_about_again_and_never_mixed(row, more):
    order, got = ["ann", "bob"], []

    def pay(rows: Annotated[list[row], AfterValidator(lambda rows: sorted(rows, key=lambda r: order.index(r.name)))]):
        got.extend(rows)

    sent = [{"name": "ann"} | more, {"name": "bob"}]
    agent = desk([call("pay", rows=sent), "Done."], tool(pay, effect="write", approval=True))
    (first,) = (await agent.run("Pay", conversation="c")).approvals
    order.reverse()
    (second,) = (await agent.approve("c", first.id, by="ops")).approvals
    assert got == [] and [each["name"] for each in second.arguments["rows"]] == order
    await agent.approve("c", second.id, by="ops")
    assert [each.model_dump(exclude_unset=True) for each in got] == sent[::-1]
    assert all(getattr(each, "_iban", each.name).endswith(each.name) for each in got)


async def test_a_hidden_value_inside_a_field_with_a_factory_is_not_mixed_either():
    banks = {"ann": "DE"}

    class Row(BaseModel):
        name: str
        bank: str = ""
        _iban: str = PrivateAttr(default_factory=str)

        def model_post_init(self, _):
            self.bank = self._iban = banks[self.name]

    class Batch(BaseModel):
        rows: list[Row] = Field(default_factory=list)

    def pay(one: Row | None = None, batch: Batch | None = None) -> None: ...

    for sent in ({"one": {"name": "ann"}}, {"batch": {"rows": [{"name": "ann"}]}}):
        agent = desk([call("pay", **sent)], tool(pay, effect="write", approval=True))
        (first,) = (await agent.run("Pay", conversation="c")).approvals
        banks["ann"] += "!"
        (second,) = (await agent.approve("c", first.id, by="ops")).approvals
        assert banks["ann"] in str(second.arguments)


@pytest.mark.parametrize("stamp", [Field(default_factory=lambda: next(serials)), Field(0, validate_default=True)])
async def test_a_hidden_value_that_is_always_new_does_not_keep_an_approved_write_from_running(stamp):
    class Payment(BaseModel):
        serial: Annotated[int, AfterValidator(lambda _: next(serials))] = stamp
        _salt: int = PrivateAttr(0)

        def model_post_init(self, _):
            self._salt = next(serials)

    def pay(it: Payment) -> int:
        return it.serial

    agent = desk([call("pay", it={}), "Done."], tool(pay, effect="write", approval=True))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert (await agent.approve("c", asked.id, by="ops")).calls[0].result["data"] == asked.arguments["it"]["serial"]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, "5.0", "5.00"),
        ({"type": ["integer", "string"]}, 900, "900"),
        ({"allOf": [{"type": ["number", "string"]}]}, 5.5, "5.5"),
        ({"type": "array", "uniqueItems": True, "allOf": [{"minItems": 1}]}, ["a", "b"], ["b", "a"]),
        ({"allOf": [{"properties": {"unit": {"default": "EUR"}}}, {"type": "object"}]}, {}, {"unit": "EUR"}),
        ({"allOf": [{"properties": {"unit": {}}}, {"properties": {"unit": {"default": "EUR"}}}]}, {}, {"unit": "EUR"}),
        ({"properties": {"unit": {"allOf": [{"default": "EUR"}]}}}, {}, {"unit": "EUR"}),
        ({"properties": {"unit": {"default": "EUR"}}, "additionalProperties": {}}, {"a": 1}, {"a": 1, "unit": "EUR"}),
        ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, ["a", "b"], ["b", "a"]),
    ],
)
async def test_a_respelt_call_of_a_raw_schema_is_neither_doubled_nor_dropped(kind, first, second):
    schema = {"type": "object", "properties": {"it": kind}, "required": ["it"]}
    pay = tool(lambda it: None, effect="write", name="pay", schema=schema)
    outcome = await desk([call("pay", it=each) for each in (first, second, second)], pay).run("Pay")
    assert statuses(outcome) == ["ok", "repeated", "pending"] and outcome.approvals[0].repeats


async def test_a_call_that_may_differ_from_an_open_one_is_not_said_to_have_started():
    schema = {"type": "object", "properties": {"to": {"type": ["number", "string"]}}, "required": ["to"]}
    send = tool(lambda to: Later(), effect="write", name="send", schema=schema)
    agent = desk([call("send", to="0012"), call("send", to="12"), "Not yet."], send)
    await agent.run("Pay 0012", conversation="c")
    (second,) = (await agent.run("And pay 12", conversation="c")).calls
    assert second.status == "repeated" and "has not been made" in second.result["hint"]


@pytest.mark.parametrize("edit", [None, {"it": {"cents": 4, "account": "main"}}])
async def test_a_default_that_has_changed_is_never_set_back_beside_what_was_looked_up_from_it(edit):
    default, got = ["main"], []

    class Payment(BaseModel):
        cents: int
        account: str = Field(default_factory=lambda: default[0])
        _iban: str = PrivateAttr("")

        def model_post_init(self, _):
            self._iban = self.account.upper()

    def pay(it: Payment) -> None:
        got.append((it.account, it._iban))

    agent = desk([call("pay", it={"cents": 5}), "Done."], tool(pay, effect="write", approval=True))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    default[0] = "savings"
    outcome = await agent.approve("c", asked.id, arguments=edit, by="ops")
    if not edit:
        assert got == [] and outcome.approvals[0].arguments["it"]["account"] == "savings"
        await agent.approve("c", outcome.approvals[0].id, by="ops")
    assert got == [("main", "MAIN") if edit else ("savings", "SAVINGS")]


async def test_a_mixture_that_comes_back_fails_the_call_and_is_not_asked_about_for_ever():
    second = [0]

    class Payment(BaseModel):
        at: int = Field(default_factory=lambda: second[0])
        _seal: int = PrivateAttr(0)

        def model_post_init(self, _):
            self._seal = self.at

    def pay(it: Payment) -> None: ...

    agent = desk([call("pay", it={}), "Sorry."], tool(pay, effect="write", approval=True))
    outcome = await agent.run("Pay", conversation="c")
    for second[0] in (1, 2):
        outcome = await agent.approve("c", outcome.approvals[0].id, by="ops")
    assert statuses(outcome) == ["error"] and "no longer give" in outcome.calls[0].result["error"]


@pytest.mark.parametrize("make", ["looked up", "generated"])
async def test_an_edit_runs_with_the_value_that_was_shown_and_with_what_is_derived_from_it(make):
    default, got = ["alice"], []

    class Payment(BaseModel):
        cents: int
        payee: str = Field(default_factory=lambda: default[0] if make == "looked up" else f"p{next(serials)}")
        iban: str = Field("", exclude=make == "looked up")

        def model_post_init(self, _):
            self.iban = self.payee.upper()

    def pay(it: Payment) -> None:
        got.append((it.payee, it.iban))

    agent = desk([call("pay", it={"cents": 5}), "Done."], tool(pay, effect="write", approval=True))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    default[0], shown = "bob", asked.arguments["it"]
    edit = {key: each for key, each in shown.items() if each != "(a hidden value)"} | {"cents": 4}
    await agent.approve("c", asked.id, arguments={"it": edit}, by="ops")
    assert got == [(shown["payee"], shown["payee"].upper())]


@pytest.mark.parametrize("how", ["factory", "validator"])
async def test_an_edit_sets_no_other_default_when_a_filled_in_value_has_changed(how):
    today, got = ["Monday"], []

    class Patch(BaseModel):
        cents: int
        paused: bool = False
        day: str = Field(default_factory=lambda: today[0]) if how == "factory" else ""

        def model_post_init(self, _):
            if not self.day:
                self.day = today[0]

    def update(it: Patch) -> None:
        got.extend([it.day, it.model_fields_set])

    agent = desk([call("update", it={"cents": 5}), "Done."], tool(update, effect="write", approval=True))
    (asked,) = (await agent.run("Change it", conversation="c")).approvals
    today[0] = "Tuesday"
    await agent.approve("c", asked.id, arguments={"it": asked.arguments["it"] | {"cents": 4}}, by="ops")
    assert got == ["Monday", {"cents", "day"}]


async def test_a_rolling_deploy_that_adds_a_field_to_a_model_does_not_bounce_its_approval():
    got = []

    def version(**fields):
        def pay(it: create_model("Payment", cents=(int, ...), **fields)) -> None:
            got.append(it.cents)

        return tool(pay, effect="write", approval=True)

    old = desk([call("pay", it={"cents": 5}), "Done."], version())
    new = old.derive(tools=[version(memo=(str, ""))])
    (first,) = (await old.run("Pay", conversation="c")).approvals
    with pytest.raises(ApprovalClosed):
        await new.approve("c", first.id, by="ops")
    (second,) = (await new.status("c")).approvals
    assert (await old.approve("c", second.id, by="ops")).state == "done" and got == [5]
