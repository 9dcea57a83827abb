"""Plays the dialogues with one contestant, in its own environment. Each keeps the whole history in its usual way.

Each is a function of (wire, model, URL, whether to turn its caching on) that gives `say(message, conversation)`.
"""

import asyncio
import json
import sys
from collections import defaultdict

from benchmarks.tokens import desk
from benchmarks.tokens.desk import INSTRUCTIONS, TOOLS, WRITES

MARK = {"type": "ephemeral"}


def client(wire, url):
    if wire == "messages":
        return __import__("anthropic").AsyncAnthropic(base_url=url)
    return __import__("openai").AsyncOpenAI(base_url=url)


def agentloop(wire, name, url, caching):
    from agentloop import Agent, AnthropicModel, OpenAIChatModel, OpenAIModel, tool
    from agentloop.providers.catalog import quirks_of

    kind = {"messages": AnthropicModel, "responses": OpenAIModel, "chat": OpenAIChatModel}[wire]
    usual = quirks_of(kind.sdk.default_url.split("/")[2], name, kind.wire_quirks)  # at the vendor's own address
    model = kind(name, base_url=url, cache_control=usual["cache_control"], cache_key=usual["cache_key"])
    tools = [tool(each, effect="write" if each.__name__ in WRITES else "read") for each in TOOLS]
    agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, store="memory://")

    async def say(message, conversation):
        return (await agent.run(message, conversation=conversation)).output

    return say


def agno(wire, name, url, caching):
    from agno.agent import Agent
    from agno.db.in_memory import InMemoryDb
    from agno.models.openai import OpenAIChat, OpenAIResponses

    if wire == "messages":
        from agno.models.anthropic import Claude

        marks = {"cache_system_prompt": True, "request_params": {"cache_control": MARK}} if caching else {}
        model = Claude(id=name, async_client=client(wire, url), **marks)
    elif wire == "chat":
        model = OpenAIChat(id=name, async_client=client(wire, url))
    else:
        model = OpenAIResponses(id=name, async_client=client(wire, url), store=False)
    history = {"db": InMemoryDb(), "add_history_to_context": True, "num_history_runs": 100}
    agent = Agent(model=model, instructions=INSTRUCTIONS, tools=TOOLS, telemetry=False, **history)

    async def say(message, conversation):
        return (await agent.arun(message, session_id=conversation)).content

    return say


def pydantic_ai(wire, name, url, caching):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if wire == "messages":
        model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client(wire, url)))
    else:
        kind = OpenAIChatModel if wire == "chat" else OpenAIResponsesModel
        model = kind(name, provider=OpenAIProvider(openai_client=client(wire, url)))
    settings = {"max_tokens": 8192} | ({"cache": True} if caching else {})
    agent, histories = Agent(model, instructions=INSTRUCTIONS, tools=TOOLS, model_settings=settings), {}

    async def say(message, conversation):
        result = await agent.run(message, message_history=histories.get(conversation))
        histories[conversation] = result.all_messages()
        return result.output

    return say


def openai_agents(wire, name, url, caching):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool

    model = (OpenAIChatCompletionsModel if wire == "chat" else OpenAIResponsesModel)(name, client(wire, url))
    agent = Agent(name="desk", model=model, instructions=INSTRUCTIONS, tools=[*map(function_tool, TOOLS)])
    histories = defaultdict(list)

    async def say(message, conversation):
        result = await Runner.run(agent, [*histories[conversation], {"role": "user", "content": message}])
        histories[conversation] = result.to_input_list()
        return result.final_output

    return say


def langchain(wire, name, url, caching):
    from langchain.agents import create_agent
    from langchain.tools import tool
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_openai import ChatOpenAI

    if wire == "messages":
        model = ChatAnthropic(model=name, base_url=url, max_tokens=8192)
    else:
        model = ChatOpenAI(model=name, base_url=url, use_responses_api=wire == "responses")
    middleware = [AnthropicPromptCachingMiddleware()] if caching and wire == "messages" else []
    tools = [tool(each, parse_docstring=True) for each in TOOLS]
    agent, histories = create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=middleware), defaultdict(list)

    async def say(message, conversation):
        state = await agent.ainvoke({"messages": [*histories[conversation], {"role": "user", "content": message}]})
        histories[conversation] = state["messages"]
        return state["messages"][-1].text

    return say


async def main(contestant: str, wire: str, model: str, url: str, caching: bool, form: str, dialogues: int) -> None:
    desk.form = form
    say = globals()[contestant.replace("-", "_")](wire, model, url, caching)
    for seed in range(dialogues):
        for turn in desk.dialogue(seed):
            if (answer := await say(turn.message, f"c{seed}")) != turn.answer:
                sys.exit(f"{contestant} gave a wrong answer: {answer!r:.300}")


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        for job in json.load(sys.stdin):
            runner.run(main(**job))
