from pydantic_ai import Agent, UsageLimits

from benchmarks.contestants import CONNECTIONS
from benchmarks.workloads import INSTRUCTIONS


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


async def build(setup):
    capabilities, latest = [], {}
    if setup.on_postgres:
        import asyncpg
        from pydantic_ai_harness.step_persistence import PostgresStepStore, StepPersistence, continue_run

        store = PostgresStepStore(await asyncpg.create_pool(setup.database, min_size=CONNECTIONS, max_size=CONNECTIONS))
        capabilities = [StepPersistence(store=store)]
    elif setup.database:
        from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

        capabilities = [StepPersistence(store=SqliteStepStore(database=setup.database))]
    agent = Agent(model(setup), name="desk", instructions=INSTRUCTIONS, tools=setup.tools, capabilities=capabilities)
    limits = UsageLimits(request_limit=setup.steps)

    async def run(prompt, conversation):
        history = await continue_run(store, run_id=latest[conversation]) if conversation in latest else None
        result = await agent.run(prompt, message_history=history, conversation_id=conversation, usage_limits=limits)
        if setup.on_postgres:
            latest[conversation] = result.run_id
        return result.output

    async def stream(prompt, conversation):
        async with agent.run_stream(prompt, conversation_id=conversation) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    return run, stream
