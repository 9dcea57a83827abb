"""How `agentloop eval` looks. The misses come first, so that the figures and the verdict stay on the screen."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unicodedata import normalize

from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from agentloop.cli.pages import figures, section
from agentloop.cli.views import BAR, line, marked, rows
from agentloop.evals import reports
from agentloop.evals.reports import Comparison, Mark, Report, Result, Share, Summary

MISSES_SHOWN, MARKS_SHOWN, LONGEST = 20, 8, 300
GROUPS: dict[reports.Group, str] = {
    "outcome": "outcome",
    "agent": "agent",
    "tools": "tool choice",
    "arguments": "arguments",
    "output": "output fields",
}


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on standard error, if that is a terminal."""
    console = Console(stderr=True, markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", "red")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, missed = bar.add_task("", total=total), 0

        def advance(result: Result) -> None:
            nonlocal missed
            missed += not result.passed
            bar.update(task, advance=1, description=f"{missed} missed" if missed else "")

        yield advance


def report_page(report: Report, earlier: Report | None, threshold: float) -> Group:
    summary, writes = report.summary, "writes were run" if report.ran_writes else "no write was run"
    about = f" · {_models(report)} · {writes}"
    parts: list[RenderableType] = [Text.assemble(line(report.agent, "bold"), line(about, "dim"))]
    if misses := [result for result in report.results if not result.passed]:
        parts.append(section("Misses", *map(_miss, misses[:MISSES_SHOWN]), *_more(len(misses) - MISSES_SHOWN)))
    parts += [section("Accuracy", _accuracy(summary)), section("Runs", rows(_runs(summary).items(), gap=2))]
    if earlier:
        title = line(f"Since {earlier.began.astimezone():%Y-%m-%d %H:%M} ({_models(earlier)})")
        parts.append(section(title, *_changes(Comparison.of(earlier, report), len(report.results))))
    passed = summary.passed
    mark, colour, side = ("✗", "red", "below") if passed.rate < threshold else ("✓", "green", "which meets")
    verdict = (
        f"{passed.count} of {passed.of} passed ({_percent(passed)}), {side} the threshold of {threshold * 100:g}%."
    )
    return Group(*parts, "", marked(mark, colour, Text(verdict, f"bold {colour}")))


def _models(report: Report) -> str:
    others = (f"{agent}: {', then '.join(models)}" for agent, models in report.transfers.items())
    return " · ".join([", then ".join(report.models), *others])


def _miss(result: Result) -> Table:
    wrong = [mark for mark in result.marks if not mark.right]
    why = []
    if wrong[0].group == "outcome":  # what is missing then needs no line of its own
        wrong = [mark for mark in wrong if mark.got not in ("nothing", "no call")]
        why = [line(result.detail, "dim", longest=LONGEST)] if result.detail else []
    pairs = [(line(mark.place), _difference(mark)) for mark in wrong[:MARKS_SHOWN]]
    heading = Text.assemble(line(result.id, "bold"), (f"  line {result.line}", "dim"))
    return marked("✗", "red", Group(heading, *why, rows(pairs, gap=2), *_more(len(wrong) - MARKS_SHOWN)))


def _difference(mark: Mark) -> Text:
    texts = [mark.expected, mark.got]
    if normalize("NFKC", mark.expected) == normalize("NFKC", mark.got):  # they would look alike
        texts = [text.encode("ascii", "backslashreplace").decode() for text in texts]
    expected, got = line(texts[0], "green", longest=LONGEST), line(texts[1], "red", longest=LONGEST)
    return Text.assemble(("expected ", "dim"), expected, (", got ", "dim"), got, overflow="fold")


def _more(count: int) -> list[Text]:
    return [Text(f"… and {count} more; --json and --save have them all", "dim")] if count > 0 else []


def _scores(summary: Summary) -> Iterator[tuple[str, str, Share]]:
    """Each group's share, and then its fields'."""
    for group, label in GROUPS.items():
        if group in summary.accuracy:
            yield label, "", summary.accuracy[group]
        if group in ("arguments", "output"):
            yield from ((label, field, share) for field, share in summary.fields.get(group, {}).items())


def _accuracy(summary: Summary) -> Table:
    table = figures("", "", "", "")
    for label, field, share in _scores(summary):
        full, colour = int(share.rate * BAR), "green" if share.rate == 1 else "yellow" if share.rate >= 0.8 else "red"
        bar = Text.assemble(("━" * full, colour), ("─" * (BAR - full), "dim"))
        count = Text(f"{share.count}/{share.of}", "dim")
        table.add_row(line(f"  {field}" if field else label), bar, _percent(share), count)
    return table


def _runs(summary: Summary) -> dict[str, str]:
    shares = {"repaired": summary.repaired, "handed off": summary.handed_off, "failed": summary.failed}
    about = "about " if summary.estimated else ""
    return {label: _counted(share) for label, share in shares.items()} | {
        "tokens in": f"{about}{summary.input_tokens:,}",
        "tokens out": f"{about}{summary.output_tokens:,}",
        "cost": "no price is known" if summary.cost is None else f"${summary.cost:,.4f}",
        "median latency": f"{summary.median_seconds:.2f} s",
        "p95 latency": f"{summary.p95_seconds:.2f} s",
    }


def _changes(comparison: Comparison, total: int) -> Iterator[RenderableType]:
    if not comparison.now:
        yield Text("No case is the same in both reports.", "yellow")
        return
    if len(comparison.now) < total:
        yield Text(f"Of the {total} cases, {len(comparison.now)} are the same in both. Only those are compared.", "dim")
    before, now = Summary.of(comparison.before), Summary.of(comparison.now)
    earlier = {(label, field): share for label, field, share in _scores(before)}
    table = figures("", "before", "now")
    table.add_row("passed", *_shift(before.passed, now.passed))
    for label, field, share in _scores(now):
        if (was := earlier.get((label, field), share)) != share:
            table.add_row(line(f"  {field}" if field else label), *_shift(was, share))
    for (label, old), new in zip(_runs(before).items(), _runs(now).values(), strict=True):
        if old != new:
            table.add_row(label, old, new)
    yield table
    flips = (("now missed", "red", comparison.broken), ("now passed", "green", comparison.fixed))
    yield rows(((Text(label, colour), line(", ".join(ids))) for label, colour, ids in flips if ids), gap=2)


def _shift(before: Share, now: Share) -> tuple[str, Text]:
    return _counted(before), Text(_counted(now), "red" if now.rate < before.rate else "green" * (now != before))


def _counted(share: Share) -> str:
    return f"{_percent(share)} ({share.count}/{share.of})"


def _percent(share: Share) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(1000 * share.count / share.of) / 10:g}%"
