import json
import os
from pathlib import Path

import pytest

from agentloop.providers.schemas import SUBSETS
from agentloop.testing import FakeVendor

DESK = '''
from typing import Annotated, Literal
from pydantic import BaseModel, Field, create_model
from agentloop import Agent, tool

class Tree(BaseModel):
    children: list["Tree"]

Deep = int
for name in "dcba":
    Deep = create_model(name, **{name: (Deep, ...)})

@tool(effect="read")
def sound(code: Annotated[str, Field(max_length=8, description="As on the label.")], full: bool) -> str:
    """Find a product by the code on its label."""

@tool(effect="write")
def poor(userId: str, unit: Literal["mW", "MW"], labels: dict[str, str], deep: Deep) -> str:
    """Does it."""

@tool(effect="read")
def rare() -> str: ...

models = ["anthropic:claude-sonnet-5-6", "openai:gpt-5.4-mini"]
agent = Agent(models, tools=[sound, poor], deferred_tools=[rare], output=Tree)
many = Agent("openai:x", tools=[tool(sound.function, effect="read", name=f"t{n}") for n in range(21)])
on_chat = Agent("openai-chat:gpt-5.4-mini", deferred_tools=[rare])
far = Agent("openai:far", name="far", tools=[poor])
near = Agent("openai:near", name="near", description="Deals with whatever is close by.", transfers=[far])
team = Agent("openai:x", name="team", description="Finds the right agent for anything.", transfers=[near])
bare = Agent("openai:\\x1b[2J")
'''


@pytest.fixture
def check(shell):
    Path("desk.py").write_text(DESK)
    return lambda name="agent", *args: json.loads(shell.run("check", f"desk.py:{name}", "--json", *args).stdout)


def test_it_needs_no_key_and_leaves_nothing_behind(check):
    assert check()["models"] == {"claude-sonnet-5-6": "anthropic", "gpt-5.4-mini": "openai"}
    assert "ANTHROPIC_API_KEY" not in os.environ
    assert not Path(".agentloop").exists()


def test_with_a_key_it_still_asks_the_vendor_nothing(check, monkeypatch):
    with FakeVendor([]) as vendor:
        for variable, value in vendor.env.items():
            monkeypatch.setenv(variable, value)
        check()

    assert (len(vendor.requests), len(vendor.counts)) == (0, 0)
    assert os.environ["ANTHROPIC_API_KEY"] == vendor.env["ANTHROPIC_API_KEY"]


def test_each_vendor_says_what_is_strict_what_is_local_and_what_it_costs(check):
    found = check()
    anthropic, openai = (found["vendors"][name]["definitions"] for name in ("anthropic", "openai"))

    assert list(found["vendors"]) == list(SUBSETS)
    assert (anthropic["sound"]["strict"], anthropic["sound"]["local"]) == (True, ["code: maxLength"])
    assert "labels" in openai["poor"]["why_not"]
    assert (anthropic["(output)"]["strict"], openai["(output)"]["strict"]) == (False, True)
    assert 0 < openai["sound"]["tokens"] < openai["poor"]["tokens"] < found["vendors"]["openai"]["tokens"]
    assert list(found["deferred"]) == ["rare"]
    assert "rare" not in openai


def test_the_local_search_is_shown_only_where_the_model_has_none(check, shell):
    def local(name):
        return {vendor for vendor, facts in check(name)["vendors"].items() if "search_tools" in facts["definitions"]}

    assert local("agent") == set(SUBSETS) - {"anthropic", "openai"}
    assert local("on_chat") == set(SUBSETS) - {"anthropic"}
    assert "anthropic  its own search" in shell.run("check", "desk.py:on_chat", "--vendor", "anthropic").output


def test_advice_is_given_where_it_is_due_and_only_there(check):
    advice = {(each["subject"], each["rule"]): each["message"] for each in check()["advice"]}

    rules = ("description", "argument_description", "identity", "nesting", "enum_case")
    assert set(advice) == {*(("poor", rule) for rule in rules), ("rare", "description")}
    assert "userId, labels." in advice["poor", "argument_description"]
    assert "deep.a.b.c.d is 5 objects deep" in advice["poor", "nesting"]


def test_too_many_tools_get_advice_and_lose_strictness(check):
    found = check("many", "--vendor", "anthropic")

    assert list(found["vendors"]) == ["anthropic"]
    assert "20 strict tools" in found["vendors"]["anthropic"]["definitions"]["t20"]["why_not"]
    assert [each["rule"] for each in found["advice"]] == ["many_tools"]


def test_the_page_shows_the_same_findings_as_plain_text(check, shell):
    page = shell.run("check", "desk.py").output

    assert all(words in page for words in ("loose", "code (maxLength)", "'mW' and 'MW'", "Deferred"))
    bare = shell.run("check", "desk.py:bare").output
    assert "sends no schema" in bare
    assert "\\x1b[2J" in bare


def test_every_agent_that_a_transfer_can_reach_is_reviewed(check, shell):
    near, far = check("team", "--vendor", "openai")["transfers"]

    assert list(near["vendors"]["openai"]["definitions"]) == ["transfer_to_far", "transfer_to_team"]
    assert (near["agent"], near["advice"], list(far["models"])) == ("near", [], ["far"])
    assert {each["subject"] for each in far["advice"]} == {"poor", "(agent)"}
    assert "'mW' and 'MW'" in shell.run("check", "desk.py:team").output.partition("far · far")[2]


def test_an_example_that_does_not_fit_fails_the_check(check, shell):
    Path("bad.py").write_text(DESK.replace('effect="write"', 'effect="write", examples=[{"unit": "W"}]'))

    assert "Example 1 of tool 'poor'" in shell.run("check", "bad.py", status=1).stderr


GUARDED = """
from agentloop import Agent, Allowance, Policy, Staff, tool

@tool(effect="read", untrusted=True)
def mail() -> str: ...

@tool(effect="write")
def pay(cents: int) -> str: ...

@tool(effect="write", approval="owner")
def tip(cents: int | None = None, times: int = 1) -> str: ...

rules = {"approval_above": {"cents": 1000}, "approval": Staff(2, "finance"), "after_untrusted": "nobody"}
allowances = [Allowance("tip.cents", 500, per="owner", period="day"), Allowance("tip.times", 9)]
policy = Policy(redact=["card"], tools={"pay": rules}, allowances=allowances)
agent = Agent("openai:x", tools=[mail, pay, tip], policy=policy)
"""


def test_safeguards_are_listed_and_their_gaps_get_advice(shell, check):
    Path("desk.py").write_text(GUARDED)

    screen = shell.run("check", "desk.py").stdout
    advice = [(each["subject"], each["rule"]) for each in check()["advice"] if "description" not in each["rule"]]

    assert advice == [("(policy)", "card_in_message"), ("pay", "no_allowance"), ("tip", "optional_amount")]
    assert "It needs 2 staff with the role finance to approve if cents is above 1,000." in screen
    assert "500 tip.cents a day for each owner" in screen and "Its results are untrusted" in screen
