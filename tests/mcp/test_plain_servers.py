"""What a server on the official SDK would not do: odd paging, and refusing a socket just after a ping."""

import json
import socket
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agentloop import ConfigError
from agentloop.mcp import MCPServer
from agentloop.testing import call
from tests.mcp.kit import run, statuses

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}


@contextmanager
def plain(page_at, on_ping=None):
    """`page_at(cursor)` gives the names of tools and the next cursor. With `on_ping`, it accepts nothing after one."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            answer = {"error": {"code": -32601, "message": "Unknown"}}
            if request["method"] == "initialize":
                answer = {"result": HELLO}
            elif request["method"] == "tools/list":
                names, cursor = page_at(request.get("params", {}).get("cursor"))
                answer = {
                    "result": {"tools": [{"name": name, "inputSchema": {}} for name in names], "nextCursor": cursor}
                }
            elif request["method"] == "ping" and on_ping:
                stopped.set()
                on_ping(http.socket)
            self.send_response_only(200 if "id" in request else 202)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **answer}).encode())

    def serve():
        while not stopped.is_set():
            http.handle_request()

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.timeout, stopped, thread = 0.01, threading.Event(), threading.Thread(target=serve)
        thread.start()
        try:
            with MCPServer(f"http://127.0.0.1:{http.server_port}") as server:
                yield server
        finally:
            stopped.set()
            thread.join()


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", "2"), "2": ("c", None)},
        {None: ("", "1"), "1": ("ab", ""), "": ("", "3"), "3": ("c", None)},
        {None: ("abc", ""), "": ("abc", "")},
        {None: ("ab", "1"), "1": ("c", ""), "": ("ab", "1")},
    ],
    ids=[
        "an empty cursor",
        "empty pages",
        "an only page that comes again",
        "an empty cursor that starts again",
    ],
)
def test_every_page_is_read(pages):
    with plain(pages.get) as server:
        assert [each.name for each in server.tools()] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("page_at", "words"),
    [
        (lambda cursor: ("a", "1"), "same cursor twice"),
        ({None: ("a", ""), "": ("b", "")}.get, "same cursor twice"),
        ({None: ("a", "1"), "1": ("b", "2"), "2": ("c", "1")}.get, "same cursor twice"),
        (lambda cursor: ("a", f"{cursor}+"), "had not ended after 10 pages"),
    ],
)
def test_a_list_that_never_ends_is_refused(page_at, words, monkeypatch):
    monkeypatch.setattr("agentloop.toolkit.mcp.listing.MOST_PAGES", 10)
    with plain(page_at) as server, pytest.raises(ConfigError, match=words):
        server.tools()


@pytest.mark.parametrize("how", ["refused", "left waiting"])
async def test_a_write_that_gets_no_socket_is_a_clean_error(how):
    def on_ping(listener):
        if how == "refused":
            return listener.close()
        listener.listen(0)  # one more connection fills its queue
        return held.enter_context(socket.create_connection(listener.getsockname()))

    with ExitStack() as held, plain(lambda cursor: ("a", None), on_ping) as server:
        outcome = await run(server.tools(timeout=1), call("a"))
    assert (statuses(outcome), outcome.output) == (["error"], "Done.")
    assert outcome.calls[0].result["error"] == "The server can't be reached."
