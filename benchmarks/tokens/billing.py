"""What a vendor would bill for a series of requests: a model of its prompt cache, by its documented rules."""

import json
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from agentloop.core.turns import Tokens

FRAME = 4  # tokens around a message, a call, a result or a tool
LEAST = 1024  # tokens; a shorter prefix is not cached
# The automatic cache matches in blocks of 128 tokens. Each hit loses the mean, so that no length is lucky.
UNMATCHED = 64


class Piece(NamedTuple):
    kind: str  # "tool", "system", "user", "assistant", "call" or "result"
    text: str
    is_marked: bool = False


def pieces(body: dict) -> list[Piece]:
    """The prompt, in order. Vendors parse schemas and arguments, so spacing and the order of keys cost nothing."""
    found = []
    for tool in body["tools"]:
        about = tool.get("function", tool)
        schema = about.get("parameters") or about["input_schema"]
        found.append(Piece("tool", f"{about['name']} {about['description']} {_json(schema)}", _is_marked(tool)))
    found += _parts("system", body.get("system") or body.get("instructions"))
    for item in body.get("messages") or body["input"]:
        role = {"developer": "system", "tool": "result"}.get(item.get("role"), item.get("role", "result"))
        found += _parts(role, item.get("content") or item.get("output"))
        for call in [item] if "arguments" in item else [each["function"] for each in item.get("tool_calls") or ()]:
            found.append(Piece("call", f"{call['name']} {_json(json.loads(call['arguments']))}"))
    return [*found[:-1], found[-1]._replace(is_marked=found[-1].is_marked or _is_marked(body))]


def ideally_marked(prompt: list[Piece]) -> list[Piece]:
    """With one breakpoint after what all conversations share, and one at the end."""
    shared = sum(piece.kind in ("tool", "system") for piece in prompt)
    return [piece._replace(is_marked=number in (shared, len(prompt))) for number, piece in enumerate(prompt, 1)]


def bill(prompts: list[list[Piece]], rule: str, count: Callable[[str], int]) -> Tokens:
    """Under the rule "marked", a prefix is cached only up to a breakpoint. "marked or last" adds one at the end.

    Under "automatic", every prefix is cached at no charge. Nothing expires, and every request meets the same cache.
    """
    cached, tokens, read, written = set(), 0, 0, 0
    for prompt in prompts:
        sizes = [*accumulate(FRAME + count(piece.text) for piece in prompt)]
        keys = [*accumulate(prompt, lambda key, piece: hash((key, *piece[:2])), initial=0)][1:]
        ends = [n for n, piece in enumerate(prompt) if piece.is_marked or rule == "automatic"]
        ends = [n for n in ends + [len(prompt) - 1] * (rule == "marked or last") if sizes[n] >= LEAST]
        hit = max((sizes[n] for n in range(max(ends, default=-1) + 1) if keys[n] in cached), default=0)
        cached.update(keys[n] for n in ends)
        tokens += sizes[-1]
        read += max(hit - UNMATCHED, 0) if rule == "automatic" else hit
        written += sizes[max(ends)] - hit if ends and rule != "automatic" else 0
    return Tokens(tokens, 0, read, written)


def _parts(kind: str, content: str | list | None) -> Iterator[Piece]:
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        if part.get("type") == "tool_use":
            yield Piece("call", f"{part['name']} {_json(part['input'])}", _is_marked(part))
        elif part.get("type") == "tool_result":
            yield Piece("result", "".join(each.text for each in _parts("", part["content"])), _is_marked(part))
        elif part["text"]:
            yield Piece(kind, part["text"], _is_marked(part))


def _is_marked(block: dict) -> bool:
    return bool(block.get("cache_control") or block.get("prompt_cache_breakpoint"))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
