import asyncio
import re
import traceback
from contextlib import closing
from itertools import product

import pytest

from agentloop import Agent, Allowance, ConfigError, ConversationNotFound, Policy, StoreError, tool
from agentloop.stores.dialects import Script
from agentloop.testing import ScriptedModel, call
from benchmarks.database import Tally
from tests.support.postgres import PgBouncer, free_port
from tests.support.processes import Child, race, until
from tests.support.stores import store_at


def payer(store, function=lambda: None, **options):
    model = ScriptedModel(lambda request: call("pay") if request.last == "text" else "Paid.")
    return Agent(model, tools=[tool(function, effect="write", name="pay", **options)], store=store)


def told(raised):
    return "".join(traceback.format_exception(raised.value))


def test_processes_share_two_connections_behind_a_transaction_pooler(postgres):
    async def work(number):
        agent = payer(bouncer.url)
        outcomes = await asyncio.gather(*(agent.run("Pay", conversation=name) for name in ("shared", f"c{number}")))
        return [outcome.output for outcome in outcomes]

    with PgBouncer(postgres) as bouncer:
        assert race(4, work) == [["Paid.", "Paid."]] * 4
        with closing(store_at(bouncer.url)) as store:
            assert [entry.kind for entry in payer(store).history_sync("shared")].count("intended") == 4
        for _ in range(2):  # nothing is left on either of them
            assert bouncer.execute("SELECT count(*) FROM pg_prepared_statements") == [(0,)]
            assert bouncer.execute("SHOW statement_timeout") == [("0",)]


async def test_no_connection_is_held_during_a_model_call_or_a_tool(postgres):
    """Six runs meet inside the model, and again inside a tool, over one connection."""
    meeting = asyncio.Barrier(6)

    class Meeting(ScriptedModel):
        async def complete(self, request):
            await meeting.wait()
            return await super().complete(request)

    @tool(effect="write")
    async def pay() -> None:
        await meeting.wait()

    model = Meeting(lambda request: call("pay") if request.last == "text" else "Paid.")
    with closing(store_at(postgres.fresh_url(), connections=1)) as store:
        agent = Agent(model, tools=[pay], store=store)
        outcomes = await asyncio.gather(*(agent.run("Pay") for _ in range(6)))
    assert [outcome.output for outcome in outcomes] == ["Paid."] * 6


async def test_a_run_outlives_a_crash_of_the_server_during_its_write(postgres):
    paid, stopped = [], asyncio.Event()

    async def pay():
        paid.append(1)
        postgres.stop()
        stopped.set()

    with closing(store_at(postgres.fresh_url(), outage_seconds=60, lease_seconds=60)) as store:
        agent = payer(store, pay)
        await asyncio.gather(*(agent.inbox() for _ in range(8)))  # fills the pool with connections that will die
        running = asyncio.create_task(agent.run("Pay"))
        await stopped.wait()
        await asyncio.to_thread(postgres.start)
        assert (await running).output == "Paid."
    assert paid == [1]


async def test_no_write_starts_while_the_server_is_down(postgres):
    paid, url = [], postgres.fresh_url()

    with closing(store_at(url, outage_seconds=0, lease_seconds=1)) as store:
        try:
            with pytest.raises(StoreError, match="server is up") as raised:
                await payer(store, lambda: paid.append(1), check=lambda: postgres.stop()).run("Pay", conversation="c")
        finally:
            postgres.start()
    assert paid == []
    assert postgres.password not in told(raised)
    with closing(store_at(url)) as store:
        assert (await payer(store, lambda: paid.append(1)).resume("c")).output == "Paid."
    assert paid == [1]


async def test_a_server_that_is_absent_or_refuses_is_explained_without_the_password(postgres, capfd):
    secret = "hunter" + "2"
    for port, cause in [(free_port(), "refused"), (postgres.port, "authentication failed")]:
        with pytest.raises(StoreError, match=cause) as raised:
            await payer(f"postgresql://tester:{secret}@127.0.0.1:{port}/postgres").run("Pay")
        assert secret not in told(raised)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("password", ["hun@ter2", "hunter/2", "hunter%zz", "hunter%ff"])
def test_a_password_that_breaks_the_url_is_not_quoted(password):
    pytest.importorskip("psycopg")
    with pytest.raises(ConfigError, match="percent-encode") as raised:
        payer(f"postgresql://tester:{password}@127.0.0.1/postgres")
    assert "hun" not in told(raised)


async def test_a_role_that_cannot_create_tables_can_use_them(postgres):
    url = postgres.fresh_url()
    schema = url.rpartition("%3D")[2]
    with closing(store_at(url)) as store:
        await payer(store).inbox()
    postgres.execute(
        f"CREATE ROLE {schema} LOGIN PASSWORD '{postgres.password}'; GRANT USAGE ON SCHEMA {schema} TO {schema}; "
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}"
    )
    with closing(store_at(url.replace("tester", schema))) as store:
        assert (await payer(store).run("Pay")).output == "Paid."


async def test_commits_are_durable_even_where_the_default_is_not(postgres):
    with closing(store_at(postgres.fresh_url() + "%20-csynchronous_commit%3Doff")) as store:
        assert store.transact(lambda execute: execute("SHOW synchronous_commit", ())) == [("on",)]
        assert store.transact(Script([("SHOW synchronous_commit", ())])) == [("on",)]


