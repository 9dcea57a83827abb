"""Taking a conversation's text out of the ledger, and an owner's id. The figures stay."""

import json
import re
from collections.abc import Sequence
from typing import Any

from agentloop.stores import totals
from agentloop.stores.dialects import Transaction, Upsert

LONGEST_PERIOD = 32 * totals.DAY

# A decimal amount is a string in JSON. So is a card, account or phone number, which is longer or has a prefix.
_AMOUNT = re.compile(r"-?(0|[1-9][0-9]{0,8}|[0-9]{1,30}\.[0-9]{1,30}|[0-9.]{1,61}[eE][-+]?[0-9]{1,2})")
_NAME = re.compile(r"[\w-]{1,64}")  # of an argument. Other keys are data, such as addresses
_RECEIPT = Upsert("agentloop_receipts", "agent, receipt", "", "")
_ALIAS = Upsert("agentloop_aliases", "agent, alias", "ends", "ends = excluded.ends")
_PAGE = 500


class _Number(str):
    """Just as it was spelt, so that no digit is lost."""


def erase(sql: Transaction, agent: str, conversation: str, journal: str, receipts: Sequence[str]) -> None:
    sql("DELETE FROM agentloop_summaries WHERE agent = ? AND id = ?", agent, conversation)
    for call, arguments in sql("SELECT call, arguments FROM agentloop_writes WHERE journal = ?", journal):
        if (kept := figures(arguments)) != arguments:
            sql("UPDATE agentloop_writes SET arguments = ? WHERE journal = ? AND call = ?", kept, journal, call)
    if receipts:
        secret = totals.secret_of(sql)
        sql.together(sql.upsert(_RECEIPT, [(agent, totals.hashed(secret, agent, each)) for each in set(receipts)]))


def has_receipt(sql: Transaction, agent: str, receipt: str) -> bool:
    any_at_all = "EXISTS (SELECT 1 FROM agentloop_receipts WHERE agent = ?)"
    for (secret,) in sql(f"SELECT value FROM agentloop_hash_key WHERE {any_at_all}", agent):
        query = "SELECT 1 FROM agentloop_receipts WHERE agent = ? AND receipt = ?"
        return bool(sql(query, agent, totals.hashed(secret, agent, receipt)))
    return False


def forget(sql: Transaction, agent: str, owner: str, now: float) -> bool:
    """Do a part of replacing an owner's id, and say whether it is all done. It does none while they have a journal.

    Rows that an allowance might still count get the owner's alias, and older ones get one that all share.
    """
    sql.exclude(agent, owner)
    if sql("SELECT 1 FROM agentloop_summaries WHERE agent = ? AND owner = ? LIMIT 1", agent, owner):
        return False
    alias = totals.alias_of(totals.secret_of(sql), agent, owner)
    query = "SELECT journal, call, approvers, arguments FROM agentloop_writes WHERE agent = ? AND owner = ? LIMIT ?"
    rows = sql(query, agent, owner, _PAGE)
    for journal, call, approvers, arguments in rows:
        others = json.dumps([each for each in json.loads(approvers) if each != owner], ensure_ascii=False)
        sql(
            """UPDATE agentloop_writes SET owner = ?, conversation = '', approvers = ?, arguments = ?
            WHERE journal = ? AND call = ?""",
            *(alias, others, figures(arguments, owner), journal, call),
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


def figures(arguments: str, owner: str | None = None) -> str:
    """A write's arguments with nothing left but numbers and flags, and the names that lead to them."""

    def kept(value: Any) -> str:
        if isinstance(value, dict):
            named = ((key, kept(each)) for key, each in value.items() if _NAME.fullmatch(key) and key != owner)
            members = ",".join(f"{json.dumps(key)}:{each}" for key, each in named if each)
            return members and f"{{{members}}}"
        if isinstance(value, list):
            items = ",".join(filter(None, map(kept, value)))
            return items and f"[{items}]"
        if isinstance(value, _Number):
            return value
        is_amount = isinstance(value, str) and value != owner and _AMOUNT.fullmatch(value)
        return json.dumps(value) if is_amount or isinstance(value, bool) else ""

    try:
        return kept(json.loads(arguments, parse_float=_Number, parse_int=_Number)) or "{}"
    except (ValueError, RecursionError):
        return "{}"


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
