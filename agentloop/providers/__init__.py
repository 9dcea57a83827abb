"""Models behind the vendors' APIs: one module per wire, on the shared base in `wire`."""

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Model
from agentloop.providers.chat import OpenAIChatModel
from agentloop.providers.gemini import GeminiModel
from agentloop.providers.messages import AnthropicModel
from agentloop.providers.responses import OpenAIModel

__all__ = ["AnthropicModel", "GeminiModel", "OpenAIChatModel", "OpenAIModel", "resolve_model"]

_WIRES = {wire.provider: wire for wire in (AnthropicModel, OpenAIModel, OpenAIChatModel, GeminiModel)}


def resolve_model(spec: str | Model) -> Model:
    """The model that "PROVIDER:NAME" stands for. A model object is returned as it is."""
    if not isinstance(spec, str) and hasattr(spec, "complete") and not isinstance(spec, type):
        return spec
    if not isinstance(spec, str) or ":" not in spec:
        given = repr(spec) if isinstance(spec, str) else f"this {type(spec).__name__}"
        raise ConfigError(
            f"A model is a model object or 'PROVIDER:NAME', such as 'anthropic:claude-sonnet-5-6', not {given}. "
            f"The providers are {', '.join(_WIRES)}."
        )
    provider, _, name = spec.partition(":")
    if provider not in _WIRES:
        raise ConfigError(
            f"Unknown provider {provider!r}. {suggest(provider, _WIRES)} "
            "For a server that speaks Chat Completions, use 'openai-chat:NAME' and set OPENAI_BASE_URL."
        )
    return _WIRES[provider](name)
