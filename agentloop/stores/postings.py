"""The ledger's rows: what a commit adds to them, and what a whole journal comes to."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from agentloop.core.ledger import Claim, Heading, Posting, Spend, Write, heading
from agentloop.core.states import Status
from agentloop.core.text import clean
from agentloop.stores import totals
from agentloop.stores.dialects import Row, Statement, Transaction, Upsert

_BETWEEN = "\x1f"  # the texts of one conversation, so that no search matches across two
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_FIGURES = "tokens", "nanos", "held_tokens", "held_nanos"
_LARGEST = 10**15  # whatever a server reports, sums must fit in 64 bits


def _replacing(*columns: str) -> str:
    return ", ".join(f"{column} = excluded.{column}" for column in columns)


_SUMMARY = "agentloop_summaries", "agent, id", "updated, owner, state, request, search"
_SPEND = "agentloop_spend", "agent, day, owner, model, at, journal", ", ".join(_FIGURES)
_WRITTEN = "agent, conversation, owner, at, tool, status, idempotency_key, approvers, arguments"
_WRITE = "agentloop_writes", "journal, call", _WRITTEN
_ADD_SUMMARY = Upsert(*_SUMMARY, f"{_replacing('updated', 'state', 'request')}, search = old.search || excluded.search")
_ADD_SPEND = Upsert(*_SPEND, ", ".join(f"{column} = old.{column} + excluded.{column}" for column in _FIGURES))
_ADD_WRITE = Upsert(*_WRITE, _replacing("status", "approvers"))
_SET_SUMMARY = Upsert(*_SUMMARY, _replacing("updated", "owner", "state", "request", "search"))
_SET_SPEND = Upsert(*_SPEND, _replacing(*_FIGURES))
_SET_WRITE = Upsert(*_WRITE, _replacing(*_WRITTEN.split(", ")))


class Post(NamedTuple):
    """A posting, parted from its conversation, which goes on changing."""

    agent: str
    conversation: str
    journal: str
    heading: Heading
    is_first: bool
    is_news: bool  # the heading may differ from the stored one
    changes: Sequence[Spend | Write]
    requests: Sequence[str]
    claims: Sequence[Claim]

    @classmethod
    def of(cls, agent: str, journal: str, position: int, posting: Posting, stored: Heading | None) -> "Post":
        conversation, changes, requests, claims = posting
        now = heading(conversation)
        return cls(agent, conversation.id, journal, now, not position, now != stored, changes, requests, claims)


def add(sql: Transaction, post: Post, *others: Statement) -> None:
    """Enter one commit, in the same round trip as `others`. After an exception, roll the transaction back."""
    statements = list(others)
    if (summary := _summary(post))[-1] or post.is_news:
        statements += sql.upsert(_ADD_SUMMARY, [summary])
    if not post.changes and not post.claims:
        sql.together(statements)
        return
    statements += sql.upsert(_ADD_SPEND, _spend(post))
    statements += sql.upsert(_ADD_WRITE, _writes(post))
    times = [change.at for change in post.changes]
    if post.claims:
        times += [claim.meter.start for claim in post.claims]
    statements.append((totals.SECRET_IF_ANY, (post.agent, min(times))))
    if found := sql.together(statements):
        totals.update(sql, found[0][0], post.agent, post.heading.owner, post.changes, post.claims, times)
    elif post.claims:
        raise totals.NotReady


def replace(sql: Transaction, posts: Sequence[Post]) -> None:
    """Enter whole journals. Their rows are set and not added to, so doing it twice doubles nothing."""
    sql.together(
        sql.upsert(_SET_SUMMARY, [_summary(post) for post in posts])
        + sql.upsert(_SET_SPEND, [row for post in posts for row in _spend(post)])
        + sql.upsert(_SET_WRITE, [row for post in posts for row in _writes(post)])
    )


def searchable(text: str) -> str:
    """Case is folded here, since each database does that in its own way."""
    return clean(text).casefold().replace(_BETWEEN, "\ufffd")


def _summary(post: Post) -> Row:
    owner, state, request, updated = post.heading
    texts = [post.conversation, owner, *post.requests] if post.is_first else list(post.requests)
    for change in post.changes:
        if type(change) is Write and change.status is Status.PENDING:
            texts.append(change.arguments)
            if "\\" in change.arguments:  # people search for what was meant, and not for JSON's escapes
                texts += [json.loads(each) for each in _STRING.findall(change.arguments) if "\\" in each]
    search = "".join([searchable(text) + _BETWEEN for text in texts]) if texts else ""
    return post.agent, post.conversation, updated, owner, state, request, search


def _spend(post: Post) -> list[Row]:
    sums: dict[tuple[str, float], Sequence[int]] = {}
    for change in post.changes:
        if type(change) is Spend:
            key, figures = (change.model, change.at), list(change[2:])
            if max(figures) > _LARGEST or min(figures) < -_LARGEST:
                figures = [max(-_LARGEST, min(each, _LARGEST)) for each in figures]
            sums[key] = [a + b for a, b in zip(sums[key], figures, strict=True)] if key in sums else figures
    agent, owner, journal = post.agent, post.heading.owner, post.journal
    return [(agent, totals.day_of(at), owner, model, at, journal, *each) for (model, at), each in sums.items()]


def _writes(post: Post) -> list[Row]:
    rows: dict[str, Row] = {}
    for change in post.changes:
        if type(change) is Write:
            call, at, tool, arguments, status, key, approvers, _ = change
            where = post.journal, call, post.agent, post.conversation, post.heading.owner
            rows[call] = *where, at, tool, str(status), key, to_json(approvers).decode(), arguments
    return list(rows.values())
