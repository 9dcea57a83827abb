"""What went wrong with an attempt, and whether another could do better."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ssl import SSLCertVerificationError
from typing import Any

from agentloop.core.model import Fault
from agentloop.providers.codec import Json, dumps, loads

# Patterns for an error's type and codes. These outrank its status: a spent quota is a 429, like a rate limit.
_BY_LABEL = {
    Fault.TRANSIENT: r"cmek_(context_unavailable|key_unreachable)|request_body_timeout",
    Fault.UNAVAILABLE: (
        r"model_not_found|insufficient_quota|credit_balance_exhausted|billing_.*|.*_(spend|usage)_limit_.*"
        r"|API_KEY_.*|FAILED_PRECONDITION|.*PerDay.*|access_terminated|invalid_api_key"
        # What is named after a part of the account is no fault of the request.
        r"|(account|organization|workspace|user_profile|key_profile|cmek|external_key|baa|legal|claude_code)_.*"
        r"|inference_geo_.*|data_residency_.*|(.*_)?region(_.*)?"
    ),
    Fault.BLOCKED: r".*policy_violation|(bio|cyber)_policy|invalid_prompt|content_filter",
    Fault.OVERFLOW: r"context_length_exceeded|exceed_context_size_error|request_too_large",
    Fault.STALE_REASONING: r"invalid_encrypted_content",
}
# Patterns for the message of a rejected request, where vendors give no code.
_BY_MESSAGE = {
    Fault.BLOCKED: r"blocked by content filtering|requires moderation",
    Fault.UNAVAILABLE: (
        r"credit balance is too low|reached your specified.{0,20} usage limits"
        r"|(account|organization) (is|has been) (disabled|suspended|deactivated)"
    ),
    Fault.OVERFLOW: (
        r"(prompt|input) is too long|maximum context length|exceeds? (the )?(available )?context"
        r"|input token count.{0,40}(exceeds|only supports)|payload size exceeds"
    ),
    Fault.STALE_REASONING: (
        r"invalid `?signature`? in `?thinking|thinking` blocks .* cannot be modified|thought.signature is not valid"
        r"|encrypted content .*could not be|items are not persisted|of type 'reasoning' was provided without"
        r"|without its required 'reasoning' item|container\b.{0,80}(expired|not found|does not exist)"
        r"|(corrupted|invalid|missing a) thought.signature|continuation.token"
    ),
}
# An error inside a 200 has no status of its own, so its labels and words must tell whose fault it was.
_REJECTED = r"invalid_.*|.*image.*"
_LOCKED_OUT = r"(authentication|permission|not_found)_error"
_BUSY = r"overload|rate.?limit|too many requests|throttl|capacity|busy|time.?out|timed out|deadline|again later|retry"
_BROKEN = r"(server|api).?error|internal|unavailable|temporar|upstream|network|connection|provider returned error"
# A refusal that speaks of size, or of nothing that is known here, may be an overflow.
_SIZE = (
    r"\btokens?\b|context(?! (deadline|cancel))|\b(long(er)?|larger?|big(ger)?|length|size|characters|bytes)\b"
    r"|too.(long|large|many)|exceed|limit"
)
_OTHER_CAUSE = (
    r"unsupported|not (supported|permitted|allowed)|(not|n't) support|(unknown|unrecogni[sz]ed|unexpected)."
    r"(param|field|name|key|arg|request|role|variant)|(field|is) required|missing|must (alternate|be followed)"
    r"|\b(temperature|top_[pk]|tool_choice|tool_use|tool_result|tool_call_id|(reasoning_)?effort)\b"
)
_BAD_REASONING = r"reasoning(_content|_details)?\b|extra_content|(extra|additional) (input|field|propert)"
_ABOUT_FILES = r"\b(images?(_url)?|pdfs?|multimodal)\b"
_BAD_GENERATION = r"tool_use_failed|json_validate_failed|output_parse_failed"
_BAD_FILE_LABEL = r"(invalid_|unsupported_|empty_)?(base64_)?(image|file|media|document|pdf)(_.*)?"
_BAD_FILE = (
    r"could not process (image|pdf)|\.(image|pdf|document)\.source|pdf pages|too (much media|many images)"
    r"|unable to process input image|image is not valid|document has no pages|represent a valid image"
)
_BAD_SCHEMA = (
    r"schema is too complex|too many strict tools|schemas contains too many|invalid (json )?schema|grammar"
    r"|schema conversion failed|response_format|text\.format|output_config\.format|input_schema|\.strict\b"
    r"|tools\.\d+\.custom: |support (strict|structured output|output format)"
    r"|too (many states|much branching)|ref loop|(response|parameters)_json_schema|nesting depth"
)
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_STALE_CONNECTION = 1.0  # seconds: a connection that drops sooner, with no answer, was dead before we used it


class VendorError(Exception):
    """An error in the vendor's words: the body of a bad status, or an error inside a 200."""

    midway = False  # it came after some of the reply

    def __init__(self, body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        error = _innermost(body)
        self.headers = headers or {}
        details = error.get("details")
        self._code = details.get("error_code") if isinstance(details, dict) else None  # Anthropic's, which are specific
        labels: tuple[object, ...] = error.get("type"), error.get("code"), self._code
        self._google = [each for each in details if isinstance(each, dict)] if isinstance(details, list) else []
        labels += (error.get("status"), *_google_labels(self._google))
        self.labels = list(dict.fromkeys(label for label in labels if isinstance(label, str) and label != "error"))
        inner = (int(error[field]) for field in ("status_code", "code") if _is_status(error.get(field)))
        self.status = next(inner, status) if status == 200 else status
        self.message = str(error.get("message") or error.get("msg") or dumps(error).decode())
        if isinstance(place := error.get("loc"), list):  # pydantic's
            self.message = f"{'.'.join(map(str, place))}: {self.message}"
        match error.get("metadata"):
            case {"raw": str(upstream)}:  # OpenRouter's own message is only "Provider returned error"
                self.message += f": {upstream}"

    @classmethod
    def of_response(cls, status: int, content: bytes, headers: Mapping[str, str]) -> "VendorError":
        body = content.decode(errors="replace").strip() or "The server gave no reason."
        if 300 <= status < 400:
            body = "The server redirects the request, and the key must not follow. Correct the base URL."
        with suppress(ValueError, RecursionError):
            body = loads(body)
        return cls(body, status, headers)

    def __str__(self) -> str:
        status = [] if self.status == 200 else [f"HTTP {self.status}"]
        request = self.headers.get("request-id") or self.headers.get("x-request-id")
        notes = ", ".join([*status, *self.labels, *([f"request {request}"] if request else [])])
        return f"[{notes}] {self.message}" if notes else self.message

    @property
    def is_bad_generation(self) -> bool:
        """The server refused what its own model wrote."""
        return self._labelled(_BAD_GENERATION)

    @property
    def is_bad_schema(self) -> bool:
        """The server can't turn a schema into a grammar, or takes none."""
        return self.status in (400, 422) and self._says(_BAD_SCHEMA)

    @property
    def is_bad_file(self) -> bool:
        """The server can't read one of the files, or takes fewer."""
        speaks_of_one = self._says(_ABOUT_FILES) and not self._mentions(_SIZE)
        return self.fault is Fault.PERMANENT and (self._names_a_file or speaks_of_one)

    @property
    def is_bad_reasoning(self) -> bool:
        """The server does not take back the field in which it gave its reasoning."""
        return self.fault is Fault.PERMANENT and self._says(_BAD_REASONING)

    @property
    def is_explained(self) -> bool:
        """Its status, code or words name a cause other than the request's size."""
        if self.fault is not Fault.PERMANENT:
            return self.fault is not Fault.OVERFLOW
        if self.status not in (200, 400, 414, 422, 424) or self._names_a_file:
            return True
        if self._code:
            return not re.search("too_(long|large)|values_limit", str(self._code))
        return not self._mentions(_SIZE) and (self.is_bad_schema or self._mentions(_OTHER_CAUSE))

    @property
    def fault(self) -> Fault:
        for fault, pattern in _BY_LABEL.items():
            if self._labelled(pattern):
                return fault
        for fault, pattern in _BY_MESSAGE.items():
            if self.status != 429 and self._says(pattern):
                return fault
        if self.status == 413:  # a gateway's limit on bytes, which only a shorter history can meet
            return Fault.OVERFLOW
        if self._may_pass():
            return Fault.TRANSIENT
        is_locked_out = self.status in (401, 402, 403, 404) or self._labelled(_LOCKED_OUT)
        return Fault.UNAVAILABLE if is_locked_out else Fault.PERMANENT

    @property
    def retry_after(self) -> float | None:
        for header, read in (("retry-after-ms", _from_ms), ("retry-after", float), ("retry-after", _from_date)):
            with suppress(KeyError, ValueError, OverflowError):
                if math.isfinite(seconds := read(self.headers[header])):
                    return max(seconds, 0.0)
        return _google_wait(self._google, self.message[:2000])

    def _may_pass(self) -> bool:
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        if self.status == 200:
            is_refusal = self._labelled(f"{_REJECTED}|{_LOCKED_OUT}")
            is_outage = self._mentions(_BUSY) or (self._mentions(_BROKEN) and not self._mentions(_SIZE))
            return not is_refusal and (self.midway or is_outage)
        return self.status in (408, 409, 429) or self.status >= 500

    @property
    def _names_a_file(self) -> bool:
        return self._labelled(_BAD_FILE_LABEL) or self._says(_BAD_FILE)

    def _mentions(self, pattern: str) -> bool:
        return self._says(pattern) or self._labelled(f"(?i).*({pattern}).*")

    def _labelled(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, label) for label in self.labels)

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, self.message[:2000], re.IGNORECASE) is not None


