"""Random replies, faults, cancels, budgets and changes of vendor. The fake vendor refuses an invalid request."""

import asyncio
import os
from collections import Counter
from itertools import pairwise

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from agentloop import (
    Agent,
    AgentLoopError,
    Budget,
    Done,
    Failed,
    File,
    HandedOff,
    HandOff,
    NeedsApproval,
    StoreError,
    Working,
    tool,
)
from agentloop.stores import MemoryStore
from agentloop.testing import WIRES, FakeVendor, ScriptedModel, call, cut_stream, error, raw_call, reply, stream_error
from tests.loop.kit import look
from tests.support.stores import Tapped

EXAMPLES = int(os.environ.get("AGENTLOOP_EXAMPLES", 600 if os.environ.get("CI") else 100))
PNG = File(b"\x89PNG\r\n\x1a\n" + bytes(32))

calls = st.one_of(
    st.builds(lambda item: call("look", item=item), st.sampled_from(["a", "b", "東京 " * 200])),
    st.builds(lambda amount: call("pay", amount=amount), st.sampled_from([1, 2, 13, 500])),
    st.builds(
        raw_call,
        st.sampled_from(["look", "no such"]),
        st.sampled_from(["", "{", "[1]", '{"item": "a"}']),
        st.sampled_from(["", "same", "x" * 80]),
    ),
    st.sampled_from([call("escalate"), call("escalate"), call("photo")]),
)
replies = st.builds(
    reply,
    st.sampled_from(["", " ", "Hello.", "word " * 300]),
    st.lists(calls, max_size=3),
    thinking=st.sampled_from(["", "Hmm."]),
    stop=st.sampled_from(["end"] * 12 + ["length", "refusal", "pause", "malformed", "context", "unknown"]),
    usage=st.sampled_from([True] * 5 + [False]),
)
faults = st.sampled_from(
    [error(503), error(401), error("signature"), error("blocked"), cut_stream("Hal"), stream_error("Hal")]
)
# A spent quota moves the run to the next model of its chain.
steps = st.sampled_from([replies] * 4 + [faults, st.just(error("quota"))]).flatmap(lambda kind: kind)
chains = st.lists(
    st.tuples(st.sampled_from(WIRES), st.sampled_from([None, None, 1500, 3000])),  # each with its context window
    min_size=1,
    max_size=4,
    unique_by=lambda link: link[0],
)
budgets = st.builds(
    Budget,
    steps=st.integers(1, 6),
    tokens=st.sampled_from([None, 400, 1500, 5000]),
    cost=st.sampled_from([None, None, 0.02]),
    wrap_up=st.booleans(),
)
actions = st.tuples(
    st.sampled_from(["message"] * 3 + ["unblock"] * 5 + ["deny", "resolve", "reply", "cancel", "deploy", "restart"]),
    budgets,
    st.sampled_from(["plain", "plain", "streamed", "left", "cancelled"]),
    st.integers(0, 12),  # the event at which a stream is left or cancelled
    st.sampled_from(["auto"] * 4 + ["none", "required", "look", ["look"]]),
    st.none() | chains,  # the models from now on
)


