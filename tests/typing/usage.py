"""User code, for type checkers only. Each `type: ignore` marks a mistake: an ignore that is not needed is an error."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from dataclasses import dataclass
from typing import Any, assert_type

from pydantic import BaseModel

from agentloop import Agent, Approval, Context, Done, HandedOff, NeedsApproval, tool


@dataclass
class Customer:
    name: str


class Refund(BaseModel):
    cents: int


def load(owner: str) -> Customer:
    return Customer(owner)


async def fetch(owner: str) -> Customer:
    return Customer(owner)


def is_text(ctx: Context[Customer], answer: str) -> bool:
    return bool(answer)


@tool(effect="read")
def greet(ctx: Context[Customer], times: int) -> str:
    return assert_type(ctx.deps, Customer).name * times


class Desk:
    @tool(effect="write")
    async def refund(self, cents: int) -> Refund:
        return Refund(cents=cents)


agent = Agent("anthropic:any", tools=[greet, Desk().refund], load_deps=load, output=Refund)


def the_settings_give_the_types() -> None:
    assert_type(agent, Agent[Customer, Refund])
    assert_type(Agent("anthropic:any"), Agent[Any, str])
    assert_type(Agent("anthropic:any", output=list[int]), Agent[Any, list[int]])
    assert_type(Agent("anthropic:any", output=Refund | None), Agent[Any, Refund | None])
    assert_type(Agent[Customer]("anthropic:any", load_deps=fetch), Agent[Customer, str])

    Agent[Refund]("anthropic:any", load_deps=fetch)  # type: ignore
    Agent[Customer, str]("anthropic:any", output=Refund)  # type: ignore
    Agent("anthropic:any", output=Refund, check_output=is_text)  # type: ignore
    Agent("anthropic:any", tools=[load])  # type: ignore


async def the_verbs_keep_them() -> None:
    match await agent.run("Hi", deps=Customer("Ada")):
        case Done(output=output):
            assert_type(output, Refund)
        case NeedsApproval(approvals=[first, *_]):
            assert_type(first, Approval)
            assert_type((await agent.approve("c", first.id, by="sam")).output, Refund)
        case HandedOff():
            await agent.resolve("c", output="text", by="sam")  # type: ignore
        case _:
            await agent.run("Hi", deps="Ada")  # type: ignore

    async with agent.stream("Hi") as events:
        async for event in events:
            if event.type == "text_delta":
                assert_type(event.text, str)
            elif event.type == "outcome":
                assert_type(event.outcome.output, Refund)


def so_do_the_sync_twins() -> None:
    assert_type(agent.run_sync("Hi").output, Refund)
    for event in agent.stream_sync("Hi"):
        if event.type == "outcome":
            assert_type(event.outcome.output, Refund)

    agent.run_sync("Hi", deps="Ada")  # type: ignore
    agent.run_sync("Hi", onwer="ada")  # type: ignore


async def a_tool_keeps_its_signature() -> None:
    assert_type(greet(Context(Customer("Ada")), times=2), str)
    assert_type(await Desk().refund(cents=5), Refund)

    greet(Context("Ada"), times=2)  # type: ignore
    await Desk().refund("five")  # type: ignore
    tool(load, effect="reed")  # type: ignore
