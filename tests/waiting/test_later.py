"""Results that come later."""

import asyncio
import gc
import weakref
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from pydantic import BaseModel, Field

from agentloop import (
    Agent,
    ConfigError,
    Context,
    ConversationNotFound,
    HandOff,
    Happened,
    Hook,
    InvalidInput,
    Later,
    NoOutput,
    Policy,
    ToolRules,
    UnsettledWrite,
    Waiting,
    WrongState,
    tool,
)
from agentloop.stores import open_store
from agentloop.testing import WIRES, FakeVendor, ScriptedModel, call, error, reply
from tests.support.processes import until
from tests.support.stores import Crash, crashing
from tests.waiting.kit import ANN, ASK, PAY, RECEIPT, SEND, TRACK, Desk, Receipt, ask, statuses
from tests.writes.bank import Gate, desk, interrupt


async def test_a_write_waits_and_its_result_carries_the_run_on(store_url):
    d = Desk([SEND, PAY], "Sent.", store=store_url)
    waiting = await d.say()
    (wait,) = waiting.waits
    assert isinstance(waiting, Waiting) and waiting.path[-2:] == ("executing", "waiting")
    assert (wait.call, wait.name, wait.arguments, wait.ask_owner) == (d.sent[0], "send", {"cents": 500}, False)
    assert abs(wait.expires - datetime.now(UTC) - timedelta(days=3)) < timedelta(minutes=1)
    assert statuses(waiting) == ["waiting", "pending"] and d.paid == []
    assert await d.agent.inbox() == await d.agent.sweep() == []
    with pytest.raises(NoOutput, match="complete"):
        _ = waiting.output

    d.clock.skip(days=2)
    done = await d.webhook(result=Receipt(**RECEIPT))
    assert (done.output, done.run, done.waits, d.paid, d.told) == ("Sent.", waiting.run, (), [1], ["Sent."])
    assert d.model.requests[-1].results[0] == {"status": "ok", "data": RECEIPT} and done.usage.seconds < 60


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("wire", WIRES)
async def test_calls_and_results_stay_paired_on_every_wire(wire, streamed):
    async def verb(name, *args, **options):
        if not streamed:
            return await getattr(agent, name)(*args, **options)
        stream = getattr(agent, "stream" if name == "run" else f"stream_{name}")
        return [event async for event in stream(*args, **options)][-1].outcome

    d = Desk()
    with FakeVendor([[ASK, call("look")], [SEND, PAY], "Not yet.", "It has arrived.", "Delivered."]) as vendor:
        agent = d.agent.derive(model=vendor.model(wire))
        asked = await verb("run", "Refund it", **ANN)
        await verb("complete", "c", asked.waits[0].call, result="The kettle", owner="ann")
        assert (await verb("run", "Any news?", **ANN)).output == "Not yet."
        assert (await verb("complete", "c", d.sent[0], result=RECEIPT, source="bank")).output == "It has arrived."
        assert (await verb("wake", "c", "The parcel has come.")).output == "Delivered."
        await agent.aclose()
    assert [each["status"] for each in vendor.requests[-1].results] == ["ok", "ok", "waiting", "error"]


def test_the_sync_twins():
    d = Desk(SEND, "Sent.", "Delivered.")
    (wait,) = d.agent.run_sync("Pay", **ANN).waits
    assert d.agent.complete_sync("c", wait.call, result=RECEIPT, source="bank").output == "Sent."
    assert list(d.agent.stream_wake_sync("c", "It has come."))[-1].outcome.output == "Delivered."


async def test_reads_beside_a_wait_run_and_the_run_goes_on_when_all_have_come():
    d = Desk([TRACK, call("look"), ASK, PAY], "Done.")
    waiting = await d.say()
    assert statuses(waiting) == ["waiting", "ok", "waiting", "pending"]
    tracked, asked = waiting.waits
    assert (await d.agent.complete("c", asked.call, result="Red", owner="ann")).waits == (tracked,)
    assert (await d.agent.complete("c", tracked.call, result="Leeds", source="carrier")).output == "Done."


async def test_an_error_means_no_effect_and_skips_the_writes_after_it():
    d = Desk([SEND, PAY], "It bounced.")
    await d.say()
    assert statuses(await d.webhook(error="No such account.")) == ["error", "skipped"]
    assert "No such account." in d.heard and d.paid == []


