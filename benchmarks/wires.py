"""A tool call, an answer and a streamed answer, as each vendor API spells them."""

import json

from benchmarks.workloads import MODELS


def _event(kind: str, **fields) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class Messages:
    def call(self, key, name, arguments, tokens):
        block = {"type": "tool_use", "id": f"toolu_{key}", "name": name, "input": arguments}
        return self._message(key, [block], "tool_use", tokens, 30)

    def answer(self, key, words, tokens):
        return self._message(key, [{"type": "text", "text": "".join(words)}], "end_turn", tokens, len(words))

    def stream(self, key, words, tokens):
        yield _event("message_start", message=self._message(key, [], None, tokens, 1))
        yield _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in words:
            yield _event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
        yield _event("content_block_stop", index=0)
        stop = {"stop_reason": "end_turn", "stop_sequence": None}
        yield _event("message_delta", delta=stop, usage={"output_tokens": len(words)})
        yield _event("message_stop")

    def _message(self, key, content, stop, read, written):
        return {
            "id": f"msg_{key}",
            "type": "message",
            "role": "assistant",
            "model": MODELS["messages"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": 0,
            },
        }


class Responses:
    def call(self, key, name, arguments, tokens):
        item = {"type": "function_call", "id": f"fc_{key}", "call_id": f"call_{key}", "status": "completed"}
        return self._response(key, [item | {"name": name, "arguments": json.dumps(arguments)}], tokens, 30)

    def answer(self, key, words, tokens):
        part = {"type": "output_text", "text": "".join(words), "annotations": [], "logprobs": []}
        item = {"type": "message", "id": f"msg_{key}", "role": "assistant", "status": "completed", "content": [part]}
        return self._response(key, [item], tokens, len(words))

    def stream(self, key, words, tokens):
        whole = self.answer(key, words, tokens)
        item = whole["output"][0]
        part = item["content"][0]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events = [
            ("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
            ("content_part.added", place | {"part": part | {"text": ""}}),
            *(("output_text.delta", place | {"delta": word, "logprobs": []}) for word in words),
            ("output_text.done", place | {"text": part["text"], "logprobs": []}),
            ("content_part.done", place | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": whole}),
        ]
        for number, (kind, fields) in enumerate(events):
            yield _event(f"response.{kind}", sequence_number=number, **fields)

    def _response(self, key, output, read, written):
        return {
            "id": f"resp_{key}",
            "object": "response",
            "created_at": 1_790_000_000,
            "model": MODELS["responses"],
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }


class Chat:
    def call(self, key, name, arguments, tokens):
        call = {"id": f"call_{key}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return self._completion(key, {"content": None, "tool_calls": [call]}, "tool_calls", tokens, 30)

    def answer(self, key, words, tokens):
        return self._completion(key, {"content": "".join(words)}, "stop", tokens, len(words))

    def stream(self, key, words, tokens):
        whole = self.answer(key, words, tokens)
        chunk = whole | {"object": "chat.completion.chunk", "usage": None}
        for delta in [{"role": "assistant", "content": ""}, *({"content": word} for word in words), {}]:
            choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
            yield f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n"
        yield f"data: {json.dumps(chunk | {'choices': [], 'usage': whole['usage']})}\n\n"
        yield "data: [DONE]\n\n"

    def _completion(self, key, message, stop, read, written):
        return {
            "id": f"chatcmpl-{key}",
            "object": "chat.completion",
            "created": 1_790_000_000,
            "model": MODELS["chat"],
            "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": stop}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }


WIRES = {"messages": Messages(), "responses": Responses(), "chat": Chat()}
