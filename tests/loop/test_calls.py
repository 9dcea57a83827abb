import asyncio
import contextvars
import functools
import threading
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentloop import ConfigError, Context, Done, NeedsInfo, ToolError, tool
from agentloop.testing import call, raw_call
from tests.loop.kit import ledger, look, scripted, stall, statuses


class Line(BaseModel):
    sku: str
    price: Decimal = Decimal(0)


@tool(effect="read")
def order(ctx: Context[str], day: date, lines: list[Line], count: Annotated[int, Field(gt=0)] = 1) -> str:
    """Price an order.

    Args:
        day: When it is wanted.
    """
    return repr((ctx.deps, ctx.owner, ctx.conversation, day, lines, count))


async def result_of(subject, step, **options):
    with scripted(step, "ok", tools=[subject]) as (agent, model):
        outcome = await agent.run("Go", **options)
    assert model.requests[1].results == [outcome.calls[0].result]
    return outcome.calls[0].result


def test_the_schema_comes_from_the_signature_and_the_docstring():
    assert order.spec.description == "Price an order."
    assert list(order.spec.schema["properties"]) == ["day", "lines", "count"]
    assert order.spec.schema["properties"]["day"]["description"] == "When it is wanted."


async def test_a_tool_gets_typed_arguments_and_the_servers_context():
    step = call("order", day="2027-01-05", lines=[{"sku": "a", "price": "1.10"}])
    result = await result_of(order, step, deps="shop", owner="ada", conversation="c")

    assert result["data"] == repr(("shop", "ada", "c", date(2027, 1, 5), [Line(sku="a", price="1.10")], 1))


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ('{"day": "2027-01-05", "lines": [', "not valid JSON"),
        ('{"day": "2027-01-05", "lines": [], "count": NaN}', "not valid JSON"),
        ("[]", "object"),
        ('{"lines": []}', "day: is required"),
        ('{"day": "soon", "lines": []}', "day: must be a valid date"),
        ('{"day": "2027-01-05", "lines": [], "count": 0}', "count: must be greater than 0"),
        ('{"day": "2027-01-05", "lines": [], "count": true}', "count: must be of type integer"),
        ('{"day": "2027-01-05", "lines": [], "ctx": {"deps": "other"}}', "ctx: is not in the schema"),
        ('{"day": "2027-01-05", "lines": [{"sku": "a", "prize": 1}]}', "lines.0.prize: is not in the schema"),
    ],
)
async def test_bad_arguments_go_back_with_the_exact_fault(arguments, fault):
    result = await result_of(order, raw_call("order", arguments))

    assert result["status"] == "error" and fault in result["error"]


async def test_an_argument_may_have_any_name():
    @tool(effect="read")
    def odd(schema: str, json: int, model_config: str, _private: int, function: str = Field("f", alias="fn")) -> list:
        return [schema, json, model_config, _private, function]

    step = call("odd", schema="s", json=1, model_config="m", _private=2, fn="g")
    assert (await result_of(odd, step))["data"] == ["s", 1, "m", 2, "g"]


async def test_a_method_is_bound_with_the_check_beside_it():
    class Shop:
        def __init__(self, stock):
            self.stock = stock

        def is_stocked(self, item):
            if item not in self.stock:
                raise NeedsInfo("Ask for another item.")

        @tool(effect="read", check=is_stocked)
        def count(self, item: str) -> int:
            return self.stock[item]

    assert (await result_of(Shop({"tea": 3}).count, call("count", item="tea")))["data"] == 3
    assert (await result_of(Shop({}).count, call("count", item="tea")))["status"] == "needs_info"
    assert Shop({"tea": 4}).count("tea") == 4


async def test_what_a_partial_binds_is_not_the_models_to_set():
    def orders(tenant: str, page: int) -> str:
        return f"{tenant} {page}"

    bound = tool(functools.partial(orders, tenant="acme"), effect="read", name="orders")

    assert (await result_of(bound, call("orders", page=2)))["data"] == "acme 2"
    assert (await result_of(bound, call("orders", page=2, tenant="rival")))["status"] == "error"


async def test_a_sync_wrapper_around_async_code_is_awaited():
    @functools.wraps(look.function)
    def traced(**arguments):
        return look(**arguments)

    assert (await result_of(tool(traced, effect="read"), call("look", item="a")))["data"] == "a is in stock"


