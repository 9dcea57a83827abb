"""The loop that one writes by hand on the SDK: no validation, budget, log or store."""

import json

from benchmarks.workloads import INSTRUCTIONS, TOOLS

FUNCTIONS = {function.__name__: function for function in TOOLS}
SCHEMA = {
    "type": "object",
    "properties": {
        "key": {"type": "string", "description": "The reference to look up."},
        "limit": {"type": "integer", "description": "The most entries to give."},
    },
    "required": ["key", "limit"],
    "additionalProperties": False,
}
OFFERS = [{"name": name, "description": function.__doc__.splitlines()[0]} for name, function in FUNCTIONS.items()]


def on_messages(client, model):
    tools = [offer | {"input_schema": SCHEMA} for offer in OFFERS]
    fixed = {"model": model, "system": INSTRUCTIONS, "tools": tools, "max_tokens": 8192}

    async def run(prompt, conversation):
        history = [{"role": "user", "content": prompt}]
        while (reply := await client.messages.create(messages=history, **fixed)).stop_reason == "tool_use":
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": await FUNCTIONS[call.name](**call.input)}
                for call in reply.content
            ]
            history.append({"role": "assistant", "content": [call.to_dict() for call in reply.content]})
            history.append({"role": "user", "content": results})
        return reply.content[0].text

    async def stream(prompt, conversation):
        history = [{"role": "user", "content": prompt}]
        async for event in await client.messages.create(messages=history, stream=True, **fixed):
            if event.type == "content_block_delta":
                yield event.delta.text

    return run, stream


def on_responses(client, model):
    tools = [offer | {"type": "function", "parameters": SCHEMA} for offer in OFFERS]
    fixed = {"model": model, "instructions": INSTRUCTIONS, "tools": tools, "store": False}

    async def run(prompt, conversation):
        history = [{"role": "user", "content": prompt}]
        while (reply := await client.responses.create(input=history, **fixed)).output[0].type == "function_call":
            for call in reply.output:
                result = await FUNCTIONS[call.name](**json.loads(call.arguments))
                history += [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": result}]
        return reply.output_text

    async def stream(prompt, conversation):
        async for event in await client.responses.create(input=prompt, stream=True, **fixed):
            if event.type == "response.output_text.delta":
                yield event.delta

    return run, stream


def on_chat(client, model):
    tools = [{"type": "function", "function": offer | {"parameters": SCHEMA}} for offer in OFFERS]
    create, fixed = client.chat.completions.create, {"model": model, "tools": tools}

    def opening(prompt):
        return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]

    async def run(prompt, conversation):
        history = opening(prompt)
        while (reply := (await create(messages=history, **fixed)).choices[0].message).tool_calls:
            history.append(reply.to_dict())
            for call in reply.tool_calls:
                result = await FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return reply.content

    async def stream(prompt, conversation):
        async for chunk in await create(messages=opening(prompt), stream=True, **fixed):
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content

    return run, stream


async def build(setup):
    loop = {"messages": on_messages, "responses": on_responses, "chat": on_chat}[setup.wire]
    return loop(setup.client(), setup.model)
