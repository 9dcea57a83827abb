"""Measure agentloop beside its peers, and write the results as JSON for benchmarks.report."""

import argparse
import json
import os
import platform
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks.database import Database, Tally, cpu_seconds
from benchmarks.environments import CONTESTANTS, ROOT, environment_of, python, takes_part, variables, versions
from benchmarks.workloads import MODELS, WORKLOADS, Workload


def start(interpreter: str, module: str, *arguments: str, env: dict[str, str]) -> subprocess.Popen:
    """Both kinds of child end when their input is closed."""
    command = [interpreter, "-m", f"benchmarks.{module}", *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Entrant:
    """A contestant's process for one workload and wire, so that its peak memory is that workload's alone."""

    def __init__(self, name: str, key: str, workload: Workload, wire: str, url: str, place: str | Database) -> None:
        self.name, self.workload, self.wire, self.url = name, workload, wire, url
        self.label = f"{key}-{wire}-{name}"
        self.server = place if isinstance(place, Database) else None
        self.database = self.server.fresh_url() if self.server else workload.store and f"{place}/{name}.db"
        self.result = {"workload": key, "wire": wire, "contestant": name, "rounds": []}

    def warm_up(self, options: argparse.Namespace, stack: ExitStack) -> None:
        steps, profile = self.workload.steps, options.profile and f"{options.profile.resolve()}/{self.label}.prof"
        setup = {"wire": self.wire, "steps": steps, "database": self.database, "aiohttp": options.aiohttp}
        setup |= {"writes": self.workload.writes, "logs": not options.no_logs}
        job = json.dumps({"name": self.name, "setup": setup, "workload": asdict(self.workload), "profile": profile})
        interpreter = python(environment_of(self.name, self.workload))
        self.process = stack.enter_context(start(interpreter, "worker", job, env=variables(f"{self.url}/{self.wire}")))
        self.result |= self._answer()

    def play_round(self) -> None:
        self._ask("rehearse")
        stored, served = self._stored_bytes(), self._server_seconds()
        used = self.server and cpu_seconds(self.server.process.pid)
        figures = self._ask("measure")
        if self.server:
            figures["database_ms"] = 1000 * (cpu_seconds(self.server.process.pid) - used) / self.workload.all_steps
        figures["server_ms"] = 1000 * (self._server_seconds() - served) / self.workload.all_steps
        if self.workload.store == "sqlite":
            figures["disk_kb"] = (self._stored_bytes() - stored) / self.workload.runs / 1000
        self.result["rounds"].append(figures)

    def count(self, tally: Tally) -> None:
        """In a round of its own, so that the relay slows nothing that is timed."""
        self._ask(self.database.replace(f":{self.server.port}/", f":{tally.port}/"))
        before = tally.counts.copy()
        steps = self._ask("count")["steps"]
        self.result["rounds"][0] |= {name: count / steps for name, count in (tally.counts - before).items()}

    def _ask(self, command: str) -> dict:
        print(command, file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> dict:
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.label} failed."))

    def _server_seconds(self) -> float:
        with closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("GET", "/cpu")
            return json.load(connection.getresponse())

    def _stored_bytes(self) -> int:
        """The size that the file has once its write-ahead log is folded in."""
        if self.workload.store != "sqlite":
            return 0
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]


def heat(key: str, workload: Workload, wire: str, url: str, options: argparse.Namespace) -> list[dict]:
    """The contestants take turns, one at a time, and each round starts with the next of them."""
    with ExitStack() as stack:
        place = stack.enter_context(Database() if workload.store == "postgres" else tempfile.TemporaryDirectory())
        names = [name for name in options.contestants if takes_part(name, wire, workload)]
        entrants = [Entrant(name, key, workload, wire, url, place) for name in names]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda entrant: entrant.warm_up(options, stack), entrants))
        for number in range(options.rounds):
            for turn in range(len(entrants)):
                entrants[(number + turn) % len(entrants)].play_round()
        if isinstance(place, Database):
            tally = Tally(place.port)
            for entrant in entrants:
                entrant.count(tally)
    results = [entrant.result for entrant in entrants]
    costs = [f"{each['contestant']} {median(one['cpu_ms'] for one in each['rounds']):.2f}" for each in results]
    print(f"{key:9}{wire:10}CPU ms a step: {', '.join(costs)}", file=sys.stderr)
    return results


def import_times(options: argparse.Namespace, url: str) -> dict[str, list[float]]:
    """Milliseconds in a new process, whose bytecode an untimed first import has compiled."""
    times = {name: [] for name in options.contestants}
    for _ in range(options.rounds + 1):
        for name in times:
            code = f"from time import perf_counter as now; t = now(); {CONTESTANTS[name].imports}; print(now() - t)"
            seconds = subprocess.check_output([python(name), "-c", code], cwd=ROOT, env=variables(url))
            times[name].append(1000 * float(seconds))
    return {name: each[1:] for name, each in times.items()}


def machine() -> dict:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return {"cpu": cpu, "cores": os.cpu_count(), "system": platform.system(), "python": platform.python_version()}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add, usual = parser.add_argument, [key for key, workload in WORKLOADS.items() if workload.target]
    add("-w", "--workloads", nargs="+", choices=[*WORKLOADS, "import"], default=[*usual, "import"])
    add("-c", "--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    add("--wires", nargs="+", choices=MODELS, default=list(MODELS))
    add("-r", "--rounds", type=int, default=3)
    add("-o", "--output", type=Path, default=ROOT / ".cache/bench.json")
    add("--aiohttp", action="store_true", help="give the others the SDKs' aiohttp transport, which agentloop uses")
    add("--no-logs", action="store_true", help="leave agentloop's logs off, as they are by default and in the peers")
    add("--profile", type=Path, metavar="FOLDER", help="write cProfile files of the timed rounds' main thread")
    add("--tiny", action="store_true", help="only prove that everything runs")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse()
    for folder in filter(None, [options.output.parent, options.profile]):
        folder.mkdir(parents=True, exist_ok=True)
    chosen = {key: WORKLOADS[key] for key in options.workloads if key != "import"}
    workloads = {key: workload.tiny() if options.tiny else workload for key, workload in chosen.items()}
    extra = {environment_of(name, workload) for name in options.contestants for workload in workloads.values()}
    environments = sorted({*options.contestants, *extra})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        installed = dict(zip(environments, pool.map(versions, environments), strict=True))

    began = time.monotonic()
    with start(sys.executable, "server", env={}) as server:
        url = server.stdout.readline().strip()
        heats = [heat(key, job, wire, url, options) for key, job in workloads.items() for wire in options.wires]
        imports = import_times(options, url) if "import" in options.workloads else {}
    report = {
        "date": time.strftime("%Y-%m-%d"),
        "seconds": round(time.monotonic() - began),
        "machine": machine(),
        "options": {name: getattr(options, name) for name in ["rounds", "aiohttp", "no_logs", "tiny"]},
        "workloads": {key: asdict(workload) for key, workload in workloads.items()},
        "results": [result for results in heats for result in results],
        "import_ms": imports,
        "versions": installed,
    }
    options.output.write_text(json.dumps(report, indent=1) + "\n")
    print(f"Wrote {options.output} after {report['seconds']} s", file=sys.stderr)


if __name__ == "__main__":
    main()