async def test_a_raw_schema_is_enforced_in_full():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}
    double = tool(lambda **given: given["n"] * 2, effect="read", name="double", schema=schema)

    assert (await result_of(double, call("double", n=4)))["data"] == 8
    assert "maximum" in (await result_of(double, call("double", n=10)))["error"]
    assert "not in the schema" in (await result_of(double, call("double", n=1, m=2)))["error"]


@pytest.mark.parametrize("role", ["function", "check"])
@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (ToolError("Closed.", hint="Try Monday."), {"status": "error", "error": "Closed.", "hint": "Try Monday."}),
        (NeedsInfo("Which day?"), {"status": "needs_info", "hint": "Which day?"}),
        (KeyError("password=hunter2"), None),
        (ValueError("password=hunter2"), None),
        (SystemExit("hunter2"), None),
        (StopIteration("hunter2"), None),
    ],
)
async def test_only_the_dedicated_errors_speak_to_the_model(role, raised, expected):
    def fail():
        raise raised

    function, check = (fail, None) if role == "function" else (lambda: "ran", fail)
    result = await result_of(tool(function, effect="read", name="t", check=check, clean_errors=[KeyError]), call("t"))

    assert result == expected if expected else result["status"] == "error" and "hunter2" not in str(result)


async def test_a_check_that_returns_false_refuses():
    pay, paid = ledger(check=lambda amount: amount < 10)

    assert (await result_of(pay, call("pay", amount=10)))["status"] == "error" and paid == []


async def test_a_read_that_outlasts_its_timeout_costs_one_result():
    slow = tool(stall.function, effect="read", timeout=0.01)
    with scripted([call("stall"), call("look", item="a")], "ok", tools=[slow, look]) as (agent, _):
        outcome = await agent.run("Go")

    assert isinstance(outcome, Done) and statuses(outcome) == ["error", "ok"]


async def test_calls_run_in_order_and_neighbouring_reads_together():
    log, barrier = [], threading.Barrier(40, timeout=30)

    @tool(effect="read")
    def meet(n: int) -> None:
        barrier.wait()
        log.append("read")

    @tool(effect="write", check=lambda n: log.append(f"check {n}"))
    async def put(n: int) -> None:
        await asyncio.sleep(0)
        log.append(f"write {n}")

    calls = [call("put", n=1), *(call("meet", n=n) for n in range(40)), call("put", n=2)]
    with scripted(calls, "ok", tools=[meet, put]) as (agent, _):
        await agent.run("Go")

    assert log == ["check 1", "write 1", *["read"] * 40, "check 2", "write 2"]


@pytest.mark.parametrize(
    ("middle", "expected", "paid_then"),
    [
        (call("look"), ["ok", "error", "skipped"], [1]),
        (call("pay", amount=-1), ["ok", "error", "skipped"], [1]),
        (call("pay", amount=1), ["ok", "repeated", "ok"], [1, 2]),
    ],
)
async def test_once_a_call_goes_wrong_the_remaining_writes_are_skipped(middle, expected, paid_then):
    pay, paid = ledger(check=lambda amount: amount > 0)
    with scripted([call("pay", amount=1), middle, call("pay", amount=2)], "ok", tools=[look, pay]) as (agent, _):
        outcome = await agent.run("Go")

    assert (statuses(outcome), paid) == (expected, paid_then)


def test_tools_see_the_callers_context_variables():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    with scripted(call("who"), "ok", tools=[tool(lambda: tenant.get(), effect="read", name="who")]) as (agent, _):
        assert agent.run_sync("Go").calls[0].result["data"] == "acme"


Shop = Context[str]


@pytest.mark.parametrize("hint", ["Shop", "Shop | None", Annotated[Shop, "doc"], "agentloop.Context[Undefined]"])
async def test_a_context_is_the_servers_however_it_is_spelt(hint):
    def whose(context):
        return context.deps

    whose.__annotations__ = {"context": hint}
    subject = tool(whose, effect="read")

    assert (await result_of(subject, call("whose"), deps="ada"))["data"] == "ada"
    assert (await result_of(subject, call("whose", context={"deps": "bob"}), deps="ada"))["status"] == "error"


def test_a_context_inside_an_argument_has_no_schema():
    def whose(contexts: list[Shop]) -> None: ...

    with pytest.raises(ConfigError, match="'contexts"), scripted(tools=[tool(whose, effect="read")]):
        pass


async def test_a_lazy_result_is_read_in_the_tools_thread():
    lazy = tool(lambda: (threading.current_thread().name for _ in "a"), effect="read", name="lazy")

    assert (await result_of(lazy, call("lazy")))["data"] == ["agentloop"]
