"""google-genai's client, with the `post` that the other SDKs have.

Its public methods convert the whole history for each request, and add loops of their own for retries, continuation and
function calls. So bytes go in beneath them, where the SDK still supplies the URL, credentials and connections.
That takes private names of the SDK, so pyproject.toml pins its minor version.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from json import JSONDecodeError
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

from agentloop.core.errors import ConfigError
from agentloop.providers.codec import Json, dumps, loads
from agentloop.providers.net.endpoint import NO_KEY
from agentloop.providers.net.failures import BrokenReply, VendorError
from agentloop.providers.settings import merged

_SILENCE = 600.0  # seconds, as in the other SDKs


@dataclass(frozen=True, repr=False)
class GoogleClient:
    sdk: Any  # a `google.genai.Client`, or its `.aio`

    @classmethod
    def of(cls, client: Any) -> "GoogleClient":
        from google.genai.client import AsyncClient, Client

        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(
                f"Gemini can't be reached through this {type(client).__name__}. Pass google.genai.Client(...)."
            )
        return cls(client)

    @property
    def base_url(self) -> str:
        return str(self.sdk._api_client._http_options.base_url)

    @property
    def is_vertex(self) -> bool:
        return bool(self.sdk._api_client.vertexai)

    @property
    def api_key(self) -> Any:
        return self.sdk._api_client.api_key

    @property
    def access_token(self) -> Any:
        return getattr(self.sdk._api_client._credentials, "token", None)

    def is_closed(self) -> bool:
        return False  # the SDK opens a new session in place of a closed one

    async def post(self, url: str, *, options: Json, content: bytes, **_: object) -> "_Response":
        """`url` is "/MODEL:METHOD", with or without the base URL before it."""
        from google.genai.errors import APIError

        from agentloop.providers.net.http import within

        request, silence = self._request(url, content), options.get("timeout", _SILENCE)
        headers = (*request.headers.items(), *options["headers"].items())
        request.headers = {name.lower(): value for name, value in headers if value != NO_KEY}
        try:
            asking = self.sdk._api_client._async_request_once(request, stream=True, implicit_retry=False)
            answer = await within(silence, asking)  # the SDK's own timeout is for a whole reply, however lively
        except APIError as error:
            raise VendorError(error.details, error.code, error.response.headers) from None
        except JSONDecodeError as error:  # the SDK trips over an error page that claims to be JSON
            raise BrokenReply(error.doc) from None
        return _Response(answer.response_stream, silence)

    def _request(self, url: str, content: bytes) -> Any:
        api, target = self.sdk._api_client, urlsplit(url)
        path = target.path.removeprefix(urlsplit(self.base_url).path.rstrip("/") if target.scheme else "")
        name, _, method = path[1:].rpartition(":")
        is_alias = name.endswith("-latest") and api.is_default_api_version and not api.vertexai
        options = {"api_version": "v1beta"} if is_alias else None  # the default version has no aliases
        request = api._build_request("post", f"{_resource(name, self.is_vertex)}:{method}", {}, options)
        if query := "&".join(filter(None, ("alt=sse" if method.startswith("stream") else "", target.query))):
            request.url += f"?{query}"
        # So far the data is only the `extra_body` of a user's client.
        request.data = dumps(merged(request.data, loads(content))) if request.data else content
        return request


class PooledClient(GoogleClient):
    """The one that is built for a key. It has its own session, as the SDK's costs more and raises a warning."""

    @classmethod
    def build(cls, api_key: str, base_url: str, tls: SSLContext) -> "PooledClient":
        from google.genai import Client, types

        options = types.HttpOptions(
            base_url=base_url,
            client_args={"verify": tls},
            # aiohttp would take the key along to wherever a redirect points.
            async_client_args={"verify": tls, "ssl": tls, "allow_redirects": False, "raise_for_status": _refuse},
        )
        return cls(Client(vertexai=False, api_key=api_key, http_options=options))

    async def post(self, url: str, **arguments: Any) -> "_Response":
        from agentloop.providers.net.http import open_session

        options = self.sdk._api_client._http_options
        if options.aiohttp_client is None:  # only now is there a running loop
            options.aiohttp_client = open_session(self.base_url, options.async_client_args["ssl"])
        return await super().post(url, **arguments)

    async def close(self) -> None:
        if session := self.sdk._api_client._http_options.aiohttp_client:
            await session.close()
        await self.sdk.aio.aclose()


def _resource(name: str, is_vertex: bool) -> str:
    """The model's name in a URL."""
    if name.startswith(("models/", "projects/", "publishers/") if is_vertex else ("models/", "tunedModels/")):
        return name
    publisher, model = name.split("/", 1) if "/" in name else ("google", name)
    return f"publishers/{publisher}/models/{model}" if is_vertex else f"models/{name}"


async def _refuse(answer: Any) -> None:
    """The SDK would read an error's body to its end, however long."""
    from agentloop.providers.net.http import read_error

    if answer.status != 200:
        raise VendorError.of_response(answer.status, await read_error(answer), answer.headers)


class _Response:
    """The SDK gives aiohttp's response, or httpx's if a user's client is built on that."""

    def __init__(self, response: Any, silence: float) -> None:
        self.headers = response.headers
        self._response, self._silence = response, silence
        self._is_httpx = hasattr(response, "aiter_bytes")

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        from agentloop.providers.net.http import within

        chunks = self._response.aiter_bytes() if self._is_httpx else self._response.content.iter_any()
        while (chunk := await within(self._silence, anext(chunks, None))) is not None:
            yield chunk

    async def aclose(self) -> None:
        if self._is_httpx:
            await self._response.aclose()
        else:
            self._response.release()
