"""What OpenAI's two wires share: the error format, and the rules for tools, schemas and sampling."""

import re
from collections.abc import Iterator
from typing import Any

from agentloop.core.model import Choice
from agentloop.testing.steps import Error
from agentloop.testing.strict import openai_problems
from agentloop.testing.wires.base import NAME, Json, Rejection, Wire, check_file

UNKNOWN = "Unknown parameter: '{}'."
OUTPUT_LIMIT = 128_000
INVALID = "invalid_request_error"
ERRORS: dict[int | str, tuple[int, str, str | None, str]] = {  # status, type, code, message
    401: (401, INVALID, "invalid_api_key", "Incorrect API key provided."),
    404: (404, INVALID, "model_not_found", "The model does not exist."),
    429: (429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached."),
    503: (503, "server_error", "server_is_overloaded", "The server is overloaded."),
    "quota": (429, "insufficient_quota", "credit_balance_exhausted", "You have no credits remaining."),
    "blocked": (403, INVALID, "misalignment_policy_violation", "This request was blocked by a safety check."),
    "signature": (400, INVALID, "invalid_encrypted_content", "The encrypted content could not be verified."),
    "overflow": (400, INVALID, "context_length_exceeded", "Your input exceeds the context window of this model."),
}


class OpenAIWire(Wire):
    url_variable, key_variable, url_suffix = "OPENAI_BASE_URL", "OPENAI_API_KEY", "/v1"

    def context_window(self, model: str) -> int:
        return 1_050_000

    def error(self, error: Error) -> tuple[int, Json]:
        if error.status in ERRORS:
            status, kind, code, message = ERRORS[error.status]
        else:
            status, message = int(error.status), "Scripted error"
            kind, code = ("server_error", "server_error") if status >= 500 else (INVALID, None)
        return status, {"error": {"message": error.message or message, "type": kind, "param": None, "code": code}}

    def reject(self, rejection: Rejection) -> Json:
        return {
            "error": {"message": rejection.message, "type": INVALID, "param": rejection.param, "code": rejection.code}
        }


def gpt_version(model: str) -> float:
    """5.4 for gpt-5.4-mini, and 0 for a model that is no GPT."""
    found = re.match(r"gpt-(\d(?:\.\d)?)", model)
    return float(found[1]) if found else 0


def is_reasoning(model: str, effort: str | None) -> bool:
    version = gpt_version(model)
    by_default = version >= 5 and not 5.1 <= version <= 5.4
    return by_default if effort is None else version >= 5 and effort != "none"


def choice_of(choice: Any) -> Choice:
    """Read `tool_choice` in its Responses form."""
    if isinstance(choice, str):
        mode: Any = choice
        return Choice(mode)
    if choice["type"] == "allowed_tools":
        return Choice(choice["mode"], tuple(tool["name"] for tool in choice["tools"] if "name" in tool))
    return Choice("required", (choice["name"],) if choice["type"] == "function" else ())


def check_choice(choice: Choice, tools: list[str]) -> Iterator[Rejection]:
    if choice.mode not in ("auto", "none", "required"):
        yield Rejection("tool_choice", f"Invalid value: {choice.mode!r}.", param="tool_choice")
    if (choice.mode == "required" and not tools) or set(choice.names) - set(tools):
        yield Rejection("tool_choice", "Tool choice not found in 'tools' parameter.", param="tool_choice")


def check_sampling(body: Json, effort: str | None) -> Iterator[Rejection]:
    model = body["model"]
    version = gpt_version(model)
    for key in ("temperature", "top_p"):
        if key in body and is_reasoning(model, effort) and (key, body[key]) != ("temperature", 1):
            yield unsupported("sampling", key)
    never_stops = model.endswith("-astra") or model == "gpt-6.1-sol" or version >= 6.2
    if (effort == "none" and never_stops) or (effort == "minimal" and version >= 5.6):
        yield Rejection("effort", f"Unsupported value: {effort!r} is not supported with the {model!r} model.")


def check_cap(body: Json, key: str, least: int) -> Iterator[Rejection]:
    cap = body.get(key)
    too_large = cap is not None and gpt_version(body["model"]) and cap > OUTPUT_LIMIT
    if cap is not None and (not isinstance(cap, int) or cap < least or too_large):
        fault = f"Invalid '{key}': expected an integer from {least} to the model's limit, but got {cap} instead."
        yield Rejection("output_cap", fault, param=key)


def check_name(name: str, path: str) -> Iterator[Rejection]:
    if not NAME.fullmatch(name):
        fault = f"Invalid '{path}': expected a string that matches the pattern '^{NAME.pattern}$'."
        yield Rejection("tool_name", fault, code="invalid_value", param=path)


def check_named_schema(holder: Json, key: str, path: str) -> Iterator[Rejection]:
    """Check a function or an output format, whose schema is under `key`."""
    yield from check_name(holder["name"], f"{path}.name")
    schema = holder.get(key)
    invalid = f"Invalid schema for {holder['name']!r}:"
    if schema and schema.get("type") != "object":
        yield Rejection("tool_schema", f"{invalid} it must be of type 'object'.", param=f"{path}.{key}")
    for problem in openai_problems(schema) if schema and holder.get("strict") else ():
        yield Rejection("strict_schema", f"{invalid} {problem}", param=f"{path}.{key}")


def check_data_url(url: str | None, kind: str, path: str) -> Iterator[Rejection]:
    """A file may also be given by an address or an id, which is not checked."""
    if found := re.match(r"data:([^;,]*);base64,", url or ""):
        yield from check_file(found[1], found.string[found.end() :], kind, path)
    elif url and not (kind == "image/" and url.startswith("http")):
        yield Rejection("file_data", f"Invalid '{path}': expected a base64-encoded data URL.", param=path)


def check_pdf(file: Json, path: str) -> Iterator[Rejection]:
    if file.get("file_data") and not file.get("filename"):
        yield Rejection("missing_key", f"Missing required parameter: '{path}.filename'.", param=f"{path}.filename")
    if (file.get("filename") or "").endswith(".pdf"):
        yield from check_data_url(file.get("file_data"), "application/pdf", f"{path}.file_data")


def check_json_mode(format: Json, texts: list[str]) -> Iterator[Rejection]:
    if format.get("type") == "json_object" and not any("json" in text.lower() for text in texts):
        yield Rejection("json_mode", "The input messages must contain the word 'json' to use 'json_object'.")


def check_length(rule: str, value: str, limit: int, path: str) -> Iterator[Rejection]:
    if not value:
        yield Rejection(rule, f"Invalid '{path}': empty string.", code="empty_string", param=path)
    if len(value) > limit:
        fault = f"Invalid '{path}': string too long. Expected a string with maximum length {limit}."
        yield Rejection(rule, fault, code="string_above_max_length", param=path)


def unsupported(rule: str, key: str) -> Rejection:
    fault = f"Unsupported parameter: '{key}' is not supported with this model."
    return Rejection(rule, fault, code="unsupported_parameter", param=key)
