"""What is known about particular models and servers, as data. Any other name works too, with the defaults."""

import re
from collections.abc import Iterable
from typing import Literal, TypedDict, get_args

from agentloop.core.errors import ConfigError, suggest
from agentloop.providers.codec import Json
from agentloop.providers.requests.offers import OutputMode
from agentloop.providers.schemas import SubsetName


class Quirks(TypedDict, total=False):
    """How a model or a server departs from the usual. Each is also a keyword of the model classes."""

    output_limit: int | None
    context_window: int | None
    forced_choice: bool  # takes a tool choice that demands a call
    allowed_tools: bool  # takes a tool choice that names a subset
    call_id: str  # the pattern of the call ids that it takes
    schemas: SubsetName  # whose rules for strict schemas it follows
    output_mode: OutputMode  # how it is asked for an output type
    images: bool  # takes PNG, JPEG, GIF and WebP files
    pdfs: bool
    tool_search: bool  # Messages, Responses: has a search of its own for deferred tools
    cache_control: bool  # takes cache breakpoints
    cache_key: bool  # Responses, Chat: takes `prompt_cache_key`
    encrypted_reasoning: bool  # Responses: is asked for its reasoning in encrypted form
    before_gemini_3: bool  # Gemini: no effort, no files inside results, and no JSON output beside tools
    cap_field: Literal["max_tokens", "max_completion_tokens"]  # Chat, like all below
    echo_reasoning: Literal["received", "always", "never"]
    stream_options: bool  # must be asked for a stream's usage
    user_after_tool: bool  # takes a user message straight after a tool message
    signed_calls: bool  # wants a thought signature on calls, as Gemini does


_DEFAULTS: Quirks = {
    "output_limit": None,
    "context_window": None,
    "forced_choice": True,
    "allowed_tools": False,
    "schemas": "portable",
    "output_mode": "schema",
    "images": True,
    "pdfs": False,
    "tool_search": False,
    "cache_control": False,
    "cache_key": False,
    "encrypted_reasoning": False,
    "cap_field": "max_tokens",
    "echo_reasoning": "received",
    "stream_options": True,
    "user_after_tool": True,
    "signed_calls": False,
    "before_gemini_3": False,
}
_OPENAI: Quirks = {"allowed_tools": True, "cap_field": "max_completion_tokens", "schemas": "openai", "pdfs": True}
_DEEPSEEK: Quirks = {"forced_choice": False, "echo_reasoning": "always", "output_mode": "json", "images": False}

# A pattern matches a whole host or name. Every matching row applies, and later rows win.
_OPENAI_HOST = r"(.+\.)?api\.openai\.com"
_OPENAI_NAME = r"(ft:)?(gpt-\d|o\d).*"

_HOSTS: dict[str, Quirks] = {
    r".+\.googleapis\.com": {"signed_calls": True},
    _OPENAI_HOST: _OPENAI | {"cache_key": True},
    r".+\.(openai|cognitiveservices)\.azure\.com": _OPENAI,
    r"api\.deepseek\.com": _DEEPSEEK,
    r"openrouter\.ai": {"pdfs": True, "tool_search": False},
    r"api\.groq\.com": {"output_mode": "json"},  # only some of its models take a schema
    r"api\.mistral\.ai": {"call_id": "[A-Za-z0-9]{9}", "stream_options": False, "user_after_tool": False},
}
_NAMES: dict[str, Quirks] = {
    # Recent Claude models refuse a forced choice, so only those known to take one are sent one.
    r"claude.*": {"forced_choice": False, "schemas": "anthropic", "pdfs": True},
    r"claude-(opus-4-[5-8]|sonnet-4-[56]|haiku-[45]-5|opus-5|sonnet-5)": {"forced_choice": True},
    r"claude-(fable-5-[12]|opus-5(-[56])?|sonnet-5(-6)?|haiku-5-5)": {"output_limit": 128_000},
    r"claude-[a-z]+-(4-[5-9]|[5-9](-\d+)?)": {"tool_search": True},
    r"claude-haiku-4-5": {"output_limit": 64_000},
    _OPENAI_NAME: _OPENAI,
    r"(gpt-[5-9]|o\d)(?!.*chat).*": {"encrypted_reasoning": True},
    r"gpt-(5\.[4-9]|[6-9])(?!.*(chat|nano)).*": {"tool_search": True},
    r"gpt-6-astra": {"output_limit": 128_000},
    r"gpt-4o(-mini)?": {"output_limit": 16_384},
    r"gemini-.*": {"signed_calls": True},
    r"(.*/)?gemini-[12]\..*": {"before_gemini_3": True},
    r"(.*/)?gemini-(2\.5|3).*": {"output_limit": 65_536},
    r"deepseek-(chat|reasoner|v4.*)": _DEEPSEEK,
}
# A host and a name. Without a breakpoint Claude caches nothing, and GPT shares no instructions between conversations.
_TAKES_BREAKPOINTS = rf"openrouter\.ai claude.*|{_OPENAI_HOST} gpt-(5\.[6-9]|[6-9]).*"
_VENDORS = {
    "anthropic": (r"api\.anthropic\.com", r"claude.*"),
    "openai": (_OPENAI_HOST, _OPENAI_NAME),
    "google": (r"generativelanguage\.googleapis\.com", r"gemini-.*"),
}
# Who serves a model, as OpenTelemetry names them. Patterns match the host, or the name of a client's class.
_PROVIDERS = {
    "aws.bedrock": r".*Bedrock.*|bedrock.*\.(amazonaws\.com|api\.aws)",
    "gcp.vertex_ai": r".*Vertex|.*aiplatform\.(.+\.)?googleapis\.com",
    "azure.ai.openai": r".*AzureOpenAI|.+\.(openai|cognitiveservices)\.azure\.com",
    "azure.ai.inference": r".*Foundry|.+\.ai\.azure\.com",
    "deepseek": r"api\.deepseek\.com",
    "groq": r"api\.groq\.com",
    "mistral_ai": r"api\.mistral\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "x_ai": r"api\.x\.ai",
}
_OWN_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "google": "gcp.gemini"}
# The fields that can change what a token costs, each with the values under which the list price holds.
_RATED: dict[str, tuple[str, ...]] = {
    "service_tier": ("auto", "default", "standard", "standard_only"),
    "serviceTier": ("standard", "unspecified"),
    "speed": ("standard",),
    "inference_geo": ("global",),
    "cache_control": ("5m",),
    "prompt_cache_options": ("30m",),
}


