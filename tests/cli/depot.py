"""Two agents whose model makes the calls that it is told to, and says back what it is given."""

import json

from agentloop import Agent, Context, HandOff, Later, tool
from agentloop.testing import ScriptedModel, call


@tool(effect="write")
def ship(ctx: Context, what: str) -> Later[int]:
    """Ship something."""
    ctx.progress(f"Packing {what}")
    return Later()


@tool(effect="read")
def track(what: str) -> Later[str]:
    """Find a parcel."""
    return Later()


@tool(effect="read")
def ask(question: str) -> Later[str]:
    """Ask the user."""
    return Later(ask_owner=True)


@tool(effect="read")
def confirm() -> Later[bool]:
    """Ask the user for a yes or a no."""
    return Later(ask_owner=True)


@tool(effect="read")
def give_up(say: str) -> str:
    """Ask for a person."""
    raise HandOff("It is lost.", say=say)


def obey(request):
    """A message is a JSON object of tools and their arguments, or else any text."""
    if request.last == "result":
        return f"Got {json.dumps([each.get('data', each.get('error')) for each in request.results])}."
    if request.texts[-1].startswith("{"):
        return [call(name, **arguments) for name, arguments in json.loads(request.texts[-1]).items()]
    return f"Heard: {request.texts[-1].splitlines()[-1].removesuffix('</runtime_note>')}"


model, tools = ScriptedModel(obey), [ship, track, ask, confirm, give_up]
agent = Agent(model, name="depot", tools=tools, transfers=[Agent(model, name="yard", tools=tools)])
