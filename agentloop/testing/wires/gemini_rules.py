"""What Google demands of a generateContent request. The body has the model's name, from the URL, under "model"."""

import base64
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pydantic.alias_generators import to_camel

from agentloop.testing.wires.base import Json, Rejection, check_keys, digest, repeats
from agentloop.testing.wires.gemini_schemas import required_loops

UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
KEYS = {
    *("systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent", "labels"),
    *("modelArmorConfig", "serviceTier", "continuationToken"),
}
GENERATION_KEYS = {
    *("maxOutputTokens", "thinkingConfig", "responseMimeType", "responseJsonSchema", "responseSchema", "seed", "topK"),
    *("topP", "temperature", "stopSequences", "candidateCount", "presencePenalty", "frequencyPenalty", "logprobs"),
    *("responseLogprobs", "responseModalities", "mediaResolution", "speechConfig", "imageConfig"),
}
TOOL_KEYS = {
    *("functionDeclarations", "googleSearch", "codeExecution", "urlContext", "fileSearch", "googleMaps", "retrieval"),
    *("computerUse", "enterpriseWebSearch", "googleSearchRetrieval", "mcpServers"),
}
DECLARATION_KEYS = {"description", "parameters", "parametersJsonSchema", "response", "responseJsonSchema", "behavior"}
DATA_KEYS = {
    *("text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult"),
    *("toolCall", "toolResponse"),
}
PART_KEYS = DATA_KEYS | {"thought", "thoughtSignature", "videoMetadata", "mediaResolution", "partMetadata"}
FREE_FORM = {"args", "response", "labels", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema"}
NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
PLACEHOLDERS = {
    form
    for words in ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
    for form in (words, base64.b64encode(words.encode()).decode())
}


def camel(value: Any) -> Any:
    """Google reads its own keys in either case."""
    if isinstance(value, list):
        return [camel(each) for each in value]
    if not isinstance(value, dict):
        return value
    renamed = {to_camel(key) if "_" in key else key: each for key, each in value.items()}
    return {key: each if key in FREE_FORM else camel(each) for key, each in renamed.items()}


def version(model: str) -> float:
    """A name without a number is that of a recent model."""
    found = re.match(r"gemini-(\d+(\.\d+)?)", model)
    return float(found[1]) if found else 4


def sign(model: str, part: Json) -> str:
    """A signature holds for one model, and only on the part that it came with."""
    call = part.get("functionCall", {})
    return digest(model, part.get("text"), call.get("name"), call.get("args"))


def continuation_token(body: Json) -> str:
    return digest(*(body.get(key) for key in ("model", "systemInstruction", "tools", "contents")))


def declarations(body: Json) -> list[Json]:
    return [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())]


def check(body: Json) -> Iterator[Rejection]:
    yield from check_keys(body, "", ("model", "contents"), KEYS, UNKNOWN)
    yield from _check_generation(body)
    yield from _check_tools(body)
    yield from _check_choice(body)
    if not body["contents"]:
        yield Rejection("empty_message", "* GenerateContentRequest.contents: contents is not specified")
    for index, content in enumerate(body["contents"]):
        yield from _check_content(body["model"], content, f"contents[{index}]")
    yield from _check_order(body["model"], body["contents"])
    if version(body["model"]) >= 3:
        yield from _check_current_turn(body["contents"])
    if "continuationToken" in body and body["continuationToken"] != continuation_token(body):
        yield Rejection("continuation", "The continuation token is not valid for this request.")


def _check_generation(body: Json) -> Iterator[Rejection]:
    config, is_old = body.get("generationConfig", {}), version(body["model"]) < 3
    yield from check_keys(config, "generationConfig", (), GENERATION_KEYS, UNKNOWN)
    if config.get("maxOutputTokens", 1) < 1:
        yield Rejection("output_cap", "max_output_tokens must be positive.")
    if is_old and "thinkingLevel" in config.get("thinkingConfig", {}):
        yield Rejection("effort", "Thinking level is not supported for this model.")
    yield from _check_schema(config.get("responseJsonSchema"))
    unsupported = "with a response mime type: 'application/json' is unsupported"
    if config.get("responseMimeType") != "application/json":
        if "responseJsonSchema" in config:
            yield Rejection("json_mode", "A response schema needs the response mime type 'application/json'.")
    elif is_old and body.get("tools"):
        yield Rejection("json_mode", f"Function calling {unsupported}")
    elif calling_config(body).get("mode") == "ANY":
        yield Rejection("json_mode", f"Forced function calling (ANY mode) {unsupported}")


def _check_tools(body: Json) -> Iterator[Rejection]:
    for tool in body.get("tools", ()):
        yield from check_keys(tool, "tools", (), TOOL_KEYS, UNKNOWN)
        if not tool or tool.get("functionDeclarations") == []:
            yield Rejection("tool_count", "tools.tool_type: required one_of must have one initialized field")
    for each in declarations(body):
        yield from check_keys(each, "functionDeclarations", ("name",), DECLARATION_KEYS, UNKNOWN)
        if not NAME.fullmatch(each["name"]):
            yield Rejection("tool_name", "Invalid function name. Must start with a letter or an underscore.")
        if {"parameters", "parametersJsonSchema"} <= each.keys():
            yield Rejection("schema", "parameters and parameters_json_schema exclude each other.")
        yield from _check_schema(each.get("parametersJsonSchema"))
    for name in repeats([each["name"] for each in declarations(body)]):
        yield Rejection("tool_name", f"Duplicate function declaration found: {name}")


def _check_schema(schema: Json | None) -> Iterator[Rejection]:
    """Keywords that Gemini lacks are ignored, not refused."""
    for ref in required_loops(schema or {}):
        yield Rejection("schema", f"A ref loop of required fields was found at {ref}.")


