"""A desk behind real uvicorn, on this test's own event loop, and its callers."""

import asyncio
import contextlib
import json
import socket

import httpx2
import uvicorn

from agentloop import Agent, Context, HandOff, Later, tool
from agentloop.service import Principal, create_app
from agentloop.testing import ScriptedModel
from tests.support.processes import until

SYSTEMS = {"bank": ["integration", "payments"], "carrier": ["integration"]}
EVENTS = {"accept": "text/event-stream"}


async def by_name(request):
    """The caller is whoever the headers say. Names that begin with "op" are operators, and "op+finance" has a role."""
    if name := request.headers.get("x-user"):
        roles = ["operator", *name.split("+")[1:]] if name.startswith("op") else SYSTEMS.get(name, ["customer"])
        return Principal(name, roles, request.headers.get("x-tenant"))
    return None


class Shop:
    def __init__(self):
        self.effects, self.gate = [], asyncio.Event()

        @tool(effect="read")
        async def look_up(order: str) -> str:
            """Find an order."""
            return "SECRET margin"

        @tool(effect="read")
        async def wait() -> str:
            """Take a while."""
            self.effects.append("waiting")
            await self.gate.wait()
            return "ready"

        @tool(effect="read")
        async def escalate() -> str:
            """Ask for a person."""
            raise HandOff("SECRET suspicion")

        @tool(effect="write", approval=True, describe=lambda cents: f"SECRET refund of {cents}")
        async def refund(cents: int) -> str:
            """Refund money."""
            self.effects.append(cents)
            return "refunded"

        @tool(effect="write", approval="owner", describe=lambda day: f"A visit on {day}")
        async def book(day: str) -> str:
            """Book a visit."""
            self.effects.append(day)
            return "booked"

        @tool(effect="write")
        async def ship() -> str:
            """Ship the order."""
            raise TimeoutError

        @tool(effect="write")
        async def wire(account: str) -> Later[int]:
            """Start a bank transfer, which ends with its number."""
            self.effects.append(account)
            return Later()

        @tool(effect="read")
        async def ask(question: str) -> Later[str]:
            """Ask the customer."""
            return Later(ask_owner=True)

        @tool(effect="read")
        async def search(ctx: Context) -> str:
            """Take a while, and say so."""
            ctx.progress("Searching the archive")
            await self.gate.wait()
            raise HandOff("SECRET gap", say="A colleague will write to you.")

        self.tools = [look_up, wait, escalate, refund, book, ship, wire, ask, search]


class Caller:
    def __init__(self, http, name, tenant=None):
        self.http, self.headers = http, {"x-user": name} | ({"x-tenant": tenant} if tenant else {})

    async def get(self, path, **query):
        return await self.http.get(path, headers=self.headers, params=query)

    async def read(self, path, **query):
        return (await self.get(path, **query)).raise_for_status().json()

    async def post(self, path, headers=None, **body):
        return await self.http.post(path, headers=self.headers | (headers or {}), json=body)

    async def delete(self, path):
        return await self.http.delete(path, headers=self.headers)

    async def say(self, text="Hello", to="c", headers=None):
        return await self.post(f"/conversations/{to}/messages", headers, text=text)

    @contextlib.asynccontextmanager
    async def listen(self, path, headers=None, **body):
        headers, method = self.headers | EVENTS | (headers or {}), "POST" if body else "GET"
        async with (
            self.http.stream(method, path, headers=headers, json=body or None) as response,
            contextlib.aclosing(_events(response.raise_for_status())) as events,
        ):
            yield events


async def _events(response):
    pending = ""
    async for text in response.aiter_text():
        whole, _, pending = (pending + text).rpartition("\n\n")
        for event in parse(whole):
            yield event


def parse(text):
    """Server-sent events, as (name, data)."""
    frames = (dict(line.split(": ", 1) for line in frame.split("\n")) for frame in text.split("\n\n") if frame[1:])
    return [(frame["event"], json.loads(frame["data"])) for frame in frames]


async def next_of(events, name, **fields):
    async for found, data in events:
        if found == name and fields.items() <= data.items():
            return data
    raise AssertionError(f"The stream ended with no {name} {fields}.")


def problem(response):
    return response.status_code, response.json()["error"]


def listener():
    sock = socket.create_server(("127.0.0.1", 0), backlog=2048)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for an ACK
    return sock


def url_of(sock):
    return f"http://127.0.0.1:{sock.getsockname()[1]}"


def client(url):
    return httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60)  # loading CAs is slow


def server_for(app):
    return uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))


@contextlib.asynccontextmanager
async def serving(app):
    """Uvicorn's own protocol, without its main loop, whose ticks would cost each test 0.2 s."""
    server, sock = server_for(app), listener()
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    await server.startup([sock])
    try:
        async with client(url_of(sock)) as http:
            yield http
    finally:
        server.servers[0].close()
        await server.lifespan.shutdown()
        await until(lambda: not server.server_state.tasks)


class Desk(Shop):
    async def open(self, stack, script=(), *, service=None, price=None, **settings):
        self.model = ScriptedModel(script, price)
        self.agent = Agent(self.model, **{"tools": self.tools, "store": "memory://"} | settings)
        self.app = create_app(self.agent, **{"authenticate": by_name} | (service or {}))
        self.http = await stack.enter_async_context(serving(self.app))
        self.ann, self.bob, self.op, self.op2 = (Caller(self.http, name) for name in ("ann", "bob", "op", "op2"))
        self.bank, self.carrier = Caller(self.http, "bank"), Caller(self.http, "carrier")
        return self