class BrokenReply(VendorError):
    """What came is neither a whole reply nor a refusal, so another attempt may do better."""

    midway = True


def is_error(body: object) -> bool:
    """Of a body or event that holds no reply. Servers have many shapes for an error."""
    match body:
        case [first, *_]:
            return is_error(first)
        case {"message": str()} | {"detail": _} | {"errors": [_, *_]}:
            return True
    return isinstance(body, dict) and bool(body.get("error"))


def diagnose(error: Exception, waited: float) -> tuple[Fault, str, bool]:
    """For a request that got no response: the fault, its cause in words, and whether the vendor may have begun."""
    import aiohttp
    import httpx2

    chain = list(_causes(error))
    # aiohttp's own word comes first, as the SDKs report any lost connection of its as a failure to connect.
    kinds = (aiohttp.ClientError, httpx2.TransportError)
    cause = next((link for kind in kinds for link in chain if isinstance(link, kind)), None)
    if cause is None:  # the client could not make the request, for want of credentials, say
        return Fault.UNAVAILABLE, describe(chain[-1]), False
    hopeless = any(isinstance(link, SSLCertVerificationError | aiohttp.InvalidURL) for link in chain)
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        fault = Fault.TRANSIENT if cause.status >= 500 else Fault.UNAVAILABLE
        return fault, f"The proxy refused a tunnel, with HTTP {cause.status}.", False
    unsent = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
    unsent_by_httpx = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
    began = not isinstance(cause, unsent + unsent_by_httpx) and waited > _STALE_CONNECTION
    return Fault.UNAVAILABLE if hopeless else Fault.TRANSIENT, describe(cause), began