class World:
    def __init__(self, vendor, chain):
        self.vendor, self.chain, self.store = vendor, chain, MemoryStore()
        self.instructions, self.keys = "Help.", []
        self.start()

    def start(self):
        @tool(effect="write", approval=lambda amount: amount > 100)
        async def pay(ctx, amount: int) -> str:
            self.keys.append(ctx.idempotency_key)
            if amount == 13:
                raise ConnectionError
            return "paid"

        @tool(effect="read")
        async def escalate() -> None:
            raise HandOff("Asked for.")

        @tool(effect="read")
        async def photo() -> File:
            return PNG

        models = [self.vendor.model(wire, context_window=window) for wire, window in self.chain]
        # Folds are cached by store object, so a new one makes this a new process.
        tools, store = [look, pay, escalate, photo], Tapped(self.store)
        self.agent = Agent(models, instructions=self.instructions, tools=tools, store=store)

    async def carry(self, verb, how, at, *args, **options):
        if how == "plain":
            return await getattr(self.agent, verb)(*args, **options)
        cancelling = None
        async with getattr(self.agent, "stream" if verb == "run" else f"stream_{verb}")(*args, **options) as stream:
            async for event in stream:
                at, last = at - 1, event
                if at == 0 and how == "left":
                    return None
                if at == 0 and how == "cancelled":
                    cancelling = asyncio.create_task(self.agent.cancel("c"))
        return await cancelling if cancelling else last.outcome

    async def act(self, action, budget, how, at, choice, chain):
        if chain:
            self.chain = chain
            self.start()
        agent, status = self.agent, await self.agent.status("c")
        if action in ("deploy", "restart"):
            self.instructions += " More." if action == "deploy" else ""
            return self.start()
        if action == "message":
            return await self.carry("run", how, at, "Go", conversation="c", budget=budget, tool_choice=choice)
        if action == "cancel":
            return await agent.cancel("c")
        if action == "reply":
            return await agent.reply("c", "On it.", by="sam")
        if action == "resolve":
            return await agent.resolve("c", by="sam")
        if isinstance(status, NeedsApproval):
            verb = "deny" if action == "deny" else "approve"
            return await self.carry(verb, how, at, "c", status.approvals[at % len(status.approvals)].id, by="sam")
        for unknown in status.briefing.unknown if isinstance(status, HandedOff) else ():
            await agent.settle("c", unknown.id, happened=True, by="sam")
        return await self.carry("resume", how, at, "c", grant=budget)

    async def check(self, live):
        replayed = await Agent(ScriptedModel(), store=Tapped(self.store)).status("c")
        assert await self.agent.status("c") == replayed and live in (None, replayed)
        usage, limits = replayed.usage, replayed.limits
        assert usage.steps <= limits.steps and usage.total_tokens <= limits.tokens and (usage.cost or 0) <= limits.cost
        if isinstance(replayed, Done | Failed):
            assert all(each.result and each.status not in ("pending", "unknown") for each in replayed.calls)
        assert not isinstance(replayed, Working) or replayed.abandoned
        assert len(self.keys) == len(set(self.keys))


async def play(chain, script, first, rest):
    """Counts the kinds of entry, and the changes of wire with calls in the history."""
    with FakeVendor(lambda request: script.pop(0) if script else "The end.") as vendor:
        world = World(vendor, chain)
        await world.check(await world.agent.run("Go", conversation="c", budget=first))
        for action in rest:
            try:
                live = await world.act(*action)
            except AgentLoopError as refused:
                assert not isinstance(refused, StoreError)
                live = None
            await world.check(live)
        script.clear()
        for unknown in (each for each in (await world.agent.status("c")).calls if each.status == "unknown"):
            await world.agent.settle("c", unknown.id, happened=True, by="sam")
        await world.agent.cancel("c")
        assert (await world.agent.run("Still there?", conversation="c")).output == "The end."
    history = await world.agent.history("c")
    asked = [each for entry in history if entry.kind == "replied" for each in entry.reply.calls]
    finished = {entry.call for entry in history if entry.kind == "finished"}
    last, kinds = vendor.requests[-1], Counter(entry.kind for entry in history)
    # A call that was sent twice, with one id, runs once, and may be answered in both of its places.
    assert len(last.calls) == len(last.results) <= len(asked)
    assert kinds["summarised"] or len(last.results) >= len(finished)
    return kinds + Counter((one.wire, other.wire) for one, other in pairwise(vendor.requests) if other.calls)


async def test_a_count_after_a_deploy_holds_no_reasoning_that_the_deploy_voided():
    with FakeVendor([reply("Hello.", thinking="Hmm."), "Again."]) as vendor:
        world = World(vendor, [("anthropic", None)])
        await world.agent.run("Go", conversation="c")
        await world.act("deploy", *[None] * 5)
        await world.agent.run("Go", conversation="c", budget=Budget(tokens=1500))

    assert len(vendor.counts) == 1


def test_whatever_happens_the_promises_hold():
    reached = Counter()
    with asyncio.Runner() as runner:

        @seed(2027)
        @settings(max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        @given(
            chains,
            st.lists(steps, min_size=4, max_size=16),
            budgets,
            st.lists(actions, min_size=2, max_size=8),
        )
        def holds(chain, script, first, rest):
            reached.update(runner.run(play(chain, list(script), first, rest)))

        holds()

    assert reached["summarised"] and all(any(reached[one, to] for one in WIRES if one != to) for to in WIRES)
