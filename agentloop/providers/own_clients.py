"""The user's own SDK client: how a request reaches it, and what the clouds' clients need. It is never closed here."""

import asyncio
import inspect
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, ref

from agentloop.core.errors import ConfigError
from agentloop.providers.codec import Json, loads

_loops: WeakKeyDictionary[Any, ReferenceType[asyncio.AbstractEventLoop]] = WeakKeyDictionary()


def check_client(client: Any, module: str, example: str) -> None:
    fix = f"Pass an async client of the {module} package, such as {module}.{example}(...)."
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if module not in packages or not hasattr(client, "post"):
        given = f"the class {client.__name__}" if isinstance(client, type) else f"this {type(client).__name__}"
        raise ConfigError(f"This model's API can't be reached through {given}. {fix}")
    if not inspect.iscoroutinefunction(client.post):
        raise ConfigError(f"{type(client).__name__} is a sync client. {fix} That serves run_sync too.")


def claim(client: Any) -> Any:
    """The client, if it can serve the running loop. Its connections belong to the loop that opened them."""
    loop = asyncio.get_running_loop()
    if _loops.setdefault(client, ref(loop))() is not loop:
        raise ConfigError(
            "The client given as client= has been used on another event loop, and its connections belong to that one. "
            "Build a client and a model for each loop. The _sync verbs share one loop of their own."
        )
    if client.is_closed():
        raise ConfigError("The client given as client= has been closed. Keep it open for as long as the model is used.")
    return client


def payload(client: Any, path: str, content: bytes) -> Json:
    """The keyword that gives `client.post` its body. A client that routes by the model's name must get a dict."""
    kinds = {kind.__name__ for kind in type(client).__mro__}
    if "AsyncAnthropicBedrock" in kinds:
        return {"body": _with_block_breakpoints(loads(content))}
    if "AsyncAnthropicVertex" in kinds or ("AsyncAzureOpenAI" in kinds and path == "/chat/completions"):
        return {"body": loads(content)}
    return {"content": content}


def _with_block_breakpoints(body: Json) -> Json:
    """Bedrock refuses `cache_control` on a request, and takes it on blocks.

    The last request's end is marked too, since a step with many calls puts it beyond the cache's lookback.
    """
    if mark := body.pop("cache_control", None):
        messages = body["messages"]
        before_replies = [index - 1 for index, message in enumerate(messages) if message["role"] == "assistant"]
        for message in (messages[index] for index in (*before_replies[-1:], -1)):
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1]["cache_control"] = mark
    return body
