"""Where a server is, and which parts of that must never be shown."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import parse_qsl, urlsplit

from agentloop.core.errors import ConfigError

Path: TypeAlias = str | os.PathLike[str]

_SHORTEST_SECRET = 6  # hiding every "1" or "true" would leave no readable message
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:([!-~]([ -~]*[!-~])?)?", re.ASCII)


@dataclass(frozen=True, repr=False)
class Command:
    label: str
    secrets: list[str]
    words: list[str]
    env: dict[str, str]
    cwd: str


@dataclass(frozen=True, repr=False)
class Url:
    label: str
    secrets: list[str]
    url: str
    headers: dict[str, str]


def command(words: Sequence[Path], env: Mapping[str, str], cwd: Path | None) -> Command:
    if not (isinstance(words, list | tuple) and words and all(isinstance(word, str | os.PathLike) for word in words)):
        raise ConfigError('An MCP server is a URL, or a command as a list of strings: ["python", "-m", "my_server"].')
    folder = os.path.abspath(cwd or ".")  # now, so that a restart runs the same program
    if not os.path.isdir(folder):
        raise ConfigError(f"cwd= must be a folder, and {folder!r} is not.")
    texts, env = [os.fspath(word) for word in words], _strings("env", env)
    return Command(texts[0].partition(" ")[0], list(env.values()), texts, env, folder)


def url(text: str, headers: Mapping[str, str]) -> Url:
    if not re.match(r"https?://([^/?#]*@)?([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?([/?#]\S*)?\Z", text, re.IGNORECASE):
        raise ConfigError(
            'An MCP server needs a valid http(s) URL. Give a command as a list: ["python", "-m", "my_server"].'
        )
    parts, headers = urlsplit(text), _strings("headers", headers)
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}:{value}"):
            raise ConfigError(
                f"The header {name.partition(':')[0]!r} can't be sent. Use printable ASCII, with no outer spaces."
            )
    login, _, host = parts.netloc.rpartition("@")
    secrets = [*headers.values(), *(value.rpartition(" ")[2] for value in headers.values()), *login.split(":")]
    secrets += [parts.query, *(value for _, value in parse_qsl(parts.query)), *parts.path.split("/")]
    return Url(f"{parts.scheme}://{host}", secrets, text, headers)


def hidden(text: str, secrets: Iterable[str]) -> str:
    """Servers and libraries repeat what they were given in their errors."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return text


def _strings(option: str, values: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"{option}= takes a dict of strings.")
    for name, value in values.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise ConfigError(f"{option}= needs a string for {name!r}, not {type(value).__name__}.")
    return dict(values)
