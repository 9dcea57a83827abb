import asyncio
import json
import subprocess
import sys
import threading

import pytest

from agentloop import Agent, Budget, Context, Policy, ToolError, tool
from agentloop.providers import AnthropicModel
from agentloop.testing import FakeVendor, ScriptedModel, call, error, hang, raw_call, reply, stream_error
from tests.loop.kit import ledger, look, scripted, stall
from tests.support.tracing import CAPTURE, METERS, Sdk, installed, span


@pytest.fixture
def sdk(monkeypatch):
    return installed(monkeypatch)


async def test_a_run_is_told_in_the_conventions_words(sdk):
    steps = (
        error(503),
        reply(calls=[call("look", item="hinge")], input_tokens=100, output_tokens=7),
        reply("Yes.", input_tokens=150, output_tokens=2),
    )
    with scripted(*steps, name="desk") as (agent, _):
        outcome = await agent.run("Any hinges?", conversation="c-1")

    assert set(sdk.values("", "gen_ai.agent.name", "gen_ai.conversation.id")) == {("desk", "c-1")}
    usage = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
    assert sdk.values("chat", "error.type", "gen_ai.response.finish_reasons", *usage) == [
        ("transient", None, None, None),
        (None, ("tool_call",), 100, 7),
        (None, ("stop",), 150, 2),
    ]
    assert [(each.kind.name, each.status.is_ok) for each in sdk.spans("chat")[:2]] == [
        ("CLIENT", False),
        ("CLIENT", True),
    ]
    assert sdk.values("execute_tool look", "agentloop.call.id", "agentloop.call.status") == [
        (outcome.calls[0].id, "ok")
    ]
    assert sdk.values(
        "invoke_agent desk", "agentloop.run.id", "agentloop.run.ending", "agentloop.run.input_tokens"
    ) == [(outcome.run, "done", 250)]
    metrics = sdk.metrics()
    assert [point.value for point in metrics["client.inference.usage.input_tokens"]] == [250]
    assert [(point.count, point.sum) for point in metrics["client.inference.operation.output_tokens"]] == [(2, 9)]
    attempts = {point.attributes.get("error.type"): point.count for point in metrics["client.inference.duration"]}
    assert attempts == {"transient": 1, None: 2}
    assert [point.attributes["gen_ai.tool.name"] for point in metrics["execute_tool.duration"]] == ["look"]
    assert [point.attributes["agentloop.run.ending"] for point in metrics["invoke_agent.duration"]] == ["done"]
    assert "c-1" not in sdk.reader.get_metrics_data().to_json()


async def test_an_estimate_is_in_the_runs_total_and_is_not_passed_off_as_the_vendors_count(sdk):
    with scripted(reply("Yes.", usage=False)) as (agent, _):
        outcome = await agent.run("Hi")

    assert sdk.values("chat", "gen_ai.usage.input_tokens") == [(None,)]
    assert sdk.values("invoke_agent", "agentloop.run.input_tokens") == [(outcome.usage.input_tokens,)]


async def drained(stream):
    return [event async for event in stream]


@pytest.mark.parametrize(
    "drive",
    [
        lambda agent: asyncio.run(agent.run("Hi")),
        lambda agent: asyncio.run(drained(agent.stream("Hi"))),
        lambda agent: agent.run_sync("Hi"),
        lambda agent: list(agent.stream_sync("Hi")),
    ],
    ids=["run", "stream", "run_sync", "stream_sync"],
)
def test_spans_nest_from_the_caller_down_to_a_tools_own(sdk, drive):
    @tool(effect="write")
    def blocking() -> None:
        with span("sql"):
            pass

    @tool(effect="read")
    async def awaiting() -> None:
        with span("http"):
            await asyncio.sleep(0)

    helper = Agent(ScriptedModel([call("awaiting"), "Found."]), name="helper", tools=[awaiting], store="memory://")
    calls = [call("helper", task="Find it"), call("awaiting"), call("blocking")]
    with scripted(calls, "Done.", tools=[blocking, awaiting, helper.as_tool("Finds.")]) as (agent, model), span("web"):
        drive(agent)

    run = "web > invoke_agent agent"
    inner = f"{run} > execute_tool helper > invoke_agent helper"
    paths = sdk.paths()
    assert {path for path in paths if not any(other.startswith(f"{path} >") for other in paths)} == {
        f"{run} > chat {model.name}",
        f"{run} > execute_tool blocking > sql",
        f"{run} > execute_tool awaiting > http",
        f"{inner} > chat {model.name}",
        f"{inner} > execute_tool awaiting > http",
    }


