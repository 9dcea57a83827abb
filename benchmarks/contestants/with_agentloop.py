from agentloop import Agent, Budget, tool
from benchmarks.contestants.logs import log_as_json
from benchmarks.workloads import INSTRUCTIONS, TOOLS

PROVIDERS = {"messages": "anthropic", "responses": "openai", "chat": "openai-chat"}


async def build(setup):
    if setup.logs:
        log_as_json()
    agent = Agent(
        f"{PROVIDERS[setup.wire]}:{setup.model}",
        instructions=INSTRUCTIONS,
        tools=[tool(function, effect="read" if function in TOOLS else "write") for function in setup.tools],
        # The whole history is billed at every step, so a hundred steps come to three million tokens.
        budget=Budget(steps=setup.steps, tokens=4_000_000) if setup.steps > 25 else Budget(),
        store=setup.database if setup.on_postgres else f"sqlite:///{setup.database}" if setup.database else "memory://",
    )

    async def run(prompt, conversation):
        as_a_service = {"owner": f"owner-{conversation}", "message_id": prompt} if setup.writes else {}
        return (await agent.run(prompt, conversation=conversation, **as_a_service)).output

    async def stream(prompt, conversation):
        async with agent.stream(prompt, conversation=conversation) as events:
            async for event in events:
                if event.type == "text_delta":
                    yield event.text

    return run, stream
