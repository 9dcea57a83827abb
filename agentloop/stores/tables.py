"""The tables, and the way from each version of them to the next."""

from secrets import token_hex

from agentloop.core.errors import StoreError
from agentloop.stores.dialects import Transaction

_JOURNALS = [
    """CREATE TABLE agentloop_conversations (
        agent TEXT NOT NULL, id TEXT NOT NULL, journal TEXT NOT NULL, length INTEGER NOT NULL DEFAULT 0,
        token TEXT, lease_until DOUBLE PRECISION NOT NULL, cancel INTEGER NOT NULL DEFAULT 0,
        since DOUBLE PRECISION, working INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION,
        updated DOUBLE PRECISION NOT NULL DEFAULT 0, PRIMARY KEY (agent, id))""",
    "CREATE INDEX agentloop_inbox ON agentloop_conversations (agent, since, id) WHERE since IS NOT NULL",
    "CREATE INDEX agentloop_due ON agentloop_conversations (agent, due) WHERE due IS NOT NULL",
    """CREATE TABLE agentloop_commits (
        journal TEXT NOT NULL, position INTEGER NOT NULL, format INTEGER NOT NULL, entries {bytes} NOT NULL,
        PRIMARY KEY (journal, position))""",
]

# In the ledger, the owner of a conversation that has none is ''.
_LEDGER = [
    "ALTER TABLE agentloop_conversations ADD COLUMN in_ledger INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX agentloop_backlog ON agentloop_conversations (agent, id) WHERE in_ledger = 0",
    """CREATE TABLE agentloop_summaries (
        agent TEXT NOT NULL, id TEXT NOT NULL,
        bits0 BIGINT NOT NULL, bits1 BIGINT NOT NULL, bits2 BIGINT NOT NULL, bits3 BIGINT NOT NULL,
        updated DOUBLE PRECISION NOT NULL, owner TEXT NOT NULL, state TEXT NOT NULL, request TEXT NOT NULL,
        search TEXT NOT NULL, PRIMARY KEY (agent, id)) {clustered}""",
    "CREATE INDEX agentloop_summaries_by_state ON agentloop_summaries (agent, state, updated, id)",
    "CREATE INDEX agentloop_summaries_by_owner ON agentloop_summaries (agent, owner, updated, id)",
    # A row for each request. With the day before the owner, this one key serves both an agent's month and an owner's.
    """CREATE TABLE agentloop_spend (
        agent TEXT NOT NULL, day INTEGER NOT NULL, owner TEXT NOT NULL, model TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, journal TEXT NOT NULL, tokens BIGINT NOT NULL, nanos BIGINT NOT NULL,
        held_tokens BIGINT NOT NULL, held_nanos BIGINT NOT NULL,
        PRIMARY KEY (agent, day, owner, model, at, journal)) {clustered}""",
    """CREATE TABLE agentloop_writes (
        journal TEXT NOT NULL, call TEXT NOT NULL, agent TEXT NOT NULL, conversation TEXT NOT NULL,
        owner TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL,
        idempotency_key TEXT NOT NULL, approvers TEXT NOT NULL, arguments TEXT NOT NULL,
        PRIMARY KEY (journal, call)) {clustered}""",
    "CREATE INDEX agentloop_writes_by_time ON agentloop_writes (agent, at)",
    "CREATE INDEX agentloop_writes_by_owner ON agentloop_writes (agent, owner, at)",
    "CREATE INDEX agentloop_writes_by_tool ON agentloop_writes (agent, tool, at)",
    # `whose` is an owner's alias, or '' for everyone. The sums are decimals as text, since SQLite has no exact type.
    """CREATE TABLE agentloop_totals (
        agent TEXT NOT NULL, whose TEXT NOT NULL, measure TEXT NOT NULL, starts DOUBLE PRECISION NOT NULL,
        ends DOUBLE PRECISION NOT NULL, used TEXT NOT NULL, held TEXT NOT NULL,
        PRIMARY KEY (agent, whose, measure, starts, ends)) {clustered}""",
    "CREATE INDEX agentloop_totals_by_end ON agentloop_totals (agent, ends)",
    """CREATE TABLE agentloop_aliases (
        agent TEXT NOT NULL, alias TEXT NOT NULL, ends DOUBLE PRECISION NOT NULL, PRIMARY KEY (agent, alias))""",
    """CREATE TABLE agentloop_receipts (
        agent TEXT NOT NULL, receipt TEXT NOT NULL, PRIMARY KEY (agent, receipt)) {clustered}""",
    "CREATE TABLE agentloop_hash_key (value TEXT NOT NULL)",
    "INSERT INTO agentloop_hash_key VALUES ('{secret}')",
]

_CASES = [
    # Every journal is to be entered again, for what follows. In PostgreSQL this rewrites no row, as an update would.
    "DROP INDEX agentloop_backlog",
    "ALTER TABLE agentloop_conversations DROP COLUMN in_ledger",
    *_LEDGER[:2],
    "ALTER TABLE agentloop_summaries ADD COLUMN since DOUBLE PRECISION",
    *(
        f"ALTER TABLE agentloop_summaries ADD COLUMN {column} TEXT NOT NULL DEFAULT ''"
        for column in ("reason", "kind", "claimed_by", "unread")
    ),
    # A run that needs nobody never enters this index.
    """CREATE INDEX agentloop_summaries_by_kind ON agentloop_summaries (agent, kind, claimed_by, unread, since, id)
        WHERE kind <> ''""",
    # A row for each run, handoff and decision. Nothing in it leads to a conversation or a person.
    """CREATE TABLE agentloop_tallies (
        agent TEXT NOT NULL, kind TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, id BIGINT NOT NULL,
        result TEXT NOT NULL, seconds DOUBLE PRECISION NOT NULL, PRIMARY KEY (agent, kind, at, id)) {clustered}""",
    # An entry on its way to the worker that holds the conversation.
    "ALTER TABLE agentloop_conversations ADD COLUMN mail {bytes}",
    # The instructions and tools that a request's digest stands for, as JSON.
    """CREATE TABLE agentloop_versions (
        agent TEXT NOT NULL, digest TEXT NOT NULL, since DOUBLE PRECISION NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (agent, digest))""",
]

# MIGRATIONS[n] takes the tables from version n to version n + 1. The entries' `FORMAT` is another number.
MIGRATIONS = [_JOURNALS, _LEDGER, _CASES]


def migrate(sql: Transaction) -> None:
    """Bring the tables up to date, inside a transaction that excludes every other migration. It reads no journal."""
    sql("CREATE TABLE IF NOT EXISTS agentloop_format (version INTEGER NOT NULL)")
    found = sql("SELECT COALESCE(MAX(version), 0) FROM agentloop_format")[0][0]
    refuse_newer("This store's tables are at version", found, len(MIGRATIONS))
    for version in range(found, len(MIGRATIONS)):
        for statement in MIGRATIONS[version]:
            sql(statement.format(bytes=sql.bytes_type, clustered=sql.clustered, secret=token_hex(32)))
        sql("INSERT INTO agentloop_format VALUES (?)", version + 1)


def refuse_newer(what: str, found: int, known: int) -> None:
    if found > known:
        raise StoreError(
            f"{what} {found}, and this agentloop knows up to {known}. Upgrade agentloop. No journal was changed."
        )
