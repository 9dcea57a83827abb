"""The server's CPU for one streamed message on each route, as a conversation grows. It prints Markdown.

The model is in this process, and the store in memory. The front ends send their whole history, as stock clients do.
"""

import argparse
import base64
import http.client
import json
import socket
import threading
import time
from itertools import count
from statistics import median
from typing import Any

import httpx2
import uvicorn

from agentloop import Agent
from agentloop.service import Principal, create_app
from agentloop.testing import ScriptedModel
from benchmarks.wide.kit import AMPLE

ANSWER = "Your parcel left our warehouse on Monday, and should be with you on Thursday. " * 3
PHOTO = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 12_000
ROUTES = "plain", "ag-ui", "ai-sdk"


class Client:
    def __init__(self, port: int, agent: Agent, conversation: str) -> None:
        self._http, self._agent, self._id = http.client.HTTPConnection("127.0.0.1", port), agent, conversation
        self._numbers = count()

    def timed(self, method: str, path: str, body: bytes | None = None, **headers: str) -> tuple[float, bytes]:
        """The milliseconds of CPU that threads other than this one spend on it."""
        began = time.process_time() - time.thread_time()
        self._http.request(
            method, path, body, {"content-type": "application/json", "accept": "text/event-stream"} | headers
        )
        response = self._http.getresponse()
        content = response.read()
        assert response.status == 200, content
        return 1000 * (time.process_time() - time.thread_time() - began), content

    def say(self, route: str, photo: bytes = b"") -> float:
        name, text, data = f"m{next(self._numbers)}", "Where is my parcel?", base64.b64encode(photo).decode()
        body: dict[str, Any]
        if route == "plain":
            content = {"data": {"text": text}, "files": {"files": photo}} if photo else {"json": {"text": text}}
            form = httpx2.Request("POST", "/", **content)
            headers = {"content-type": form.headers["content-type"], "idempotency-key": name}
            spent, answer = self.timed("POST", f"/conversations/{self._id}/messages", form.read(), **headers)
        elif route == "ag-ui":
            said = self._agent.read_sync(self._id, owner="ann").messages
            image = {"type": "image", "source": {"type": "data", "value": data, "mimeType": "image/png"}}
            earlier = [{"id": each["id"], "role": each["role"], "content": each["text"]} for each in said]
            last = {"id": name, "role": "user", "content": [{"type": "text", "text": text}, image] if photo else text}
            body = {"threadId": self._id, "runId": name, "messages": [*earlier, last]}
            spent, answer = self.timed("POST", "/ag-ui", json.dumps(body).encode())
        else:
            parts = [{"type": "text", "text": text}, *[{"type": "file", "url": f"data:;base64,{data}"}] * bool(photo)]
            earlier = json.loads(self.timed("GET", f"/ai-sdk/{self._id}")[1])
            body = {"id": self._id, "messages": [*earlier, {"id": name, "role": "user", "parts": parts}]}
            spent, answer = self.timed("POST", "/ai-sdk", json.dumps(body).encode())
        assert b"Thursday" in answer
        return spent

    def reload(self, route: str) -> float:
        if route == "ag-ui":
            return self.timed(
                "POST", "/ag-ui", json.dumps({"threadId": self._id, "runId": "r", "messages": []}).encode()
            )[0]
        return self.timed("GET", f"/{'conversations' if route == 'plain' else route}/{self._id}")[0]


async def anyone(_: object) -> Principal:
    return Principal("ann")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, default=200, help="exchanges in the long conversation")
    parser.add_argument("--tries", type=int, default=15)
    options = parser.parse_args()
    agent = Agent(ScriptedModel(lambda request: ANSWER), store="memory://", budget=AMPLE)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(create_app(agent, authenticate=anyone), log_config=None, ws="none"))
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    names = count()

    def conversation(exchanges: int) -> Client:
        name = f"c{next(names)}"
        for _ in range(exchanges):
            agent.run_sync("Where is my parcel?", conversation=name, owner="ann")
        return Client(listener.getsockname()[1], agent, name)

    try:
        long = {route: conversation(options.long) for route in ROUTES}
        rows = {
            "A second message": lambda route: conversation(1).say(route),
            f"A message after {2 * options.long} others": lambda route: long[route].say(route),
            "A reload of those": lambda route: long[route].reload(route),
            "A message with a 3 MB photo": lambda route: conversation(1).say(route, PHOTO),
        }
        print("| The server's CPU, in ms | Plain stream | `/ag-ui` | `/ai-sdk` |\n| --- | --- | --- | --- |")
        for label, measure in rows.items():
            tries = [[measure(route) for route in ROUTES] for _ in range(options.tries)]
            print(f"| {label} | {' | '.join(f'{median(each):.1f}' for each in zip(*tries, strict=True))} |")
    finally:
        server.should_exit = True
        thread.join()


if __name__ == "__main__":
    main()
