from langchain.agents import create_agent
from langchain.tools import tool

from benchmarks.contestants import CONNECTIONS
from benchmarks.workloads import INSTRUCTIONS


def model(setup):
    if setup.wire == "messages":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=setup.model, max_tokens=8192, http_async_client=setup.http_client())
    from langchain_openai import ChatOpenAI

    responses = setup.wire == "responses"
    return ChatOpenAI(model=setup.model, use_responses_api=responses, http_async_client=setup.http_client())


async def build(setup):
    saver = None
    if setup.on_postgres:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg_pool import AsyncConnectionPool

        options = {"autocommit": True, "prepare_threshold": 0}  # as its own `from_conn_string` has them
        pool = AsyncConnectionPool(setup.database, min_size=CONNECTIONS, kwargs=options, open=False)
        await pool.open(wait=True)
        await (saver := AsyncPostgresSaver(pool)).setup()
    elif setup.database:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        saver = AsyncSqliteSaver(aiosqlite.connect(setup.database))
    tools = [tool(function, parse_docstring=True) for function in setup.tools]
    agent = create_agent(model(setup), tools, system_prompt=INSTRUCTIONS, checkpointer=saver)

    def arguments(prompt, conversation):
        return {"messages": [{"role": "user", "content": prompt}]}, {"configurable": {"thread_id": conversation}}

    async def run(prompt, conversation):
        return (await agent.ainvoke(*arguments(prompt, conversation)))["messages"][-1].text

    async def stream(prompt, conversation):
        async for chunk, _ in agent.astream(*arguments(prompt, conversation), stream_mode="messages"):
            yield chunk.text

    return run, stream
