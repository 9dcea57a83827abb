"""Entering stored journals in the ledger: those from before it existed or, for a rebuild, all of them.

A batch is read and folded with no lock, and then entered in one short transaction. So any number of processes can
work at once, and be killed at any point.
"""

import logging
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentloop.core.codec import FORMAT, decode
from agentloop.core.conversation import Conversation
from agentloop.core.ledger import Posting, replay
from agentloop.stores import postings
from agentloop.stores.dialects import Transaction, placeholders
from agentloop.stores.postings import Post

BATCH = 200  # conversations
MOST_COMMITS = 5000  # in a batch, unless one conversation has more

_BACKLOG = "FROM agentloop_conversations WHERE agent = ? AND in_ledger = 0"


class Journal(NamedTuple):
    conversation: str
    id: str
    length: int


def exists(sql: Transaction, agent: str) -> bool:
    return bool(sql(f"SELECT 1 {_BACKLOG} ORDER BY id LIMIT 1", agent))


def count(sql: Transaction, agent: str, *, everything: bool) -> int:
    source = "FROM agentloop_conversations WHERE agent = ?" if everything else _BACKLOG
    return int(sql(f"SELECT COUNT(*) {source}", agent)[0][0])


def some(sql: Transaction, agent: str) -> list[Journal]:
    """From a place chosen by chance, so that processes which work at once seldom fold the same journals."""
    query = f"SELECT id, journal, length {_BACKLOG} ORDER BY id LIMIT {BATCH} OFFSET ?"
    return _batch(sql(query, agent, BATCH * random.randrange(16)) or sql(query, agent, 0))


def following(sql: Transaction, agent: str, after: str) -> list[Journal]:
    query = "SELECT id, journal, length FROM agentloop_conversations WHERE agent = ? AND id > ? ORDER BY id LIMIT ?"
    return _batch(sql(query, agent, after, BATCH))


def read(sql: Transaction, journals: Sequence[Journal]) -> dict[Journal, list[bytes]]:
    by_id = {journal.id: journal for journal in journals}
    found: dict[Journal, list[bytes]] = {journal: [] for journal in journals}
    query = f"""SELECT journal, position, format, entries FROM agentloop_commits
        WHERE journal IN ({placeholders(by_id)}) ORDER BY journal, position"""
    for name, position, version, entries in sql(query, *by_id) if journals else ():
        if position < by_id[name].length:
            found[by_id[name]].append(entries if version <= FORMAT else b"")  # which is as unreadable
    return found


def fold(agent: str, journal: Journal, commits: Iterable[bytes]) -> Post | None:
    """Of a damaged journal, as much as comes before the damage."""
    whole = Posting(Conversation(journal.conversation, agent), [], [])
    texts: list[str] = []
    try:
        for position, commit in enumerate(commits):
            posting = replay(whole.conversation, decode([commit]))
            whole.changes.extend(posting.changes)
            texts += postings.texts_of(posting, position)
    except Exception as error:
        fields = {"agent": agent, "conversation": journal.conversation, "error": type(error).__name__}
        logging.getLogger("agentloop").error("ledger_journal_unreadable %s", fields, extra={"agentloop": fields})
    if not whole.conversation.exists:
        return None
    return Post.of(agent, journal.id, 0, whole, None)._replace(texts=texts)


def enter(sql: Transaction, agent: str, folded: dict[Journal, Post | None], *, again: bool) -> None:
    """One that has grown since it was read is folded anew, under its lock."""
    names = [journal.conversation for journal in folded]
    these = f"WHERE agent = ? AND id IN ({placeholders(names)})"
    query = f"SELECT id, journal, length, in_ledger FROM agentloop_conversations {these} ORDER BY id {sql.for_update}"
    due = [Journal(*row[:3]) for row in sql(query, agent, *names) if again or not row[3]]
    grown = read(sql, [journal for journal in due if journal not in folded])
    posts = [fold(agent, journal, grown[journal]) if journal in grown else folded[journal] for journal in due]
    postings.replace(sql, [post for post in posts if post])
    sql(f"UPDATE agentloop_conversations SET in_ledger = 1 {these} AND in_ledger + 0 = 0", agent, *names)


def enter_one(sql: Transaction, agent: str, journal: Journal) -> None:
    """For a conversation whose row this transaction has locked, and which it is about to add to or erase."""
    if post := fold(agent, journal, read(sql, [journal])[journal]):
        postings.replace(sql, [post])
    sql("UPDATE agentloop_conversations SET in_ledger = 1 WHERE agent = ? AND id = ?", agent, journal.conversation)


def _batch(rows: list[tuple[str, str, int]]) -> list[Journal]:
    batch, commits = [], 0
    for row in rows:
        batch.append(Journal(*row))
        if (commits := commits + row[2]) >= MOST_COMMITS:
            break
    return batch
