"""Where a model is served, and with which key."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

from agentloop.core.errors import ConfigError
from agentloop.providers.net.own_clients import check_client


@dataclass(frozen=True, slots=True, eq=False)
class Sdk:
    module: str
    client: str
    key_variables: tuple[str, ...]
    url_variable: str
    default_url: str
    headers_variable: str = ""  # holds lines of "Name: value"
    header_variables: tuple[tuple[str, str], ...] = ()  # a header, and the variable that holds its value
    # For an SDK whose client is unlike Anthropic's and OpenAI's: each gives one that is like theirs.
    build: Callable[[str, str, SSLContext], Any] | None = None  # from a key and a base URL
    wrap: Callable[[Any], Any] | None = None  # from a user's own

    def environment_headers(self) -> dict[str, str]:
        """The headers that the SDK takes from the environment, and would send to any server."""
        lines = (line.split(":", 1) for line in os.environ.get(self.headers_variable, "").split("\n") if ":" in line)
        single = {name: os.environ[variable] for name, variable in self.header_variables if variable in os.environ}
        return single | {name.strip(): value.strip() for name, value in lines}


ANTHROPIC = Sdk(
    "anthropic",
    "AsyncAnthropic",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "ANTHROPIC_BASE_URL",
    "https://api.anthropic.com",
    "ANTHROPIC_CUSTOM_HEADERS",
)
OPENAI = Sdk(
    "openai",
    "AsyncOpenAI",
    ("OPENAI_API_KEY",),
    "OPENAI_BASE_URL",
    "https://api.openai.com/v1",
    "OPENAI_CUSTOM_HEADERS",
    (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")),
)

NO_KEY = "agentloop-no-key"  # the SDKs insist on a key, so they are given this one, which is never sent

_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and hiding it would garble messages
_CLIENT_SECRETS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
_SECRET_NAME = re.compile("auth|key|token|secret|password|cookie|sig", re.IGNORECASE)  # of a header or query parameter
_LOGIN = re.compile(r"(?<=://)[^\s/]{1,1000}@")  # in any URL: aiohttp quotes the proxy's in its errors


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    sdk: Sdk
    key: str
    base: SplitResult
    client: Any = None  # the user's own, which holds the credentials
    headers: tuple[tuple[str, str], ...] = ()  # from the environment

    @classmethod
    def find(cls, sdk: Sdk, api_key: str | None, base_url: str | None) -> "Endpoint":
        """The environment's key and headers are for the vendor's own address, and for its own base URL."""
        base = _base(sdk, base_url)
        is_vendors = base.scheme == "https" and f".{base.hostname}".endswith(f".{urlsplit(sdk.default_url).hostname}")
        trusted = is_vendors or _is_environments(sdk, base)
        key = _key(sdk, "" if api_key is None and not trusted else api_key, required=is_vendors)
        return cls(sdk, key, base, headers=tuple(sdk.environment_headers().items()) if trusted else ())

    @classmethod
    def of_client(cls, sdk: Sdk, client: Any) -> "Endpoint":
        if sdk.wrap:
            client = sdk.wrap(client)
        else:
            check_client(client, sdk.module, sdk.client)
        return cls(sdk, "", _base(sdk, client.base_url), client)

    @property
    def host(self) -> str:
        return self.base.hostname or ""

    @property
    def address(self) -> str:
        """The base URL without the parts that can hold credentials."""
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    def url(self, path: str = "") -> str:
        base = self.base
        return f"{base.scheme}://{base.netloc}{base.path}{path}{base.query and '?'}{base.query}"

    def scrub(self, text: str, headers: Mapping[str, str]) -> str:
        for secret in self._secrets(headers):
            if isinstance(secret, str) and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return _LOGIN.sub("[hidden]@", text)

    def _secrets(self, headers: Mapping[str, str]) -> Iterator[object]:
        yield from (self.key, self.base.password, self.base.query)
        yield from (getattr(self.client, name, None) for name in _CLIENT_SECRETS)
        clients_headers = getattr(self.client, "default_headers", {})
        for name, value in (*headers.items(), *self.headers, *clients_headers.items(), *parse_qsl(self.base.query)):
            if isinstance(value, str) and _SECRET_NAME.search(name):
                yield value.rpartition(" ")[2]


def _is_environments(sdk: Sdk, base: SplitResult) -> bool:
    """The path counts too: one gateway can lead to several companies."""
    try:
        named = _base(sdk, None)
    except ConfigError:
        return False
    return all(getattr(base, part) == getattr(named, part) for part in ("scheme", "hostname", "port", "path"))


def _key(sdk: Sdk, given: str | None, *, required: bool) -> str:
    candidates = [os.environ.get(name, "") for name in sdk.key_variables] if given is None else [given]
    if not all(isinstance(candidate, str) for candidate in candidates):
        raise ConfigError(f"api_key must be a str, not {type(given).__name__}.")
    key = next(filter(None, map(str.strip, candidates)), "")
    fix = f"Set {sdk.key_variables[0]} or pass api_key= to the model."
    if required and not key:
        raise ConfigError(f"There is no API key. {fix}")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The API key holds a line break or another character that no key has. {fix}")
    return key or NO_KEY


def _base(sdk: Sdk, given: str | None) -> SplitResult:
    url = str(given or os.environ.get(sdk.url_variable, "")).strip() or sdk.default_url
    try:
        base = urlsplit(url)
        if base.scheme in ("http", "https") and base.hostname and base.port != 0:
            return base._replace(path=base.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    raise ConfigError(f"The base URL must look like {sdk.default_url}. Correct base_url= or {sdk.url_variable}.")
