"""How `agentloop eval` looks. The misses come first, so that the figures and the verdict stay on the screen."""

import math
from collections.abc import Iterator
from unicodedata import normalize

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from agentloop.cli.pages import figures, more, section
from agentloop.cli.views import BAR, line, marked, rows
from agentloop.evals import reports
from agentloop.evals.reports import Comparison, Mark, Report, Result, Share, Summary, by_case, passes

MISSES_SHOWN, MARKS_SHOWN, LINES_SHOWN, LONGEST = 20, 8, 10, 300
GROUPS: dict[reports.Group, str] = {
    "outcome": "outcome",
    "agent": "agent",
    "tools": "tool choice",
    "arguments": "arguments",
    "output": "output fields",
    "contains": "answers",
    "state": "end state",
}


def report_page(report: Report, earlier: Report | None, threshold: float) -> Group:
    summary, writes = report.summary, "writes were run" if report.ran_writes else "no write was run"
    about = f" · {_models(report)} · {writes}"
    parts: list[RenderableType] = [Text.assemble(line(report.agent, "bold"), line(about, "dim"))]
    cases = by_case(report.results)
    if misses := [trials for trials in cases if passes(trials).rate < 1]:
        parts.append(section("Misses", *map(_miss, misses[:MISSES_SHOWN]), *more(len(misses) - MISSES_SHOWN)))
    parts += [section("Accuracy", _accuracy(summary)), section("Runs", rows(_runs(summary).items(), gap=2))]
    if len(summary.reliability) > 1:
        parts.append(section("Reliability", _reliability(summary)))
    if earlier:
        title = line(f"Since {earlier.began.astimezone():%Y-%m-%d %H:%M} ({_models(earlier)})")
        parts.append(section(title, *_changes(Comparison.of(earlier, report), len(cases))))
    passed = summary.passed
    mark, colour, side = ("✗", "red", "below") if passed.rate < threshold else ("✓", "green", "which meets")
    verdict = f"{passed.count} of {passed.of}{' trials' * (passed.of > len(cases))} passed ({_percent(passed.rate)})"
    if report.unfinished:
        mark, colour, verdict = "!", "yellow", f"Interrupted: {verdict}, and {report.unfinished} did not finish."
    else:
        verdict += f", {side} the threshold of {threshold * 100:g}%."
    return Group(*parts, "", marked(mark, colour, Text(verdict, f"bold {colour}")))


def _models(report: Report) -> str:
    others = (f"{agent}: {', then '.join(models)}" for agent, models in report.transfers.items())
    user = [f"personas: {report.user_model}"] if report.user_model else []
    return " · ".join([", then ".join(report.models), *others, *user])


def _miss(trials: list[Result]) -> Table:
    """The first of a case's trials that missed."""
    result = next(trial for trial in trials if not trial.passed)
    wrong = [mark for mark in result.marks if not mark.right]
    if wrong[0].group == "outcome":  # what is missing then needs no line of its own
        wrong = [mark for mark in wrong if mark.got not in ("nothing", "no call")]
    why = [line(result.detail, "dim", longest=LONGEST)] if result.detail else []
    said = [line(f"│ {each}", "dim", longest=LONGEST) for each in result.transcript[-LINES_SHOWN:]]
    pairs = [(line(mark.place), _difference(mark)) for mark in wrong[:MARKS_SHOWN]]
    tally = f" · {passes(trials).count} of {len(trials)} trials passed" * (len(trials) > 1)
    heading = Text.assemble(line(result.id, "bold"), (f"  line {result.line}{tally}", "dim"))
    return marked("✗", "red", Group(heading, *why, rows(pairs, gap=2), *more(len(wrong) - MARKS_SHOWN), *said))


