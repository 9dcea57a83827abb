"""Files that customers send with a message: taking them in, and giving them back to be looked at."""

import base64
import re
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import ASGIApp

from agentloop.core.errors import InvalidInput
from agentloop.observers.projection import View
from agentloop.service.exchanges import Exchange, Upload
from agentloop.service.operations import Operation
from agentloop.service.problems import Problem
from agentloop.toolkit.files import MAX_FILES, MEDIA_TYPES, File, attachments


async def read_uploads(exchange: Exchange, uploads: list[Upload]) -> list[File]:
    if len(uploads) > MAX_FILES:
        raise Problem(422, "refused", f"At most {MAX_FILES} files fit in one message.")
    files = await run_in_threadpool(_decode, uploads) if uploads else []  # a PDF's pages are counted
    uploads.clear()  # or they would be held twice while the run works
    try:
        exchange.agent.setup.attach(files)
    except InvalidInput:  # its words name the model
        raise Problem(422, "refused", "This kind of file can't be read here. Send its text instead.") from None
    return files


def _decode(uploads: list[Upload]) -> list[File]:
    if any(each.data is None for each in uploads):
        raise Problem(422, "refused", "Send the file itself. A link to one is never fetched.")
    try:
        contents = [base64.b64decode(data, validate=True) if isinstance(data, str) else data for _, data in uploads]
    except ValueError:
        raise Problem(422, "invalid", "A file's data is not base64.") from None
    try:
        files = [File(data or b"", each.name) for data, each in zip(contents, uploads, strict=True)]
        attachments(files)
    except InvalidInput as fault:
        raise Problem(422, "refused", str(fault)) from None
    return files


def links(exchange: Exchange, conversation: str) -> str:
    """A file's address, but for its id."""
    return f"{exchange.request.scope.get('root_path', '')}/conversations/{quote(conversation, safe='')}/files/"


async def read_own_file(exchange: Exchange) -> ASGIApp:
    """Read a file that came with one of the customer's messages."""
    return _give(exchange, await exchange.agent.read(exchange.conversation, owner=exchange.principal.id))


async def read_file(exchange: Exchange) -> ASGIApp:
    """Read a file that came with one of the customer's messages."""
    return _give(exchange, await exchange.agent.read(exchange.conversation, by=exchange.principal.id))


def _give(exchange: Exchange, seen: View) -> Response:
    """The sender chose its name and content, so it runs no script here, and is saved only as what it is."""
    if (file := seen.files.get(exchange.request.path_params["file"])) is None:
        raise Problem(404, "not_found", "This conversation has no such file.")
    kind, suffix = file.media_type.split("/")
    stem = re.sub(r"[^\w -]", "_", file.name.rpartition(".")[0] or file.name) or "file"
    way = "inline" if kind == "image" else "attachment"
    headers = {
        "content-disposition": f"{way}; filename*=UTF-8''{quote(stem)}.{suffix}",
        "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    }
    return Response(base64.b64decode(file.data), media_type=file.media_type, headers=headers)


OPERATIONS = [
    Operation("GET", "/conversations/{id}/files/{file}", read_own_file, media_types=tuple(MEDIA_TYPES)),
    Operation("GET", "/cases/{id:path}/files/{file}", read_file, media_types=tuple(MEDIA_TYPES), role="operator"),
]
