from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)

from benchmarks.contestants import CONNECTIONS
from benchmarks.workloads import INSTRUCTIONS


async def build(setup):
    set_tracing_disabled(True)
    kind = OpenAIChatCompletionsModel if setup.wire == "chat" else OpenAIResponsesModel
    tools = [function_tool(function) for function in setup.tools]
    agent = Agent(name="desk", model=kind(setup.model, setup.client()), instructions=INSTRUCTIONS, tools=tools)

    if setup.on_postgres:
        from agents.extensions.memory import SQLAlchemySession
        from sqlalchemy.ext.asyncio import create_async_engine

        engine = create_async_engine(setup.database.replace(":", "+asyncpg:", 1), pool_size=CONNECTIONS, max_overflow=0)
        await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()

    async def run(prompt, conversation):
        if setup.on_postgres:
            session = SQLAlchemySession(conversation, engine=engine)
        else:
            session = SQLiteSession(conversation, setup.database) if setup.database else None
        result = await Runner.run(agent, prompt, max_turns=setup.steps, session=session)
        if isinstance(session, SQLiteSession):
            session.close()
        return result.final_output

    async def stream(prompt, conversation):
        async for event in Runner.run_streamed(agent, prompt).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    return run, stream
