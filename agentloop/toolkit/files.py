"""Images and PDFs, for prompts and for tools' results."""

import base64
import io
import logging
import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from pydantic_core import core_schema

from agentloop.core.errors import InvalidInput
from agentloop.core.text import clean
from agentloop.core.turns import Attachment

MB = 1_000_000
# The least that any of the vendors takes, so that a conversation can move between them.
MAX_IMAGE_BYTES = 3_750_000  # 5 MB once in base64
MAX_PDF_BYTES = 20 * MB
MAX_PAGES = 100
MAX_FILES, MAX_TOTAL_BYTES = 20, 20 * MB  # in one message or one result
IMAGE_TOKENS, PAGE_TOKENS = 2500, 4000  # estimates; the bound on a request allows twice as many

# Each with the pattern of its first bytes.
MEDIA_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb".{0,1000}?%PDF-\d",
}

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # else its warnings would be printed


class File:
    """A PNG, JPEG, GIF, WebP or PDF file. Its type is read from its content, never from its name."""

    __slots__ = ("attachment", "size")

    def __init__(self, data: bytes, name: str = "") -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInput(f"File takes bytes, not a {type(data).__name__}. For a path, use File.load(path).")
        name, self.size = clean(name)[:200], len(data)
        called = repr(name) if name else "This file"
        kind = next((kind for kind, start in MEDIA_TYPES.items() if re.match(start, data, re.DOTALL)), None)
        if kind is None:
            raise InvalidInput(f"{called} is not a PNG, JPEG, GIF, WebP or PDF file. Convert it, or send its text.")
        is_pdf = kind == "application/pdf"
        if self.size > (limit := MAX_PDF_BYTES if is_pdf else MAX_IMAGE_BYTES):
            raise InvalidInput(f"{called} is larger than the {limit / MB:g} MB allowed for {kind}. Make it smaller.")
        tokens = PAGE_TOKENS * _pages(data, called) if is_pdf else IMAGE_TOKENS
        self.attachment = Attachment(sha256(data).hexdigest()[:32], kind, name, tokens, base64.b64encode(data).decode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with open(path, "rb") as file:
                return cls(file.read(MAX_PDF_BYTES + 1), Path(path).name)
        except OSError as error:
            raise InvalidInput(f"Can't read {path}: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"File({self.attachment.media_type}, {self.size} bytes, name={self.attachment.name!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


def attachments(files: list[File]) -> tuple[Attachment, ...]:
    if not all(isinstance(file, File) for file in files):
        raise InvalidInput("files= takes a list of agentloop.File. Make one with File(data) or File.load(path).")
    if len(files) > MAX_FILES or sum(file.size for file in files) > MAX_TOTAL_BYTES:
        raise InvalidInput(f"At most {MAX_FILES} files, of {MAX_TOTAL_BYTES // MB} MB in all, fit in one message.")
    return tuple(file.attachment for file in files)


def _pages(data: bytes, called: str) -> int:
    from pypdf import PdfReader

    try:
        reader = PdfReader(io.BytesIO(data))
        pages = None if reader.is_encrypted else len(reader.pages)
    except Exception:
        raise InvalidInput(f"{called} is a damaged PDF. Save it again.") from None
    if pages is None:
        raise InvalidInput(f"{called} is an encrypted PDF. Save it without a password.")
    if not 0 < pages <= MAX_PAGES:
        raise InvalidInput(f"{called} has {pages} pages, and a PDF may have 1 to {MAX_PAGES}. Split it.")
    return pages
