"""A shop whose agent refunds what a message says, on any store."""

from datetime import UTC, datetime
from decimal import Decimal

from agentloop import Agent, Price, ToolError, tool
from agentloop.testing import Clock, ScriptedModel, call

TABLES = ("summaries", "spend", "writes", "tallies")


class Shop:
    def __init__(self, store):
        self.store, self.clock = store, Clock()

    def agent(self, *script, name="agent", approval=False, **settings):
        @tool(effect="write", approval=approval)
        def refund(amount: Decimal, why: str = "") -> str:
            """Refund."""
            if why == "fail":
                raise ToolError("No.")
            if why == "break":
                raise OSError
            return "refunded"

        model = ScriptedModel(script, price=Price(input=1, output=5))
        return Agent(model, name=name, tools=[refund], store=self.store, clock=self.clock, **settings)

    async def chat(self, conversation, owner=None, text="Hello", **settings):
        self.clock.skip(seconds=1)
        return await self.agent("Hi.", **settings).run(text, conversation=conversation, owner=owner)

    async def refund(self, conversation, owner=None, amount="12.50", why="torn", text="Refund it", **settings):
        self.clock.skip(seconds=1)
        agent = self.agent(call("refund", amount=amount, why=why), "Done.", **settings)
        return await agent.run(text, conversation=conversation, owner=owner)

    @property
    def now(self):
        return datetime.fromtimestamp(self.clock.time(), UTC)

    async def sql(self, statement, *parameters):
        return await self.store.ledger("agent", lambda sql: sql(statement, *parameters), writes=True)

    async def rows(self, tables=TABLES):
        return {table: sorted(await self.sql(f"SELECT * FROM agentloop_{table}")) for table in tables}


def ids(items):
    return [each.conversation for each in items]
