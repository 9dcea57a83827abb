"""Two services in processes of their own, on one PostgreSQL: by themselves, and before real Temporal workers."""

import asyncio
import contextlib
import os
import subprocess
import sys
from secrets import token_hex

import pytest

from tests.service.kit import Caller, client, listener, next_of, url_of
from tests.support import fleet_desk
from tests.support.processes import until
from tests.support.temporal import temporal_server

pytestmark = pytest.mark.slow


class Service:
    def __init__(self, process, http):
        self.process, self.ann, self.op = process, Caller(http, "ann"), Caller(http, "op")
        self.bank = Caller(http, "bank")


class Fleet:
    def __init__(self, stack, postgres, temporal):
        self.stack, self.postgres, self.url = stack, postgres, postgres.fresh_url()
        postgres.execute(fleet_desk.TABLES, self.url)
        self.environment = {**os.environ, "DESK_STORE": self.url, "DESK_TEMPORAL": temporal or ""}
        self.services = [self.serve() for _ in "ab"]
        worker = ["-m", "agentloop.cli", "worker", f"{fleet_desk.__file__}:build"]
        self.workers = [self.start(*worker) for _ in "ab"] if temporal else []

    def start(self, *arguments, **options):
        process = subprocess.Popen([sys.executable, *arguments], env=self.environment, **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def serve(self):
        with listener() as sock:
            process = self.start("-m", fleet_desk.__name__, str(sock.fileno()), pass_fds=[sock.fileno()])
            return process, url_of(sock)

    def did(self, conversation):
        """What the tools did, in order, and in which process."""
        return self.postgres.execute(
            f"SELECT what, pid FROM effects WHERE chat = '{conversation}' ORDER BY id", self.url
        )

    def open_gate(self, conversation):
        self.postgres.execute(f"INSERT INTO gates VALUES ('{conversation}')", self.url)

    def runners(self, service):
        """The processes that may run the tools for a request to this service."""
        return {process.pid: process for process in self.workers or [service.process]}


@pytest.fixture(scope="module", params=["alone", "temporal"])
def fleet(request, postgres):
    with contextlib.ExitStack() as stack:
        temporal = stack.enter_context(temporal_server()) if request.param == "temporal" else None
        yield Fleet(stack, postgres, temporal)


@pytest.fixture
async def services(fleet):
    """Both of them, with a new one in place of any that an earlier test has killed."""
    fleet.services = [each if each[0].poll() is None else fleet.serve() for each in fleet.services]
    async with contextlib.AsyncExitStack() as stack:
        both = [Service(process, await stack.enter_async_context(client(url))) for process, url in fleet.services]
        for service in both:
            await service.ann.read("/me")
        yield both


@pytest.fixture
def chat():
    return token_hex(4)


async def test_a_run_begun_through_one_is_followed_and_approved_through_the_other(fleet, services, chat):
    one, other = services
    assert (await one.ann.say("refund", to=chat)).json()["state"] == "awaiting_approval"

    async with other.ann.listen(f"/conversations/{chat}/events") as there:
        async with one.ann.listen(f"/conversations/{chat}/events") as here:
            for events in (here, there):
                await next_of(events, "standing", state="awaiting_approval")
            [approval] = (await other.op.read(f"/cases/{chat}"))["approvals"]
            assert fleet.did(chat) == []
            approve = f"/cases/{chat}/approvals/{approval['id']}/approve"
            (await other.op.post(approve)).raise_for_status()
            assert (await next_of(here, "standing", state="done"))["output"] == "Did refund."
        assert (await next_of(there, "standing", state="done"))["output"] == "Did refund."

    (await one.op.post(approve)).raise_for_status()  # a second click does nothing more
    [(what, pid)] = fleet.did(chat)
    assert what == "refund" and pid in fleet.runners(other)


async def test_a_run_begun_through_one_is_cancelled_through_the_other(fleet, services, chat):
    one, other = services
    saying = asyncio.create_task(one.ann.say("wait pay", to=chat))
    await until(lambda: fleet.did(chat))

    cancelled = (await other.ann.post(f"/conversations/{chat}/cancel")).raise_for_status()
    fleet.open_gate(chat)

    for response in (cancelled, await saying):
        assert (response.json()["state"], response.json()["reason"]) == ("failed", "cancelled")
    assert [what for what, _ in fleet.did(chat)] == ["wait"]


async def test_one_idempotency_key_sent_to_both_at_once_runs_once(fleet, services):
    async def send_twice(chat):
        key = {"idempotency-key": chat}
        responses = await asyncio.gather(*(service.ann.say("pay", chat, key) for service in services))
        first, second = (response.raise_for_status().json() for response in responses)
        assert first == second and first["output"] == "Did pay."
        assert [what for what, _ in fleet.did(chat)] == ["pay"]
        assert len((await services[0].ann.read(f"/conversations/{chat}"))["messages"]) == 2

    await asyncio.gather(*(send_twice(token_hex(4)) for _ in range(8)))


async def test_one_event_sent_to_both_at_once_is_answered_once(fleet, services, chat):
    one, other = services
    await one.ann.say("pay", to=chat)

    async with other.ann.listen(f"/conversations/{chat}/events") as events, asyncio.timeout(60):
        sent = (each.bank.post(f"/webhooks/{chat}/events", text="Paid", event_id="1") for each in services)
        assert [response.status_code for response in await asyncio.gather(*sent)] == [202, 202]
        await next_of(events, "message", number=3, role="assistant")

    kinds = [each["kind"] for each in (await one.op.read(f"/cases/{chat}"))["timeline"]]
    assert (kinds.count("event"), kinds.count("started")) == (1, 2)


async def test_a_real_client_is_asked_through_one_and_stops_and_reconnects_through_the_other(
    fleet, services, chat, page
):
    one, other = services
    await page("load", one)
    asked = (await page("send", text="book wait")).asked
    assert len(asked) == 1 and (await page("load", other)).asked == asked

    await page("answer", values=[{"approved": True}], until="book")
    await until(lambda: len(fleet.did(chat)) == 2)
    await page("stop", may_warn=True)
    loading = asyncio.create_task(page("load", one))
    await other.op.post(f"/cases/{chat}/reply", text="Sam here.")
    await asyncio.sleep(0.3)
    fleet.open_gate(chat)

    story = [["confirm", {"approved": True}], ["staff", "Sam here."], ["assistant", "Did book wait."]]
    assert (await loading).lines[1:] == story
    assert [what for what, _ in fleet.did(chat)] == ["book", "wait"]


async def test_a_run_is_finished_by_another_process_when_its_own_is_killed(fleet, services, chat):
    one, other = services
    async with one.ann.listen(f"/conversations/{chat}/messages", text="pay wait ship"):
        await until(lambda: len(fleet.did(chat)) == 2)
    killed = fleet.did(chat)[0][1]
    for process in (one.process, fleet.runners(one)[killed]):
        process.kill()
        process.wait()
    fleet.open_gate(chat)

    async with other.ann.listen(f"/conversations/{chat}/events") as events, asyncio.timeout(60):
        assert (await next_of(events, "standing", state="done"))["output"] == "Did pay wait ship."

    [heir] = fleet.runners(other).keys() - {killed}
    assert fleet.did(chat) == [("pay", killed), ("wait", killed), ("wait", heir), ("ship", heir)]
