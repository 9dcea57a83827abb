"""The inbox, and a journal as a timeline."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from agentloop import UNLIMITED, Approval, HandedOff, NeedsApproval, Working
from agentloop.cli.views import MARKS, endorsements, gist, line, marked, prose, rows, signature, whom
from agentloop.core import journal as j
from agentloop.core.budget import LIMIT_NAMES
from agentloop.core.conversation import Conversation
from agentloop.core.text import json_or_text

Item = HandedOff | NeedsApproval | Working


def inbox_list(items: Sequence[Item], *, is_full: bool, has_team: bool) -> RenderableType:
    if not items:
        return "Nothing waits for a person."
    more = [line(f"There may be more: --after {shlex.quote(items[-1].cursor)}", "dim")] if is_full else []
    return Group(*(_item(item, has_team) for item in items), *more)


def _item(item: Item, has_team: bool) -> RenderableType:
    match item:
        case NeedsApproval():
            kind, colour = "needs approval", "yellow"
            details = [text for each in item.approvals for text in _approval(each)]
        case HandedOff():
            kind, colour = f"handed off: {item.reason}", "magenta"
            details = [line(f"“{item.briefing.request}”", longest=200), line(item.briefing.why, longest=200)]
        case Working():
            kind, colour, details = "abandoned", "red", [Text(f"Its worker stopped while {item.state}.")]
    about = f"{item.since.astimezone():%Y-%m-%d %H:%M}" + (f" · {item.owner}" if item.owner else "")
    about += f" · with {item.agent}" if has_team else ""
    details += [line(f"{wait.call} {wait.name} waits for its result", "dim") for wait in item.waits]
    heading = Text("  ").join([line(item.conversation, "bold"), Text(kind, colour), line(about, "dim")])
    return marked("●", colour, Group(heading, *details))


def _approval(approval: Approval) -> Iterator[Text]:
    yield Text.assemble(line(approval.id, "cyan"), " ", line(approval.summary))
    if approval.count > 1 or approval.role:
        yield line(f"It is for {whom(approval.approver, approval.count, approval.role)}.", "dim")
    yield from endorsements(approval)


def timeline(entries: Sequence[j.Entry]) -> RenderableType:
    folded, lines = Conversation("", ""), []
    for entry in entries:
        folded.apply(entry)  # only the fold knows the calls' ids
        clock = Text(f"{datetime.fromtimestamp(entry.at):%H:%M:%S} ", "dim")
        for label, style, body in _lines(entry, folded):
            short = f"call_{folded.calls[label].number}" if label in folded.calls else label
            lines.append((clock + line(short, style), body))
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
        case j.Woken() | j.Rung():
            yield "event", "blue", _event(folded.events[entry.id].woken, is_due=entry.id not in folded.timers)
        case j.Transferred():
            yield "transfer", "cyan", line(f"{entry.agent} has the conversation")
        case j.Progressed():
            yield entry.call, "blue", line(entry.text, "dim")
        case j.Replied():
            if entry.reply.is_untrusted:
                yield "model", "yellow", line("It has read outsiders' text, so writes need approval.", "dim")
            if entry.reply.text.strip():
                yield "model", "cyan", prose(entry.reply.text)
            if entry.reply.stop != "end":
                yield "model", "red", line(f"The reply ended as {entry.reply.stop}. {entry.reply.detail}")
            for call in folded.run.batch:
                yield call.id, "blue", signature(call.name, json_or_text(call.arguments), None)
        case j.Broke():
            yield "model", "red", line(entry.error)
        case j.ApprovalAsked():
            asked = whom(entry.approver, entry.count, entry.role).removeprefix("the ")
            yield entry.call, "yellow", line(f"{entry.approval} asked of {asked}: {entry.summary}")
        case j.Endorsed():
            yield entry.call, "yellow", line(f"{entry.approval} approved{by}, and waits for others.")
        case j.Tainted():
            yield entry.call, "yellow", line("Outsiders wrote its result, so later writes need approval.", "dim")
        case j.Decided():
            edit = f", with {entry.arguments}" if entry.arguments else ""
            call_id = folded.approvals[entry.approval].asked.call
            yield call_id, "yellow", line(f"{entry.approval} {entry.verdict}{by}{edit}. {entry.reason}")
        case j.Intended():
            yield entry.call, "blue", line(f"started, with idempotency key {entry.key}", "dim")
        case j.Finished(status=j.Status.WAITING):
            what = "the owner's answer" if entry.ask_owner else "its result"
            words = f"{entry.call} waits for {what} until {datetime.fromtimestamp(entry.expires):%Y-%m-%d %H:%M}"
            yield entry.call, "blue", marked(*MARKS[entry.status], line(words, "dim"))
        case j.Finished():
            is_outside = entry.source in ("late", "reconcile", "settle", "complete")
            source = [line(f"from {entry.source}{by}")] if is_outside else []
            result = Group(gist(entry.status, json_or_text(entry.result)), *source)
            yield entry.call, "blue", marked(*MARKS[entry.status], result)
        case j.Stopped():
            yield "stopped", "magenta", line(f"{entry.reason}{by}: {entry.message}")
            if entry.say:
                yield "told", "cyan", prose(entry.say)
        case j.Resumed():
            limits = ((name, getattr(entry.limits, name)) for name in LIMIT_NAMES)
            ceilings = ", ".join(f"{name} {limit:,.10g}" for name, limit in limits if limit != UNLIMITED)
            yield "resumed", "magenta", line(f"{by} with limits: {ceilings or 'none'}".strip())
            forms = zip(("{:,.10g} tokens", "${:,.10g}"), entry.beyond, strict=True)
            if beyond := " and ".join(form.format(amount) for form, amount in forms if amount):
                yield "resumed", "magenta", line(f"It may spend {beyond} past the allowances.")
        case j.Answered() if entry.by:
            yield "resolved", "green", line(by.strip())
        case j.Claimed():
            yield "released" if entry.released else "claimed", "magenta", line(by.strip())
        case j.Cleared() | j.Summarised():
            yield "history", "dim", line(f"Older turns were {entry.kind} for the model.", "dim")
        case j.Interrupted():
            yield "stopped", "yellow", "The caller left."


def _event(woken: j.Woken, *, is_due: bool) -> RenderableType:
    facts = [f"from {woken.source}", woken.id, *["untrusted"] * woken.untrusted]
    facts += [f"roles: {', '.join(woken.roles)}"] if woken.roles else []
    facts += [] if is_due or not woken.due else [f"stored for {datetime.fromtimestamp(woken.due):%Y-%m-%d %H:%M}"]
    return Group(line(" · ".join(facts), "dim"), prose(woken.text))
