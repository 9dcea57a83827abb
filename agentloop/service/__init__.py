"""An agent's HTTP API, as an ASGI app."""

from importlib.util import find_spec

from agentloop.core.errors import ConfigError

if find_spec("starlette") is None:
    raise ConfigError("The HTTP API needs the `web` extra. Run: pip install 'agentloop[web]'")

from agentloop.service.app import Service, create_app
from agentloop.service.principals import Principal

__all__ = ["Principal", "Service", "create_app"]
