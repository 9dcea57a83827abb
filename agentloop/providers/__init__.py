"""Models behind the vendors' APIs. One of `wires` spells a request with `requests`, and posts it through `net`."""

from typing import TYPE_CHECKING

from agentloop.core.errors import ConfigError, suggest
from agentloop.lazy import exports

if TYPE_CHECKING:
    from agentloop.core.model import Model
    from agentloop.providers.wires.chat import OpenAIChatModel
    from agentloop.providers.wires.gemini import GeminiModel
    from agentloop.providers.wires.messages import AnthropicModel
    from agentloop.providers.wires.responses import OpenAIModel

_find, __dir__ = exports(__name__, "wires.messages", "wires.responses", "wires.chat", "wires.gemini")
if not TYPE_CHECKING:
    __getattr__ = _find

__all__ = ["AnthropicModel", "GeminiModel", "OpenAIChatModel", "OpenAIModel", "resolve_model"]

WIRES = {
    "anthropic": "AnthropicModel",
    "openai": "OpenAIModel",
    "openai-chat": "OpenAIChatModel",
    "gemini": "GeminiModel",
}


def resolve_model(spec: "str | Model") -> "Model":
    """The model that "PROVIDER:NAME" stands for. A model object is returned as it is."""
    if not isinstance(spec, str) and hasattr(spec, "complete") and not isinstance(spec, type):
        return spec
    if not isinstance(spec, str) or ":" not in spec:
        given = repr(spec) if isinstance(spec, str) else f"this {type(spec).__name__}"
        raise ConfigError(
            f"A model is a model object or 'PROVIDER:NAME', such as 'anthropic:claude-sonnet-5-6', not {given}. "
            f"The providers are {', '.join(WIRES)}."
        )
    provider, _, name = spec.partition(":")
    if provider not in WIRES:
        raise ConfigError(
            f"Unknown provider {provider!r}. {suggest(provider, WIRES)} "
            "For a server that speaks Chat Completions, use 'openai-chat:NAME' and set OPENAI_BASE_URL."
        )
    model: Model = _find(WIRES[provider])(name)
    return model
