"""How often a small local model's first answer is valid, with and without constrained decoding.

Start `.ci/llama-server`, then: python benchmarks/valid_output.py http://127.0.0.1:8089
"""

import argparse
import asyncio
from datetime import date
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel

from agentloop import Agent, Budget, Done
from agentloop.providers import OpenAIChatModel

NAMES = ["Ada Moss", "Ben Okafor", "Chen Wei", "Dana Ruiz", "Eli Novak"]
PRODUCTS = ["kettle", "lamp", "toaster", "fan"]
WISHES = {"refund": "I want my money back.", "repair": "Please fix it.", "exchange": "Please swap it for a new one."}


class Claim(BaseModel):
    customer: str
    product: str
    price: Decimal
    bought: date
    wants: Literal["refund", "repair", "exchange"]


def case(number: int) -> tuple[str, Claim]:
    wish = list(WISHES)[number % 3]
    claim = Claim.model_validate(
        {
            "customer": NAMES[number % 5],
            "product": PRODUCTS[number % 4],
            "price": f"{19 + 3 * number}.50",
            "bought": date(2026, number % 12 + 1, number % 28 + 1),
            "wants": wish,
        }
    )
    bought = f"{claim.bought.day} {claim.bought:%B %Y}"
    return f"I am {claim.customer}. I bought a {claim.product} for ${claim.price} on {bought}. {WISHES[wish]}", claim


async def measure(url: str, mode: Any, prompts: int) -> str:
    model = OpenAIChatModel("local", base_url=f"{url}/v1", api_key="none", max_tokens=200, output_mode=mode)
    instructions = "Extract the claim from the message."
    agent = Agent(model, instructions=instructions, output=Claim, budget=Budget(steps=1), store="memory://")
    valid = right = 0
    for prompt, expected in map(case, range(prompts)):
        outcome = await agent.run(prompt)
        if isinstance(outcome, Done):
            valid += 1
            right += sum(value == getattr(expected, field) for field, value in outcome.output)
    await agent.aclose()
    return f"{mode}: {valid} of {prompts} valid, {right} of {prompts * len(Claim.model_fields)} fields right"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the server's address, without /v1")
    parser.add_argument("--prompts", type=int, default=20)
    arguments = parser.parse_args()
    for mode in ("schema", "prompt"):
        print(asyncio.run(measure(arguments.url, mode, arguments.prompts)), flush=True)
