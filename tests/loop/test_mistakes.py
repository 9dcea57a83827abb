"""Bad input gets an error that names the fix, and changes nothing."""

import pytest

from agentloop import Agent, Budget, ConfigError, Hook, InvalidInput, WrongState, tool
from agentloop.testing import ScriptedModel
from tests.loop.kit import look, scripted


def plain(item: str) -> str:
    return item


class Misspelt(Hook):
    def on_calls(self, ctx, call): ...


class Shop:
    @tool(effect="read")
    def count(self, item: str) -> int: ...


def agent_with(**options):
    return Agent(options.pop("model", ScriptedModel()), **{"store": "memory://", **options})


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: agent_with(model="anthropic:claude-sonnet-5-6"), "ANTHROPIC_API_KEY"),
        (lambda: agent_with(model="antropic:claude"), "Did you mean 'anthropic'"),
        (lambda: agent_with(model="claude"), "PROVIDER:NAME"),
        (lambda: tool(plain), 'effect="read"'),
        (lambda: tool(effect="reed"), 'effect="read"'),
        (lambda: tool(lambda item: item, effect="read", name="t"), "no annotation for 'item'"),
        (lambda: tool(lambda: 1, effect="read"), "Pass name="),
        (lambda: tool(plain, effect="read", approval=True), 'effect="write"'),
        (lambda: tool(plain, effect="write", aproval=True), "Did you mean 'approval'"),
        (lambda: tool(plain, effect="write", approval="user"), '"owner"'),
        (lambda: tool(plain, effect="read", timeout=0), "above zero"),
        (lambda: agent_with(tools=[tool(plain, effect="read", check=lambda itme: 1)]), "Did you mean 'item'"),
        (lambda: agent_with(tools=[tool(plain, effect="read", examples=[{"item": 1}])]), "Example 1"),
        (lambda: agent_with(tools=[plain]), "Decorate it"),
        (lambda: agent_with(tools=[look, look]), "Two tools are named 'look'"),
        (lambda: agent_with(tools=[Shop.count]), "from an instance"),
        (lambda: agent_with(tools=[look], tool_choice="lok"), "Did you mean 'look'"),
        (lambda: agent_with(tool_choice="required"), "needs tools"),
        (lambda: agent_with(hooks=[Misspelt()]), "Did you mean 'on_call'"),
        (lambda: agent_with(context="today"), "takes a function"),
        (lambda: agent_with(hooks=Hook()), "takes a list"),
        (lambda: agent_with(policy="policy.toml"), "Policy.load"),
        (lambda: agent_with(budget={"steps": 1}), "agentloop.Budget"),
        (lambda: agent_with(store="runs.db"), "sqlite:///"),
        (lambda: Budget(steps=0), "above zero"),
        (lambda: Budget(seconds=-1), "above zero"),
        (lambda: Budget(tokens=float("nan")), "above zero"),
        (lambda: Budget(steps=2.5), "whole number"),
    ],
)
def test_a_mistake_in_setting_up_names_its_fix(mistake, fix, monkeypatch):
    for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ConfigError) as refused:
        mistake()

    assert fix in str(refused.value)


@pytest.mark.parametrize(
    ("prompt", "options", "fix"),
    [
        (" \n", {}, "blank"),
        (None, {}, "must be a string"),
        pytest.param("x" * 1_000_001, {}, "limit is 1,000,000", id="too long"),
        ("Hi", {"owner": 7}, "owner must be a string"),
        ("Hi", {"message_id": "a\0"}, "without NULs"),
        ("Hi", {"roles": "admin"}, "takes a list"),
        ("Hi", {"history": [{"role": "system", "content": "x"}]}, r"history\[0\]"),
        ("Hi", {"history": [{"role": "user", "content": "x"}]}, "has begun"),
    ],
)
async def test_a_bad_message_changes_nothing(prompt, options, fix):
    with scripted("Hello.") as (agent, _):
        await agent.run("Hello", conversation="c")
        before = await agent.history("c")
        with pytest.raises(InvalidInput, match=fix):
            await agent.run(prompt, conversation="c", **options)

    assert await agent.history("c") == before


@pytest.mark.parametrize("verb", ["run", "stream"])
async def test_a_sync_verb_inside_an_event_loop_points_to_its_twin(verb):
    with pytest.raises(WrongState, match=f"Use the async `{verb}`"):
        getattr(agent_with(), f"{verb}_sync")("Hi")