async def test_each_call_says_what_became_of_it(sdk):
    @tool(effect="read")
    async def broken() -> str:
        raise KeyError

    @tool(effect="read", check=lambda: False)
    async def guarded() -> str: ...

    @tool(effect="read", timeout=0.001)
    async def slow() -> str:
        await asyncio.Event().wait()

    steps = call("broken"), call("guarded"), call("slow"), call("look", thing=1), call("made_up"), "Sorry."
    with scripted(*steps, tools=[broken, guarded, slow, look]) as (agent, _):
        await agent.run("Hi")

    assert sdk.values("execute_tool", "gen_ai.tool.name", "error.type") == [
        ("broken", "KeyError"),
        ("guarded", "refused"),
        ("slow", "timeout"),
        ("look", "invalid_arguments"),
        (None, "invalid_arguments"),
    ]
    assert "made_up" not in sdk.everything()
    assert {point.attributes["gen_ai.tool.name"] for point in sdk.metrics()["execute_tool.duration"]} == {
        "broken",
        "slow",
    }


async def test_an_approval_splits_a_run_in_two_and_the_write_is_in_the_second(sdk):
    pay, _ = ledger(approval=True)
    with scripted(call("pay", amount=5), "Paid.", tools=[pay]) as (agent, _):
        waiting = await agent.run("Pay")
        await agent.approve(waiting.conversation, waiting.approvals[0].id, by="ops")

    assert sdk.values("invoke_agent", "agentloop.run.id", "agentloop.run.ending") == [
        (waiting.run, "awaiting_approval"),
        (waiting.run, "done"),
    ]
    assert [each.parent for each in sdk.spans("execute_tool")] == [sdk.spans("invoke_agent")[1].context]


async def test_a_repeated_write_has_a_span_for_each_try(sdk):
    faults = [ConnectionError()]

    @tool(effect="write", idempotent=True)
    async def pay(ctx: Context) -> None:
        if faults:
            raise faults.pop()

    with scripted(call("pay"), "Paid.", tools=[pay]) as (agent, _):
        await agent.run("Pay")

    assert sdk.values("execute_tool", "error.type", "agentloop.call.status") == [
        ("ConnectionError", "unknown"),
        (None, "ok"),
    ]


ENDING = "agentloop.run.ending", "agentloop.run.reason", "error.type"


async def test_a_failure_is_an_error_of_the_run(sdk):
    with scripted(reply("No.", stop="refusal")) as (agent, _):
        await agent.run("Hi")

    assert sdk.values("invoke_agent", *ENDING) == [("failed", "refusal", "refusal")]
    assert sdk.values("chat", "gen_ai.response.finish_reasons") == [(("content_filter",),)]


@pytest.mark.parametrize("operation", ["chat", "execute_tool"])
@pytest.mark.parametrize("how", ["cancelled", "interrupted"])
async def test_spans_end_when_a_run_is_stopped_midway(sdk, operation, how):
    with scripted(hang() if operation == "chat" else call("stall"), tools=[stall]) as (agent, model):
        running = asyncio.create_task(agent.run("Hi", conversation="c"))
        while not model.requests or sdk.started < (2 if operation == "chat" else 3):
            await asyncio.sleep(0)
        await agent.cancel("c") if how == "cancelled" else running.cancel()
        await asyncio.wait([running])

    assert sdk.values(operation, "error.type") == [(how,)]
    assert sdk.values("invoke_agent", *ENDING) == [("failed", how, None) if how == "cancelled" else (how, None, None)]


async def test_a_write_that_outlives_its_run_has_one_span_which_ends_with_the_run(sdk):
    release = threading.Event()

    @tool(effect="write")
    def pay() -> None:
        release.wait(10)

    with scripted(call("pay"), tools=[pay], budget=Budget(seconds=0.3)) as (agent, _):
        await agent.run("Pay", conversation="c")
        at_the_deadline = sdk.values("execute_tool", "error.type", "agentloop.call.status")
        release.set()
        await agent.aclose()

    assert (
        at_the_deadline == sdk.values("execute_tool", "error.type", "agentloop.call.status") == [("timeout", "unknown")]
    )
    assert sdk.values("invoke_agent", *ENDING) == [("handed_off", "time", None)]


async def test_spans_end_when_a_bug_in_a_model_ends_the_run(sdk):
    class Buggy(ScriptedModel):
        async def complete(self, request):
            raise RuntimeError("secret")

    with pytest.raises(RuntimeError):
        await Agent(Buggy([]), store="memory://").run("Hi")

    assert sdk.values("", "error.type") == [("RuntimeError",), ("RuntimeError",)]
    assert "secret" not in sdk.everything()


