"""Print the results of benchmarks.run as Markdown tables, and draw them as an SVG chart."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.environments import CONTESTANTS, ROOT

YARDSTICKS = "bare", "duties", "floor"
PEERS = [name for name in CONTESTANTS if name not in ("agentloop", *YARDSTICKS)]
MEASURES = {
    "database_ms": "PostgreSQL's CPU, ms a model step",
    "trips": "Round trips to PostgreSQL, a model step",
    "statements": "Statements, a model step",
    "collector_ms": "The garbage collector's part of the CPU, ms a model step",
    "wall_ms": "Wall time, ms a model step",
    "peak_mb": "Peak memory of the process, MB",
    "server_ms": "The server's own CPU, ms a request",
}
INK, OURS, THEIRS = "#768390", "#2f81f7", "#9aa4af"  # each can be seen on white and on black

Figures = dict[str, float]  # by contestant


def medians(report: dict, measure: str) -> dict[tuple[str, str], Figures]:
    rows = {}
    for result in report["results"]:
        if values := [each[measure] for each in result["rounds"] if measure in each]:
            middle = max(values) if measure == "peak_mb" else median(values)
            rows.setdefault((result["workload"], result["wire"]), {})[result["contestant"]] = middle
    return rows


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def cells(figures: Figures) -> list[str]:
    return [number(figures.get(name)) for name in CONTESTANTS]


def lead(figures: Figures, target: float | None) -> list[str]:
    peers = [figures[name] for name in PEERS if name in figures]
    if not peers or "agentloop" not in figures:
        return ["", ""]
    ratio = min(peers) / figures["agentloop"]
    return [f"**{ratio:.2f}x**", f"{target:g}x, {'met' if ratio >= target else 'missed'}" if target else ""]


def table(title: str, head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows]]
    return f"### {title}\n\n{''.join(lines)}\n" if rows else ""


def growth(report: dict) -> Iterator[list[str]]:
    """A step's cost runs from one tool call to the next. A single step is noisy, so each end is a median of five."""
    for result in report["results"]:
        if result["workload"] == "long":
            curves = [each["each_step_ms"] for each in result["rounds"]]
            first = median(cost for curve in curves for cost in curve[:5])
            last = median(cost for curve in curves for cost in curve[-5:])
            target = f"1.5x, {'met' if last <= 1.5 * first else 'missed'}" * (result["contestant"] == "agentloop")
            yield [result["contestant"], result["wire"], number(first), number(last), f"{last / first:.2f}x", target]


def start_up(report: dict) -> Iterator[list[str]]:
    if imports := {name: median(times) for name, times in report["import_ms"].items()}:
        yield ["import, wall time", *cells(imports), *lead(imports, 3)]
    # An import can put work off, as agentloop's does with the SDK, so this counts it all.
    short = [result for result in report["results"] if result["workload"] == "short"]
    for wire in dict.fromkeys(result["wire"] for result in short):
        figures = {result["contestant"]: result["first_answer_cpu_ms"] for result in short if result["wire"] == wire}
        yield [f"CPU up to the first answer, {wire}", *cells(figures), *lead(figures, None)]


def conditions(report: dict) -> str:
    machine, options = report["machine"], report["options"]
    packages = {"pydantic-ai": ["pydantic-ai-slim"], "bare": ["anthropic", "openai"]}
    packages |= {"duties": ["structlog"], "floor": ["aiohttp"]}
    versions = [
        f"{package} {installed[package]}"
        for name, installed in report["versions"].items()
        for package in packages.get(name, [name])
    ]
    return (
        f"Measured on {report['date']}: {machine['cpu']}, {machine['cores']} cores, {machine['system']}, "
        f"Python {machine['python']}. Medians of {options['rounds']} interleaved rounds, with the others on "
        f"{'aiohttp' if options['aiohttp'] else 'their default transport'}. Versions: {', '.join(versions)}.\n\n"
    )


def markdown(report: dict) -> Iterator[str]:
    workloads, head, verdict = (
        report["workloads"],
        ["workload", "wire", *CONTESTANTS],
        ["fastest peer / ours", "target"],
    )
    yield conditions(report)
    rows = [
        [workloads[key]["title"], wire, *cells(figures), *lead(figures, workloads[key]["target"])]
        for (key, wire), figures in medians(report, "cpu_ms").items()
    ]
    yield table("Client CPU, ms a model step", head + verdict, rows)
    ends = ["contestant", "wire", "first steps", "last steps", "last / first", "target"]
    yield table("Client CPU at the ends of a long run, ms a step", ends, sorted(growth(report)))
    yield table("Start-up, ms", ["", *CONTESTANTS, *verdict], list(start_up(report)))
    disk = [[wire, *cells(figures), *lead(figures, 1)] for (_, wire), figures in medians(report, "disk_kb").items()]
    yield table("SQLite on disk, kB a run", ["wire", *CONTESTANTS, "smallest peer / ours", "target"], disk)
    for measure, title in MEASURES.items():
        found = medians(report, measure).items()
        yield table(title, head, [[workloads[key]["title"], wire, *cells(figures)] for (key, wire), figures in found])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def chart(report: dict) -> Iterator[str]:
    """A row of panels for each workload, on one linear scale from zero, and a column for each wire."""
    rows = medians(report, "cpu_ms")
    wires = list(dict.fromkeys(wire for _, wire in rows))
    width, height = max(110 + 240 * len(wires), 420), 56 + 166 * len(report["workloads"])
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
    yield f' font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    title = "Client CPU in ms a model step; shorter is better"
    yield f"<title>{title}</title>" + text(0, 16, title, 'font-size="15" font-weight="600"')
    yield from (text(110 + 240 * column, 42, wire.title(), 'font-weight="600"') for column, wire in enumerate(wires))
    for index, (key, workload) in enumerate(report["workloads"].items()):
        top, panels = 68 + 166 * index, [rows.get((key, wire), {}) for wire in wires]
        longest = max((value for panel in panels for value in panel.values()), default=1)
        yield text(0, top, workload["title"], 'font-weight="600"')
        for place, name in enumerate(name for name in CONTESTANTS if any(name in panel for panel in panels)):
            y, ours = top + 20 + 17 * place, name == "agentloop"
            style = f'fill="{OURS}" font-weight="600"' if ours else ""
            yield text(102, y, name, f'text-anchor="end" {style}')
            for column, panel in enumerate(panels):
                x, length = 110 + 240 * column, 190 * panel.get(name, 0) / longest
                yield f'<rect x="{x}" y="{y - 11}" width="{length:.1f}" height="13" fill="{OURS if ours else THEIRS}"/>'
                yield text(x + length + 5, y, number(panel.get(name)) or "n/a", style)
    yield "</svg>\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=ROOT / ".cache/bench.json")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    report = json.loads(options.results.read_text())
    print("".join(markdown(report)).rstrip())
    if options.chart:
        options.chart.write_text("\n".join(chart(report)))


if __name__ == "__main__":
    main()
