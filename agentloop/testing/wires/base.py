"""What the fake vendor needs to know of a wire, and the pieces that wires share."""

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from agentloop.core.turns import Tokens
from agentloop.testing.seen import SeenRequest
from agentloop.testing.steps import Error, Move, Say
from agentloop.toolkit.files import MEDIA_TYPES

Json = dict[str, Any]
Event = Json | str  # one event of a stream: its JSON, or a bare marker
Route = Literal["reply", "stream", "count"]

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True)
class Rejection:
    """A request broke `rule`. The rest is what the vendor answers."""

    rule: str
    message: str
    status: int = 400
    code: str | None = None
    param: str | None = None


class Wire(ABC):
    path: str
    count_path: str | None = None
    default_model: str
    url_variable: str  # this and the next are read by the vendor's SDK
    key_variable: str
    url_suffix = ""  # what that SDK expects after the server's address

    @abstractmethod
    def check(self, body: Json, *, counting: bool = False) -> Iterator[Rejection]:
        """Every rule that a request breaks. It may raise on a body of the wrong shape."""

    @abstractmethod
    def see(self, body: Json) -> SeenRequest: ...

    @abstractmethod
    def whole(self, say: Say, seen: SeenRequest) -> Json:
        """The body of a plain reply."""

    @abstractmethod
    def stream(self, say: Say, seen: SeenRequest) -> tuple[list[Event], list[Event]]:
        """The events of a streamed reply: those that carry it, and those that close it."""

    @abstractmethod
    def error(self, error: Error) -> tuple[int, Json]:
        """The status and body of a scripted error."""

    @abstractmethod
    def reject(self, rejection: Rejection) -> Json: ...

    @abstractmethod
    def context_window(self, model: str) -> int: ...

    def route(self, path: str) -> Route | None:
        """What a request to `path` asks for, if this wire serves it."""
        return "reply" if path == self.path else "count" if path == self.count_path else None

    def unwrap(self, path: str, body: Json) -> Json:
        """The request itself, with the model's name under "model"."""
        return body

    def error_in_200(self, error: Error, say: Say, seen: SeenRequest) -> Json:
        """The last event of a stream that fails, or the body of a plain reply that does."""
        return self.error(error)[1]

    def count(self, seen: SeenRequest) -> Json:
        return {"input_tokens": seen.input_tokens}

    def discount(self, seen: SeenRequest, cached: dict[str, float]) -> Tokens:
        """The request's bill, with its use of the prompt cache. `cached` holds when each entry expires."""
        return seen.billed

    def translate(self, move: Move) -> Move:
        """The move in the form that this vendor gives it."""
        return move


def check_keys(
    value: Json, path: str, required: Collection[str], optional: Collection[str], unknown: str
) -> Iterator[Rejection]:
    """Reject missing and unknown keys. `unknown` is the vendor's wording, with {} for the key's path."""
    prefix = f"{path}." if path else ""
    for key in required:
        if value.get(key) is None:
            yield Rejection("missing_key", f"{prefix}{key}: Field required", param=prefix + key)
    for key in value:
        if key not in required and key not in optional:
            yield Rejection("unknown_key", unknown.format(prefix + key), code="unknown_parameter", param=prefix + key)


def check_file(media_type: str, data: str, kind: str, path: str) -> Iterator[Rejection]:
    """`kind` is how the media type must begin."""
    if media_type not in MEDIA_TYPES or not media_type.startswith(kind):
        yield Rejection("media_type", f"{path}: the media type {media_type!r} is not supported here.", param=path)
    elif not re.match(MEDIA_TYPES[media_type], base64.b64decode(data, validate=True), re.DOTALL):
        yield Rejection("file_data", f"{path}: the data does not match the media type {media_type}.", param=path)
    elif kind == "image/" and len(data) > 5 * 2**20:
        yield Rejection("file_size", f"{path}: the image exceeds 5 MB.", param=path)


def repeats(values: list[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]


def text_of(content: str | list[Json] | None) -> str:
    """The words in a string or a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def digest(*values: object) -> str:
    """A short fingerprint, whatever the order of keys. Being unkeyed, it holds across servers and processes."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
