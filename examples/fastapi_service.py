"""A FastAPI service that has its own sign-in, with the agent mounted under /support.

SESSION_SECRET=... uvicorn --factory examples.fastapi_service:create_service
"""

import hmac
import os
import time
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request

from agentloop import Agent, Context, tool
from agentloop.core.model import Model
from agentloop.service import Principal, create_app

ROLES = {"ann": ["customer"], "bob": ["customer"], "olga": ["operator"]}
ORDERS = {"ann": {"A1": "shipped"}, "bob": {"B7": "packing"}}


@tool(effect="read")
def my_orders(ctx: Context[None]) -> dict[str, str]:
    """List the customer's orders, each with its status."""
    return ORDERS.get(ctx.owner or "", {})  # the owner is who signed in, and never the model's choice


def issue_token(user: str, seconds: int = 3600) -> str:
    """What the sign-in page would hand out."""
    claim = f"{user}:{int(time.time()) + seconds}"
    return f"{claim}:{_signature(claim)}"


def _signature(claim: str) -> str:
    return hmac.new(os.environ["SESSION_SECRET"].encode(), claim.encode(), "sha256").hexdigest()


async def signed_in(request: Request) -> Principal:
    """Serves as a FastAPI dependency, and as the agent's `authenticate`."""
    claim, _, signature = request.headers.get("authorization", "").removeprefix("Bearer ").rpartition(":")
    if hmac.compare_digest(signature.encode(), _signature(claim).encode()):
        user, _, expires = claim.rpartition(":")
        if user in ROLES and int(expires) > time.time():
            return Principal(user, ROLES[user])
    raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})


def create_service(model: str | Model = "anthropic:claude-sonnet-5-6", store: str = "sqlite:///shop.db") -> FastAPI:
    agent = Agent(model, name="support", instructions="You answer questions on orders.", tools=[my_orders], store=store)
    support = create_app(agent, authenticate=signed_in)
    app = FastAPI(lifespan=support.lifespan)  # so that crashed runs are recovered before any request comes
    app.mount("/support", support)

    @app.get("/orders")
    async def orders(user: Annotated[Principal, Depends(signed_in)]) -> dict[str, Any]:
        return ORDERS.get(user.id, {})

    return app
