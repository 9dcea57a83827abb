"""Anthropic's prompt cache: a prefix is written only at a breakpoint, and found only by looking back from one."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from agentloop.testing.wires.anthropic_history import uncached
from agentloop.testing.wires.anthropic_rules import Claude
from agentloop.testing.wires.base import Json, digest

LOOKBACK = 20  # positions
LIVES = {"5m": 300, "1h": 3600}


class Piece(NamedTuple):
    """A tool, a system block or a message's block, in the order in which they make up the prompt."""

    part: str  # "tools", "system", or the message's role
    block: Json
    tokens: int  # of the prompt up to its end


class Position(NamedTuple):
    key: str
    tokens: int
    mark: Json | None


def use_cache(body: Json, pieces: list[Piece], expiries: dict[str, float]) -> tuple[int, int]:
    """The tokens that this request reads from the cache, and those that it writes."""
    positions, now = _positions(body, pieces), time.monotonic()
    least = Claude.named(body["model"]).least_cached
    read = end = 0
    written = {}
    for index, position in enumerate(positions):
        if position.mark and position.tokens >= least:
            near = positions[max(index + 1 - LOOKBACK, 0) : index + 1]
            read = max([read, *(each.tokens for each in near if expiries.get(each.key, 0) > now)])
            end, written[position.key] = position.tokens, now + LIVES[position.mark.get("ttl", "5m")]
    expiries.update(written)
    return read, end - read


def _positions(body: Json, pieces: list[Piece]) -> list[Position]:
    config = body.get("output_config", {})
    # What is no block, and yet spoils the cache from that part on.
    of_system = digest(body.get("speed"), config.get("format"))
    of_messages = digest(
        of_system, body.get("tool_choice"), body.get("thinking"), config.get("effort"), _has_image(pieces)
    )
    positions: list[Position] = []
    key, previous = body["model"], None
    for part, block, tokens in pieces:
        key = digest(key, part, {"tools": "", "system": of_system}.get(part, of_messages), uncached(block))
        kind = block.get("type")
        if kind == previous and kind in ("tool_use", "tool_result") and not positions[-1].mark:
            positions.pop()  # a run of calls, or of results, is one position
        positions.append(Position(key, tokens, block.get("cache_control")))
        previous = kind
    positions[-1] = positions[-1]._replace(mark=positions[-1].mark or body.get("cache_control"))
    return positions


def _has_image(pieces: Iterable[Piece]) -> bool:
    blocks = [piece.block for piece in pieces]
    inner = [part for block in blocks if isinstance(block.get("content"), list) for part in block["content"]]
    return any(block.get("type") == "image" for block in blocks + inner)
