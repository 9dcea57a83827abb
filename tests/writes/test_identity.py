"""Over generated argument types: the same write runs once, and different writes both run."""

import dataclasses
import itertools
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretStr, create_model, model_validator

from agentloop import Agent, Budget, Happened, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call
from tests.writes.bank import statuses

ticks = itertools.count(1)  # a clock that has moved on whenever it is read
ID = "5a1f0c1e-8d3b-4c57-9a0e-2f6b7c8d9e0f"

# A type, two spellings of one value, and another value.
LEAVES = [
    (int, 5, 5.0, 6),
    (float, 2, 2.0, 2.5),
    (bool, True, True, False),
    (Decimal, "5.0", "5.00", "50"),
    (SecretStr, "a", "a", "b"),
    (set[str], ["a", "b"], ["b", "a"], ["a"]),
    (list[int], [1, 2], [1, 2], [2, 1]),
    (dict[str, int], {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}),
    (datetime, "2027-01-02T10:00:00Z", "2027-01-02T11:00:00+01:00", "2027-01-02T11:00:00Z"),
    (UUID, ID, ID.upper(), ID.replace("5", "6")),
    (int | str, 1, 1, "1"),
    (Annotated[str, AfterValidator(lambda text: f"{text}-{next(ticks)}")], "a", "a", "b"),
]
EXTRAS = ["default", "id factory", "clock factory", "list factory", "stamp"]


def stamp(self):
    self.stamp = self.stamp or next(ticks)
    return self


def wrapped(inner, form, extras):
    """A record that holds `inner`, beside fields that the model need not send."""
    kind, first, again, other = inner
    if form == "list":
        return list[kind], [first], [again], [other]
    if form == "optional":
        return kind | None, first, again, other
    factories = {"id factory": lambda: uuid4().hex, "clock factory": lambda: str(next(ticks)), "list factory": list}
    made = {
        name.replace(" ", "_"): (list[str] if "list" in name else str, factories[name])
        for name in factories
        if name in extras
    }
    plain = {"currency": (str, "EUR")} if "default" in extras else {}
    plain |= {"stamp": (int, 0)} if "stamp" in extras else {}
    name, key = f"Record{next(ticks)}", "theValue" if form == "alias" else "value"
    if form == "dataclass":
        fields = [("value", kind), *((each, *rest) for each, rest in plain.items())]
        fields += [(each, hint, dataclasses.field(default_factory=make)) for each, (hint, make) in made.items()]
        record = dataclasses.make_dataclass(
            name, fields, namespace={"__post_init__": stamp} if "stamp" in extras else {}
        )
    else:
        fields = {each: (hint, Field(default_factory=make)) for each, (hint, make) in made.items()}
        validators = {"stamped": model_validator(mode="after")(stamp)} if "stamp" in extras else {}
        record = create_model(name, value=(kind, Field(alias=key)), **plain, **fields, __validators__=validators)
    spelt_out = {"currency": "EUR"} if "default" in extras else {}
    return record, {key: first}, spelt_out | {key: again}, {key: other}


forms = st.sampled_from(["model", "alias", "dataclass", "list", "optional"])
types = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(wrapped, inner, forms, st.sets(st.sampled_from(EXTRAS))),
    max_leaves=3,
)


def payer(kind, ran, deployed=False, **options):
    async def before(value: kind) -> None:
        ran.append(value)

    async def after(value: kind, urgent: bool = False) -> None:
        ran.append(value)

    return tool(after if deployed else before, name="pay", effect="write", **options)


def effects(kind, first, second, *, deploy=False, **more):
    """How often the write runs, if another process takes the second call."""
    ran, store = [], MemoryStore()
    old = Agent(ScriptedModel([call("pay", value=first)]), tools=[payer(kind, ran)], store=store)
    assert statuses(old.run_sync("Pay", conversation="c", budget=Budget(steps=1))) == ["ok"]
    script = ScriptedModel([call("pay", value=second, **more), "Paid."])
    new = Agent(script, tools=[payer(kind, ran, deploy)], store=store)
    assert statuses(new.resume_sync("c", grant=Budget(steps=2)))[1] == ("ok" if len(ran) == 2 else "repeated")
    return len(ran)


