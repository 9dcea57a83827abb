from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)

from benchmarks.workloads import INSTRUCTIONS, TOOLS


def build(setup):
    set_tracing_disabled(True)
    kind = OpenAIChatCompletionsModel if setup.wire == "chat" else OpenAIResponsesModel
    tools = [function_tool(function) for function in TOOLS]
    agent = Agent(name="desk", model=kind(setup.model, setup.client()), instructions=INSTRUCTIONS, tools=tools)

    async def run(prompt, conversation):
        session = SQLiteSession(conversation, setup.database) if setup.database else None
        result = await Runner.run(agent, prompt, max_turns=setup.steps, session=session)
        if session is not None:
            session.close()
        return result.final_output

    async def stream(prompt, conversation):
        async for event in Runner.run_streamed(agent, prompt).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    return run, stream
