from agno.agent import Agent
from agno.run.agent import RunContentEvent

from benchmarks.contestants import CONNECTIONS
from benchmarks.workloads import INSTRUCTIONS


def model(setup):
    if setup.wire == "messages":
        from agno.models.anthropic import Claude

        return Claude(id=setup.model, async_client=setup.client())
    from agno.models.openai import OpenAIChat, OpenAIResponses

    if setup.wire == "chat":
        return OpenAIChat(id=setup.model, async_client=setup.client())
    return OpenAIResponses(id=setup.model, async_client=setup.client(), store=False)  # else it sends no history


async def build(setup):
    storage = {}
    if setup.on_postgres:
        from agno.db.postgres import PostgresDb  # it blocks the loop, but takes less CPU than AsyncPostgresDb
        from sqlalchemy import create_engine

        engine = create_engine(setup.database.replace(":", "+psycopg:", 1), pool_size=CONNECTIONS, max_overflow=0)
        history = {"add_history_to_context": True, "num_history_runs": 100}
        storage = {"db": PostgresDb(db_engine=engine), "checkpoint": "tool-batch", **history}
    elif setup.database:
        from agno.db.sqlite import SqliteDb  # it blocks the loop, but takes less CPU than AsyncSqliteDb

        storage = {"db": SqliteDb(db_file=setup.database), "checkpoint": "tool-batch"}
    agent = Agent(model=model(setup), instructions=INSTRUCTIONS, tools=setup.tools, telemetry=False, **storage)

    async def run(prompt, conversation):
        return (await agent.arun(prompt, session_id=conversation)).content

    async def stream(prompt, conversation):
        async for event in agent.arun(prompt, session_id=conversation, stream=True):
            if isinstance(event, RunContentEvent) and event.content:
                yield event.content

    return run, stream
