"""The input that agentloop and its peers would be billed for the same support dialogues, as a Markdown table."""

import argparse
import json
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from threading import Thread
from types import SimpleNamespace
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from agentloop.core.budget import cost_of
from agentloop.providers.prices import pricing
from benchmarks.environments import CACHE, CONTESTANTS, ROOT, python, variables
from benchmarks.tokens import billing
from benchmarks.tokens.desk import FORMS, dialogue
from benchmarks.wires import WIRES

TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
MODELS = {  # with the rule of each one's cache
    ("messages", "claude-sonnet-5-6"): "marked",
    ("responses", "gpt-6.1-terra"): "marked or last",
    ("responses", "gpt-5.4-mini"): "automatic",
    ("chat", "gpt-5.4-mini"): "automatic",
}
PEERS = {  # with the rules for which each has a setting
    "agno": ["marked"],
    "pydantic-ai": ["marked", "marked or last"],
    "openai-agents": [],
    "langchain": ["marked"],
}

Prompt = list[billing.Piece]


class Job(NamedTuple):
    contestant: str
    wire: str
    model: str
    form: str
    caching: bool = False


def script(wire: str, dialogues: int) -> Iterator[tuple[Counter, tuple]]:
    """For each request: how much history it must hold, and the reply."""
    for seed in range(dialogues):
        held = Counter()
        for number, turn in enumerate(dialogue(seed)):
            held["user"] += 1
            for step, call in enumerate(turn.calls):
                yield held, (WIRES[wire].call, f"{seed}-{number}-{step}", *call)
                held.update(["call", "result"])
            yield held, (WIRES[wire].answer, f"{seed}-{number}", [turn.answer])
            held["assistant"] += 1


class Vendor(BaseHTTPRequestHandler):
    """A URL starts with its job's number."""

    def do_POST(self) -> None:
        steps, prompts = self.server.jobs[int(self.path.split("/")[1])]
        content = self.rfile.read(int(self.headers["content-length"]))
        prompts.append(billing.pieces(json.loads(content)))
        held, (spell, *reply) = next(steps)
        if Counter(piece.kind for piece in prompts[-1] if piece.kind not in ("tool", "system")) != held:
            self.send_error(400, "The request does not hold the whole history.")
            return
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(spell(*reply, len(content) // 4)).encode())

    def log_request(self, *_) -> None:
        pass


def play(jobs: list[Job], dialogues: int) -> dict[Job, list[Prompt]]:
    """The prompts that each job sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as server:
        server.jobs, url = [(script(job.wire, dialogues), []) for job in jobs], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        orders = [job._asdict() | {"url": f"{url}/{n}", "dialogues": dialogues} for n, job in enumerate(jobs)]

        def run(name: str) -> None:
            own = json.dumps([order for order in orders if order["contestant"] == name])
            command = python(name), "-m", "benchmarks.tokens.players"
            subprocess.run(command, input=own, text=True, cwd=ROOT, env=variables(url), check=True)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, {job.contestant for job in jobs}))
        server.shutdown()
    return {job: prompts for job, (_, prompts) in zip(jobs, server.jobs, strict=True)}


def row(sent: dict[Job, list[Prompt]], ours: Job, cost: Callable[[list[Prompt]], float]) -> list[str]:
    """A peer's best is the cheaper of its own caching, and its usual prompts with breakpoints placed for it."""
    own, cells, bests = cost(sent[ours]), [], []
    for name in PEERS:
        usual = sent.get(ours._replace(contestant=name), [])
        cached = sent.get(ours._replace(contestant=name, caching=True), usual)
        best = min(cost(cached), cost([*map(billing.ideally_marked, usual)]))
        cells.append(f"{cost(usual):.2f} / {best:.2f}" if usual else "")
        bests += [(best, usual)] if usual else []
    best, usual = min(bests)
    tools = [piece for piece in usual[0] if piece.kind == "tool"]
    with_its_schemas = cost([tools + prompt[len(tools) :] for prompt in sent[ours]])
    return [f"{own:.2f}", *cells, f"**{own / best:.3f}**", f"{with_its_schemas / best:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tokens", description=__doc__)
    parser.add_argument("-f", "--forms", nargs="+", choices=FORMS, default=list(FORMS), help="of the tools' results")
    parser.add_argument("-d", "--dialogues", type=int, default=20)
    options = parser.parse_args()
    vocabulary = hf_hub_download(TOKENIZER, "tokenizer.json", cache_dir=CACHE.parent / "hub")
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    count = cache(lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids))

    def dollars(wire: str, model: str, prompts: list[Prompt]) -> float:
        """For a thousand dialogues, at the standard tier's list price."""
        vendor = "anthropic" if wire == "messages" else "openai"
        listed = SimpleNamespace(name=model, vendor=vendor, price=None, at_list_price=True, has_fixed_tier=True)
        return cost_of(billing.bill(prompts, MODELS[wire, model], count), pricing(listed)(0)) * 1000 / options.dialogues

    ours = [Job("agentloop", *model, form) for model, form in product(MODELS, options.forms)]
    usual = [job._replace(contestant=name) for name in PEERS for job in ours if job.wire in CONTESTANTS[name].wires]
    cached = [job._replace(caching=True) for job in usual if MODELS[job.wire, job.model] in PEERS[job.contestant]]
    sent = play(ours + usual + cached, options.dialogues)
    header = ["model", "results", "agentloop", *PEERS, "ours / the best peer's", "the same, with its schemas"]
    rows = [
        [f"{job.model}, {job.wire}", job.form, *row(sent, job, partial(dollars, job.wire, job.model))] for job in ours
    ]
    print("\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)))


if __name__ == "__main__":
    main()
