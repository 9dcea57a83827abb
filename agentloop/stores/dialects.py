"""One transaction, in the SQL of SQLite or of PostgreSQL. The ledger is written once, on top of this."""

import re
from collections.abc import Callable, Sequence, Sized
from typing import Any, ClassVar, TypeAlias
from zlib import crc32

from pydantic_core import to_json

# Runs a statement and gives its rows. `?` marks a parameter, and NOW() the database's clock in seconds.
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
Statement: TypeAlias = tuple[str, Sequence[Any]]
Row: TypeAlias = tuple[Any, ...]

_WILDCARD = re.compile(r"[*?\[]")
_SHARED = ", pg_advisory_xact_lock_shared(?) IS NULL AS everyone, pg_advisory_xact_lock_shared(?) IS NULL AS owner"


class Upsert:
    """Puts rows in a table. They have all of its columns, in order, and no two of them have the same key."""

    def __init__(self, table: str, key: str, others: str, update: str) -> None:
        self.columns = f"{key}, {others}".split(", ") if others else key.split(", ")
        into = f"INSERT INTO {table} AS old"
        conflict = f"ON CONFLICT ({key}) DO {f'UPDATE SET {update}' if update else 'NOTHING'}"
        self.of_values = f"{into} VALUES ({placeholders(self.columns)}) {conflict}"
        self.of_json = f"{into} SELECT * FROM json_populate_recordset(NULL::{table}, CAST(? AS json)) {conflict}"


class Transaction:
    """SQLite's. It has one writer at a time, so it needs no locks, and a statement costs no round trip."""

    __slots__ = ("execute",)
    bytes_type: ClassVar[str] = "BLOB"
    clustered: ClassVar[str] = "WITHOUT ROWID"
    for_update: ClassVar[str] = ""
    skip_locked: ClassVar[str] = ""
    position: ClassVar[str] = "instr"  # of one text in another

    def __init__(self, execute: Execute) -> None:
        self.execute = execute

    def __call__(self, statement: str, *parameters: Any) -> list[Any]:
        return self.execute(statement, parameters)

    def upsert(self, into: Upsert, rows: Sequence[Row]) -> list[Statement]:
        return [(into.of_values, row) for row in rows]

    def together(self, statements: Sequence[Statement]) -> list[Any]:
        """Gives the rows of the last. None of them may depend on another."""
        rows = []
        for statement, parameters in statements:
            rows = self.execute(statement, parameters)
        return rows

    def contains(self, column: str, text: str) -> tuple[str, str]:
        """A condition and its parameter. GLOB is twice as quick as `instr`, and in brackets a wildcard is itself."""
        return f"{column} GLOB ?", f"*{_WILDCARD.sub(lambda match: f'[{match[0]}]', text)}*"

    def append(self, changes: Statement, where: Statement, commit: Row, sharing: tuple[str, str] | None) -> list[Any]:
        """Change a conversation's row and add its next commit. Gives `cancel` and `in_ledger`, if there is such a row.

        `commit` is a format and entries. For the agent and owner in `sharing`, `exclude` waits until this has ended.
        """
        # RETURNING would cost a temporary table.
        query = f"SELECT cancel, in_ledger, rowid, journal, length FROM agentloop_conversations WHERE {where[0]}"
        if rows := self.execute(query, where[1]):
            _, _, row, journal, position = rows[0]
            self.execute(f"UPDATE agentloop_conversations SET {changes[0]} WHERE rowid = ?", (*changes[1], row))
            self.execute("INSERT INTO agentloop_commits VALUES (?, ?, ?, ?)", (journal, position, *commit))
        return rows

    def exclude(self, agent: str, owner: str | None) -> None:
        """Wait for the commits in flight of this owner, or of everyone, and hold off the rest."""


class PostgresTransaction(Transaction):
    """The client pays for each round trip and each parameter, so there are few of both."""

    __slots__ = ()
    bytes_type = "BYTEA"
    clustered = ""
    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    position = "strpos"

    def upsert(self, into: Upsert, rows: Sequence[Row]) -> list[Statement]:
        if not rows:
            return []
        return [(into.of_json, (to_json([dict(zip(into.columns, row, strict=True)) for row in rows]).decode(),))]

    def together(self, statements: Sequence[Statement]) -> list[Any]:
        if len(statements) < 2:
            return super().together(statements)
        parts = ", ".join([f"s{number} AS ({text})" for number, (text, _) in enumerate(statements[:-1])])
        return self.execute(f"WITH {parts} {statements[-1][0]}", [each for _, some in statements for each in some])

    def contains(self, column: str, text: str) -> tuple[str, str]:
        """`strpos` skips ahead by the text's length, so for a short one LIKE is quicker."""
        if len(text.encode()) > 6:
            return f"strpos({column}, ?) > 0", text
        return f"{column} LIKE ?", "%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%"

    def append(self, changes: Statement, where: Statement, commit: Row, sharing: tuple[str, str] | None) -> list[Any]:
        keys = (_lock(sharing[0], None), _lock(*sharing)) if sharing else ()
        return self.execute(
            f"""WITH held AS (UPDATE agentloop_conversations SET {changes[0]} WHERE {where[0]}
                RETURNING cancel, in_ledger, journal, length {_SHARED if keys else ""}),
            added AS (INSERT INTO agentloop_commits SELECT journal, length - 1, {commit[0]}, ? FROM held)
            SELECT cancel, in_ledger FROM held""",
            (*changes[1], *where[1], *keys, commit[1]),
        )

    def exclude(self, agent: str, owner: str | None) -> None:
        self("SELECT pg_advisory_xact_lock(?)", _lock(agent, owner))


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


def _lock(agent: str, owner: str | None) -> int:
    """Two that collide only wait for each other."""
    if owner is None:
        return 0x61676C71 << 32 | crc32(agent.encode())
    return 0x61676C72 << 32 | crc32(f"{agent}/{owner}".encode())
