"""Taking a conversation's text out of the ledger, and an owner's id. The figures stay."""

import json
from collections.abc import Sequence

from agentloop.stores import figures, totals
from agentloop.stores.dialects import Transaction, Upsert
from agentloop.stores.figures import Field

LONGEST_PERIOD = 32 * totals.DAY
RECEIPT = "SELECT 1 FROM agentloop_receipts WHERE agent = ? AND receipt = ?"

_RECEIPT = Upsert("agentloop_receipts", "agent, receipt", "", "")
_ALIAS = Upsert("agentloop_aliases", "agent, alias", "ends", "ends = excluded.ends")
_PAGE = 500


def erase(
    sql: Transaction, agent: str, conversation: str, journal: str, receipts: Sequence[str], kept: frozenset[Field]
) -> None:
    sql("DELETE FROM agentloop_summaries WHERE agent = ? AND id = ?", agent, conversation)
    rows = sql("SELECT owner, call, tool, arguments FROM agentloop_writes WHERE journal = ?", journal)
    if rows:
        kept |= _measured(sql, agent, totals.alias_of(totals.secret_of(sql), agent, rows[0][0]))
    for _, call, tool, arguments in rows:
        if (left := figures.only(kept, tool, arguments)) != arguments:
            sql("UPDATE agentloop_writes SET arguments = ? WHERE journal = ? AND call = ?", left, journal, call)
    if receipts:
        secret = totals.secret_of(sql)
        sql.together(sql.upsert(_RECEIPT, [(agent, totals.hashed(secret, agent, each)) for each in set(receipts)]))


def has_receipt(sql: Transaction, agent: str, receipt: str) -> bool:
    return bool(sql(RECEIPT, agent, totals.hashed(totals.secret_of(sql), agent, receipt)))


def forget(sql: Transaction, agent: str, owner: str, now: float, kept: frozenset[Field]) -> bool:
    """Do a part of replacing an owner's id, and say whether it is all done. It does none while they have a journal.

    Rows that an allowance might still count get the owner's alias, and older ones get one that all share.
    """
    sql.exclude(agent, owner)
    if sql("SELECT 1 FROM agentloop_summaries WHERE agent = ? AND owner = ? LIMIT 1", agent, owner):
        return False
    alias = totals.alias_of(totals.secret_of(sql), agent, owner)
    query = "SELECT journal, call, tool, approvers, arguments FROM agentloop_writes WHERE agent = ? AND owner = ?"
    rows, kept = sql(f"{query} LIMIT {_PAGE}", agent, owner), kept | _measured(sql, agent, alias)
    for journal, call, tool, approvers, arguments in rows:
        others = json.dumps([each for each in json.loads(approvers) if each != owner], ensure_ascii=False)
        sql(
            """UPDATE agentloop_writes SET owner = ?, conversation = '', approvers = ?, arguments = ?
            WHERE journal = ? AND call = ?""",
            *(alias, others, figures.only(kept, tool, arguments), journal, call),
        )
    sql.together(sql.upsert(_ALIAS, [(agent, alias, now + LONGEST_PERIOD)]))
    if len(rows) == _PAGE:
        return False
    _rename_spend(sql, agent, owner, alias)
    _unlink(sql, agent, alias, now - LONGEST_PERIOD)
    return True


def expire(sql: Transaction, agent: str, now: float) -> bool:
    """Drop some of what only periods that have ended had a use for, and say whether that was all."""
    totals.expire(sql, agent, now)
    query = f"SELECT alias, ends FROM agentloop_aliases WHERE agent = ? AND ends <= ? LIMIT 20 {sql.skip_locked}"
    ended = sql(query, agent, now)
    for alias, ends in ended:
        _unlink(sql, agent, alias, ends)
        sql("DELETE FROM agentloop_aliases WHERE agent = ? AND alias = ?", agent, alias)
    return not ended


def has_expired(sql: Transaction, agent: str, now: float) -> bool:
    ended = "EXISTS (SELECT 1 FROM agentloop_{} WHERE agent = ? AND ends <= ?)"
    return bool(sql(f"SELECT {ended.format('totals')} OR {ended.format('aliases')}", agent, now, agent, now)[0][0])


def _measured(sql: Transaction, agent: str, alias: str) -> frozenset[Field]:
    """Another process may have allowances that this one lacks."""
    rows = sql("SELECT measure FROM agentloop_totals WHERE agent = ? AND whose IN ('', ?)", agent, alias)
    return frozenset(tuple(measure.split(".")) for (measure,) in rows)


def _unlink(sql: Transaction, agent: str, alias: str, before: float) -> None:
    sql(
        "UPDATE agentloop_writes SET owner = ? WHERE agent = ? AND owner = ? AND at < ?",
        totals.ALIAS,
        agent,
        alias,
        before,
    )
    _rename_spend(sql, agent, alias, totals.ALIAS, before)


def _rename_spend(sql: Transaction, agent: str, old: str, new: str, before: float = float("inf")) -> None:
    if days := ", ".join(map(str, totals.spend_days(sql, agent))):  # each is named, so that the key finds the owner
        rename = f"UPDATE agentloop_spend SET owner = ? WHERE agent = ? AND day IN ({days}) AND owner = ? AND at < ?"
        sql(rename, new, agent, old, before)