def _difference(mark: Mark) -> Text:
    if (mark.group, mark.field) == ("outcome", "turns"):  # what it got is a sentence
        return Text.assemble(("could not be played. ", "dim"), line(mark.got, "red", longest=LONGEST), overflow="fold")
    texts = [mark.expected, mark.got]
    if normalize("NFKC", mark.expected) == normalize("NFKC", mark.got):  # they would look alike
        texts = [text.encode("ascii", "backslashreplace").decode() for text in texts]
    expected, got = line(texts[0], "green", longest=LONGEST), line(texts[1], "red", longest=LONGEST)
    return Text.assemble(("expected ", "dim"), expected, (", got ", "dim"), got, overflow="fold")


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
        table.add_row(line(f"  {field}" if field else label), bar, _percent(share.rate), count)
    return table


def _reliability(summary: Summary) -> Table:
    table, most = figures("", "all pass", "95% interval"), len(summary.reliability)
    for each in summary.reliability:
        if each.k.bit_count() == 1 or each.k in (3, most):
            table.add_row(f"pass^{each.k}", _percent(each.rate), f"{each.low:.0%} to {each.high:.0%}")
    return table


def _runs(summary: Summary) -> dict[str, str]:
    shares = {"repaired": summary.repaired, "handed off": summary.handed_off, "failed": summary.failed}
    about = "about " if summary.estimated else ""
    runs = {label: _counted(share) for label, share in shares.items()} | {
        "tokens in": f"{about}{summary.input_tokens:,}",
        "tokens out": f"{about}{summary.output_tokens:,}",
        "cost": _dollars(summary.cost),
        "median latency": f"{summary.median_seconds:.2f} s",
        "p95 latency": f"{summary.p95_seconds:.2f} s",
    }
    user = summary.user_usage
    return runs | ({"personas": f"{user.total_tokens:,} tokens, {_dollars(user.cost)}"} if user else {})


def _dollars(cost: float | None) -> str:
    return "no price is known" if cost is None else f"${cost:,.4f}"


def _changes(comparison: Comparison, total: int) -> Iterator[RenderableType]:
    if not comparison.pairs:
        yield Text("No case is the same in both reports.", "yellow")
        return
    if len(comparison.pairs) < total:
        yield Text(
            f"Of the {total} cases, {len(comparison.pairs)} are the same in both. Only those are compared.", "dim"
        )
    before, now = Summary.of(comparison.before), Summary.of(comparison.now)
    earlier = {(label, field): share for label, field, share in _scores(before)}
    table = figures("", "before", "now")
    table.add_row("passed", *_shift(before.passed, now.passed))
    for label, field, share in _scores(now):
        if (was := earlier.get((label, field), share)) != share:
            table.add_row(line(f"  {field}" if field else label), *_shift(was, share))
    for (label, old), new in zip(_runs(before).items(), _runs(now).values(), strict=False):
        if old != new:
            table.add_row(label, old, new)
    yield table
    worse, better = (
        ("worse", "better") if max(len(before.reliability), len(now.reliability)) > 1 else ("now missed", "now passed")
    )
    flips = ((worse, "red", comparison.broken), (better, "green", comparison.fixed))
    yield rows(((Text(label, colour), line(", ".join(ids))) for label, colour, ids in flips if ids), gap=2)
    if any(differences := comparison.differences.values()):
        chance = "p < 0.001" if (p := comparison.p_value) < 0.001 else f"p = {p:.2g}"
        side, colour = ("Better", "green") if sum(differences) > 0 else ("Worse", "red")
        yield (
            Text(f"{side} by more than noise ({chance}).", colour)
            if comparison.is_significant
            else Text(f"The difference could be noise ({chance}).")
        )


def _shift(before: Share, now: Share) -> tuple[str, Text]:
    return _counted(before), Text(_counted(now), "red" if now.rate < before.rate else "green" * (now != before))


def _counted(share: Share) -> str:
    return f"{_percent(share.rate)} ({share.count}/{share.of})"


def _percent(rate: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(round(1000 * rate, 6)) / 10:g}%"