@pytest.mark.parametrize("setting", ["", "NO_CONTENT", "EVENT_ONLY", "false"])
async def test_no_content_is_exported_unless_asked(sdk, setting, monkeypatch):
    @tool(effect="read")
    async def picky(clean: bool) -> str:
        raise ToolError("secret") if clean else OSError("secret")

    monkeypatch.setenv(CAPTURE, setting)
    calls = [call("look", item="secret"), call("picky", clean=True), call("picky", clean=False)]
    steps = stream_error(after="secret"), calls, error(400, message="secret")
    with scripted(*steps, tools=[look, picky], instructions="secret") as (agent, _):
        await agent.run("secret", owner="secret", roles=["secret"])

    assert len(sdk.spans()) == 7
    assert "secret" not in sdk.everything()


async def test_content_that_is_asked_for_has_passed_the_policy_even_in_a_sub_agent(sdk, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    helper = Agent(ScriptedModel(["It is ann@example.com"]), name="helper", store="memory://")
    steps = (
        [call("look", item="ann@example.com"), call("helper", task="Who is ann@example.com?")],
        '{"phone": "5551234567"}',
    )
    options = {"instructions": "Copy in boss@example.com", "policy": Policy(redact=["email", "phone"])}
    with scripted(*steps, tools=[look, helper.as_tool("Finds.")], **options) as (agent, _):
        await agent.run("I am ann@example.com", owner="owner-9")

    assert [word for word in ("example.com", "5551234567", "owner-9") if word in sdk.everything()] == []
    keys = "gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"
    instructions, (user, assistant, results), (answer,) = map(json.loads, sdk.values("chat", *keys)[-1])
    assert instructions == [{"type": "text", "content": "Copy in [email]"}]
    assert user == {"role": "user", "parts": [{"type": "text", "content": "I am [email]"}]}
    assert [part["id"] for part in assistant["parts"]] == [part["id"] for part in results["parts"]]
    assert (answer["parts"][0]["content"], answer["finish_reason"]) == ('{"phone":"[phone]"}', "stop")
    assert sdk.values("execute_tool look", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result") == [
        ('{"item":"[email]"}', '{"status":"ok","data":"[email] is in stock"}')
    ]


async def test_huge_or_broken_content_is_redacted_before_it_is_cut(sdk, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    steps = raw_call("look", '{"item": "ann@example.com'), raw_call("look", "[" * 190 + "]" * 190), "Sorry."
    with scripted(*steps, policy=Policy(redact=["email"])) as (agent, _):
        outcome = await agent.run(f"{'x' * 19_990} ann@example.com {'y' * 50_000}")

    assert outcome.output == "Sorry."
    assert all(20_000 < len(history) < 22_000 for (history,) in sdk.values("chat", "gen_ai.input.messages"))
    assert "ann@" not in sdk.everything()


async def test_the_anthropic_sdk_adds_neither_counts_nor_content(sdk, monkeypatch):
    import anthropic

    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE", "content")
    with FakeVendor([call("look", item="secret"), "secret", "secret"]) as vendor:
        await Agent(vendor.model("anthropic"), tools=[look], store="memory://").run("secret")
        async with anthropic.AsyncAnthropic(api_key="none", base_url=vendor.url) as client:
            await drained(Agent(AnthropicModel("claude-sonnet-5-6", client=client), store="memory://").stream("secret"))

    assert {each.instrumentation_scope.name for each in sdk.spans()} == {"agentloop"}
    assert sdk.values("chat", "gen_ai.provider.name", "server.address", "gen_ai.usage.input_tokens") == [
        ("anthropic", "127.0.0.1", request.billed.input) for request in vendor.requests
    ]
    assert sdk.values("execute_tool", "gen_ai.tool.call.id") == [
        (vendor.requests[1].body["messages"][1]["content"][-1]["id"],)
    ]
    assert "secret" not in sdk.everything()


async def test_metrics_alone_can_be_set_up_after_an_agent_has_run(monkeypatch):
    sdk = Sdk()
    with scripted("One.", "Two.") as (agent, _):
        await agent.run("Hi")
        monkeypatch.setattr(METERS, sdk.meters)
        await agent.run("Hi")

    assert [point.count for point in sdk.metrics()["invoke_agent.duration"]] == [1]


SCRIPT = """
import sys
from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call

@tool(effect="read")
def look() -> None: ...

agent = Agent(ScriptedModel([call("look"), "One.", "Two."]), tools=[look], store="memory://")
agent.run_sync("Hi")
assert not [name for name in sys.modules if name.startswith("opentelemetry")]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name.split()[0] + " ")
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
agent.run_sync("Hi")
"""


def test_nothing_is_imported_until_the_application_sets_up_an_sdk():
    ran = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)

    assert (ran.stdout, ran.stderr) == ("chat invoke_agent ", "")
