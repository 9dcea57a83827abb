"""A support desk for two shops, in FastAPI: its own sign-in, SQLAlchemy sessions, a bank's webhook and allowances.

    export SESSION_SECRET=... DATABASE_URL=sqlite:///shop.db AGENTLOOP_STORE=sqlite:///desk.db
    uvicorn --factory examples.fastapi_service:create_service

Under /support are the customers' routes, the console, and /webhooks, where the bank reports each payout.
"""

import hmac
import os
import time
from collections.abc import Iterator
from urllib.parse import quote

from fastapi import FastAPI, Request
from sqlalchemy import Engine, create_engine, select, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from agentloop import Agent, Allowance, Context, Later, Model, Policy, ToolError, tool
from agentloop.service import Principal, create_app

POLICY = Policy(allowances=[Allowance("tokens", 50_000_000), Allowance("refund.cents", 20_000, "owner", "day")])


class Table(DeclarativeBase):
    shop: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)


class Order(Table):
    __tablename__ = "orders"
    customer: Mapped[str]
    refundable: Mapped[int]


class Payout(Table):
    """The bank collects these, and reports each to its `reply_to`."""

    __tablename__ = "payouts"
    cents: Mapped[int]
    reply_to: Mapped[str]


def agent_for(shop: str, model: str | Model, database: Engine) -> Agent[Session]:
    def session(owner: str | None) -> Iterator[Session]:
        with Session(database) as each, each.begin():  # one for each call, committed before its result is recorded
            yield each

    @tool(effect="read")
    def my_orders(ctx: Context[Session]) -> dict[str, int]:
        """List the customer's orders, each with the cents that can still be refunded."""
        mine = select(Order).filter_by(shop=shop, customer=ctx.owner)  # who signed in, and never the model's choice
        return {order.id: order.refundable for order in ctx.deps.scalars(mine)}

    @tool(effect="write", approval=lambda cents: cents > 5000, describe=lambda order, cents: f"{cents}¢ for {order}")
    def refund(ctx: Context[Session], order: str, cents: int) -> Later[str]:
        """Refund part of an order. The result is the bank's reference."""
        mine = update(Order).filter_by(shop=shop, customer=ctx.owner, id=order).where(Order.refundable >= cents)
        if cents <= 0 or not ctx.deps.scalar(mine.values(refundable=Order.refundable - cents).returning(Order.id)):
            raise ToolError("The customer has no such order, or it does not have that much left to refund.")
        reply_to = f"/support/webhooks/{quote(ctx.conversation)}/calls/{ctx.call}/complete"
        ctx.deps.add(Payout(shop=shop, id=ctx.idempotency_key, cents=cents, reply_to=reply_to))
        return Later()

    words = f"You are the support desk of {shop}. Look an order up before you refund it."
    return Agent(model, name=shop, instructions=words, tools=[my_orders, refund], policy=POLICY, load_deps=session)


def issue_token(shop: str, role: str, user: str, seconds: int = 3600) -> str:
    """What the sign-in page would put in a cookie. `role` is "customer", "operator" or, for the bank, "integration"."""
    return _signed(f"{shop}:{role}:{int(time.time()) + seconds}:{user}")


def signed_in(request: Request) -> Principal | None:
    token = request.cookies.get("session") or request.headers.get("authorization", "").removeprefix("Bearer ")
    claim = token.rpartition(":")[0]
    if not hmac.compare_digest(token.encode(), _signed(claim).encode()):
        return None
    shop, role, expires, user = claim.split(":", 3)
    return Principal(user, [role], tenant=shop) if int(expires) > time.time() else None


def _signed(claim: str) -> str:
    return f"{claim}:{hmac.new(os.environ['SESSION_SECRET'].encode(), claim.encode(), 'sha256').hexdigest()}"


def create_service(model: str | Model = "anthropic:claude-sonnet-5-6") -> FastAPI:
    database = create_engine(os.environ["DATABASE_URL"])
    Table.metadata.create_all(database)
    support = create_app([agent_for(shop, model, database) for shop in ("acme", "globex")], authenticate=signed_in)
    app = FastAPI(lifespan=support.lifespan)  # so that crashed runs are recovered before any request comes
    app.mount("/support", support)
    return app
