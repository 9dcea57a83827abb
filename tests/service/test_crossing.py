"""Every route, called by one tenant while another has the same conversation ids, owners, calls and approval ids."""

import itertools
import re
from dataclasses import replace
from typing import NamedTuple

import pytest

from agentloop import Agent, File, Price, tool
from agentloop.service import create_app
from agentloop.service.openapi import OPERATIONS
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call
from tests.service.kit import EVENTS, Caller, Shop, by_name, serving


class Use(NamedTuple):
    """A request that succeeds: the state that its conversation must be in, and its body, given the case."""

    state: str = "done"
    body: object = lambda case: None


ANY = Use()
MORE = {"id": "more", "role": "user", "content": "More", "parts": [{"type": "text", "text": "More"}]}
# A first message begins a conversation of the sender's own, and an id that is not known has nothing.
NOT_404 = {"send_message": 200, "run_ag_ui": 200, "run_ai_sdk": 200, "read_ai_sdk": 200, "resume_ai_sdk": 204}
NOT_404 |= {"export_owner": 200, "delete_owner": 200}
USES = {
    "me": ANY,
    "describe": ANY,
    "send_message": Use("done", lambda case: {"text": "More"}),
    "read_conversation": ANY,
    "follow_conversation": ANY,
    "approve_own": Use("owners"),
    "deny_own": Use("owners"),
    "answer_question": Use("asked", lambda case: {"result": "This one"}),
    "cancel_own": Use("owners"),
    "run_ag_ui": Use("done", lambda case: {"threadId": case["conversation"], "runId": "r", "messages": [MORE]}),
    "run_ai_sdk": Use("done", lambda case: {"id": case["conversation"], "messages": [MORE]}),
    "read_ai_sdk": ANY,
    "resume_ai_sdk": ANY,
    "read_own_file": ANY,
    "read_file": ANY,
    "complete_call": Use("wired", lambda case: {"result": 7}),
    "send_event": Use("done", lambda case: {"text": "Delivered", "event_id": "1"}),
    "inbox": Use("handed"),
    "read_case": Use("handed"),
    "follow_case": Use("handed"),
    "history": Use("handed"),
    "approve": Use("staffs"),
    "preview": Use("staffs"),
    "deny": Use("staffs"),
    "settle": Use("unknown", lambda case: {"happened": True}),
    "resume": Use("handed", lambda case: {"handoff": case["handoff"]}),
    "resolve": Use("handed", lambda case: {"handoff": case["handoff"]}),
    "reply": Use("handed", lambda case: {"text": "Looking."}),
    "claim": Use("handed"),
    "cancel": Use("handed", lambda case: {"run": case["run"]}),
    "delete": ANY,
    "list_conversations": ANY,
    "list_cases": ANY,
    "spending": ANY,
    "list_writes": ANY,
    "writes_as_csv": ANY,
    "overview": ANY,
    "overview_as_csv": ANY,
    "export_owner": ANY,
    "delete_owner": ANY,
}
PHOTO = File(b"\x89PNG\r\n\x1a\n", "photo.png")
CALLERS = {None: "ann", "operator": "op", "integration": "bank"}


class Tenant(Shop):
    """All that it stores bears its name, and it counts its ids as every other tenant does."""

    def __init__(self, name, store):
        super().__init__()
        steps = {
            "done": call("note", text=name),
            "handed": call("escalate"),
            "unknown": call("ship"),
            "staffs": call("refund", cents=5),
            "owners": call("book", day=name),
            "wired": call("wire", account=name),
            "asked": call("ask", question=name),
        }

        def note(text: str) -> str:
            """Make a note."""
            return text

        def script(request):
            return (request.last == "text" and steps.get(request.texts[-1].split()[0])) or f"Fine, says {name}."

        self.name, self.model, numbers = name, ScriptedModel(script, Price(1, 1), name=name), itertools.count()
        self.agent = Agent(self.model, name=name, tools=[*self.tools, tool(effect="write")(note)], store=store)
        self.agent.setup = replace(self.agent.setup, new_id=lambda prefix: f"{prefix}_{next(numbers)}")

    async def begin(self, state, conversation, owner):
        await self.agent.run(
            f"{state} {self.name}", conversation=conversation, owner=owner, message_id="m", files=[PHOTO]
        )
        return (await self.agent.read(conversation, by="test")).data()

    async def everything(self, *conversations):
        journals = [await self.agent.history(each, by="test") for each in conversations]
        ledger = await self.agent.conversations(), await self.agent.spending(), await self.agent.writes()
        return journals, ledger, len(self.model.requests), list(self.effects)