@settings(max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(types, st.sampled_from([{}, {"deploy": True}, {"deploy": True, "urgent": False}]))
def test_the_same_write_runs_once_and_different_writes_both_run(generated, deploy):
    kind, first, again, other = generated
    assert effects(kind, first, again, **deploy) == 1
    assert effects(kind, first, other, **deploy) == 2


@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(types)
def test_whatever_its_type_a_write_is_approved_once_and_can_be_reconciled(generated):
    kind, first, *_ = generated

    async def pay(value: kind) -> None:
        raise ConnectionError

    write = tool(pay, effect="write", approval=True, reconcile=lambda value: Happened())
    agent = Agent(ScriptedModel([call("pay", value=first), "Paid."]), tools=[write], store="memory://")
    (approval,) = agent.run_sync("Pay", conversation="c").approvals
    assert statuses(agent.approve_sync("c", approval.id, by="ops")) == ["ok"]


class Mail(BaseModel):
    to: Annotated[str, AfterValidator(str.lower)]
    on: date = Field(default_factory=lambda: date(2027, 1, 2))
    ref: UUID = Field(default_factory=uuid4)


class Amount(BaseModel):
    dollars: int | None = None
    cents: int = 0
    _card: str = PrivateAttr("")
    card: str = ""

    @model_validator(mode="after")
    def tidy(self):
        self.cents, self.dollars = self.cents or 100 * (self.dollars or 0), None
        self._card, self.card = self.card, self.card[-1:]
        return self


class Freeze(BaseModel):
    action: Literal["freeze"] = "freeze"


class Close(BaseModel):
    action: Literal["close"] = "close"


class Account:
    def __init__(self, number):
        self.number = number

    def __str__(self):
        return "an account"


@pytest.mark.parametrize(
    ("kind", "first", "second", "times"),
    [
        (Mail, {"to": "ANN"}, {"to": "ann"}, 1),
        (Mail, {"to": "ann"}, {"to": "ann", "on": "2027-01-02"}, 1),
        (Mail, {"to": "ann"}, {"to": "ann", "on": "2027-01-03"}, 2),
        (Mail, {"to": "ann", "ref": ID}, {"to": "ann"}, 2),
        (Amount, {"dollars": 5}, {"cents": 500}, 1),
        (Amount, {"dollars": 5}, {"dollars": 7}, 2),
        (Amount, {"card": "41"}, {"card": "51"}, 2),
        (Freeze | Close, {"action": "freeze"}, {"action": "close"}, 2),
        (Freeze | Close, {}, {"action": "close"}, 2),
        (Annotated[int, AfterValidator(Account)], 1, 2, 2),
        (Annotated[int, AfterValidator(Account)], 1, 1, 1),
        (Annotated[int, AfterValidator(lambda dollars: dollars * 100)], 5, 500, 2),
        (Annotated[str, AfterValidator(lambda _: datetime.now(UTC))], "now", "now", 1),
    ],
)
def test_validators_neither_hide_a_repeat_nor_merge_two_writes(kind, first, second, times):
    assert effects(kind, first, second) == times


@pytest.mark.parametrize(("second", "times"), [({"currency": "USD"}, 1), ({"currency": "EUR"}, 2), ({}, 2)])
def test_a_deploy_that_changes_a_default_changes_no_write_that_spelt_it_out(second, times):
    ran, store = [], MemoryStore()

    def deployed(default, *script):
        def send(currency: str = default) -> None:
            ran.append(currency)

        return Agent(ScriptedModel(script), tools=[tool(send, effect="write")], store=store)

    deployed("USD", call("send", currency="USD")).run_sync("Pay", conversation="c", budget=Budget(steps=1))
    deployed("EUR", call("send", **second), "Sent.").resume_sync("c", grant=Budget(steps=2))
    assert ran == ["USD", "EUR"][:times]
