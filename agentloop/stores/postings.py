"""The ledger's rows: what a commit adds to them, and what a whole journal comes to."""

import json
import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from pydantic_core import to_json

from agentloop.core.ledger import Claim, Heading, Milestone, Posting, Spend, Tally, Write, heading
from agentloop.core.outcomes import moment
from agentloop.core.states import Status
from agentloop.stores import search, totals
from agentloop.stores.dialects import Row, Script, Statement, Transaction, Upsert

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_FIGURES = "tokens", "nanos", "held_tokens", "held_nanos"
_LARGEST = 10**15  # whatever a server reports, sums must fit in 64 bits


def _replacing(*columns: str) -> str:
    return ", ".join(f"{column} = excluded.{column}" for column in columns)


_CASE = "since", "reason", "kind", "claimed_by", "unread"
_SUMMARISED = *search.COLUMNS, "updated", "owner", "state", "request", "search", *_CASE
_SUMMARY = "agentloop_summaries", "agent, id", ", ".join(_SUMMARISED)
_MORE_TEXT = ", ".join(
    ["search = old.search || excluded.search", *(f"{c} = old.{c} | excluded.{c}" for c in search.COLUMNS)]
)
_SPEND = "agentloop_spend", "agent, day, owner, model, at, journal", ", ".join(_FIGURES)
_WRITTEN = "agent, conversation, owner, at, tool, status, idempotency_key, approvers, arguments"
_WRITE = "agentloop_writes", "journal, call", _WRITTEN
_ADD_SUMMARY = Upsert(*_SUMMARY, f"{_replacing('updated', 'state', 'request', *_CASE)}, {_MORE_TEXT}")
_ADD_TEXT = Upsert(*_SUMMARY, _MORE_TEXT)  # which leaves the indexes alone
_ADD_SPEND = Upsert(*_SPEND, ", ".join(f"{column} = old.{column} + excluded.{column}" for column in _FIGURES))
_ADD_WRITE = Upsert(*_WRITE, _replacing("status", "approvers"))
_SET_SUMMARY = Upsert(*_SUMMARY, _replacing(*_SUMMARISED))
_SET_SPEND = Upsert(*_SPEND, _replacing(*_FIGURES))
_SET_WRITE = Upsert(*_WRITE, _replacing(*_WRITTEN.split(", ")))
_SET_TALLY = Upsert("agentloop_tallies", "agent, kind, at, id", "result, seconds", _replacing("result"))


class Post(NamedTuple):
    """A posting, parted from its conversation, which goes on changing."""

    agent: str
    conversation: str
    journal: str
    heading: Heading
    is_news: bool  # the heading may differ from the stored one
    changes: Sequence[Spend | Write]
    texts: Sequence[str]  # by which it can be found from now on
    claims: Sequence[Claim]
    tallies: Sequence[Tally] = ()

    @classmethod
    def of(cls, agent: str, journal: str, position: int, posting: Posting, stored: Heading | None) -> "Post":
        conversation, changes, requests, claims = posting
        now, texts = heading(conversation), texts_of(posting, position) if changes or requests or not position else ()
        figures: tuple[Spend | Write, ...] = ()
        tallies: tuple[Tally, ...] = ()
        for change in changes:
            if isinstance(change, Milestone):
                tallies += change.tallies
            else:
                figures += (change,)
        if stored and now == stored:  # a store in memory keeps its posts, so they share what they can
            now = stored
        return cls(agent, conversation.id, journal, now, now is not stored, figures, tuple(texts), claims, tallies)

    @property
    def is_empty(self) -> bool:
        return not (self.is_news or self.changes or self.texts or self.claims or self.tallies)

    @property
    def has_figures(self) -> bool:
        return bool(self.changes or self.claims)


def add(sql: Transaction, post: Post) -> None:
    """Enter one commit, where nothing else writes meanwhile. After an exception, roll the transaction back."""
    Script(rows(type(sql), post) + sums(type(sql), post, survey(sql, post)))(sql.execute)


def rows(sql: type[Transaction], post: Post) -> list[Statement]:
    """What one commit adds, but for totals. None of these depends on another."""
    statements = []
    if post.texts or post.is_news:
        statements = sql.upsert(_ADD_SUMMARY if post.is_news else _ADD_TEXT, [_summary(post)])
    if post.tallies:
        statements += sql.upsert(_SET_TALLY, _tallies(post))
    if Spend in (kinds := set(map(type, post.changes))):
        statements += sql.upsert(_ADD_SPEND, _spend(post))
    if Write in kinds:
        statements += sql.upsert(_ADD_WRITE, _writes(post))
    return statements


def survey(sql: Transaction, post: Post) -> totals.Known | None:
    return totals.survey(sql, post.agent, post.heading.owner, post.changes, post.claims) if post.has_figures else None


def sums(sql: type[Transaction], post: Post, known: totals.Known | None) -> list[Statement]:
    if not known or not post.has_figures:
        return []
    return totals.updates(sql, known, post.agent, post.heading.owner, post.changes, post.claims)


def replace(sql: Transaction, posts: Sequence[Post]) -> None:
    """Enter whole journals. Their rows are set and not added to, so doing it twice doubles nothing."""
    sql.together(
        sql.upsert(_SET_SUMMARY, [_summary(post) for post in posts])
        + sql.upsert(_SET_SPEND, [row for post in posts for row in _spend(post)])
        + sql.upsert(_SET_WRITE, [row for post in posts for row in _writes(post)])
        + sql.upsert(_SET_TALLY, [row for post in posts for row in _tallies(post)])
    )


def _summary(post: Post) -> Row:
    (owner, state, request, updated, since, *case), (text, bits) = post.heading, search.stored(post.texts)
    place = since and moment(since).timestamp()  # rounded as the inbox's cursor is
    return post.agent, post.conversation, *bits, updated, owner, state, request, text, place, *case


def texts_of(posting: Posting, position: int) -> list[str]:
    texts = [] if position else [posting.conversation.id, posting.conversation.owner or ""]
    texts += posting.requests
    for change in posting.changes:
        if isinstance(change, Spend) or (isinstance(change, Write) and change.status is not Status.PENDING):
            continue
        if arguments := change.arguments:
            texts.append(arguments)
            if "\\" in arguments:  # people search for what was meant, and not for JSON's escapes
                texts += [json.loads(each) for each in _STRING.findall(arguments) if "\\" in each]
    return texts


def _tallies(post: Post) -> list[Row]:
    rows: dict[Row, Row] = {}
    for kind, at, name, result, seconds in post.tallies:
        # Only the journal has the name, so once that is deleted nothing ties the row to its owner.
        digest = blake2b(f"{post.journal}/{name}".encode(), digest_size=8).digest()
        key = post.agent, kind, at, int.from_bytes(digest, signed=True)
        rows[key] = (*key, result, seconds)
    return list(rows.values())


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
            rows[call] = (
                *where,
                at,
                tool,
                str(status),
                key,
                to_json(approvers).decode() if approvers else "[]",
                arguments,
            )
    return list(rows.values())