def ids_of(case):
    approvals = case.get("approvals") or [{"id": "none"}]
    return {
        "id": case["conversation"],
        "owner": case["owner"],
        "file": case["messages"][0]["files"][0]["id"],
        "approval": approvals[0]["id"],
        "call": case["calls"][0]["id"],
    }


async def send(http, operation, case, tenant, headers, customer="ann"):
    path = re.sub(r"{(\w+).*?}", lambda match: ids_of(case)[match[1]], operation.path)
    caller = Caller(http, CALLERS[operation.role] if operation.role else customer, tenant)
    body = USES[operation.handler.__name__].body(case)
    async with http.stream(operation.method, path, headers=caller.headers | headers, json=body) as response:
        stays_open = operation.events and operation.method == "GET"
        text = await anext(response.aiter_text(), "") if stays_open else (await response.aread()).decode("latin-1")
    return response.status_code, text


async def check(operation, store, headers, names=("north", "south")):
    ours, theirs = (Tenant(name, store) for name in names)
    state = USES[operation.handler.__name__].state
    case, twin = [await each.begin(state, "c", "ann") for each in (ours, theirs)]
    assert ids_of(case) == ids_of(twin) and (case["run"], case["handoff"]) == (twin["run"], twin["handoff"])
    only_theirs = await theirs.begin(state, "elsewhere", "zoe")
    before = await theirs.everything("c", "elsewhere")

    # The other tenant comes first, so that a route which forgot to choose would reach it.
    async with serving(create_app([theirs.agent, ours.agent], authenticate=by_name)) as http:
        status, text = await send(http, operation, case, ours.name, headers)
        assert status in (200, 202, 204) and not re.search(f"{theirs.name}|elsewhere|zoe", text), text
        if "{" in operation.path or operation.files:
            status, text = await send(http, operation, only_theirs, ours.name, headers, "zoe")
            assert theirs.name not in text and ("elsewhere" not in text or operation.files)
            assert status == NOT_404.get(operation.handler.__name__, 404), text
        await ours.agent.drain()
        assert await theirs.everything("c", "elsewhere") == before


def ways(operation):
    return [{"idempotency-key": "k"}, EVENTS] if operation.events and operation.method == "POST" else [{}]


def test_every_route_is_tried():
    assert sorted(USES) == sorted(each.handler.__name__ for each in OPERATIONS)
    served = {route.path for route in create_app(Tenant("north", "memory://").agent, authenticate=by_name).routes}
    # The console's files hold no data.
    assert {path for path in served if not path.startswith("/console")} == {each.path for each in OPERATIONS}


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.handler.__name__)
async def test_no_route_crosses_between_tenants(operation):
    for headers in ways(operation):
        await check(operation, MemoryStore(), headers)


async def test_no_filter_or_sum_takes_in_another_tenant(store_url):
    north, south = (Tenant(name, store_url) for name in ("north", "south"))
    paid = (await north.begin("done", "c", "ann"))["usage"]["total_tokens"]
    await south.begin("done", "c", "ann")
    async with serving(create_app([south.agent, north.agent], authenticate=by_name)) as http:
        op = Caller(http, "op", "north")
        for group in ("owner", "model", "day"):
            assert [row["tokens"] for row in (await op.read("/spending", group=group))["items"]] == [paid]
        for path, query in [
            *(("/cases", each) for each in ({"owner": "ann"}, {"state": "done"}, {"text": "done"})),
            *(("/writes", each) for each in ({"owner": "ann"}, {"tool": "note"}, {"since": "2020-01-01T00:00:00Z"})),
        ]:
            assert len((await op.read(path, **query))["items"]) == 1
        assert (await op.read("/cases", text="south"))["items"] == []


@pytest.mark.slow
async def test_nor_does_any_in_a_database(store_url):
    for number, operation in enumerate(OPERATIONS):
        await check(operation, store_url, ways(operation)[0], (f"north{number}", f"south{number}"))
