"""Time each feature at a usual size and at ten times that, try the limits of one process, and print Markdown."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.environments import ROOT, variables
from benchmarks.run import start
from benchmarks.wide import features, limits

FEATURES = "| feature: what grows | sizes | CPU, ms | growth | wall, ms | longest stall, ms |\n" + "| --- " * 6 + "|"
LIMITS = "\n| limit | found |\n| --- | --- |"
STARTS = {
    "Python alone": ["-c", "pass"],
    "`from agentloop import Agent, tool`": ["-c", "from agentloop import Agent, tool"],
    "That, and an `Agent` with three tools": ["-c", "from benchmarks.wide.kit import agent_with; agent_with()"],
    "`agentloop --help`": ["-m", "agentloop.cli", "--help"],
}


def start_up(arguments: list[str], env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=env, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    every = [*features.CASES, *limits.CASES, "start"]
    parser.add_argument(
        "-c", "--cases", nargs="+", choices=every, default=[name for name in every if name != "calm_crowd"]
    )
    parser.add_argument("--tiny", action="store_true", help="only prove that everything runs")
    options = parser.parse_args()
    # Each waiting run has a socket at both ends.
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with start(sys.executable, "wide.model", env={}) as server, tempfile.TemporaryDirectory() as folder:
        url = server.stdout.readline().strip()
        env = variables(f"{url}/messages") | {"GEMINI_URL": f"{url}/gemini"}
        env |= {"PYTHONPATH": str(ROOT), "PATH": os.environ["PATH"]}
        worker = [sys.executable, "-m", "benchmarks.wide.worker", "0.004" if options.tiny else "1"]
        for head, cases in ((FEATURES, features.CASES), (LIMITS, limits.CASES)):
            print(head, flush=True)
            names = [name for name in cases if name in options.cases]
            for group in [names] if options.tiny else [[name] for name in names]:
                subprocess.run([*worker, *group], env=env, cwd=folder, check=True)
        for title, arguments in STARTS.items() if "start" in options.cases else ():
            times = [start_up(arguments, env) for _ in range(1 if options.tiny else 7)]
            print(f"| A whole process: {title} | {median(times):.0f} ms |")


if __name__ == "__main__":
    main()
