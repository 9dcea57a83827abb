"""One write, `pay`, that counts its effects and misbehaves on cue."""

import asyncio
import threading

import pytest

from agentloop import Agent, Context, tool
from agentloop.stores import MemoryStore
from agentloop.testing import Clock, ScriptedModel, call
from tests.support.processes import PATIENCE, until
from tests.support.stores import Crash, crashing


def pay(amount=5):
    return call("pay", amount=amount)


def statuses(outcome):
    return [each.status for each in outcome.calls]


class Gate:
    """Holds a write, in its thread, until it is opened. The write then ends with `error`, or succeeds."""

    def __init__(self, error=None):
        self.error, self._reached, self._opened = error, threading.Event(), threading.Event()
        self.open = self._opened.set

    def __call__(self):
        self._reached.set()
        assert self._opened.wait(PATIENCE)
        if self.error:
            raise self.error

    async def reached(self):
        await until(self._reached.is_set)


class Bank:
    """Each call of `pay` takes the next of `troubles`: an error to raise, a `Gate`, or None."""

    def __init__(self, *script, troubles=(), store=None):
        self.model, self.store, self.clock = ScriptedModel(script), store or MemoryStore(), Clock()
        self.troubles, self.keys, self.paid, self.contexts = list(troubles), [], [], []

    def tool(self, **options):
        @tool(effect="write", **options)
        def pay(ctx: Context, amount: int) -> str:
            self.keys.append(ctx.idempotency_key)
            self.contexts.append(ctx)
            trouble = self.troubles.pop(0) if self.troubles else None
            if isinstance(trouble, BaseException):
                raise trouble
            if trouble:
                trouble()
            self.paid.append(amount)
            return f"receipt {len(self.paid)}"

        return pay

    def agent(self, settings=(), **options):
        """`options` are the tool's, and `settings` the agent's."""
        return Agent(
            self.model, **{"tools": [self.tool(**options)], "store": self.store, "clock": self.clock, **dict(settings)}
        )

    async def crash(self, at, *, lands=False, message=(), **options):
        """Leave conversation "c" as a worker would that died at this append."""
        agent = self.agent({"store": crashing(self.store, at, lands=lands)}, **options)
        with pytest.raises(Crash):
            await agent.run("Pay", **{"conversation": "c", **dict(message)})

    @property
    def heard(self):
        """Everything that the model was last shown."""
        return f"{self.model.requests[-1].texts} {self.model.requests[-1].results}"


def begin(agent, text="Pay", conversation="c", **options):
    return asyncio.create_task(agent.run(text, conversation=conversation, **options))


async def interrupt(task):
    task.cancel()
    await asyncio.wait([task])


def desk(script, *tools, store=None, **settings):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    return Agent(model, tools=list(tools), store=store or MemoryStore(), **settings)


def payer(paid, **options):
    @tool(effect="write", **options)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return f"receipt {len(paid)}"

    return pay