@pytest.mark.parametrize(
    "given",
    [
        {"result": "T-1"},
        {"result": {"reference": "T-1"}},
        {"result": RECEIPT | {"cents": "500"}},
        {"result": RECEIPT | {"cents": True}},
        {"result": object()},
        {"result": None},
        {"result": RECEIPT, "error": "No."},
        {"error": " "},
    ],
)
async def test_a_bad_completion_is_refused_and_the_call_stays_open(given):
    d = Desk(SEND, "Sent.")
    waiting = await d.say()
    with pytest.raises(InvalidInput):
        await d.webhook(**given)
    assert await d.agent.status("c", owner="ann") == waiting
    assert (await d.webhook()).output == "Sent."


async def test_only_a_call_that_can_wait_is_completed_and_only_by_whom_it_is_for():
    d = Desk([PAY, call("look"), SEND, call("send", cents=1)])
    paid, looked, sent, queued = (each.id for each in (await d.say()).calls)
    for name in (paid, looked, "call_3", "nope"):
        with pytest.raises(InvalidInput):
            await d.agent.complete("c", name, result=RECEIPT, source="bank")
    with pytest.raises(WrongState, match="not waiting"):
        await d.agent.complete("c", queued, result=RECEIPT, source="bank")
    with pytest.raises(InvalidInput, match="no question"):
        await d.agent.complete("c", sent, result=RECEIPT, owner="ann")
    for stranger in ({"owner": "bob"}, {"owner": "bob", "source": "bank"}, {}):
        with pytest.raises(ConversationNotFound):
            await d.agent.complete("c", sent, result=RECEIPT, **stranger)
    for happened in (True, False):
        with pytest.raises(WrongState, match="still waiting"):
            await d.agent.settle("c", sent, happened=happened, by="ops")


async def test_a_write_can_never_be_completed_by_its_owner():
    agent = desk([call("send")], tool(lambda: Later(ask_owner=True), effect="write", name="send"))
    (wait,) = (await agent.run("Go", **ANN)).waits
    with pytest.raises(InvalidInput):
        await agent.complete("c", wait.call, result="Paid, honestly.", owner="ann")


async def test_the_same_completion_counts_once_and_another_is_refused(store_url):
    d = Desk(SEND, "Sent.", "Hello.", store=store_url)
    await d.say()
    first, second = await asyncio.gather(d.webhook(), d.webhook(result=Receipt(**RECEIPT)))
    await d.say("Hi")
    assert first == second == await d.webhook(result=dict(reversed(RECEIPT.items())))
    for other in ({"result": RECEIPT | {"cents": 501}}, {"error": "No."}):
        with pytest.raises(WrongState, match="another result"):
            await d.webhook(**other)
    assert d.told == ["Sent.", "Hello."]


async def test_a_value_that_the_type_makes_up_does_not_make_a_redelivery_differ():
    class Stamped(BaseModel):
        reference: str
        number: int = Field(default_factory=count().__next__)

    def send() -> Later[Stamped]:
        return Later()

    agent = desk([call("send"), "Sent."], tool(send, effect="write"))
    (wait,) = (await agent.run("Go", conversation="c")).waits
    for _ in range(2):
        assert (await agent.complete("c", wait.call, result={"reference": "T"})).output == "Sent."


async def test_a_tool_may_answer_now_or_later():
    class Private(Receipt):
        secret: str

    def send(cents: int) -> Receipt | Later[Receipt]:
        return Later() if cents > 100 else Private(reference="now", cents=cents, secret="s3")

    agent = desk([[call("send", cents=1), SEND]], tool(send, effect="write"))
    now, later = (await agent.run("Go")).calls
    assert (now.result["data"], later.status) == ({"reference": "now", "cents": 1}, "waiting")


async def test_a_completion_is_redacted_and_shown_to_hooks_like_any_result():
    seen = []

    class Audit(Hook):
        def on_result(self, ctx, call):
            seen.append((ctx.call, call.status))

    d = Desk(SEND, "Sent.")
    d.agent = d.build(policy=Policy(redact=["card"]), hooks=[Audit()])
    await d.say()
    for _ in range(2):
        await d.webhook(result=RECEIPT | {"reference": "4111 1111 1111 1111"})
    assert "4111" not in d.heard and seen == [(d.sent[0], "ok")]


