"""The agent that the reports in this folder were saved from: by release 5d909bf, and by the last one with no turns."""

from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call


@tool(effect="read")
def balance() -> int:
    return 9


@tool(effect="write")
def pay(amount: int) -> str:
    return "paid"


def play(request):
    steps = [call("balance"), call("pay", amount=5)] if request.texts[-1] == "Pay 5" else []
    return [*steps, "Done."][len(request.results)]


agent = Agent(ScriptedModel(play), tools=[balance, pay], store="memory://")
