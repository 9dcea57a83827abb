"""What an eval takes, on few and many dialogues, short and long. It prints Markdown.

The agent is that of `benchmarks.replay`, whose model takes no time. The command's time includes starting Python.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from agentloop.evals import World, evaluate, make_cases
from benchmarks.replay import agent

EXCHANGE = [{"prompt": "Refund my kettle."}, {"approve": "refund"}]
REPEAT = 2


async def measure(dialogues: int, turns: int, folder: Path) -> list[float]:
    desk, seconds = agent(), []
    rows = [{"owner": f"o-{number}", "turns": EXCHANGE * turns, "contains": "Done."} for number in range(dialogues)]
    for world in (None, lambda case: World(agent=agent())):
        began = time.process_time()
        report = await evaluate(desk, make_cases(desk, rows), world=world, repeat=REPEAT)
        seconds.append(time.process_time() - began)
        assert report.summary.reliability[-1].rate == 1
    (cases := folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = [sys.executable, "-m", "agentloop.cli", "eval", "benchmarks.replay", cases, "--repeat", str(REPEAT)]
    began = sum(os.times()[2:4])
    subprocess.run([*command, "--save", folder / "report.json"], check=True, capture_output=True)
    return [*seconds, sum(os.times()[2:4]) - began]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only see that it runs")
    sizes = [(2, 2)] if parser.parse_args().tiny else [(10, 1), (500, 1), (10, 50)]
    os.environ["AGENTLOOP_STORE"] = "memory://"
    print("| dialogues | turns each | CPU s of `evaluate` | with a world | the command |")
    print("| --- " * 5 + "|")
    for dialogues, turns in sizes:
        with TemporaryDirectory() as folder:
            seconds = asyncio.run(measure(dialogues, turns, Path(folder)))
        print(f"| {dialogues:,} | {turns} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