async def test_a_completion_that_comes_before_the_tool_has_returned_is_kept(store_url):
    d = Desk(SEND, "Sent.", store=store_url)
    d.during_send = gate = Gate()
    running = asyncio.create_task(d.say())
    await gate.reached()
    early = asyncio.create_task(d.webhook())
    await asyncio.sleep(0.05)
    gate.open()
    assert ((await running).state, (await early).output) == ("waiting", "Sent.")


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("at", range(1, 9))
async def test_a_crash_at_any_commit_asks_the_bank_once_and_tells_the_customer(at, lands):
    d = Desk()
    d.model = ScriptedModel([lambda seen: "Sent." if "T-1" in f"{seen.results}{seen.texts}" else SEND] * 9)
    d.agent = d.build(store=crashing(d.store, at, lands=lands))
    with pytest.raises(Crash):
        await d.say(message_id="m")
        await d.webhook()
        await d.agent.reply("c", "Bye.", by="ops")
    d.agent = d.build()
    if not d.sent and (outcome := await d.say(message_id="m")).state == "handed_off":  # it died just before the write
        await d.agent.settle("c", outcome.briefing.unknown[0].id, happened=False, by="ops")
        await d.agent.resume("c", by="ops")
    assert (await d.webhook()).output == "Sent."
    d.clock.skip(minutes=3)
    await d.agent.sweep()
    assert len(d.sent) == 1 and set(d.told) == {"Sent."}


async def test_reconcile_can_find_a_write_under_way():
    d = Desk(SEND, "Sent.")
    d.agent = d.build(store=crashing(d.store, "finished", lands=False), options={"reconcile": lambda: None})
    with pytest.raises(Crash):
        await d.say()
    d.agent = d.build(options={"reconcile": lambda ctx: Happened(Later()) if ctx.call in d.sent else None})
    assert [each.state for each in await d.agent.sweep()] == ["waiting"]
    assert (await d.webhook()).output == "Sent."


@pytest.mark.parametrize("is_early", [False, True])
async def test_a_tool_that_returns_later_after_its_timeout_waits_unless_more_is_known(is_early):
    d = Desk(SEND, "Sent.")
    d.agent, d.during_send = d.build(options={"timeout": 0.01}), (gate := Gate())
    assert (await d.say()).reason == "unknown_write"
    if is_early:
        await d.webhook()
    gate.open()
    await d.agent.drain()
    assert (await d.agent.resume("c", by="ops")).state == ("done" if is_early else "waiting")
    assert (await d.webhook()).output == "Sent."


async def test_a_read_that_expires_is_an_error_and_the_run_goes_on(store_url):
    d = Desk([TRACK, PAY], "No word.", store=store_url)
    (wait,) = (await d.say()).waits
    d.clock.skip(minutes=59)
    assert await d.agent.sweep() == []
    d.clock.skip(minutes=2)
    with pytest.raises(WrongState, match="expired"):
        await d.agent.complete("c", wait.call, result="Leeds", source="carrier")
    (done,) = await d.agent.sweep()
    assert (statuses(done), d.told) == (["error", "skipped"], ["No word."])


@pytest.mark.parametrize("by", ["sweep", "resume", "message"])
@pytest.mark.parametrize("has_moved_on", [False, True])
async def test_a_write_that_expires_hands_off_whichever_run_is_current(has_moved_on, by):
    d = Desk(SEND, *["Not yet."] * has_moved_on, "It has arrived.")
    current = await d.say()
    current = await d.say("Any news?") if has_moved_on else current
    d.clock.skip(days=4)
    await {"sweep": d.agent.sweep, "resume": lambda: d.agent.resume("c", owner="ann"), "message": d.say}[by]()
    (case,) = await d.agent.inbox()
    assert (case.run, case.reason, [each.id for each in case.briefing.unknown]) == (
        current.run,
        "unknown_write",
        d.sent,
    )
    with pytest.raises(UnsettledWrite):
        await d.agent.resolve("c", by="ops")
    assert (await d.webhook()).briefing.unknown == ()
    assert (await d.agent.resume("c", by="ops")).output == "It has arrived." and "T-1" in d.heard


