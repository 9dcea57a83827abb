"""The inbox, and a journal as a timeline."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from agentloop import UNLIMITED, HandedOff, NeedsApproval, Working
from agentloop.cli.views import MARKS, gist, line, marked, prose, rows, signature
from agentloop.core import journal as j
from agentloop.core.budget import LIMIT_NAMES
from agentloop.core.conversation import Conversation
from agentloop.core.text import json_or_text

Waiting = HandedOff | NeedsApproval | Working


def inbox_list(items: Sequence[Waiting], *, is_full: bool) -> RenderableType:
    if not items:
        return "Nothing waits for a person."
    more = [line(f"There may be more: --after {shlex.quote(items[-1].cursor)}", "dim")] if is_full else []
    return Group(*map(_item, items), *more)


def _item(item: Waiting) -> RenderableType:
    match item:
        case NeedsApproval():
            kind, colour = "needs approval", "yellow"
            details = [Text.assemble(line(each.id, "cyan"), " ", line(each.summary)) for each in item.approvals]
        case HandedOff():
            kind, colour = f"handed off: {item.reason}", "magenta"
            details = [line(f"“{item.briefing.request}”", longest=200), line(item.briefing.why, longest=200)]
        case Working():
            kind, colour, details = "abandoned", "red", [Text(f"Its worker stopped while {item.state}.")]
    about = f"{item.since.astimezone():%Y-%m-%d %H:%M}" + (f" · {item.owner}" if item.owner else "")
    heading = Text("  ").join([line(item.conversation, "bold"), Text(kind, colour), line(about, "dim")])
    return marked("●", colour, Group(heading, *details))


def timeline(entries: Sequence[j.Entry]) -> RenderableType:
    folded, lines = Conversation("", ""), []
    for entry in entries:
        folded.apply(entry)  # only the fold knows the calls' ids
        clock = Text(f"{datetime.fromtimestamp(entry.at):%H:%M:%S} ", "dim")
        lines += [(clock + line(label, style), body) for label, style, body in _lines(entry, folded)]
    return rows(lines, gap=2)


def _lines(entry: j.Entry, folded: Conversation) -> Iterator[tuple[str, str, RenderableType]]:
    by = f" by {who}" if (who := getattr(entry, "by", None)) else ""
    match entry:
        case j.Started():
            about = f" · {folded.owner}" if folded.owner else ""
            yield "run", "dim", line(f"{entry.run} · {datetime.fromtimestamp(entry.at):%Y-%m-%d}{about}", "dim")
        case j.Said():
            style = {"user": "bold", "staff": "magenta"}.get(entry.role, "dim")
            yield entry.role, style, prose(f"{entry.by}: {entry.text}" if entry.by else entry.text)
        case j.Replied():
            if entry.reply.text.strip():
                yield "model", "cyan", prose(entry.reply.text)
            if entry.reply.stop != "end":
                yield "model", "red", line(f"The reply ended as {entry.reply.stop}. {entry.reply.detail}")
            for call in folded.run.batch:
                yield call.id, "blue", signature(call.name, json_or_text(call.arguments), None)
        case j.Broke():
            yield "model", "red", line(entry.error)
        case j.ApprovalAsked():
            yield entry.call, "yellow", line(f"{entry.approval} asked of {entry.approver}: {entry.summary}")
        case j.Decided():
            edit = f", with {entry.arguments}" if entry.arguments else ""
            call_id = folded.approvals[entry.approval].asked.call
            yield call_id, "yellow", line(f"{entry.approval} {entry.verdict}{by}{edit}. {entry.reason}")
        case j.Intended():
            yield entry.call, "blue", line(f"started, with idempotency key {entry.key}", "dim")
        case j.Finished():
            source = [line(f"from {entry.source}{by}")] if entry.source in ("late", "reconcile", "settle") else []
            result = Group(gist(entry.status, json_or_text(entry.result)), *source)
            yield entry.call, "blue", marked(*MARKS[entry.status], result)
        case j.Stopped():
            yield "stopped", "magenta", line(f"{entry.reason}{by}: {entry.message}")
        case j.Resumed():
            limits = ((name, getattr(entry.limits, name)) for name in LIMIT_NAMES)
            ceilings = ", ".join(f"{name} {limit:,.10g}" for name, limit in limits if limit != UNLIMITED)
            yield "resumed", "magenta", line(f"{by} with limits: {ceilings or 'none'}".strip())
        case j.Answered() if entry.by:
            yield "resolved", "green", line(by.strip())
        case j.Claimed():
            yield "released" if entry.released else "claimed", "magenta", line(by.strip())
        case j.Cleared() | j.Summarised():
            yield "history", "dim", line(f"Older turns were {entry.kind} for the model.", "dim")
        case j.Interrupted():
            yield "stopped", "yellow", "The caller left."
