import asyncio
import contextlib
import re

import pytest

from agentloop import Agent, ConfigError, Hook, InvalidInput, ToolError
from agentloop.service import Principal, create_app, exchanges, feeds, guards
from agentloop.service.openapi import OPERATIONS
from agentloop.testing import ScriptedModel, call
from tests.service.kit import EVENTS, Caller, by_name, problem
from tests.support.processes import until

MESSAGES = "/conversations/c/messages"


async def test_every_route_needs_a_principal_and_every_case_an_operator(open_desk):
    desk = await open_desk()
    for operation in OPERATIONS:
        path = re.sub(r"{.*?}", "c", operation.path)
        response = await desk.http.request(operation.method, path)
        assert problem(response) == (401, "unauthenticated")
        assert response.headers["cache-control"] == "no-store"
        assert "default-src 'none'" in response.headers["content-security-policy"]
        if not path.startswith(("/conversations", "/ag-ui", "/ai-sdk", "/me", "/openapi.json")):
            response = await desk.http.request(operation.method, path, headers=desk.ann.headers)
            assert problem(response) == (403, "forbidden")
    assert problem(await desk.ann.get("/nowhere")) == (404, "not_found")
    assert problem(await desk.ann.get(MESSAGES)) == (405, "method_not_allowed")


async def test_authenticate_may_be_sync_and_anything_but_a_principal_lets_nobody_in(open_desk):
    found = {"ann": Principal("ann"), "bob": True}
    desk = await open_desk(service={"authenticate": lambda request: found[request.headers["x-user"]]})

    assert (await desk.ann.read("/me"))["id"] == "ann"
    assert problem(await desk.bob.get("/me")) == problem(await desk.op.get("/me")) == (503, "unavailable")
    with pytest.raises(InvalidInput, match="roles="):
        Principal("ann", "not-an-operator")


async def test_pages_of_other_origins_cannot_send(open_desk):
    desk = await open_desk(lambda request: "Hi.", service={"origins": ["https://shop.example"]})
    for headers, status in [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "https://blog.shop.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"sec-fetch-site": "same-origin", "origin": "https://before-the-proxy.example"}, 200),
        ({"sec-fetch-site": "cross-site", "origin": "https://shop.example"}, 200),
        ({"origin": str(desk.http.base_url).rstrip("/")}, 200),
    ]:
        assert (await desk.ann.say(headers=headers)).status_code == status, headers
    assert len(desk.model.requests) == 3


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (b"content-length: 9000000\r\n\r\n", b"413"),
        (b"transfer-encoding: chunked\r\n\r\n" + b"40\r\n%b\r\n" % (b" " * 64) * 2, b"413"),
        (b"content-length: 50\r\n\r\n{", b"408"),
    ],
    ids=["declared", "chunked", "slow"],
)
async def test_a_body_is_refused_before_it_has_ended(open_desk, monkeypatch, start, status):
    monkeypatch.setattr(guards, "BODY_SECONDS", 0.01 if status == b"408" else 60)
    desk = await open_desk(service={"max_body": 100})
    reader, writer = await asyncio.open_connection("127.0.0.1", desk.http.base_url.port)
    with contextlib.closing(writer):
        writer.write(b"POST %b HTTP/1.1\r\nhost: h\r\nx-user: ann\r\n%b" % (MESSAGES.encode(), start))
        assert (await reader.readline()).split()[1] == status


async def test_bad_input_is_named_and_records_nothing(open_desk):
    desk = await open_desk()
    headers = desk.ann.headers | {"content-type": "application/json"}
    for body, status in [
        (b"{", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'{"text": "\\ud800"}', 400),
        (b"[]", 422),
        (b"", 422),
        (b'{"text": 5}', 422),
        (b'{"text": " "}', 422),
    ]:
        assert (await desk.http.post(MESSAGES, content=body, headers=headers)).status_code == status, body[:20]
    for response in (await desk.ann.say(to="%00"), await desk.ann.say(headers={"idempotency-key": "k" * 201})):
        assert "1 to 200 characters" in response.json()["message"]
    assert (await desk.ann.get("/conversations/c")).status_code == 404


async def test_errors_in_the_applications_code_are_logged_and_not_shown(open_desk, caplog):
    class Picky(Hook):
        def on_message(self, ctx, text):
            raise {"rude": ToolError, "bug": KeyError}[text]("SECRET")

    desk = await open_desk(hooks=[Picky()])
    answers = [await desk.ann.say("rude"), await desk.ann.say("bug"), await desk.ann.say("bug", headers=EVENTS)]

    assert [problem(each) for each in answers] == [(422, "refused"), (503, "unavailable"), (503, "unavailable")]
    assert not any("SECRET" in each.text for each in answers) and "KeyError" in caplog.text


async def test_a_broken_store_is_a_503_that_names_no_path(open_desk, tmp_path):
    desk = await open_desk(store=f"sqlite:///{tmp_path}")
    for response in (await desk.ann.say(), await desk.op.get("/inbox")):
        assert problem(response) == (503, "unavailable") and str(tmp_path) not in response.text


async def test_one_caller_cannot_fill_the_service_and_customers_cannot_keep_staff_out(open_desk):
    desk = await open_desk(lambda request: "Done." if request.results else call("wait"), service={"capacity": 4})

    async def start_and_leave(caller, conversation):
        async with caller.listen(f"/conversations/{conversation}/messages", text="Hello"):
            pass

    await start_and_leave(desk.ann, "a1")
    await start_and_leave(desk.ann, "a2")
    refused = await desk.ann.say(to="a3")
    assert problem(refused) == (429, "too_many_requests") and refused.headers["retry-after"]

    await start_and_leave(desk.bob, "b")
    await start_and_leave(Caller(desk.http, "cat"), "c")
    assert problem(await Caller(desk.http, "dan").say(to="d")) == (503, "overloaded")
    assert (await desk.op.read("/cases/a1"))["abandoned"] is False

    async def is_let_in():
        return (await desk.ann.say(to="a3")).status_code == 200

    desk.gate.set()
    await until(is_let_in)


async def test_an_idle_stream_is_kept_alive_then_ended_and_gives_its_slot_back(open_desk, monkeypatch):
    desk = await open_desk(["Hi."], service={"capacity": 1})
    await desk.ann.say()
    async with desk.ann.listen("/conversations/c/events"):
        assert (await desk.ann.get("/me")).status_code == 429

    async def followed():
        return (response := await desk.ann.get("/conversations/c/events")).status_code == 200 and response.text

    monkeypatch.setattr(feeds, "PING_SECONDS", 0.001)
    monkeypatch.setattr(exchanges, "FOLLOW_SECONDS", 0.1)
    assert "id: 2\n" in (text := await until(followed)) and "\n:\n\n" in text


def test_a_service_needs_a_store_that_was_chosen(monkeypatch):
    monkeypatch.delenv("AGENTLOOP_STORE", raising=False)
    with pytest.raises(ConfigError, match="store="):
        create_app(Agent(ScriptedModel()), authenticate=by_name)

    monkeypatch.setenv("AGENTLOOP_STORE", "memory://")
    agent = Agent(ScriptedModel())
    assert create_app(agent, authenticate=by_name).routes
    for mistake in ({"authenticate": None}, {"origins": ["*"]}, {"origins": "https://a.example"}, {"capacity": 0}):
        with pytest.raises(ConfigError, match=next(iter(mistake))):
            create_app(agent, **{"authenticate": by_name} | mistake)
