import time

import pytest

from agentloop import Agent
from agentloop.testing import ScriptedModel, call, error
from examples import flask_view, handoff_webhook
from tests.service.kit import Shop, serving
from tests.support.processes import until


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SESSION_SECRET", "for tests")


def test_the_flask_view_answers_whoever_is_signed_in():
    browser = flask_view.create_site(
        ScriptedModel(["At nine.", error(400, message="SECRET")]), "memory://"
    ).test_client()

    def say(user, text, key="1"):
        with browser.session_transaction() as session:
            session["user"] = user
        return browser.post("/chat/c", json={"text": text}, headers={"Idempotency-Key": key})

    assert [say("ann", "When?").json for _ in range(2)] == [{"answer": "At nine."}] * 2
    refused = [say(None, "Hi"), say("bob", "Hi"), say("ann", "Other"), say("ann", 5), say("ann", "Why?", "2")]
    assert [each.status_code for each in refused] == [401, 404, 409, 422, 502]
    assert "SECRET" not in refused[-1].text


async def test_a_handoff_becomes_one_ticket_even_if_its_first_delivery_fails(caplog):
    tickets = {}
    async with serving(handoff_webhook.receiver(b"right", tickets)) as http:
        url = str(http.base_url.join("/handoffs"))
        settings = {"tools": Shop().tools, "on_handoff": handoff_webhook.sender(url, b"wrong"), "store": "memory://"}
        agent = Agent(ScriptedModel([call("escalate")]), **settings)
        handoff = await agent.run("Help", conversation="c")
        await agent.aclose()
        assert tickets == {} and "answered 401" in caplog.text

        settings |= {"on_handoff": handoff_webhook.sender(url, b"right"), "store": agent.setup.store}
        await Agent(ScriptedModel(), **settings).sweep()
        await until(lambda: tickets)
        await settings["on_handoff"](handoff)

    assert list(tickets.values()) == [{"id": handoff.id, "conversation": "c", "briefing": str(handoff.briefing)}]


def test_the_verifier_refuses_what_is_altered_old_or_unsigned():
    now, sign, is_genuine = int(time.time()), handoff_webhook.sign, handoff_webhook.is_genuine

    assert is_genuine(b"k", b"{}", sign(b"k", b"{}", now))
    assert not is_genuine(b"k", b"{ }", sign(b"k", b"{}", now))
    assert not is_genuine(b"k", b"{}", sign(b"k", b"{}", now - 3600))
    assert not is_genuine(b"k", b"{}", sign(b"k", b"{}", now - 3600) | {"x-sent-at": str(now)})
    assert not is_genuine(b"k", b"{}", {"x-sent-at": str(now), "x-signature": "é"})
    assert not is_genuine(b"k", b"{}", {})
