"""A request as a test sees it, the same on every wire."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentloop.core.model import Choice
from agentloop.core.turns import Tokens, ToolCall

BYTES_PER_TOKEN = 4
FILE_TOKENS = 1000  # whatever the file


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def count_tokens(*texts: str) -> int:
    """The one rule by which both doubles count: four bytes a token, rounded up for each text."""
    return sum(-(-len(utf8(text)) // BYTES_PER_TOKEN) for text in texts)


class SeenFile(NamedTuple):
    media_type: str
    data: bytes


@dataclass
class SeenRequest:
    instructions: str = ""
    texts: list[str] = field(default_factory=list)  # the user's, oldest first
    said: list[str] = field(default_factory=list)  # the assistant's
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)  # parsed envelopes, or the text where it is not JSON
    files: list[SeenFile] = field(default_factory=list)  # of messages and results alike
    tools: list[str] = field(default_factory=list)
    deferred: list[str] = field(default_factory=list)  # tools left to the vendor's search, which are not in `tools`
    last: str = "text"  # what the history ends with: "text", "said", "call" or "result"
    choice: Choice = field(default_factory=Choice)
    parallel: bool = True
    max_tokens: int | None = None
    streamed: bool = False
    input_tokens: int = 0  # by `count_tokens`
    billed: Tokens = field(default_factory=Tokens)
    wire: str = ""
    body: dict[str, Any] = field(default_factory=dict, repr=False)  # as posted to the fake vendor

    def add_tool(self, name: str, description: str | None, schema: object) -> None:
        self.tools.append(name)
        self.input_tokens += count_tokens(name, description or "")
        self.add_schema(schema)

    def add_schema(self, schema: object) -> None:
        if schema:
            self.input_tokens += count_tokens(json.dumps(schema, ensure_ascii=False, separators=(",", ":")))

    def add_text(self, role: str, text: str) -> None:
        self.input_tokens += count_tokens(text)
        if role == "user":
            self.texts.append(text)
            self.last = "text"
        elif role != "assistant":
            self.instructions += f"\n{text}" if self.instructions else text
        elif text:
            self.said.append(text)
            self.last = "said"

    def add_file(self, media_type: str, base64_data: str) -> None:
        self.input_tokens += FILE_TOKENS
        self.files.append(SeenFile(media_type, base64.b64decode(base64_data, validate=True)))

    def add_data_url(self, url: str | None) -> None:
        """A file that is given by an address or an id is not seen."""
        if url and url.startswith("data:"):
            self.add_file(*url.removeprefix("data:").split(";base64,", 1))

    def add_call(self, call: ToolCall) -> None:
        self.input_tokens += count_tokens(call.name, call.arguments)
        self.calls.append(call)
        self.last = "call"

    def add_result(self, content: str) -> None:
        self.input_tokens += count_tokens(content)
        self.last = "result"
        try:
            self.results.append(json.loads(content))
        except ValueError:
            self.results.append(content)
