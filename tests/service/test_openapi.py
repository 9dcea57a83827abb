import asyncio
import os
from datetime import UTC, datetime

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from agentloop.core.states import RESTING
from agentloop.service import exchanges
from agentloop.testing import call, error

EXAMPLES = 60 if os.environ.get("CI") else 2
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
STEPS = {
    "done": "Hello.",
    "failed": error(400),
    "handed": call("escalate"),
    "unknown": call("ship"),
    "staffs": call("refund", cents=5),
    "owners": call("book", day="Monday"),
    "wired": call("wire", account="A1"),
    "asked": call("ask", question="Which?"),
}


async def desk_in_every_state(open_desk):
    desk = await open_desk(lambda request: STEPS.get(request.texts[-1], "Fine.") if request.last == "text" else "Fine.")
    for name in STEPS:
        await desk.op2.say(name, to=name)
    await desk.agent.wake("wired", "Held.")
    await desk.agent.wake("wired", "Later.", at=datetime(2999, 1, 1, tzinfo=UTC))
    return desk, await desk.op.read("/openapi.json"), [await desk.op.read(f"/cases/{name}") for name in STEPS]


async def test_the_document_names_every_key_that_is_sent(open_desk):
    desk, document, cases = await desk_in_every_state(open_desk)
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False

    def check(name, value):
        jsonschema.Draft202012Validator(document | {"$ref": f"#/components/schemas/{name}"}).validate(value)

    check("Inbox", await desk.op.read("/inbox"))
    check("Overview", await desk.op.read("/overview"))
    check("OwnSummaries", await desk.op2.read("/conversations"))
    for name, path in (("Summaries", "/cases"), ("Spendings", "/spending"), ("Writes", "/writes")):
        check(name, page := await desk.op.read(path))
        assert page["items"]
    check("Deleted", (await desk.http.delete("/owners/nobody", headers=desk.op.headers)).json())
    for case in cases:
        check("Case", case)
        check("Conversation", await desk.op2.read(f"/conversations/{case['conversation']}"))
    check("Receipt", (await desk.bank.post("/webhooks/done/events", text="Paid.", event_id="1")).json())
    assert {case["state"] for case in cases} == set(RESTING)


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error_and_nothing_undocumented(open_desk, monkeypatch):
    monkeypatch.setattr(exchanges, "FOLLOW_SECONDS", 0.05)
    desk, document, cases = await desk_in_every_state(open_desk)
    schema, statuses = schemathesis.openapi.from_dict(document), set()
    schema.validate()

    def fuzz(operation):
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @settings(
            max_examples=EXAMPLES,
            deadline=None,
            database=None,
            derandomize=True,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(modes if EXAMPLES > 2 else modes[:1]), st.sampled_from([*cases, None]))
        def run(request, case):
            if case:  # ids that are made up would seldom get past a 404
                approval = case.get("approvals", [{"id": "none"}])[0]["id"]
                made = (case["calls"] or [{"id": "none"}])[0]["id"]
                real = case | {"id": case["conversation"], "approval": approval, "call": made}
                for values in (request.path_parameters, request.body):
                    if isinstance(values, dict):
                        values |= {
                            key: real[key] for key in values.keys() & {"id", "approval", "call", "handoff", "run"}
                        }
            caller = {"operators": desk.op, "integrations": desk.bank, "customers": desk.op2}[operation.tags[0]]
            response = request.call_and_validate(str(desk.http.base_url), headers=caller.headers, checks=CHECKS)
            statuses.add(response.status_code)

        run()

    for operation in schema.get_all_operations():
        await asyncio.to_thread(fuzz, operation.ok())
    assert {200, 202, 204, 404, 409} <= statuses
