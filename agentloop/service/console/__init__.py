"""The operator console: files that are served as they are written, and that use only the public routes."""

from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from agentloop.core.machine import edges
from agentloop.core.states import State
from agentloop.service.feeds import Json
from agentloop.service.problems import Problem

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With no trusted type allowed, the browser itself refuses to parse any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_REFUSAL = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>agentloop</title>
<main><h1>The console can't open</h1><p>{}</p></main></html>"""


def routes() -> list[Route]:
    return [Route("/console", redirect), settings_route(), Route("/console/", _file), Route("/console/{name}", _file)]


def settings_route(*, token: bool = False, chat: dict[str, Any] | None = None) -> Route:
    """`token` has the page send the one in its link. `chat` adds a customer's chat, with its `owner` and `tips`."""

    async def settings(_: Request) -> Response:
        return Json({"machine": {"states": list(State), "edges": edges()}, "token": token, "chat": chat})

    return Route("/console/settings.json", settings)


async def redirect(_: Request) -> Response:
    return RedirectResponse("console/")  # relative, as are all of the page's addresses, so any prefix works


def refusal(scope: Scope, problem: Problem) -> Response | None:
    """A page in place of JSON, for someone who has opened the console and is not let in."""
    if scope["method"] != "GET" or not scope["path"].endswith(("/console", "/console/")):
        return None
    words = "You are not signed in, or no longer are. Sign in, then reload this page."
    page = _REFUSAL.format(escape(words if problem.status == 401 else problem.body["message"]))
    return HTMLResponse(page, problem.status, problem.headers)


async def _file(request: Request) -> Response:
    if (found := _files().get(request.path_params.get("name", "index.html"))) is None:
        raise Problem(404, "not_found", "The console has no such file.")
    content, kind = found
    return Response(content, media_type=kind, headers={"content-security-policy": _POLICY})


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    paths = Path(__file__).with_name("static").iterdir()
    return {path.name: (path.read_bytes(), _TYPES[path.suffix]) for path in paths if path.suffix in _TYPES}
