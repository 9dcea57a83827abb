from pydantic_ai import Agent, UsageLimits

from benchmarks.workloads import INSTRUCTIONS, TOOLS


def model(setup):
    if setup.wire == "messages":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(anthropic_client=setup.client())
        return AnthropicModel(setup.model, provider=provider, settings={"max_tokens": 8192})  # else it always streams
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if setup.wire == "chat" else OpenAIResponsesModel
    return kind(setup.model, provider=OpenAIProvider(openai_client=setup.client()))


def build(setup):
    capabilities = []
    if setup.database:
        from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

        capabilities = [StepPersistence(store=SqliteStepStore(database=setup.database))]
    agent = Agent(model(setup), name="desk", instructions=INSTRUCTIONS, tools=TOOLS, capabilities=capabilities)
    limits = UsageLimits(request_limit=setup.steps)

    async def run(prompt, conversation):
        return (await agent.run(prompt, conversation_id=conversation, usage_limits=limits)).output

    async def stream(prompt, conversation):
        async with agent.run_stream(prompt, conversation_id=conversation) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    return run, stream