@pytest.mark.parametrize("ending", ["resolve", "resume", "cancel"])
@pytest.mark.parametrize("worked", [False, True])
@pytest.mark.parametrize("happened", [False, True])
async def test_a_completion_after_a_settlement_is_recorded_and_a_contradiction_hands_off(happened, worked, ending):
    d = Desk(SEND, "Settled.")
    await d.say()
    d.clock.skip(days=4)
    await d.agent.sweep()
    await d.agent.settle("c", d.sent[0], happened=happened, by="ops")
    ended = await getattr(d.agent, ending)("c", by="ops")
    outcome = await (d.webhook() if worked else d.webhook(error="It bounced."))
    assert statuses(outcome) == ["ok" if worked else "error"]
    assert outcome.state == (ended.state if happened == worked else "handed_off")


async def test_a_message_is_answered_meanwhile_and_the_result_arrives_as_an_event(store_url):
    d = Desk([SEND, PAY], [SEND, PAY], "Not yet.", SEND, "Still not.", SEND, "It has arrived.", store=store_url)
    first = await d.say()
    news = await d.say("Any news?")
    assert (news.output, statuses(news), news.waits) == ("Not yet.", ["repeated", "skipped"], first.waits)
    assert "still open" in str(d.model.requests[1].results[0]) and "Skipped" in str(d.model.requests[1].results[1])
    assert statuses(await d.say("And now?")) == ["repeated"]
    told = await d.webhook()
    assert (told.output, statuses(told), told.waits) == ("It has arrived.", ["repeated"], ())
    assert (len(d.sent), d.paid, d.told[-1]) == (1, [], "It has arrived.") and "An event from bank" in d.heard
    assert "T-1" not in str(await d.transcript())


async def test_cancel_withdraws_reads_but_a_write_stays_open_and_its_result_is_told():
    d = Desk(TRACK, SEND, "It went through all the same.")
    (wait,) = (await d.say()).waits
    assert statuses(await d.agent.cancel("c", owner="ann")) == ["skipped"]
    with pytest.raises(WrongState):
        await d.agent.complete("c", wait.call, result="Leeds", source="carrier")
    await d.say()
    cancelled = await d.agent.cancel("c", owner="ann")
    assert (cancelled.reason, len(cancelled.waits)) == ("cancelled", 1)
    assert (await d.webhook()).output == "It went through all the same."


async def test_a_result_whose_run_meets_a_model_error_goes_to_a_person():
    d = Desk(SEND, "Not yet.", error(401))
    await d.say()
    await d.say("Any news?")
    outcome = await d.webhook()
    assert outcome.reason == "model_error" and "T-1" in outcome.briefing.request and await d.agent.inbox()


async def test_a_new_message_withdraws_a_question_but_not_another_read():
    d = Desk([ASK, TRACK], "All right.", "It is in Leeds.")
    asked, tracked = (await d.say()).waits
    seen = (await d.agent.read("c", owner="ann")).data()
    assert (seen["state"], [each["arguments"] for each in seen["waits"]]) == ("waiting", [{"question": "Which?"}])
    assert (await d.say("Never mind")).waits == (tracked,)
    with pytest.raises(WrongState):
        await d.agent.complete("c", asked.call, result="Red", owner="ann")
    assert (await d.agent.complete("c", tracked.call, result="Leeds", source="carrier")).output == "It is in Leeds."


async def test_a_question_that_has_been_answered_counts_as_a_call():
    agent = desk([ASK, ASK, "Done."], ask, policy=Policy(tools={"ask": ToolRules(max_calls=1)}))
    (wait,) = (await agent.run("Go", **ANN)).waits
    assert statuses(await agent.complete("c", wait.call, result="Red", owner="ann")) == ["ok", "error"]


async def test_a_call_for_a_person_does_not_wait_for_a_question_beside_it():
    def escalate():
        raise HandOff("Too hard.")

    outcome = await desk([[ASK, call("escalate")]], ask, tool(escalate, effect="read")).run("Go")
    assert (outcome.reason, statuses(outcome)) == ("requested", ["skipped", "error"])


async def test_a_waiting_write_is_neither_deleted_nor_pruned_and_its_id_is_never_used_again(store_url):
    d = Desk(SEND, "Not yet.", "Sent.", SEND, store=store_url)
    await d.say()
    await d.say("Any news?")
    with pytest.raises(UnsettledWrite, match="still waiting"):
        await d.agent.delete("c", by="ops")
    assert await d.agent.prune(timedelta(0)) == []
    await d.webhook()
    assert await d.agent.prune(timedelta(0)) == ["c"]
    await d.say()
    with pytest.raises(InvalidInput, match="no call"):
        await d.webhook()


