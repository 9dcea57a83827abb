import asyncio
import contextlib

from agentloop import ConversationNotFound
from agentloop.temporal import work


@contextlib.asynccontextmanager
async def working(agent):
    stop = asyncio.Event()
    task = asyncio.create_task(work(agent, stop))
    try:
        yield
    finally:
        stop.set()
        await task


async def workflows(agent):
    client = await agent.setup.workers.client()
    return client.get_workflow_handle(f"{len(agent.name)}:{agent.name}:c")


async def exists(agent):
    with contextlib.suppress(ConversationNotFound):
        return await agent.status("c")
