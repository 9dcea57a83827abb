"""The paths and bodies that the clouds want. Their clients make these only from a dict, which they copy slowly."""

from typing import Any
from urllib.parse import quote

from agentloop.providers.codec import Json, dumps, loads

ANTHROPIC_VERSION = "2026-10-21"

_BETAS = "anthropic-beta"


def azure_prefix(client: Any, name: str) -> str:
    """Azure's Chat Completions are served under a deployment, which the client may have been given already."""
    if "AsyncAzureOpenAI" in client_kinds(client) and "/deployments" not in client.base_url.path:
        return f"/deployments/{quote(name, safe='')}"
    return ""


def routed(client: Any, path: str, content: bytes, headers: dict[str, str]) -> tuple[str, Json]:
    """The path for `client.post`, and the keyword that gives it the body."""
    kinds = client_kinds(client)
    if kinds.isdisjoint(("AsyncAnthropicBedrock", "AsyncAnthropicVertex")):
        return path, {"content": content}
    body = loads(content)
    if path != "/v1/messages":  # a count, which is rare enough to leave to the client
        return path, {"body": body}
    name = body.pop("model")
    path = (
        _for_bedrock(client, name, body, headers)
        if "AsyncAnthropicBedrock" in kinds
        else _for_vertex(client, name, body)
    )
    return path, {"content": dumps({"anthropic_version": ANTHROPIC_VERSION} | body)}


def _for_vertex(client: Any, name: str, body: Json) -> str:
    if not client.project_id:
        raise ValueError("The Vertex client has no project. Give it project_id=, or set ANTHROPIC_VERTEX_PROJECT_ID.")
    project, region, model = (quote(part, safe="@:") for part in (client.project_id, client.region, name))
    verb = "streamRawPredict" if body.get("stream") else "rawPredict"
    return f"/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:{verb}"


def _for_bedrock(client: Any, name: str, body: Json, headers: dict[str, str]) -> str:
    """Its path says what other APIs have in the body, and its body what they have in headers."""
    named = (
        value for each in (client.default_headers, headers) for key, value in each.items() if key.lower() == _BETAS
    )
    if betas := [beta.strip() for value in named if value for beta in value.split(",")]:
        body["anthropic_beta"] = [*dict.fromkeys([*body.get("anthropic_beta", ()), *betas])]
    if mark := body.pop("cache_control", None):
        mark_messages(body["messages"], mark)
    verb = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
    return f"/model/{quote(name, safe=':')}/{verb}"


def mark_messages(messages: list[Json], mark: Json) -> None:
    """Bedrock refuses `cache_control` on a request, and OpenRouter may route to Bedrock. Both take it on blocks.

    The last request's end is marked too, since a step with many calls puts it beyond the cache's lookback.
    """
    before_replies = [index - 1 for index, message in enumerate(messages) if message["role"] == "assistant"]
    system = [0] if messages[0]["role"] == "system" else []
    for message in (messages[index] for index in (*system, *before_replies[-1:], -1)):
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        markable = [block for block in message["content"] if block["type"] not in ("image_url", "file")]
        markable[-1]["cache_control"] = mark


def client_kinds(client: Any) -> set[str]:
    return {kind.__name__ for kind in type(client).__mro__}
