"""One transaction, in the SQL of SQLite or of PostgreSQL. The ledger is written once, on top of this."""

import re
import sqlite3
import time
from collections.abc import Callable, Sequence, Sized
from decimal import Decimal
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias
from zlib import crc32

from pydantic_core import to_json

from agentloop.core.allowances import EXACT

# Runs a statement and gives its rows. `?` marks a parameter, and NOW() the database's clock in seconds.
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
Statement: TypeAlias = tuple[str, Sequence[Any]]
Row: TypeAlias = tuple[Any, ...]

_WILDCARD = re.compile(r"[*?\[]")
_SHARED = ", pg_advisory_xact_lock_shared(?) IS NULL AS everyone, pg_advisory_xact_lock_shared(?) IS NULL AS owner"
REFUSAL = "agentloop will look into this commit"
# SQL has no RAISE, so PostgreSQL is made to fail at reading those words as a number.
_OR_REFUSE = f"CAST(CASE WHEN COUNT(*) = 0 THEN '{REFUSAL}' ELSE '1' END AS INTEGER)"


class Refused(Exception):
    """A script's requirement did not hold, so its transaction must be rolled back."""


class Required(str):
    """A query that must give a row."""

    __slots__ = ()


class Script(list[Statement]):
    """A transaction whose statements need no answers, so that it can be sent whole. It gives the rows of the first."""

    recurs = True  # so its statements are worth preparing

    def __call__(self, execute: Execute) -> list[Any]:
        answers = []
        for statement, parameters in self:
            answers.append(execute(statement, parameters))
            if type(statement) is Required and not answers[-1]:
                raise Refused
        return answers[0] if answers else []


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
    plus: ClassVar[str] = "EXACT_SUM({}, {})"  # of two decimals as text
    at_most: ClassVar[str] = "EXACTLY_AT_MOST({}, {})"
    has_written: ClassVar[str] = ""  # a condition for a script's later writes
    position: ClassVar[str] = "instr"  # of one text in another

    def __init__(self, execute: Execute) -> None:
        self.execute = execute

    def __call__(self, statement: str, *parameters: Any) -> list[Any]:
        return self.execute(statement, parameters)

    @staticmethod
    def upsert(into: Upsert, rows: Sequence[Row]) -> list[Statement]:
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

    @staticmethod
    def require(query: str, *parameters: Any) -> Statement:
        """For a script, which is `Refused` if this gives no row."""
        return Required(query), parameters

    @staticmethod
    def append(changes: Statement, where: Statement, rows: list[Statement], sharing: tuple[str, str] | None) -> Script:
        """Change a conversation's row, which is required, and add other rows. The script gives the row's `cancel`.

        For the agent and owner in `sharing`, `exclude` waits until the transaction has ended.
        """
        find = Required(f"SELECT cancel FROM agentloop_conversations WHERE {where[0]}"), where[1]
        # RETURNING would cost a temporary table.
        update = f"UPDATE agentloop_conversations SET {changes[0]} WHERE {where[0]}", (*changes[1], *where[1])
        return Script([find, update, *rows])

    def exclude(self, agent: str, owner: str | None) -> None:
        """Wait for the commits in flight of this owner, or of everyone, and hold off the rest."""


class PostgresTransaction(Transaction):
    """The client pays for each round trip and each parameter, so there are few of both."""

    __slots__ = ()
    bytes_type = "BYTEA"
    clustered = ""
    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    plus = "CAST(CAST({} AS NUMERIC) + CAST({} AS NUMERIC) AS TEXT)"
    at_most = "CAST({} AS NUMERIC) <= CAST({} AS NUMERIC)"
    has_written = "AND txid_current_if_assigned() IS NOT NULL"  # or they would run alone if BEGIN were cancelled
    position = "strpos"

    @staticmethod
    def upsert(into: Upsert, rows: Sequence[Row]) -> list[Statement]:
        if len(rows) < 2:
            return Transaction.upsert(into, rows)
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

    @staticmethod
    def require(query: str, *parameters: Any) -> Statement:
        return f"SELECT {_OR_REFUSE} FROM ({query}) AS required", parameters

    @staticmethod
    def append(changes: Statement, where: Statement, rows: list[Statement], sharing: tuple[str, str] | None) -> Script:
        keys = (_lock(sharing[0], None), _lock(*sharing)) if sharing else ()
        statement = _append(changes[0], where[0], bool(keys), *[text for text, _ in rows])
        return Script([(statement, [*changes[1], *where[1], *keys, *[each for _, some in rows for each in some]])])

    def exclude(self, agent: str, owner: str | None) -> None:
        self("SELECT pg_advisory_xact_lock(?)", _lock(agent, owner))


@lru_cache(maxsize=256)
def _append(changes: str, where: str, locks: bool, *others: str) -> str:
    """The others are run after the main query, so only once the row has been found and locked."""
    return f"""WITH held AS (UPDATE agentloop_conversations SET {changes} WHERE {where}
        RETURNING cancel {_SHARED if locks else ""}),
        {", ".join(f"s{number} AS ({text})" for number, text in enumerate(others))}
        SELECT MAX(cancel), {_OR_REFUSE} FROM held"""


def add_functions(connection: sqlite3.Connection) -> None:
    """What SQLite lacks."""
    connection.create_function("NOW", 0, time.time)
    connection.create_function("EXACT_SUM", 2, lambda one, other: str(EXACT.add(Decimal(one), Decimal(other))))
    connection.create_function("EXACTLY_AT_MOST", 2, lambda one, other: Decimal(one) <= Decimal(other))


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


def _lock(agent: str, owner: str | None) -> int:
    """Two that collide only wait for each other."""
    if owner is None:
        return 0x61676C71 << 32 | crc32(agent.encode())
    return 0x61676C72 << 32 | crc32(f"{agent}/{owner}".encode())
