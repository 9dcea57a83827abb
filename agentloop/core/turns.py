"""What a model is shown of a conversation, in no vendor's format."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

# The tool through which a model calls deferred tools. A call of it is a call of the tool that it names.
CALL_FOUND_TOOL = "call_found_tool"


class Stop(StrEnum):
    """Why a reply ended."""

    END = "end"  # normally, with or without calls
    PAUSE = "pause"  # the vendor wants the same history back, to carry on
    LENGTH = "length"  # cut by the output cap
    CONTEXT = "context"  # cut by the context window
    REFUSAL = "refusal"
    MALFORMED = "malformed"  # the vendor itself rejected the model's call or output
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Tokens:
    """What one attempt was billed. `input` includes cache reads and writes; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    estimated: bool = False
    searches: int = 0  # web searches, which vendors bill one by one


@dataclass(frozen=True, slots=True)
class Attachment:
    id: str  # a digest of its bytes
    media_type: str
    name: str
    tokens: int  # an estimate
    data: str = field(repr=False)  # base64; blank in a journal entry when an earlier entry has it


@dataclass(frozen=True, slots=True)
class Text:
    """Plain words that no endpoint owns. Never blank."""

    role: Literal["user", "assistant"]
    text: str
    files: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str  # as the model wrote them, so perhaps not JSON
    wire_id: str = ""  # the vendor's id, which may be blank or repeated


@dataclass(frozen=True, slots=True)
class Reply:
    """One model reply. Only `origin` gets `raw` back; every other endpoint gets `text` and `calls`."""

    origin: str
    stop: Stop
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    raw: str = ""  # JSON of the vendor's own blocks, whole and in order
    tokens: Tokens | None = None  # None where the vendor did not say
    detail: str = ""  # the vendor's words for any stop but END
    # The size of what the vendor's own tools added to `raw`. Their rounds were billed too, so with any, `tokens.input`
    # is more than the size of the request.
    server_bytes: int = 0
    is_untrusted: bool = False  # the vendor's own tools have read the web, or another party's server, for it
    container: str = ""  # where the vendor ran code, which its next request names
    # What it is billed by, where the vendor says so. The model that answered may not be the one that was asked.
    model: str = ""
    tier: str = ""  # of service
    advisors: tuple[tuple[str, Tokens], ...] = ()  # other models that took part, each with its share of `tokens`


@dataclass(frozen=True, slots=True)
class Result:
    content: str  # the envelope, as JSON
    is_error: bool
    files: tuple[Attachment, ...] = ()
    is_write: bool = False


@dataclass(frozen=True, slots=True)
class Results:
    """One result for each call of the reply just before, in call order."""

    results: tuple[Result, ...]


Turn = Text | Reply | Results
