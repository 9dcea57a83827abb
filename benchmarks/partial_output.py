"""The CPU that partial values cost when a stream is so slow that every delta makes a snapshot."""

import json
import time
from collections.abc import Callable

from pydantic_core import from_json

from agentloop.observers.partials import PartialJson

DELTA = 16  # characters: 50 ms of a model that writes 80 tokens a second


def incremental(text: str) -> None:
    parser = PartialJson()
    for start in range(0, len(text), DELTA):
        parser.feed(text[start : start + DELTA])


def reparsing(text: str) -> None:
    for end in range(DELTA, len(text), DELTA):
        from_json(text[:end], allow_partial="trailing-strings")


def milliseconds(work: Callable[[str], None], text: str, runs: int) -> float:
    spent = []
    for _ in range(runs):
        start = time.process_time()
        work(text)
        spent.append(time.process_time() - start)
    return min(spent) * 1000


if __name__ == "__main__":
    for size in (16_000, 64_000, 256_000):
        rows = [{"sku": f"A-{number:05}", "name": "A thing on a shelf", "cents": 1250} for number in range(size // 65)]
        for shape, value in (("rows", rows), ("one string", "word " * (size // 5))):
            text = json.dumps({"value": value})
            ours, plain = milliseconds(incremental, text, 5), milliseconds(reparsing, text, 1)
            print(f"{len(text) / 1000:4.0f} kB, {shape:10}: {ours:6.1f} ms; parsing it all each time: {plain:7.0f} ms")
