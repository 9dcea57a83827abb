"""Real PostgreSQL and PgBouncer servers on 127.0.0.1, started from Debian's binaries."""

import contextlib
import os
import pwd
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from secrets import token_hex

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def program(name, package):
    """The path of an installed program. Skips the test if there is none."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"]))
    return found or pytest.skip(f"{name} is not installed (apt-get install {package})")


class Server:
    """Use it as a `with` block. It keeps its files in a folder of its own, and takes only the user `tester`."""

    def __init__(self, password):
        self.psycopg = pytest.importorskip("psycopg")
        self.password, self.port, self.process = password, free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="agentloop-test-"))
        self.options = {"cwd": self.folder}
        if os.geteuid() == 0:  # both servers refuse to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @property
    def url(self):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"

    def execute(self, statement, url=None):
        with self.psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output, **self.options)
        give_up = time.monotonic() + 60
        while True:
            try:
                return self.execute("SELECT 1")
            except self.psycopg.OperationalError:
                if self.process.poll() is not None or time.monotonic() > give_up:
                    pytest.fail(f"{self.command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)

    def stop(self):
        """At once, as in a crash."""
        self.process.send_signal(self.crash)
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    crash = signal.SIGQUIT  # which it passes on to its children

    def __init__(self):
        initdb, postgres = program("initdb", "postgresql"), program("postgres", "postgresql")
        super().__init__(token_hex(12))
        self.write("password", self.password)
        subprocess.run(
            [initdb, "data", "-U", "tester", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--locale=C", "--no-sync"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self.options,
        )
        # No test cuts the power, and without fsync commits still outlive the server.
        self.command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-N", "200"]

    def fresh_url(self):
        """Of an empty schema, which is much cheaper to make than a database."""
        schema = f"test_{token_hex(6)}"
        self.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


class PgBouncer(Server):
    """In transaction mode, before an empty database, with few enough connections that clients must share them."""

    crash = signal.SIGKILL

    def __init__(self, postgres):
        self.command = [program("pgbouncer", "pgbouncer"), "pgbouncer.ini"]
        super().__init__(postgres.password)
        database = f"test_{token_hex(6)}"
        postgres.execute(f"CREATE DATABASE {database}")
        self.write("users", f'"tester" "{self.password}"\n')
        self.write(
            "pgbouncer.ini",
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} dbname={database}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_round_robin = 1\n",
        )


class Relay(socketserver.ThreadingTCPServer):
    """Stands before the server, and lets a connection go silent while both of its ends stay open."""

    def __init__(self, postgres):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.cues, self.is_closing = postgres.port, [], False
        direct = postgres.fresh_url() + "&sslmode=disable"
        self.direct_url, self.url = direct, direct.replace(f":{postgres.port}/", f":{self.server_address[1]}/")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def silence(self, words, *, delivered=False):
        """The next connection to send these bytes hears no more. The server gets them only if `delivered`."""
        self.cues.append((words, delivered))

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            other = {client: server, server: client}
            while not self.is_closing:
                for source in select.select(list(other), [], [], 0.02)[0]:
                    if not (data := source.recv(65536)):
                        return
                    target = other[source]
                    if source is client and self.cues and self.cues[0][0] in data:
                        if self.cues.pop(0)[1]:
                            target.sendall(data)
                        other = {}
                        break
                    target.sendall(data)

    def __exit__(self, *_):
        self.is_closing = True
        self.shutdown()
        self.server_close()
