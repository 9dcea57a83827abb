"""A PostgreSQL server on this machine, what it costs, and a relay that counts what it is sent."""

import asyncio
import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from tests.support.postgres import Postgres


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not. It needs Linux."""
    ended = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    seconds = sum(map(int, ended)) / os.sysconf("SC_CLK_TCK")
    for thread in Path(f"/proc/{pid}/task").iterdir():
        seconds += int((thread / "schedstat").read_text().split()[0]) / 1e9
        for child in (thread / "children").read_text().split():
            with suppress(OSError):  # it has just ended
                seconds += cpu_seconds(int(child))
    return seconds


class Database(Postgres):
    """Unlike the tests' server it syncs to disk, as a deployed one does."""

    def __init__(self) -> None:
        super().__init__()
        self.command.remove("-F")

    def fresh_url(self) -> str:
        """Of a database, since not every driver takes a schema in the URL."""
        self.execute(f"CREATE DATABASE {(name := f'bench_{token_hex(6)}')}")
        return f"{self.url.rpartition('/')[0]}/{name}"


class Tally:
    """A round trip is a client's turn to speak on one connection. A statement is one that the server has completed."""

    def __init__(self, port: int) -> None:
        self.counts, self._target, loop = Counter(), port, asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        is_answered = True

        async def requests() -> None:
            nonlocal is_answered
            with suppress(ConnectionError):
                while data := await from_client.read(1 << 20):
                    self.counts["trips"] += is_answered
                    is_answered = False
                    to_server.write(data)
            to_server.close()

        asking, unread = asyncio.create_task(requests()), b""
        with suppress(ConnectionError):
            while data := await from_server.read(1 << 20):
                is_answered, unread = True, b"" if data == b"N" and not unread else unread + data  # N declines TLS
                while len(unread) >= 5 and len(unread) > (size := int.from_bytes(unread[1:5])):
                    self.counts["statements"] += unread.startswith(b"C")
                    unread = unread[size + 1 :]
                to_client.write(data)
        to_client.close()
        await asking
