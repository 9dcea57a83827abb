"""A front desk, which transfers each customer to the repair desk or the order desk. Either can transfer them back.

    agentloop chat tools/front_desk.py:agent

It is all one conversation with one record of writes, so no two different writes of these desks may share a name.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agentloop import Agent, Model, Policy
from agentloop.stores import Store

if TYPE_CHECKING or __package__:
    from . import order_desk, repair_desk
else:  # loaded as a file, beside its neighbours
    import order_desk
    import repair_desk

POLICY = Path(__file__).parent.parent / "policies" / "front_desk.toml"
INSTRUCTIONS = """You are a shop's front desk. As soon as you know which desk the customer needs, transfer them to it.
If you can't tell, ask. Answer briefly, in plain text."""


@dataclass(frozen=True)
class Caller(repair_desk.Customer, order_desk.Shopper):
    """Only the first agent's deps are loaded, so they must be what the tools of every desk expect."""


def build(
    model: str | Model, *, store: str | Store | None = None, database: str | Path = ".agentloop/front_desk.db"
) -> Agent[Caller, str]:
    # The front desk's store holds the conversation, so theirs are never used.
    repairs = repair_desk.build(model, store="memory://", database=database)
    orders = order_desk.build(model, store="memory://", database=database)

    def find_caller(owner: str | None) -> Caller:
        shopper = order_desk.OrderDesk(Path(database)).find_shopper(owner)
        return Caller(shopper.id, shopper.name)

    return Agent(
        model,
        name="front_desk",
        description="The front desk, which finds the right desk for anything that is not your job.",
        instructions=INSTRUCTIONS,
        transfers=[repairs, orders],
        policy=Policy.load(POLICY),
        store=store,
        load_deps=find_caller,
    )


def agent() -> Agent[Caller, str]:
    """For the command line. It is a function, so that importing this file needs no API key."""
    return build("anthropic:claude-sonnet-5-6")
