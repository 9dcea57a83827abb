"""A connection to PostgreSQL. It goes straight to libpq, since a cursor would double what a statement costs."""

import re
import time
from collections.abc import Callable, Generator, Sequence
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg import abc, generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from agentloop.core.ledger import NoRoom
from agentloop.stores.base import T
from agentloop.stores.dialects import REFUSAL, Execute, Refused, Script
from agentloop.stores.totals import NotReady

HARMLESS = NoRoom, NotReady, Refused  # which are rolled back, and say nothing against the connection
MOST_PREPARED = 200

_BEGIN = b"BEGIN ISOLATION LEVEL READ COMMITTED"
# A frozen or cut-off worker must not keep a row locked, or nobody could renew or take its lease. Every commit is made
# durable, because workers outlive the server and would go on from commits that it had lost.
_SETTINGS = {
    "search_path": "COALESCE({schema}, current_setting('search_path'))",
    "default_transaction_isolation": "'read committed'",
    "idle_in_transaction_session_timeout": "'{idle}'",
    "lock_timeout": "'{lock}'",
    "statement_timeout": "'30000'",
    "synchronous_commit": "replace(current_setting('synchronous_commit'), 'off', 'on')",
    # A prepared statement's plan must still suit a table that has grown. NULL gives other queries the usual setting.
    "enable_seqscan": "{kept_plans}",
    "jit": "{kept_plans}",
}


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that is silent for `patience` seconds. TCP can't tell: a stuck proxy still acknowledges."""

    patience: float
    schema: str  # as an SQL literal, which is NULL until the store has chosen one
    _is_new = True
    _names: dict[bytes, bytes] | None = None  # of prepared statements. Behind a pooler none may outlive a transaction

    def transact(self, work: Callable[[Execute], T], *, writes: bool) -> T:
        try:
            self.wait(self._say(b"%b; %b" % (_BEGIN, _settings(self.schema, self.patience, writes, True))))
            result = work(self._rows)
        except HARMLESS:
            self.wait(self._say(b"ROLLBACK"))
            raise
        self.wait(self._say(b"COMMIT"))
        return result

    def play(self, script: Script) -> Generator[Any, Any, list[Any]]:
        """A whole transaction in one round trip, for `wait` or the event loop. All must have the same `patience`."""
        if self._is_new:
            yield from self._settle_in()
        pgconn, names = self.pgconn, self._names
        steps = [(_dialect(statement), self._dump(parameters)) for statement, parameters in script]
        for text, _ in steps if script.recurs else ():
            if names is not None and text not in names and len(names) < MOST_PREPARED:
                pgconn.send_prepare(name := b"agentloop_%d" % len(names), text)
                _checked((yield from generators.execute(pgconn)))
                names[text] = name
        if names is not None and len(steps) == 1:
            self._send(*steps[0])
            return self._load(_checked((yield from generators.execute(pgconn)))[0])
        opening = [_BEGIN] if names is not None else [_BEGIN, _settings(self.schema, self.patience, True, True)]
        pgconn.enter_pipeline_mode()
        for text in opening:
            pgconn.send_query_params(text, None)
        for number, step in enumerate(steps):
            # A sync starts the idle timer, in case the rest never comes. The rest are small, and lock the totals, so
            # they leave in one write with the commit: no lock that others need then waits for this thread.
            if number == 1:
                pgconn.pipeline_sync()
            self._send(*step)
        pgconn.send_query_params(b"COMMIT", None)  # which rolls back, or is skipped, if a statement has failed
        pgconn.pipeline_sync()
        results = yield from self._results(min(len(steps), 2))
        pgconn.exit_pipeline_mode()
        try:
            return self._load(_checked(results)[len(opening)])
        except Refused:
            if pgconn.transaction_status:
                yield from self._say(b"ROLLBACK")
            raise

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        """psycopg does every exchange through this, and wakes `gen` ten times a second even if nothing is ready."""
        return super().wait(self.watched(gen), *arguments, **options)

    def _settle_in(self) -> Generator[Any, Any, None]:
        """A pooler gives its clients process ids of its own making, as it has to route their cancel requests."""
        (answer,) = yield from self._say(b"SELECT pg_backend_pid()")
        if answer.get_value(0, 0) == b"%d" % self.pgconn.backend_pid:
            yield from self._say(_settings(self.schema, self.patience, True, False))
            self._names = {}
        self._is_new = False

    @cached_property
    def _adapter(self) -> abc.Transformer:
        return Transformer(self)

    def _say(self, statements: bytes) -> Generator[Any, Any, list[PGresult]]:
        self.pgconn.send_query(statements)
        return _checked((yield from generators.execute(self.pgconn)))

    def _rows(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        adapter = self._adapter
        values = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        self.pgconn.send_query_params(_dialect(statement), values, adapter.types, adapter.formats, Format.BINARY)
        return self._load(_checked(self.wait(generators.execute(self.pgconn)))[-1])

    def _dump(self, parameters: Sequence[Any]) -> tuple[Any, Any]:
        """As text of no stated type, so that one prepared statement serves whatever the values are."""
        formats = [PyFormat.BINARY if type(each) is bytes else PyFormat.TEXT for each in parameters]
        return self._adapter.dump_sequence(parameters, formats), self._adapter.formats

    def _send(self, text: bytes, dumped: tuple[Any, Any]) -> None:
        if name := self._names and self._names.get(text):
            self.pgconn.send_query_prepared(name, *dumped, Format.BINARY)
        else:
            self.pgconn.send_query_params(text, dumped[0], None, dumped[1], Format.BINARY)

    def _load(self, result: PGresult) -> list[Any]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        rows = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def _results(self, syncs: int) -> Generator[Any, Any, list[PGresult]]:
        pgconn, results = self.pgconn, []
        yield from generators.send(pgconn)
        while syncs:
            while pgconn.is_busy():
                if (yield Wait.R):
                    pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                if pgconn.status:  # the connection is lost, and no sync will come
                    raise psycopg.OperationalError(pgconn.get_error_message())
            elif result.status == ExecStatus.PIPELINE_SYNC:
                syncs -= 1
            else:
                results.append(result)
        return results

    def watched(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        ready = None
        while True:
            try:
                wanted = exchange.send(ready)
            except StopIteration as end:
                result: T = end.value
                return result
            give_up = time.monotonic() + self.patience
            while not (ready := (yield wanted)):
                if time.monotonic() > give_up:
                    raise psycopg.OperationalError(f"the server gave no answer in {self.patience:.1f} s")


def _checked(results: list[PGresult]) -> list[PGresult]:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result)
            if error.sqlstate == "22P02" and REFUSAL in str(error):
                raise Refused
            # An error of libpq's own, which has no code, is about the connection.
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
    return results


@lru_cache(maxsize=64)
def _settings(schema: str, patience: float, writes: bool, is_local: bool) -> bytes:
    # The server ends a wait for a lock before the client gives up, so that no abandoned session stays in the queue.
    lock = int(patience * 900)
    idle = int(patience * 1000) if writes else 30_000  # a read locks no row
    calls = ", ".join(f"set_config('{name}', {value}, {is_local})" for name, value in _SETTINGS.items())
    kept_plans = "NULL" if is_local else "'off'"
    return f"SELECT {calls}".format(schema=schema, idle=idle, lock=lock, kept_plans=kept_plans).encode()


@lru_cache(maxsize=256)
def _dialect(statement: str) -> bytes:
    numbers = count(1)
    return (
        re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
        .replace("NOW()", "date_part('epoch', clock_timestamp())")
        .encode()
    )
