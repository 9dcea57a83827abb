"""A bank whose transfers complete later, a question, and an agent that has both."""

from datetime import timedelta

from pydantic import BaseModel

from agentloop import Agent, Context, Later, tool
from agentloop.stores import MemoryStore
from agentloop.testing import Clock, ScriptedModel, call

SEND, ASK, TRACK, PAY = call("send", cents=500), call("ask", question="Which?"), call("track"), call("pay", cents=1)
RECEIPT = {"reference": "T-1", "cents": 500}
ANN = {"conversation": "c", "owner": "ann"}


class Receipt(BaseModel):
    reference: str
    cents: int


@tool(effect="read")
async def ask(question: str) -> Later[str]:
    """Ask the customer."""
    return Later(ask_owner=True)


@tool(effect="read")
def track() -> Later[str]:
    """Ask the carrier."""
    return Later(expires=timedelta(hours=1))


@tool(effect="read")
async def look() -> str:
    """Look."""
    return "In stock."


class Desk:
    def __init__(self, *script, store=None):
        self.model, self.store, self.clock = ScriptedModel(script), store or MemoryStore(), Clock()
        self.sent, self.keys, self.paid, self.told, self.during_send = [], [], [], [], lambda: None
        self.agent = self.build()

    def build(self, options=(), pay_options=(), **settings):
        @tool(effect="write", **dict(options))
        def send(ctx: Context, cents: int) -> Later[Receipt]:
            """Start a transfer."""
            self.sent.append(ctx.call)
            self.keys.append(ctx.idempotency_key)
            self.during_send()
            return Later(expires=timedelta(days=3))

        @tool(effect="write", **dict(pay_options))
        async def pay(cents: int) -> str:
            """Pay at once."""
            self.paid.append(cents)
            return "Paid."

        usual = {"store": self.store, "clock": self.clock, "on_done": lambda done: self.told.append(done.output)}
        return Agent(self.model, tools=[send, pay, ask, track, look], **usual | settings)

    async def say(self, text="Pay the deposit", **options):
        return await self.agent.run(text, **ANN, **options)

    async def webhook(self, **given):
        return await self.agent.complete("c", self.sent[0], source="bank", **given or {"result": RECEIPT})

    async def transcript(self):
        return [each["text"] for each in (await self.agent.read("c", owner="ann")).messages]

    @property
    def heard(self):
        return f"{self.model.requests[-1].texts} {self.model.requests[-1].results}"


def statuses(outcome):
    return [each.status for each in outcome.calls]
