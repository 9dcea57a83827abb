"""What a replay takes, on few and many conversations, short and long. It prints Markdown.

The live model is in this process and takes no time, so the figures are agentloop's own. A turn is a message, a read, a
write that staff approve and an answer. The command's time includes starting Python.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from functools import partial
from tempfile import TemporaryDirectory

from agentloop import Agent, Allowance, Policy, tool
from agentloop.core.turns import Reply, Results, Stop, Tokens, ToolCall
from agentloop.replay import replay
from agentloop.testing import ScriptedModel


@tool(effect="read")
async def order(number: int) -> dict:
    """Look an order up."""
    return {"number": number, "status": "delivered", "items": [{"name": "kettle", "cents": 3990}] * 5}


@tool(effect="write", approval=lambda cents: cents > 50)
async def refund(number: int, cents: int) -> str:
    """Refund an order."""
    return "Refunded."


class Model(ScriptedModel):
    async def complete(self, request):
        last, number = request.turns[-1], len(request.turns) // 6
        if not isinstance(last, Results):
            calls = (ToolCall("order", f'{{"number": {number}}}'),)
        else:
            calls = () if last.results[0].is_write else (ToolCall("refund", f'{{"number": {number}, "cents": 70}}'),)
        return Reply(
            self.origin, Stop.END, "" if calls else "Done.", calls, tokens=Tokens(500 + 60 * len(request.turns), 20)
        )


def agent():
    policy = Policy(redact=["card"], allowances=[Allowance("refund.cents", 10**9, per="owner")])
    return Agent(Model(), instructions="You work at an order desk.", tools=[order, refund], policy=policy)


async def measure(conversations: int, turns: int) -> list[float]:
    desk = agent()

    async def record():
        for number in range(conversations):
            for _ in range(turns):
                asked = await desk.run("Refund my kettle.", conversation=f"c-{number}", owner=f"o-{number}")
                await desk.approve(asked.conversation, asked.approvals[0].id, by="sam")

    async def played(**options):
        report = await replay(desk, limit=None, **options)
        assert report.passed and len(report.results) == conversations

    seconds = []
    for work in (record, partial(played, recorded_model=True), played):
        began = time.process_time()
        await work()
        seconds.append(time.process_time() - began)
    await desk.aclose()
    command = [sys.executable, "-m", "agentloop.cli", "replay", "benchmarks.replay", "--all", "--recorded-model"]
    began = sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True)
    return [*seconds, sum(os.times()[2:4]) - began]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only see that it runs")
    sizes = [(2, 2)] if parser.parse_args().tiny else [(10, 1), (1000, 1), (10, 20)]
    print("| conversations | turns each | CPU s to run them | `recorded_model=True` | live | the command |")
    print("| --- " * 6 + "|")
    for conversations, turns in sizes:
        with TemporaryDirectory() as folder:
            os.environ["AGENTLOOP_STORE"] = f"sqlite:///{folder}/runs.db"
            seconds = asyncio.run(measure(conversations, turns))
        print(f"| {conversations:,} | {turns} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