def timed_out(error: Exception) -> bool:
    """Whether the request went out, and the wait for more of its answer was given up."""
    return any(type(link).__name__ in ("ReadTimeout", "SocketTimeoutError") for link in _causes(error))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None)


def _innermost(body: Any) -> Json:
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if isinstance(body, dict):
        keys = ("error",) if body.get("message") else ("error", "errors", "detail")
        inner = next(filter(None, map(body.get, keys)), None)
        if isinstance(inner, str):  # then the codes stand beside it, and perhaps more words
            return body | {"message": ": ".join(map(str, filter(None, (inner, body.get("message")))))}
        return _innermost(inner) if isinstance(inner, dict | list) else body
    return {"message": str(body)}


def _google_labels(details: list[Json]) -> Iterator[object]:
    """A daily quota differs from a rate limit only by its id."""
    for detail in details:
        yield detail.get("reason")
        with suppress(KeyError, TypeError):
            yield from (violation["quotaId"] for violation in detail["violations"])


def _google_wait(details: list[Json], message: str) -> float | None:
    """From "retry in 2h3m4.5s" in the message, or a detail's `retryDelay`."""
    spans = re.findall(r"retry in ([\d.hms]+)", message) + [str(each.get("retryDelay")) for each in details]
    found = filter(None, (re.findall(r"(\d{1,9}(?:\.\d+)?)(ms|[hms])", span) for span in spans))
    return max((sum(float(number) * _UNITS[unit] for number, unit in parts) for parts in found), default=None)


def _is_status(code: object) -> bool:
    return bool(re.fullmatch(r"[45][0-9][0-9]", str(code)))


def _from_ms(text: str) -> float:
    return float(text) / 1000


def _from_date(text: str) -> float:
    from email.utils import parsedate_to_datetime

    return parsedate_to_datetime(text).timestamp() - time.time()
