"""How `agentloop replay` and `agentloop versions` look."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from agentloop.cli.pages import figures, more, section, table_of
from agentloop.cli.views import line, prose
from agentloop.core.budget import Usage
from agentloop.core.text import capped
from agentloop.replay import Report, Result, Version
from agentloop.replay.changes import differences

SHOWN, REWORDINGS_SHOWN, LINES_SHOWN, LONGEST = 20, 3, 40, 1500
HEADINGS = {"write": "Would write something else", "approval": "Would skip an approval", "other": "Other divergences"}


def report_page(report: Report, cases: Path | None) -> Group:
    how = "recorded replies" if report.recorded_model else "today's model"
    parts: list[RenderableType] = [Text.assemble(line(report.agent, "bold"), (f" · {how} · no tool was run", "dim"))]
    for kind, heading in HEADINGS.items():
        if found := [each for each in report.diverged if each.divergence and each.divergence.kind == kind]:
            parts.append(section(f"{heading} ({len(found):,})", *_divergences(found)))
    parts += _grouped("Could not be replayed", ((each.error, each) for each in report.errors))
    unjudged = ((words, each) for each in report.results for words in each.unjudged)
    parts += _grouped("Not judged, so the recorded approvals stood", unjudged)
    parts += _grouped("Not saved as cases", ((each.unsaved, each) for each in report.results if each.unsaved))
    parts += _grouped("About the cases", ((words, each) for each in report.results for words in each.case_notes))
    if reworded := [(each.conversation, words) for each in report.results for words in each.reworded]:
        shown = [_sides(name, "", each.when, each.before, each.after) for name, each in reworded[:REWORDINGS_SHOWN]]
        heading = f"Answers in other words ({len(reworded):,}), which are no divergence"
        parts.append(section(heading, *shown, *more(len(reworded) - REWORDINGS_SHOWN)))
    for change in report.changes[:SHOWN]:
        heading = f"Changed since version {change.digest[:8]}, which {change.conversations:,} of them had"
        parts.append(section(heading, *_diff(change.lines[:LINES_SHOWN]), *more(len(change.lines) - LINES_SHOWN)))
    parts += [section("Tokens and cost", *_spending(report)), Text()]
    if cases:
        parts.append(line(f"Added {report.saved:,} to {cases}. A case expects what the agent did in this replay."))
    if report.has_allowances:
        parts.append(Text("Allowances were checked only within each conversation, not across them.", "yellow"))
    if report.recorded_model and report.changes:
        parts.append(Text("Recorded replies can't show what the model would make of the changes above.", "yellow"))
    return Group(*parts, _verdict(report))


def versions_page(versions: Sequence[Version]) -> Group:
    """An agent's first is shown whole, and each later one by what it changed."""
    parts: list[RenderableType] = []
    latest: dict[str, Version] = {}
    for version in versions:
        whole, name = version.definition, version.definition["agent"]
        if earlier := latest.get(name):
            body = list(_diff(differences(earlier.definition, whole)))
        else:
            tools = (f"{tool} ({each['effect']}): {each['description']}" for tool, each in whole["tools"].items())
            body = [prose(whole["instructions"] or "(no instructions)"), *(line(each, "dim") for each in tools)]
        latest[name] = version
        models = f" · {', '.join(version.models)}" if version.models else ""
        heading = line(f"{version.digest[:8]} · {name} · since {version.since:%Y-%m-%d %H:%M} UTC{models}", "bold")
        parts += [*([Text()] if parts else []), heading, *body]
    return Group(*parts or [Text("No version is on record.")])


def _divergences(results: Sequence[Result]) -> Iterator[RenderableType]:
    for result in results[:SHOWN]:
        if found := result.divergence:
            yield _sides(result.conversation, found.what, found.when, found.before, found.after)
    if rest := results[SHOWN:]:  # every one is named, as each may move money
        yield line(f"Also {', '.join(each.conversation for each in rest)}. --json has them in full.", "dim")


def _sides(conversation: str, what: str, when: str, before: str, after: str) -> Group:
    table = table_of("recorded", "today", ratio=1)
    table.expand = True
    table.add_row(prose(capped(before, LONGEST)), prose(capped(after, LONGEST)))
    title = Text.assemble(line(conversation, "bold"), "  ", line(what, "red"))
    return Group(title, line(when, "dim", longest=200), table, Text())


def _grouped(heading: str, found: Iterable[tuple[str, Result]]) -> Iterator[RenderableType]:
    names: dict[str, list[str]] = {}
    for words, result in found:
        names.setdefault(words, []).append(result.conversation)
    lines = [
        line(f"{', '.join(each[:5])}{f' and {len(each) - 5:,} more' * (len(each) > 5)}: {capped(words, LONGEST)}")
        for words, each in names.items()
    ]
    if lines:
        yield section(heading, *lines[:SHOWN], *more(len(lines) - SHOWN))


def _diff(lines: Iterable[str]) -> Iterator[Text]:
    return (line(each, {"+": "green", "-": "red"}.get(each[:1], "")) for each in lines)


def _spending(report: Report) -> Iterator[RenderableType]:
    sides = {"recorded": report.before} | ({} if report.recorded_model else {"today": report.after})
    table = figures("up to any divergence", "requests", "input", "of it cached", "output", "cost")
    for name, each in sides.items():
        counts = each.steps, each.input_tokens, each.cache_read_tokens, each.output_tokens
        table.add_row(name, *(f"{count:,}" for count in counts), _cost(each))
    yield table
    spent = f"{report.spent.total_tokens:,} tokens ({_cost(report.spent)})"
    yield Text(f"This replay spent {'nothing' if report.recorded_model else spent}.", "dim")


def _cost(usage: Usage) -> str:
    return "no price" if usage.cost is None else f"${usage.cost:,.4f}"


def _verdict(report: Report) -> Text:
    counts = Counter(each.divergence.kind for each in report.diverged if each.divergence)
    others = {
        "would write something else": counts["write"],
        "would skip an approval": counts["approval"],
        "would differ otherwise": counts["other"],
        "could not be replayed": len(report.errors),
        "had not finished": report.chosen - len(report.results),
        "could not be judged" + " (--allow-unjudged accepts that)" * (not report.allow_unjudged): len(report.unjudged),
    }
    same = len(report.results) - len(report.diverged) - len(report.errors) - len(report.unjudged)
    words = [
        f"{same:,} of {report.chosen:,} would go the same way",
        *(f"{n:,} {what}" for what, n in others.items() if n),
    ]
    return Text(f"{'; '.join(words)}.", "bold green" if report.passed else "bold red")
