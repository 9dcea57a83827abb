"""An agent whose model does as it is told, for the command line to load. Its transfers go to a file in the cwd."""

import json
from pathlib import Path

from pydantic import BaseModel

from agentloop import UNLIMITED, Agent, Allowance, Budget, Policy, Price, Staff, tool
from agentloop.testing import ScriptedModel, call, cut_stream, hang, reply

print("loading the bank")


@tool(effect="write", approval=lambda amount: amount > 100, describe=lambda to, amount: f"Send {amount} to {to}")
def transfer(to: str, amount: int) -> str:
    """Send money."""
    with Path("transfers").open("a") as ledger:
        print(amount, file=ledger)
    if to == "nowhere":
        raise ConnectionError("The line dropped.")
    return f"sent to {to}"


@tool(effect="write", approval="owner")
def close_account() -> str:
    """Close the account."""
    return "closed"


@tool(effect="read")
def count(number: int) -> int:
    """Count."""
    return number


def obey(request):
    """`pay` takes pairs of payee and amount, and `echo` a text, as JSON."""
    if "An event from" in request.texts[-1]:
        return "There is news."
    order, _, rest = next(text for text in reversed(request.texts) if "runtime_note" not in text).partition(" ")
    if order == "count":
        done = len(request.results)
        return call("count", number=done) if done < 4 else "Counted."
    if request.last == "result":
        return f"The result was {request.results[-1]['status']}."
    match order:
        case "pay":
            return [call("transfer", to=to, amount=amount) for to, amount in json.loads(rest)]
        case "close":
            return call("close_account")
        case "echo":
            return reply(json.loads(rest), thinking=json.loads(rest))
        case "ramble":
            return hang(after="Once upon a time")
        case "stutter":
            model.add("A whole answer.")
            return cut_stream(after="Half of an")
    return f"That makes {len(request.texts)} messages."


class Balance(BaseModel):
    dollars: int


model = ScriptedModel(obey)
agent = Agent(model, name="bank", tools=[transfer, close_account, count], budget=Budget(steps=3, seconds=UNLIMITED))
typed = Agent(ScriptedModel(lambda _: '{"dollars": 7}'), name="typed", output=Balance)
priced = Agent(
    ScriptedModel(lambda _: reply("Hello.", input_tokens=1, output_tokens=1), price=Price(0.1, 0.2)), name="priced"
)
careful = agent.derive(policy=Policy(tools={"transfer": {"approval": Staff(count=2, role="finance")}}))
rationed = agent.derive(policy=Policy(allowances=[Allowance("tokens", 10, per="owner", period="month")]))
