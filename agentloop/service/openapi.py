"""The OpenAPI document, made from the operations that are served."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from starlette.types import ASGIApp

from agentloop.core.inputs import MAX_ID
from agentloop.service import customers, files, integrations, operators, records, shapes
from agentloop.service.bodies import VISIBLE
from agentloop.service.exchanges import FORM, Exchange
from agentloop.service.feeds import Json
from agentloop.service.front_ends import ag_ui, ai_sdk
from agentloop.service.operations import Operation
from agentloop.toolkit.files import MAX_FILES

_ID = {"type": "string", "minLength": 1, "maxLength": MAX_ID, "pattern": rf"^[^\x00]*{VISIBLE}[^\x00]*$"}
_HEADERS = {"Idempotency-Key": _ID, "Last-Event-ID": {"type": "string"}}
_FILES = {"type": "array", "maxItems": MAX_FILES, "items": {"type": "string", "format": "binary"}}
_FORM = {
    "description": "A message with files. It needs an Idempotency-Key.",
    "type": "object",
    "properties": {"text": {"type": "string"}, "files": _FILES},
}
_ERRORS = {
    401: "The caller was not authenticated.",
    403: "The caller may not do this, its tenant is not served here, or a page of another origin sent it.",
    404: "There is no such conversation, approval, call or file, or it is someone else's.",
    413: "The body is too large.",
    422: "A value is not valid, or was refused.",
    429: "The caller has too many requests open.",
    503: "The service is full, restarting or unable to do this now.",
}
_ERRORS_OF_CHANGES = {
    400: "The body is not JSON.",
    408: "The body came too slowly.",
    409: "This does not fit where the conversation stands.",
    415: "The body is not application/json.",
}


async def describe(exchange: Exchange) -> ASGIApp:
    """Read this document."""
    servers = [{"url": exchange.request.scope.get("root_path") or "/"}]
    info = {"title": exchange.agent.name, "version": version("agentloop")}
    return Json({"openapi": "3.1.0", "info": info, "servers": servers, **_contents()})


OPERATIONS = [
    *customers.OPERATIONS,
    *ag_ui.OPERATIONS,
    *ai_sdk.OPERATIONS,
    *files.OPERATIONS,  # before a case's id, which may have slashes, can swallow the path
    *integrations.OPERATIONS,
    *operators.OPERATIONS,
    *records.OPERATIONS,
    Operation("GET", "/openapi.json", describe, dict[str, Any]),
]


@cache
def _contents() -> dict[str, Any]:
    kinds = dict.fromkeys([shapes.Error, *(kind for each in OPERATIONS for kind in (each.body, each.returns) if kind)])
    found, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds], ref_template="#/components/schemas/{model}"
    )
    contents = {kind: {"application/json": {"schema": schema}} for (kind, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for each in OPERATIONS:
        paths.setdefault(each.path.replace(":path", ""), {})[each.method.lower()] = _operation(each, contents)
    errors = {
        str(status): {"description": words, "content": contents[shapes.Error]}
        for status, words in (_ERRORS | _ERRORS_OF_CHANGES).items()
    }
    return {"paths": paths, "components": {"schemas": shared["$defs"], "responses": errors}}


def _operation(operation: Operation, contents: dict[Any, Any]) -> dict[str, Any]:
    content = contents.get(operation.returns, {}) | ({"text/event-stream": {}} if operation.events else {})
    content |= {each: {} for each in operation.media_types}
    success = {str(operation.status): {"description": operation.events or "Success.", "content": content}}
    success |= {"204": {"description": "There is nothing to send."}} if operation.may_be_empty else {}
    errors = _ERRORS if operation.method == "GET" else _ERRORS | _ERRORS_OF_CHANGES
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__,
        "tags": [f"{operation.role or 'customer'}s"],
        "parameters": _parameters(operation),
        "responses": (success if content else {"204": {"description": "Success."}})
        | {str(status): {"$ref": f"#/components/responses/{status}"} for status in sorted(errors)},
    }
    if body := operation.body:
        is_required = not body.model_json_schema().keys().isdisjoint(("required", "minProperties"))
        form = {FORM: {"schema": _FORM}} if operation.files == "form" else {}
        described["requestBody"] = {"required": is_required, "content": contents[body] | form}
    return described


def _never_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string has no null: a filter is left out instead."""
    if "anyOf" not in schema:
        return schema
    return {**schema["anyOf"][0], **{key: value for key, value in schema.items() if key not in ("anyOf", "default")}}


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    query = operation.query.model_json_schema()["properties"] if operation.query else {}
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": _ID}
            for name in re.findall(r"{(\w+)", operation.path)
        ),
        *({"name": name, "in": "query", "schema": _never_null(schema)} for name, schema in query.items()),
        *(
            {"name": name, "in": "header", "description": words, "schema": _HEADERS[name]}
            for name, words in operation.headers.items()
        ),
    ]
