"""A refund, from triage to the bank's webhook, in real processes that share only a store."""

import asyncio
import json
import signal
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from pydantic import BaseModel

from agentloop import Agent, Context, Done, Later, NeedsApproval, Waiting, tool
from agentloop.testing import Clock, ScriptedModel, call, hang
from tests.replay.kit import assert_replays
from tests.support.processes import FORK, PATIENCE, Child, race
from tests.support.stores import store_at

pytestmark = pytest.mark.slow

REQUEST, QUESTION = "Please refund order 7.", "Any news?"
NEWS, PAID = "The bank still has it.", "Your refund has been paid: T-1."


class Receipt(BaseModel):
    reference: str


class Record:
    """A file, which outlives whoever adds to it. It drops no duplicates, so one would show."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def add(self, **row):
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def rows(self):
        return [json.loads(line) for line in self._path.read_text().splitlines()]


def billing_script(seen):
    if "T-1" in f"{seen.texts} {seen.results}":
        return PAID
    # Asked for news, it first tries the refund again, as a model may.
    return NEWS if "Not started again" in str(seen.results[-1]) else call("refund", cents=5000)


class Company:
    def __init__(self, url, folder):
        self.url, self.bank, self.mail = url, Record(folder / "bank"), Record(folder / "mail")

    def desk(self, script=billing_script, lease_seconds=15, **settings):
        """Each process builds its own."""

        @tool(effect="write", approval=True)
        def refund(ctx: Context, cents: int) -> Later[Receipt]:
            """Refund by bank transfer."""
            self.bank.add(cents=cents, conversation=ctx.conversation, call=ctx.call)
            return Later(expires=timedelta(days=3))

        def tell(outcome):
            self.mail.add(id=outcome.id, to=outcome.owner, text=outcome.output)

        billing = Agent(ScriptedModel(script), name="billing", description="Refunds.", tools=[refund])
        triage, store = ScriptedModel([call("transfer_to_billing")]), store_at(self.url, lease_seconds=lease_seconds)
        return Agent(triage, name="triage", transfers=[billing], store=store, on_done=tell, **settings)

    def told(self):
        return [(row["to"], row["text"]) for row in self.mail.rows()]

    async def webhook(self, desk):
        (order,) = self.bank.rows()
        outcome = await desk.complete(order["conversation"], order["call"], result={"reference": "T-1"}, source="bank")
        await desk.drain()
        return outcome


@pytest.fixture
def company(store_url, tmp_path):
    return Company(store_url, tmp_path)


@contextmanager
def server(company, verb):
    """Gives the verb's outcome, from a process that stays up until it is killed at the end of the block."""
    answers, sender = FORK.Pipe(duplex=False)

    async def main():
        outcome = await verb(desk := company.desk())
        await desk.drain()
        sender.send(outcome)
        await asyncio.Event().wait()

    with Child(main) as child:
        sender.close()
        try:
            assert answers.poll(PATIENCE)
            outcome = answers.recv()
        except EOFError:
            child.result()  # which raises with the child's traceback
        yield outcome
    assert child.process.exitcode == -signal.SIGKILL


def until_all_are_killed(company):
    with ExitStack() as servers:

        def serve(verb):
            return servers.enter_context(server(company, verb))

        asked = serve(lambda desk: desk.run(REQUEST, conversation="c", owner="ann"))
        assert (type(asked), asked.agent, company.bank.rows()) == (NeedsApproval, "billing", [])

        approved = serve(lambda desk: desk.approve("c", asked.approvals[0].id, by="sam"))
        assert (type(approved), company.told()) == (Waiting, [])
        assert company.bank.rows() == [{"cents": 5000, "conversation": "c", "call": approved.waits[0].call}]

        news = serve(lambda desk: desk.run(QUESTION, conversation="c", owner="ann"))
        assert (news.agent, news.output, news.waits) == ("billing", NEWS, approved.waits)
        assert [each.status for each in news.calls] == ["repeated"]


def assert_all_is_over(company):
    """Long after the wait would have expired, a sweep has nothing to do."""

    async def look():
        desk = company.desk(clock=(clock := Clock()))
        clock.skip(days=30)
        await assert_replays(desk)
        return await desk.sweep(), await desk.inbox(), await desk.history("c", by="sam")

    with Child(look) as child:
        swept, inbox, history = child.result()
    assert (swept, inbox) == ([], [])
    assert [entry.text for entry in history if entry.kind == "said" and entry.role == "user"] == [REQUEST, QUESTION]
    assert [entry.by for entry in history if entry.kind == "finished" and entry.source == "complete"] == ["bank"]
    assert company.told() == [("ann", NEWS), ("ann", PAID)]
    assert len(company.bank.rows()) == 1


def test_the_webhook_comes_twice_at_once_after_every_process_was_killed(company):
    until_all_are_killed(company)

    first, second = race(2, lambda _: company.webhook(company.desk()))

    assert first == second
    assert (type(first), first.agent, first.output, first.waits) == (Done, "billing", PAID, ())
    assert company.mail.rows()[-1]["id"] == first.id
    assert_all_is_over(company)


def test_the_customer_is_told_though_the_webhooks_own_process_is_killed(company):
    until_all_are_killed(company)
    is_asked = FORK.Event()

    def never_answers(seen):
        is_asked.set()
        return hang()

    async def sweep_until_done():
        desk = company.desk()
        while not await desk.sweep():
            await asyncio.sleep(0.05)
        await desk.drain()

    with Child(lambda: company.webhook(company.desk(never_answers, lease_seconds=1))):
        assert is_asked.wait(PATIENCE)
    with Child(sweep_until_done) as sweeper:
        sweeper.result()

    assert_all_is_over(company)
