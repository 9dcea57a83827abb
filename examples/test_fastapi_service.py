import pytest
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from agentloop.testing import ScriptedModel, call
from examples.fastapi_service import Order, Payout, create_service, issue_token

ANN, BANK, OLGA = ("acme", "customer", "ann"), ("acme", "integration", "bank"), ("acme", "operator", "olga")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SESSION_SECRET", "for tests")
    monkeypatch.setenv("DATABASE_URL", url := f"sqlite:///{tmp_path}/shop.db")
    monkeypatch.setenv("AGENTLOOP_STORE", f"sqlite:///{tmp_path}/desk.db")
    with TestClient(create_service(model := ScriptedModel([]))) as http, Session(create_engine(url)) as database:
        database.add(Order(shop="acme", id="A1", customer="ann", refundable=30_000))
        database.commit()

        def send(who, path, **body):
            signed = {"authorization": f"Bearer {issue_token(*who)}"}
            return http.request("POST" if body else "GET", path, json=body or None, headers=signed)

        yield model, send, database


def test_a_refund_is_approved_paid_by_the_bank_and_counted_against_the_allowance(shop):
    model, send, database = shop
    model.add(call("refund", order="A1", cents=19_000), call("refund", order="A1", cents=2_000))
    assert send(ANN, "/support/conversations/c/messages", text="Refund A1").json()["state"] == "awaiting_approval"
    (approval,) = send(OLGA, "/support/cases/c").json()["approvals"]
    assert send(OLGA, f"/support/cases/c/approvals/{approval['id']}/approve", note="Broken").is_success
    (payout,) = database.scalars(select(Payout))
    assert (payout.cents, database.scalar(select(Order.refundable))) == (19_000, 11_000)
    assert send(ANN, "/support/conversations/d/messages", text="And $20").json()["state"] == "awaiting_approval"
    model.add("It has been paid.")
    assert [send(who, payout.reply_to, result="T-1").status_code for who in (ANN, BANK)] == [403, 202]


def test_a_shop_sees_nothing_of_the_other_and_an_old_token_opens_nothing(shop):
    model, send, _ = shop
    model.add(call("my_orders"), "You have no orders.")
    assert send(("globex", "customer", "ann"), "/support/conversations/c/messages", text="Hi").is_success
    assert model.requests[-1].results[0]["data"] == {}
    assert [send(who, "/support/cases/c").status_code for who in (OLGA, (*OLGA, -1))] == [404, 401]
