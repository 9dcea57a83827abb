"""Whatever a tool returns can be stored and sent, and what should stay inside does."""

import functools
import sqlite3
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer

from agentloop import File, Policy, ToolError, tool
from agentloop.testing import call
from tests.loop.kit import scripted


class Opaque:
    def __repr__(self):
        return "Opaque(password='hunter2')"


class Account(BaseModel):
    name: str
    token: SecretStr = SecretStr("hunter2")
    password: str = Field("hunter2", exclude=True)
    pin: str = "hunter2"

    @field_serializer("pin", when_used="json")
    def mask(self, pin):
        return "****"


class Staff(Account):
    salary: str = "hunter2"


@dataclass
class Card:
    brand: str
    number: Annotated[str, Field(exclude=True)] = "hunter2"


def row():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("SELECT 1 AS id").fetchone()


async def sent(value, returns=None, **policy):
    """The result that the model gets, and the whole journal as text."""

    def give():
        if isinstance(value, ToolError):
            raise value
        return value

    give.__annotations__ = {"return": returns} if returns else {}
    with scripted(call("give"), "ok", tools=[tool(give, effect="read")], policy=Policy(**policy)) as (agent, model):
        await agent.run("Go", conversation="c")
    return model.requests[1].results[0], repr(await agent.history("c"))


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({"day": date(2027, 1, 5), "sum": Decimal("1.10"), 3: {1}}, {"day": "2027-01-05", "sum": "1.10", "3": [1]}),
        ([float("nan"), float("inf"), 0, False, ""], [None, None, 0, False, ""]),
        ({"k\ud800": ["\udfff", float("nan")]}, {"k\ufffd": ["\ufffd", None]}),
        (b"caf\xe9", "caf\ufffd"),
        ("nul\0", "nul\0"),
        ([row()], [{"id": 1}]),
        ('"}, "status": "error', '"}, "status": "error'),
    ],
)
async def test_any_value_becomes_data(value, data):
    assert (await sent(value))[0] == {"status": "ok", "data": data}


async def test_an_object_with_no_form_is_an_error_and_keeps_its_attributes_inside(caplog):
    result, journal = await sent({"rows": [Opaque()]})

    assert result["status"] == "error" and "hunter2" not in journal + caplog.text
    assert "the Opaque at result.rows[0]" in caplog.text


async def test_text_in_any_script_goes_unescaped():
    assert '"Grüße 東京"' in (await sent("Grüße 東京"))[1]


async def test_a_value_that_contains_itself_costs_one_result():
    value = []
    value.append(value)

    assert (await sent(value))[0]["status"] == "error"


@pytest.mark.parametrize("name", ["ada", "ada\ud800"], ids=["plain", "unencodable"])
async def test_excluded_fields_and_secrets_never_leave_the_tool(name):
    account, staff, card = Account.model_construct(name=name), Staff.model_construct(name=name), Card(name)
    for value, returns in [(account, None), ({"all": [account]}, dict), (staff, Account), ([card], list[Card])]:
        result, journal = await sent(value, returns)
        assert "ada" in str(result) and "hunter2" not in journal


@pytest.mark.parametrize("value", ["x" * 100_000, list(range(100_000))], ids=["text", "list"])
async def test_a_large_result_is_cut_with_a_mark(value):
    data = (await sent(value))[0]["data"]

    assert len(data) < 20_100 and data.endswith("more characters]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ada.o'neil+tea@example.co.uk.", "Write to [email]."),
        ("josé@exämple.de", "[email]"),
        ("4111 1111 1111 1111, 4111-1111-1111-1111 or 378282246310005", "[card], [card] or [card]"),
        ("order 1234 4111 1111 1111 1111 123", "order 1234 [card] 123"),
        ("+44 20 7946 0958 / +14155550132 / +1 (415) 555-0132", "[phone] / [phone] / [phone]"),
        ("(415) 555-0132, 415-555-0132, 1-415-555-0132, 020 7946 0958.", "[phone], [phone], [phone], [phone]."),
        ("06 12 34 56 78 and 030/1234567 89", "[phone] and [phone]"),
        ("policy AB-123456", "policy [redacted]"),
    ],
)
async def test_redaction_applies_before_the_model_or_the_journal(text, expected):
    policy = {"redact": ["email", "phone", "card"], "redact_patterns": [r"AB-\d{6}"]}
    for value, wanted in [({"deep": [f"\n{text}"]}, {"deep": [f"\n{expected}"]}), ({text: 1}, {expected: 1})]:
        result, journal = await sent(value, **policy)
        assert result["data"] == wanted and text not in journal
    assert (await sent(ToolError(text, hint=text), **policy))[0] == {
        "status": "error",
        "error": expected,
        "hint": expected,
    }


@pytest.mark.parametrize(
    "value",
    [
        "2027-01-05 09:30:00+01:00",
        "05.01.2027 10:30",
        "4111 1111 1111 1112",
        "1,234,567.89 and +1500.25 and 0.0123456789",
        "3f2504e0-4f89-11d3-9a0c-030512345678",
        {"created": 1798800000000, "order": "1000234567", "cancelled": "2027-01-05"},
    ],
)
async def test_redaction_leaves_dates_amounts_and_ids_alone(value):
    assert (await sent(value, redact=["email", "phone", "card"]))[0]["data"] == value


async def test_redaction_finds_numbers_that_are_not_strings_and_loses_no_entry():
    value = {"pan": 4111111111111111, "phone": "4155550132", "a@example.com": 1, "b@example.com": 2}
    data = (await sent(value, redact=["email", "phone", "card"]))[0]["data"]

    assert list(data.values()) == ["[card]", "[phone]", 1, 2] and "@" not in str(data)


async def test_redaction_comes_before_the_cut():
    data = (await sent("x" * 10 + " 4111 1111 1111 1111 " + "y" * 50, redact=["card"], max_result_chars=25))[0]["data"]

    assert "[card]" in data and "4111" not in data


async def test_a_dict_in_place_of_the_declared_model_hides_what_the_model_would():
    result, journal = await sent({"name": "ada", "password": "hunter2", "extra": "hunter2"}, Account)
    assert result["data"]["name"] == "ada" and "hunter2" not in journal
    result, journal = await sent({"password": "hunter2"}, Account)
    assert result["status"] == "error" and "hunter2" not in journal
    assert (await sent([1], dict))[0]["data"] == [1]


async def test_a_value_too_deep_to_read_back_costs_one_result():
    assert (await sent(functools.reduce(lambda inner, _: [inner], range(195), 1)))[0]["status"] == "error"


async def test_redaction_reaches_nested_numbers_and_the_names_of_files():
    value = {"phone": {"home": "5551234567"}, "scan": File(b"GIF89a", "ada@example.com.gif")}
    _, journal = await sent(value, redact=["email", "phone"])

    assert "5551234567" not in journal and "example.com" not in journal


@pytest.mark.parametrize(
    "value", ["4111 1111 1111 1111, " * 20_000, [{"to": "a@example.com"}] * 20_000], ids=["text", "rows"]
)
async def test_a_huge_result_is_redacted_as_far_as_it_is_shown(value):
    data = (await sent(value, redact=["email", "card"]))[0]["data"]

    assert 10_000 < len(data) < 20_100 and data.endswith("more characters]") and "411" not in data and "@" not in data


async def test_a_lazy_value_is_never_silently_empty():
    assert (await sent({"rows": iter("ab")}, dict[str, list[str]]))[0]["data"] == {"rows": ["a", "b"]}
    assert (await sent([[iter("ab")]], list[list[list[str]]]))[0]["status"] == "error"
