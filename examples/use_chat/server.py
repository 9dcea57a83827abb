"""A refund desk behind a page that is built on the AI SDK's `useChat`.

npm install --prefix examples/use_chat && npm run build --prefix examples/use_chat
uvicorn --factory examples.use_chat.server:create_site
"""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from agentloop import Agent, Context, HandOff, Later, tool
from agentloop.core.model import Model
from agentloop.service import Principal, create_app

PAGE = Path(__file__).with_name("public")


@tool(effect="read", shown=True)
def find_order(ctx: Context[None], order: str) -> dict[str, str | int]:
    """Find one of the customer's orders."""
    ctx.progress("Looking for your order")
    return {"order": order, "item": "desk lamp", "cents": 4900}


@tool(effect="read")
def choose(question: str) -> Later[Literal["damaged", "late", "unwanted"]]:
    """Ask the customer why they want a refund."""
    return Later(ask_owner=True)


@tool(effect="write", approval="owner", describe=lambda order, cents: f"Refund ${cents / 100:.2f} for {order}?")
def refund(order: str, cents: PositiveInt) -> str:
    """Refund an order."""
    return "refunded"


@tool(effect="read")
def call_staff(why: str) -> str:
    """Hand the conversation to a person."""
    raise HandOff(why)


def create_site(
    model: str | Model = "anthropic:claude-sonnet-5-6",
    store: str = "sqlite:///shop.db",
    page: Path = PAGE,
) -> Starlette:
    agent = Agent(model, instructions="You refund orders.", tools=[find_order, choose, refund, call_staff], store=store)
    desk = create_app(agent, authenticate=lambda request: Principal("ann"))  # put your own sign-in here
    return Starlette(
        routes=[Mount("/desk", desk), Mount("/", StaticFiles(directory=page, html=True))], lifespan=desk.lifespan
    )
