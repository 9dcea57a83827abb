"""The user's own SDK client: whether it is of the right kind, and can serve this event loop."""

import asyncio
import inspect
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, ref

from agentloop.core.errors import ConfigError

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
