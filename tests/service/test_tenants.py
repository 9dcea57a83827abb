import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agentloop import Agent, Budget, ConfigError, InvalidInput, Policy, ToolRules, tool
from agentloop.service import Principal, create_app, shifts
from agentloop.stores import MemoryStore, SQLiteStore
from agentloop.testing import ScriptedModel, call
from tests.service.kit import Caller, Shop, by_name, next_of, problem, serving
from tests.support.processes import until

NAMES = ("north", "south")


def agents(script, **settings):
    settings = {"store": MemoryStore()} | settings
    return [Agent(ScriptedModel(script), name=name, **settings) for name in NAMES]


def app_of(agent, **settings):
    return create_app(agent, authenticate=by_name, **settings)


async def test_each_tenant_has_its_own_model_policy_inbox_and_keys_on_one_pool(tmp_path):
    shop, url = Shop(), f"sqlite:///{tmp_path}/desk.db"
    north, south = agents([call("wire", account="A1")], tools=shop.tools, store=url)
    south = south.derive(policy=Policy(tools={"wire": ToolRules(approval="staff")}))
    assert north.setup.store is south.setup.store

    async with serving(app_of([north, south])) as http:
        said = [await Caller(http, "ann", name).say(headers={"idempotency-key": "k"}) for name in NAMES]
        assert [each.json()["state"] for each in said] == ["waiting", "awaiting_approval"]
        staff = [Caller(http, "op", name) for name in NAMES]
        assert [(await each.read("/me"))["agent"] for each in staff] == list(NAMES)
        nothing, [item] = [(await each.read("/inbox"))["items"] for each in staff]
        approve = f"/cases/c/approvals/{item['approvals'][0]['id']}/approve"
        assert nothing == [] and problem(await staff[0].post(approve)) == (404, "not_found")
        await staff[1].post(approve)
        # One bank may serve both, and would take a shared key for a repeat.
        assert len({(await each.read("/cases/c"))["calls"][0]["idempotency_key"] for each in staff}) == 2


async def test_a_principal_reaches_no_tenant_but_the_one_that_it_names(caplog):
    north, _ = agents([])
    async with serving(app_of([north])) as listed, serving(app_of(north)) as alone:
        for path in ("/me", "/console/"):
            assert problem(await Caller(listed, "op").get(path)) == (503, "unavailable")
            assert (await Caller(alone, "op").get(path)).status_code == 200
            for http in (listed, alone):
                assert (await Caller(http, "op", "north").get(path)).status_code == 200
                assert problem(await Caller(http, "op", "south").get(path)) == (403, "unknown_tenant")
    assert "ConfigError" in caplog.text
    with pytest.raises(InvalidInput, match="tenant"):
        Principal("ann", tenant="")


async def test_an_open_stream_hears_only_its_own_tenant():
    async with serving(app_of(agents(lambda request: "Hi."))) as http:
        for name in NAMES:
            await Caller(http, "ann", name).say()
        async with (
            Caller(http, "ann", "north").listen("/conversations/c/events") as chat,
            Caller(http, "op", "north").listen("/cases/c/events") as case,
        ):
            await next_of(case, "case")
            for name in reversed(NAMES):
                await Caller(http, "op", name).post("/cases/c/reply", text=name)
            assert (await next_of(chat, "message", role="staff"))["text"] == "north"
            assert "south" not in str(await next_of(case, "case"))


async def test_every_tenant_is_swept_though_anothers_store_is_broken(monkeypatch, tmp_path):
    monkeypatch.setattr(shifts, "SWEEP_SECONDS", 0.03)
    working = agents(["Hi.", "Reminded."])
    broken = Agent(ScriptedModel(), name="broken", store=f"sqlite:///{tmp_path}")
    for agent in working:
        await agent.run("Hello", conversation="c")
        await agent.wake("c", "It is time.", at=datetime.now(UTC) + timedelta(seconds=0.1))

    async def all_reminded():
        return {(await each.read("c")).messages[-1]["text"] for each in working} == {"Reminded."}

    async with app_of([broken, *working]).lifespan():
        await until(all_reminded)


async def test_a_shutdown_lets_every_tenants_write_end_and_closes_every_model():
    began, closed, gate = [], [], asyncio.Event()

    @tool(effect="write")
    async def pay() -> str:
        """Pay out."""
        began.append(1)
        await gate.wait()
        return "paid"

    class Closing(ScriptedModel):
        async def aclose(self):
            closed.append(self)

    store = MemoryStore()
    both = [Agent(Closing([call("pay")]), name=name, tools=[pay], store=store) for name in NAMES]
    async with serving(app := app_of(both)) as http:
        sent = [asyncio.create_task(Caller(http, "ann", name).say()) for name in NAMES]
        await until(lambda: len(began) == 2)
        asyncio.get_running_loop().call_later(0.1, gate.set)
        await next(iter(app._shifts.values())).end()
        assert [problem(await each) for each in sent] == [(503, "restarting")] * 2

    left = [await each.status("c", by="op") for each in both]
    assert [(each.abandoned, each.calls[0].status) for each in left] == [(True, "ok")] * 2
    assert len(set(closed)) == 2


async def test_a_rush_at_one_tenant_leaves_room_for_another():
    shop = Shop()
    both = agents(lambda request: "Done." if request.results else call("wait"), tools=shop.tools)
    async with serving(app_of(both, capacity=4)) as http:
        for name in ("ann", "bob", "cat"):
            async with Caller(http, name, "north").listen(f"/conversations/{name}/messages", text="Hello"):
                pass
        assert problem(await Caller(http, "dan", "north").get("/me")) == (503, "overloaded")
        assert (await Caller(http, "ann", "south").get("/me")).status_code == 200  # another Ann, who holds nothing
        shop.gate.set()


def test_a_list_holds_agents_with_names_of_their_own():
    first, second = (Agent(ScriptedModel(), store="memory://") for _ in range(2))
    with pytest.raises(ConfigError, match=r"Two agents are named 'agent'.*name="):
        app_of([first, second])
    for mistake in ([], {"north": first}, "north", None):
        with pytest.raises(ConfigError, match="list of agents"):
            app_of(mistake)


@pytest.mark.parametrize(
    "change",
    [{"instructions": "Sell shoes."}, {"tools": Shop().tools[:4]}, {"policy": Policy(budget=Budget(steps=2))}],
    ids=["instructions", "tools", "policy"],
)
async def test_two_apps_cannot_serve_different_agents_under_one_name_from_one_store(tmp_path, change):
    url = f"sqlite:///{tmp_path}/desk.db"

    def build(**settings):
        return Agent(ScriptedModel(), **{"tools": Shop().tools, "store": url, "policy": Policy()} | settings)

    first = app_of(build())
    for store in (url, SQLiteStore(tmp_path / "desk.db")):
        with pytest.raises(ConfigError, match=f"named 'agent' from the same store, with .*{next(iter(change))}"):
            app_of(build(store=store, **change))

    app_of(build())  # the same agent, built again
    app_of(build(name="shoes", **change))
    app_of(build(store="memory://", **change))
    async with first.lifespan():
        pass
    app_of(build(**change))  # a new version, now that one app has ended and the other was dropped
