"""An order that takes four kinds of write, against a backend whose ledger is a file that processes share."""

import json
from collections import Counter

from agentloop import Absent, Agent, Context, Done, HandedOff, Happened, NeedsApproval, tool
from agentloop.testing import ScriptedModel, call

PLAN = [["charge", "reserve"], ["ship", "refund"]]
WRITES = [name for step in PLAN for name in step]
ORDER = {"prompt": "Order", "message_id": "first"}


def next_step(request):
    """Calls whatever it has not been told took effect. Once, it also repeats a write that has."""
    results = zip(request.calls, request.results, strict=True)
    done = {each.name for each, result in results if result["status"] == "ok"}
    for step in PLAN:
        if missing := [call(name) for name in step if name not in done]:
            return [call("look"), *missing]
    is_first_run = "Well?" not in request.texts
    return call("refund") if is_first_run and "Not run again" not in str(request.results) else "All done."


class Shop:
    def __init__(self, folder, conversation, tick=lambda: None):
        self.conversation, self.tick, self.path = conversation, tick, folder / f"{conversation}.ledger"
        self.path.touch()

    @property
    def ledger(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]

    def has(self, key):
        return any(key == known for _, known in self.ledger)

    def write(self, name, **options):
        def function(ctx: Context) -> None:
            self.tick()
            if not (name == "reserve" and self.has(ctx.idempotency_key)):  # only this one honours its key
                with self.path.open("a") as ledger:
                    ledger.write(json.dumps([name, ctx.idempotency_key]) + "\n")
            self.tick()

        return tool(function, effect="write", name=name, **options)

    def agent(self, store):
        def reconcile(ctx: Context):
            return Happened() if self.has(ctx.idempotency_key) else Absent()

        tools = [
            tool(lambda: "in stock", effect="read", name="look"),
            self.write("charge"),
            self.write("reserve", idempotent=True),
            self.write("ship", reconcile=reconcile),
            self.write("refund", approval=True),
        ]
        return Agent(ScriptedModel(next_step), name=self.conversation, tools=tools, store=store)

    async def see_through(self, agent, how="retry"):
        """Act as the customer and the staff would, from wherever things stand, until the order is done."""
        conversation = self.conversation
        if how == "sweep":
            await agent.sweep()
        if how == "message":
            outcome = await agent.run("Well?", conversation=conversation, message_id="second")
        else:
            outcome = await agent.run(**ORDER, conversation=conversation)
        for _ in range(6):
            match outcome:
                case Done():
                    return
                case NeedsApproval(approvals=[approval]):
                    outcome = await agent.approve(conversation, approval.id, by="ops")
                case HandedOff(reason="unknown_write"):
                    for unknown in outcome.briefing.unknown:
                        await agent.settle(
                            conversation, unknown.id, happened=self.has(unknown.idempotency_key), by="ops"
                        )
                    outcome = await agent.resume(conversation, by="ops")
        raise AssertionError(f"Stuck at {outcome}")

    async def audit(self, agent):
        """Each effect happened once, the journal knows of exactly those, and nothing is left open."""
        assert [name for name, _ in self.ledger] == WRITES
        entries = await agent.history(self.conversation)
        keys = {entry.call: entry.key for entry in entries if entry.kind == "intended"}
        last = {entry.call: entry for entry in entries if entry.kind == "finished"}
        assert [key for each, key in keys.items() if last[each].status == "ok"] == [key for _, key in self.ledger]
        assert set(
            Counter(entry.text for entry in entries if entry.kind == "said" and entry.role == "user").values()
        ) == {1}
        assert await agent.inbox() == []
        return {last[each].source for each in keys}