async def test_a_completion_is_stored_even_where_the_run_cannot_go_on():
    d = Desk(SEND, "Sent.")
    await d.say(deps="a session")
    with pytest.raises(InvalidInput, match="has been stored"):
        await d.webhook()
    (item,) = await d.agent.inbox()
    assert item.abandoned and statuses(item) == ["ok"]
    assert (await d.webhook(result=RECEIPT, deps="another")).output == "Sent."


async def test_a_webhook_that_hangs_up_does_not_stop_the_run():
    reached, release = asyncio.Event(), asyncio.Event()

    async def slow(ctx: Context) -> str:
        reached.set()
        await release.wait()
        return "Done."

    d = Desk(SEND, call("slow"), "Sent.")
    d.agent = d.agent.derive(tools=[*d.agent.setup.tools.values(), tool(slow, effect="read")])
    await d.say()
    webhook = asyncio.create_task(d.webhook())
    await reached.wait()
    await interrupt(webhook)
    release.set()
    await until(lambda: d.told == ["Sent."])


async def test_a_waiting_run_holds_no_task_lease_or_deps(tmp_path):
    class Session:
        pass

    deps, before = Session(), asyncio.all_tasks()
    d, alive = Desk(SEND, store=f"sqlite:///{tmp_path}/db"), weakref.ref(deps)
    await d.say(deps=deps)
    await d.agent.drain()
    del deps
    gc.collect()
    assert alive() is None and asyncio.all_tasks() <= before
    assert not (await open_store(d.store).marks("agent", ["c"]))["c"].held


def test_an_agent_that_is_a_tool_cannot_wait():
    with pytest.raises(ConfigError, match="can't wait"):
        Agent(ScriptedModel([]), tools=[ask], store="memory://").as_tool("Asks.")


async def test_a_refusal_of_the_users_message_does_not_take_a_result_with_it():
    d = Desk(SEND, "Not yet.", ASK, reply("", stop="refusal"), "It has arrived.")
    await d.say()
    await d.say("Any news?")
    await d.say("One more thing")
    await d.webhook()
    assert (await d.say("Something rude")).reason == "refusal"
    assert [each.output for each in await d.agent.sweep()] == ["It has arrived."]
    assert "T-1" in d.heard and "rude" not in d.heard


async def test_a_result_that_comes_after_its_expiry_is_told_when_the_handoff_ends():
    d = Desk(SEND, "Not yet.", "It has arrived.")
    await d.say()
    await d.say("Any news?")
    d.clock.skip(days=4)
    await d.agent.sweep()
    await d.webhook()
    await d.agent.resolve("c", by="ops")
    assert d.told[-1] == "It has arrived."


async def test_a_message_is_answered_though_the_run_that_it_joins_had_been_cancelled():
    d = Desk(SEND, "Your balance is 5.")
    await d.say()
    await d.agent.cancel("c", owner="ann")
    d.clock.skip(days=4)
    assert (await d.say("What is my balance?")).reason == "unknown_write"
    await d.webhook()
    assert (await d.agent.resume("c", by="ops")).output == "Your balance is 5."


async def test_a_run_that_fails_after_a_read_has_waited_goes_to_a_person():
    d = Desk(TRACK, error(401))
    (wait,) = (await d.say()).waits
    assert (await d.agent.complete("c", wait.call, result="Leeds", source="carrier")).state == "handed_off"


async def test_an_answer_to_a_question_is_the_user_speaking():
    d = Desk(PAY, ASK, PAY, PAY)
    (wait,) = (await d.say()).waits
    outcome = await d.agent.complete("c", wait.call, result="Yes, pay it again.", owner="ann")
    assert outcome.approvals[0].repeats and "the user has spoken" in d.heard


@pytest.mark.parametrize(("first", "again"), [("answered", "waiting"), ("cancelled", "repeated")])
async def test_once_its_result_has_been_told_a_write_can_be_asked_for_again_unless_that_is_a_resend(first, again):
    d = Desk(SEND, *["Not yet."] * (first == "answered"), "It has arrived.", SEND, "It was paid already.")
    await d.say()
    await (d.say("Any news?") if first == "answered" else d.agent.cancel("c", owner="ann"))
    await d.webhook()
    assert statuses(await d.say()) == [again]