def fixes_tier(fields: Json) -> bool:
    return (fields.get("service_tier") or fields.get("serviceTier") or "auto") not in ("auto", "unspecified")


def changes_rates(fields: Json) -> bool:
    """Of an object, it is the `ttl` that counts."""
    chosen = {name: value.get("ttl") if isinstance(value, dict) else value for name, value in fields.items()}
    return any(chosen.get(name) and str(chosen[name]).lower() not in listed for name, listed in _RATED.items())


def quirks_of(host: str, name: str, wire: Quirks) -> Quirks:
    found = _DEFAULTS | wire
    for subject, table in ((plain_name(name), _NAMES), (host, _HOSTS)):
        for pattern, quirks in table.items():
            if re.fullmatch(pattern, subject):
                found |= quirks
    if re.fullmatch(_TAKES_BREAKPOINTS, f"{host} {plain_name(name)}"):
        found["cache_control"] = True
    if name.startswith("ft:") and found["schemas"] == "openai":
        found["schemas"] = "openai-tuned"
    return found


def vendor_of(host: str, name: str) -> str:
    """Whose model this is. A gateway that serves a model under its vendor's name counts as that vendor."""
    for vendor, (hosts, names) in _VENDORS.items():
        if re.fullmatch(hosts, host) or re.fullmatch(names, plain_name(name)):
            return vendor
    return ""


def provider_of(host: str, clients: Iterable[str], maker: str) -> str:
    """`maker` is the model's vendor, or else its wire."""
    served = (name for each in (*clients, host) for name, pattern in _PROVIDERS.items() if re.fullmatch(pattern, each))
    return next(served, _OWN_PROVIDERS.get(maker, maker))


def check_quirk(setting: str, value: object) -> None:
    kinds = Quirks.__annotations__
    if setting not in kinds:
        known = {"api_key", "base_url", "client", "max_tokens", "price", *kinds}
        known |= {"effort", "fields", "headers", "server_tools", "timeout"}
        raise ConfigError(f"A model has no setting {setting!r}. {suggest(setting, known)}")
    kind = kinds[setting]
    if choices := [choice for choice in get_args(kind) if isinstance(choice, str)]:
        if value not in choices:
            raise ConfigError(f"{setting} must be one of {choices}, not {value!r}.")
    elif not isinstance(value, kind):
        raise ConfigError(f"{setting} must be of type {getattr(kind, '__name__', kind)}, not {value!r}.")
    elif kind == int | None and value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"{setting} must be a whole number above zero, or None, not {value!r}.")


def plain_name(name: str) -> str:
    """A name without its snapshot date, and a Claude name without a gateway's decoration."""
    name = re.sub(r"([-@]\d{8}|-\d{4}-\d\d-\d\d|-latest)?(-v\d+:\d+)?$", "", name)
    start = name.lower().find("claude")
    return name if start < 0 else name[start:].lower().replace(".", "-")
