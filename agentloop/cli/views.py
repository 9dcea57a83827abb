"""How calls, budgets and outcomes look. Outside text enters only through `prose` and `line`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from agentloop import (
    UNLIMITED,
    Approval,
    Call,
    Done,
    Failed,
    HandedOff,
    Limits,
    NeedsApproval,
    State,
    Status,
    Usage,
    Wait,
    Waiting,
    Working,
)
from agentloop.cli.safe import safe_line, safe_text
from agentloop.core.outcomes import Standing
from agentloop.observers.records import as_data

WIDEST = 110
BAR = 8
MARKS = {
    Status.OK: ("✓", "green"),
    Status.ERROR: ("✗", "red"),
    Status.DENIED: ("✗", "red"),
    Status.NEEDS_INFO: ("?", "yellow"),
    Status.UNKNOWN: ("!", "bold red"),
    Status.REPEATED: ("=", "dim"),
    Status.SKIPPED: ("·", "dim"),
    Status.PENDING: ("·", "dim"),
    Status.WAITING: ("…", "blue"),
}
STATE_STYLES = {
    State.DONE: "green",
    State.FAILED: "red",
    State.HANDED_OFF: "magenta",
    State.AWAITING_APPROVAL: "yellow",
    State.WAITING: "blue",
}


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def prose(text: str, style: str = "") -> Text:
    return Text(safe_text(text.strip("\r\n")), style, overflow="fold")


def line(text: str, style: str = "", *, longest: int | None = None) -> Text:
    is_long = longest is not None and len(text) > longest
    return Text(safe_line(f"{text[:longest]}…" if is_long else text), style, overflow="fold")


def compact(value: Any) -> str:
    return json.dumps(as_data(value), ensure_ascii=False)


def rows(pairs: Iterable[tuple[RenderableType, RenderableType]], *, gap: int = 1) -> Table:
    """Text hangs beside its label, so that none of its lines can pass for one of ours."""
    table = Table.grid(padding=(0, gap))
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    for label, body in pairs:
        table.add_row(label, body)
    return table


def marked(mark: str, style: str, body: RenderableType) -> Table:
    return rows([(Text(mark, style), body)])


def box(title: str, style: str, *parts: RenderableType) -> Panel:
    return Panel(
        Group(*parts), title=line(title, f"bold {style}"), title_align="left", border_style=style, width=WIDEST
    )


def answer(output: Any) -> Table:
    return marked("●", "cyan", prose(output if isinstance(output, str) else compact(output)))


def signature(name: str, arguments: Any, longest: int | None = 200) -> Text:
    pairs = arguments.items() if isinstance(arguments, dict) else None
    inside = compact(arguments) if pairs is None else ", ".join(f"{key}={compact(value)}" for key, value in pairs)
    return Text.assemble(line(name, "bold", longest=64), "(", line(inside, longest=longest), ")", overflow="fold")


def gist(status: Status, result: Any) -> Text:
    """A result in brief: the start of its data, or else its status and why."""
    if status is Status.OK:
        shown = line(compact(result.get("data", "ok")), "dim", longest=400)
        shown.no_wrap, shown.overflow = True, "ellipsis"
        return shown
    if status is Status.WAITING:  # its hint is for the model
        return Text("waiting for its result", "dim")
    why = " ".join(filter(None, (result.get("error"), result.get("hint"))))
    return line(why if why.lower().startswith(status) else f"{status}: {why}", MARKS[status][1], longest=400)


def called(call: Call) -> Table:
    result = [] if call.result is None else [gist(call.status, call.result)]
    return marked(*MARKS[call.status], Group(signature(call.name, call.arguments), *result))


def progress(text: str) -> Table:
    return marked("·", "dim", line(text, "dim"))


def transferred(agent: str) -> Table:
    return marked("→", "cyan", Text.assemble(line(agent, "bold cyan"), (" has the conversation", "cyan")))


def path(states: Sequence[State]) -> Text:
    """Every state visited, with equal laps of the loop counted instead of repeated."""
    laps: list[list[State]] = []
    for state in states:
        if state is State.GENERATING or not laps:
            laps.append([])
        laps[-1].append(state)
    counted = ((" → ".join(lap), len(list(same))) for lap, same in groupby(laps))
    text = Text.assemble((" → ".join(lap if n == 1 else f"({lap}) x{n}" for lap, n in counted), "dim"))
    if states and text.plain.endswith(states[-1]):
        text.stylize(f"not dim {STATE_STYLES.get(states[-1], 'cyan')}", -len(states[-1]))
    return text


def meters(usage: Usage, limits: Limits) -> Columns:
    gauges = [
        _meter("steps", usage.steps, limits.steps, "{:,.0f}"),
        _meter("time", round(usage.seconds, 2 if usage.seconds < 1 else 1), limits.seconds, "{:,g}s"),
        _meter("tokens~" if usage.estimated else "tokens", usage.total_tokens, limits.tokens, "{:,.0f}"),
    ]
    if usage.cost is not None:
        gauges.append(_meter("cost", round(usage.cost, 4), limits.cost, "${:,g}"))
    return Columns(gauges, padding=(0, 3))


def _meter(name: str, spent: float, limit: float, form: str) -> Text:
    if limit == UNLIMITED:
        return Text(f"{name} {form.format(spent)}", "dim")
    share = min(spent / limit, 1)
    full = BAR if share == 1 else min(max(round(share * BAR), spent > 0), BAR - 1)
    colour = "red" if share == 1 else "yellow" if share > 0.75 else "green"
    figures = f" {form.format(spent)}/{form.format(limit)}"
    return Text.assemble((f"{name} ", "dim"), ("━" * full, colour), ("─" * (BAR - full) + figures, "dim"))


def footer(states: Sequence[State], usage: Usage, limits: Limits, agent: str = "") -> Table:
    who = line(f"with {agent} · " if agent else "", "dim")
    return marked(" ", "", Group(who + path(states), meters(usage, limits)))


def footer_of(outcome: Standing, *, has_team: bool) -> Table:
    return footer(outcome.path, outcome.usage, outcome.limits, outcome.agent if has_team else "")


def question_box(wait: Wait, form: str = "") -> Panel:
    """Every argument, whole: they are the question."""
    arguments = [(line(name, "dim"), _spelt(value)) for name, value in wait.arguments.items()]
    parts = line(wait.name, "bold"), marked(" ", "", rows(arguments, gap=2)), "", _terms(wait, form)
    return box("A question for the owner", "blue", *parts)


def waits_box(waits: Sequence[Wait], forms: Mapping[str, str]) -> Panel:
    """`forms` says what to type for a tool's result, by the tool's name."""
    listed = (Group(signature(each.name, each.arguments), _terms(each, forms.get(each.name, ""))) for each in waits)
    return box("Waiting for a result", "blue", *(marked(*MARKS[Status.WAITING], each) for each in listed))


def _spelt(value: Any) -> Text:
    return prose(value) if isinstance(value, str) else line(compact(value))


def _terms(wait: Wait, form: str) -> Text:
    takes = f" · takes {form}" if form else ""
    return line(f"{wait.call} · expires {wait.expires.astimezone():%Y-%m-%d %H:%M}{takes}", "dim")


def whom(approver: str, count: int, role: str | None) -> str:
    people = "the owner" if approver == "owner" else "staff" if count == 1 else f"{count} staff"
    return f"{people} with the role {role}" if role else people


def endorsements(approval: Approval) -> list[Text]:
    """Nothing until somebody has approved."""
    left = approval.count - len(approval.approved_by)
    words = f"Approved by {', '.join(approval.approved_by)}. It needs {left} more."
    return [line(words, "green")] if approval.approved_by else []


def approval_box(approval: Approval) -> Panel:
    """Every argument, whole: this is what will run."""
    arguments = [(line(name, "dim"), line(compact(value))) for name, value in approval.arguments.items()]
    return box(
        f"Needs {whom(approval.approver, approval.count, approval.role)} to approve",
        "yellow",
        line(approval.summary),
        "",
        line(approval.name, "bold"),
        marked(" ", "", rows(arguments, gap=2)),
        "",
        *endorsements(approval),
        line(f"{approval.id} · expires {approval.expires.astimezone():%a %H:%M}", "dim"),
    )


def handoff_box(outcome: HandedOff) -> Panel:
    briefing = outcome.briefing
    # Writes are all shown; of the rest, the latest.
    done = [call for call in briefing.done if call.idempotency_key or call in briefing.done[-3:]]
    earlier = len(briefing.done) - len(done)
    sections: dict[str, Sequence[RenderableType]] = {
        "Request": [line(briefing.request, longest=2000)],
        "Why": [line(briefing.why, "bold")],
        "Unknown": [_unknown(call) for call in briefing.unknown],
        "Waiting": [called(call) for call in briefing.waiting],
        "Calls": [*[Text(f"… {earlier} more, in the timeline", "dim")] * bool(earlier), *map(called, done)],
        "Not run": [called(call) for call in briefing.open],
        "Said": [line(briefing.last_words, longest=2000)] if briefing.last_words else [],
        "Told": [line(outcome.say, longest=2000)] if outcome.say else [],
        "Draft": [] if outcome.draft is None else [line(compact(outcome.draft))],
        "Since": [line(f"{who}: {text}", longest=500) for who, text in briefing.meanwhile],
    }
    body = rows(((Text(title, "dim"), Group(*parts)) for title, parts in sections.items() if parts), gap=2)
    return box(f"Handed off: {outcome.reason}", "magenta", body)


def _unknown(call: Call) -> Table:
    ids = line(f"{call.id} · idempotency key {call.idempotency_key}", "red")
    return marked(*MARKS[Status.UNKNOWN], Group(signature(call.name, call.arguments, None), ids))


def verdict(outcome: Standing) -> RenderableType:
    match outcome:
        case Done():
            return marked("✓", "green", "Resolved.") if outcome.output == "" else answer(outcome.output)
        case NeedsApproval():
            return Group(*map(approval_box, outcome.approvals))
        case HandedOff():
            return handoff_box(outcome)
        case Waiting():
            return marked(*MARKS[Status.WAITING], "The run waits.")
        case Failed():
            return box(f"Failed: {outcome.reason}", "red", line(outcome.message))
    is_left = isinstance(outcome, Working) and outcome.abandoned
    return marked("■", "yellow", f"Stopped while {outcome.state}." if is_left else f"Still {outcome.state}.")


def standing(outcome: Standing, *, has_team: bool) -> Group:
    """A run that is over can have left a call open, too."""
    parts = [] if isinstance(outcome, Waiting) and outcome.waits else [verdict(outcome)]
    parts += [question_box(wait) for wait in outcome.waits if wait.ask_owner]
    if others := [wait for wait in outcome.waits if not wait.ask_owner]:
        parts.append(waits_box(others, {}))
    if isinstance(outcome, HandedOff) and outcome.reason == "allowance":
        parts.append(marked(" ", "", Text("`agentloop resume` with --cost or --tokens lets it spend more.", "dim")))
    if outcome.waits:
        parts.append(marked(" ", "", Text("`agentloop complete` gives a call its result.", "dim")))
    return Group(*parts, footer_of(outcome, has_team=has_team))