def calling_config(body: Json) -> Json:
    return dict(body.get("toolConfig", {}).get("functionCallingConfig", {}))


def _check_choice(body: Json) -> Iterator[Rejection]:
    config, declared = calling_config(body), {each["name"] for each in declarations(body)}
    yield from check_keys(config, "functionCallingConfig", (), ("mode", "allowedFunctionNames"), UNKNOWN)
    mode, names = config.get("mode", "AUTO"), config.get("allowedFunctionNames", ())
    if config and not declared:
        yield Rejection("tool_choice", "Function calling config is set without function_declarations.")
    if mode not in (("ANY", "VALIDATED") if names else ("AUTO", "ANY", "NONE", "VALIDATED")):
        yield Rejection("tool_choice", f"Invalid mode {mode!r}. Only ANY and VALIDATED take allowed_function_names.")
    if not declared.issuperset(names):
        yield Rejection("tool_choice", "allowed_function_names must be a subset of the declared functions.")


def _check_content(model: str, content: Json, path: str) -> Iterator[Rejection]:
    yield from check_keys(content, path, ("role", "parts"), (), UNKNOWN)
    if content["role"] not in ("user", "model"):
        yield Rejection("role", "Please use a valid role: user, model.")
    if not content["parts"]:
        yield Rejection("empty_message", f"{path}.parts: contents.parts must not be empty.")
    if content["role"] == "user" and "" in _all(content["parts"], "text"):  # the model's own streams end with one
        yield Rejection("blank_text", "Unable to submit request because it must have a text parameter.")
    if 0 < len(_all(content["parts"], "functionResponse")) < len(content["parts"]):
        yield Rejection("mixed_results", "Function responses must be the only parts of their content.")
    for part in content["parts"]:
        yield from _check_part(model, part, f"{path}.parts")


def _check_part(model: str, part: Json, path: str) -> Iterator[Rejection]:
    yield from check_keys(part, path, (), PART_KEYS, UNKNOWN)
    signature = part.get("thoughtSignature")
    if len(DATA_KEYS & part.keys()) != 1:
        yield Rejection("shape", f"{path}.data: required oneof field 'data' must have one initialized field")
    if signature is not None and signature not in PLACEHOLDERS and signature != sign(model, part):
        yield Rejection("signature", "Corrupted thought signature.")
    if call := part.get("functionCall"):
        yield from check_keys(call, f"{path}.functionCall", ("name",), ("id", "args"), UNKNOWN)
        if not isinstance(call.get("args", {}), dict):
            yield Rejection("arguments", f"Invalid value at '{path}.function_call.args' (Struct)")
    if result := part.get("functionResponse"):
        yield from check_keys(result, f"{path}.functionResponse", ("name", "response"), ("id", "parts"), UNKNOWN)
        if not isinstance(result["response"], dict):
            yield Rejection("shape", f"Invalid value at '{path}.function_response.response' (Struct)")
        if result.get("parts") and version(model) < 3:
            yield Rejection("file", "Multimodal function responses are not supported for this model.")
    if blob := part.get("inlineData"):
        yield from check_keys(blob, f"{path}.inlineData", ("mimeType", "data"), (), UNKNOWN)
        if blob["mimeType"] == "image/gif":
            yield Rejection("media_type", "Unsupported MIME type: image/gif")


def _check_order(model: str, contents: list[Json]) -> Iterator[Rejection]:
    asked: list[Json] = []
    for index, (role, parts) in enumerate([*_turns(contents), ("", [])]):
        yield from _check_pairing(asked, _all(parts, "functionResponse"))
        asked = _all(parts, "functionCall")
        if asked and (index == 0 or role != "model"):
            fault = "comes immediately after a user turn or after a function response turn."
            yield Rejection("call_order", f"Please ensure that function call turn {fault}")
        for id in repeats([call["id"] for call in asked if call.get("id")]):
            yield Rejection("repeated_id", f"Parallel function calls share the id {id!r}.")
    if contents and contents[-1]["role"] == "model" and version(model) >= 3.6:
        yield Rejection("prefill", "Requests ending with a model turn are not supported.")


def _turns(contents: list[Json]) -> Iterator[tuple[str, list[Json]]]:
    """Google takes one turn spread over adjacent contents of the model, as its SDK sends a streamed one."""
    for role, group in groupby(contents, lambda content: content["role"]):
        if role == "model":
            yield role, [part for content in group for part in content["parts"]]
        else:
            yield from ((role, content["parts"]) for content in group)


def _check_pairing(calls: list[Json], results: list[Json]) -> Iterator[Rejection]:
    if results and not calls:
        fault = "function response turn comes immediately after a function call turn."
        yield Rejection("orphan_result", f"Please ensure that {fault}")
    elif len(results) != len(calls):
        fault = "the number of function response parts is equal to the number of function call parts"
        yield Rejection("unanswered_call", f"Please ensure that {fault} of the function call turn.")
    elif [(each["name"], each.get("id")) for each in calls] != [(each["name"], each.get("id")) for each in results]:
        yield Rejection("result_order", "Request contains an invalid argument.")


def _check_current_turn(contents: list[Json]) -> Iterator[Rejection]:
    """Since the user last spoke, the first call of each step needs a signature."""
    for role, parts in reversed([*_turns(contents)]):
        if role == "user" and not _all(parts, "functionResponse"):
            return
        first = next((part for part in parts if "functionCall" in part), None)
        if first and not first.get("thoughtSignature"):
            yield Rejection("missing_signature", "Function call is missing a thought_signature in functionCall parts.")


def _all(parts: list[Json], kind: str) -> list[Any]:
    return [part[kind] for part in parts if kind in part]