def test_a_script_has_the_stores_settings_with_a_pooler_and_without(postgres):
    show = "SELECT current_setting('transaction_isolation'), current_setting('lock_timeout')", ()
    strict = postgres.fresh_url() + "%20-cdefault_transaction_isolation%3Dserializable"
    with PgBouncer(postgres) as bouncer:
        for url, size in product((strict, bouncer.url), (1, 2)):
            with closing(store_at(url)) as store:
                assert store.transact(Script([show] * size)) == [("read committed", "1800ms")]


async def test_prepared_plans_suit_large_tables_though_they_were_made_for_small_ones(postgres):
    with closing(store_at(postgres.fresh_url(), connections=1)) as store:
        policy = Policy(allowances=[Allowance("pay", 9, per="owner", period="day")])
        for owner in "abc":
            await payer(store).derive(policy=policy).run("Pay", owner=owner)
        store.transact(lambda execute: execute("ANALYZE agentloop_totals, agentloop_conversations", ()))
        store.transact(Script([("SET plan_cache_mode = force_generic_plan", ())]))
        names = Script([("SELECT name, cardinality(parameter_types) FROM pg_prepared_statements", ())])
        explained = [
            store.transact(Script([(f"EXPLAIN EXECUTE {name}({', '.join(['NULL'] * size)})", ())]))
            for name, size in store.transact(names)
            if size
        ]
        assert store.transact(lambda execute: execute("SHOW enable_seqscan", ())) == [("on",)]
    scans = set(re.findall(r"Scan (?:on|using) agentloop_(\w+)", str(explained)))
    assert scans == {"conversations_pkey", "totals_pkey", "hash_key"}


async def test_one_owners_totals_are_found_directly_in_tables_with_no_statistics(postgres):
    url = postgres.fresh_url()
    with closing(store_at(url, connections=1)) as store:
        allowances = [Allowance(each, 10**6, per="owner", period="month") for each in ("pay", "tokens")]
        agent, queries = payer(store).derive(policy=Policy(allowances=allowances)), []
        await agent.run("Pay", owner="first")
        transact = store.transact
        store.transact = lambda work, **how: transact(
            lambda execute: work(lambda *query: queries.append(query) or execute(*query)), **how
        )
        await agent.run("Pay", owner="second")
        del store.transact
        lookups = [each for each in queries if re.search("(FROM|UPDATE) agentloop_(totals|spend)", each[0])]
        plans = transact(lambda execute: [execute(f"EXPLAIN {text}", values) for text, values in lookups])
    conditions = re.findall(r"agentloop_(?:totals|spend)_pkey.*?Index Cond: (.*?)[\"'],\)", str(plans))
    assert len(conditions) > 10 and all(re.search("whose =|day =.*owner =", each) for each in conditions)


def test_a_step_takes_few_round_trips(postgres):
    tally = Tally(postgres.port)
    with closing(store_at(postgres.fresh_url().replace(f":{postgres.port}/", f":{tally.port}/"))) as store:
        agent = payer(store)
        for name in "abc":
            before = tally.counts["trips"]
            agent.run_sync("Pay", conversation=name, message_id="m")
    assert 0 < tally.counts["trips"] - before <= 2 * 6 + 4  # and a renewal, and the goodbye


async def test_a_forked_child_leaves_its_parents_connections_alone(postgres):
    async def use_and_close():
        await agent.run("Pay", conversation="child")
        await agent.aclose()

    def backend():
        return store.transact(lambda execute: execute("SELECT pg_backend_pid()", ()))

    with closing(store_at(postgres.fresh_url())) as store:
        agent, before = payer(store), backend()
        with Child(use_and_close) as child:
            child.result()
        await until(lambda: backend() == before)
        assert (await agent.status("child")).output == "Paid."


async def test_a_store_keeps_to_the_first_schema_of_its_path_that_exists(postgres):
    url = postgres.fresh_url()
    server, _, production = url.rpartition("%3D")
    staging_url = f'{server}%3D"Staging%25{production}",{production}'
    with closing(store_at(url)) as live, closing(store_at(staging_url)) as early:
        await payer(live).run("Pay", conversation="c")
        assert (await payer(early).status("c")).output == "Paid."
        postgres.execute(f'CREATE SCHEMA "Staging%{production}"')
        with closing(store_at(staging_url)) as staging:
            with pytest.raises(ConversationNotFound):
                await payer(staging).status("c")
            assert (await payer(staging).run("Pay")).output == "Paid."
        assert (await payer(early).status("c")).output == "Paid."  # it does not change tables under its runs
    with closing(store_at(f"{server}%3Dabsent")) as store, pytest.raises(StoreError, match="search path"):
        await payer(store).inbox()


@pytest.mark.parametrize("option", ["", "&target_session_attrs=any"], ids=["seen on connecting", "seen on writing"])
async def test_a_connection_that_cannot_write_is_not_kept(postgres, option):
    """A session stays read-only for life, as one to a standby does after the address has moved on."""
    url = postgres.fresh_url() + option
    with closing(store_at(url, outage_seconds=0)) as store:
        await payer(store).inbox()
        postgres.execute("ALTER ROLE tester SET default_transaction_read_only = on")
        try:
            postgres.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"
            )
            with pytest.raises(StoreError, match="read-only"):
                await payer(store).run("Pay")
        finally:
            postgres.execute("BEGIN READ WRITE; ALTER ROLE tester RESET ALL; COMMIT")
        assert (await payer(store).run("Pay")).output == "Paid."
