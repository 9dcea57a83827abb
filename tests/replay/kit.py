"""A shop whose tools and callbacks note each time that they run."""

from decimal import Decimal

from agentloop import Agent, Policy, tool
from agentloop.replay import replay
from agentloop.stores import MemoryStore
from agentloop.testing import Clock, ScriptedModel, call

LOOK = call("order", number="A1")


def refund(amount=70, **more):
    return call("refund", number="A1", amount=amount, **more)


def above(amount, **more):
    return Policy(tools={"refund": {"approval_above": {"amount": amount}, **more}})


class Shop:
    def __init__(self, store=None):
        self.store, self.clock, self.ran = store or MemoryStore(), Clock(), []

    def agent(self, *script, options=(), tools=(), **settings):
        """`options` are the refund's."""

        @tool(effect="read")
        def order(number: str, in_full: bool = False) -> dict:
            """Look an order up."""
            self.ran.append("order")
            return {"number": number, "paid": 100, "refunds": self.ran.count("refund")}

        @tool(effect="write", **dict(options))
        def refund(number: str, amount: Decimal, reason: str = "") -> str:
            """Refund an order."""
            self.ran.append("refund")
            return f"R-{len(self.ran)}"

        own = {"model": ScriptedModel(script), "store": self.store, "clock": self.clock}
        return Agent(**own | settings, tools=[order, refund, *tools])

    async def record(self, *script, prompt="Refund A1", conversation="c", **settings):
        """Every approval is given."""
        agent = self.agent(*script, **settings)
        outcome = await agent.run(prompt, conversation=conversation, owner="ann")
        while outcome.state == "awaiting_approval":
            outcome = await agent.approve(conversation, outcome.approvals[0].id, by="sam")
        return outcome

    async def replay(self, *script, ignore=(), **settings):
        """With no script, the model is the recorded one."""
        before = list(self.ran)
        report = await replay(self.agent(*script, **settings), ["c"], recorded_model=not script, ignore=ignore)
        (result,) = report.results
        assert (self.ran, result.error) == (before, "")
        return result


def kind(result):
    return result.divergence and result.divergence.kind


async def assert_replays(agent, conversations=None):
    report = await replay(agent, conversations, recorded_model=True)
    assert [(each.conversation, each.error, each.divergence) for each in report.errors + report.diverged] == []
    return report
