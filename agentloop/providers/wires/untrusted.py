"""Whether a vendor's own tools showed the model text that outsiders wrote, in each wire's signs of it.

The lists name what is harmless, so that a tool which a vendor adds later counts as untrusted.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from agentloop.providers.codec import Json
from agentloop.providers.wires.gemini_contents import parts_of

Tools = Iterable[Mapping[str, Any]]  # as in `server_tools`

# Messages, by a call's name or a result's type. Its code runs with no network, and an advisor reads only the history.
_HARMLESS_TOOL = re.compile(r"(advisor|(bash_|text_editor_)?code_execution|tool_search)(_tool_\w+)?")
_HARMLESS_BLOCKS = ("tool_use", "incomplete_tool_use", "tool_addition", "tool_removal", "tool_reference")
# Responses
_HARMLESS_ITEMS = (
    *("message", "reasoning", "function_call", "compaction", "tool_search_call", "tool_search_output"),
    *("additional_tools", "program", "program_output", "image_generation_call", "clock_call", "clock_call_output"),
    *("reasoning_deadline", "current_time_reminder", "configuration_update"),
)
_CODE_ITEMS = ("code_interpreter_call", "shell_call", "shell_call_output")
# Beside a reply or in its message, where compatible servers list what they have read.
SOURCES = ("citations", "search_results", "search_info", "web_search")
_SEARCH_MODEL = re.compile(r"-search-(preview|api)|deep-research|:online\b|(^|/)sonar(-|$)")


def always_searches(name: str, fields: Json) -> bool:
    """Whether it may search for any reply. Such a server need not say that it has: OpenAI's often cites nothing."""
    return bool(
        _SEARCH_MODEL.search(name.lower())
        or fields.get("web_search_options") is not None
        or fields.get("enable_search")
        or any(each.get("mode") != "off" for each in _objects(fields.get("search_parameters")))
        or any(each.get("id") == "web" and each.get("enabled", True) for each in _objects(fields.get("plugins")))
    )


def in_messages(body: Json, tools: Tools) -> bool:
    return _reports_sources(body) or any(map(_is_outside_block, body["content"]))


def in_responses(body: Json, tools: Tools) -> bool:
    harmless = _HARMLESS_ITEMS if any(map(_may_have_network, tools)) else _HARMLESS_ITEMS + _CODE_ITEMS
    return _reports_sources(body) or any(
        item.get("type") not in harmless or any(map(_cites, _objects(item.get("content")))) for item in body["output"]
    )


def in_chat(body: Json, tools: Tools) -> bool:
    message = body["choices"][0].get("message") or {}
    return (
        _reports_sources(body)
        or _reports_sources(message)
        or _cites(message)
        or any(each.get("type") != "python" for each in _objects(message.get("executed_tools")))  # Groq's
    )


def in_gemini(body: Json, tools: Tools) -> bool:
    candidate = body["candidates"][0]
    grounding = _objects(candidate.get("groundingMetadata"))
    uses = (use for part in parts_of(candidate) for use in _objects([part.get("toolCall"), part.get("toolResponse")]))
    # This count is sometimes the only sign, and it does not say which tool was used.
    has_read = any(usage.get("toolUsePromptTokenCount") for usage in _objects(body.get("usageMetadata")))
    return bool(
        any(value for each in grounding for key, value in each.items() if key != "retrievalMetadata")  # only a score
        or candidate.get("urlContextMetadata")
        or any(use.get("toolType") != "MEDIA_PROCESSING" for use in uses)
        or (has_read and any(tool.keys() - {"codeExecution", "code_execution"} for tool in tools))
    )


def _is_outside_block(block: Json) -> bool:
    kind = str(block.get("type"))
    if kind == "text":
        return any(str(each.get("type")).startswith("web_") for each in _objects(block.get("citations")))
    if kind in _HARMLESS_BLOCKS or not ("tool" in kind or kind.endswith("_result")):
        return False
    return not _HARMLESS_TOOL.fullmatch(str(block.get("name")) if kind.endswith("server_tool_use") else kind)


def _may_have_network(tool: Mapping[str, Any]) -> bool:
    """A container that was made elsewhere has a network policy that can't be seen from here."""
    place = tool.get("container") or tool.get("environment") or {}
    if not isinstance(place, Mapping) or "container_id" in place:
        return True
    return any(policy.get("type") != "disabled" for policy in _objects(place.get("network_policy")))


def _cites(part: Mapping[str, Any]) -> bool:
    """The exceptions are files that the user sent, or that the model's code wrote."""
    own = ("file", "file_path", "container_file_citation")
    return any(each.get("type") not in own for each in _objects(part.get("annotations")))


def _reports_sources(body: Json) -> bool:
    for usage in _objects(body.get("usage")):
        for counts in _objects([usage.get("server_tool_use"), usage.get("server_tool_use_details")]):
            if any(number for key, number in counts.items() if key.startswith("web_")):
                return True
        if usage.get("num_sources_used") or usage.get("num_search_queries"):  # xAI's and Perplexity's
            return True
    return any(map(body.get, SOURCES))


def _objects(value: object) -> list[Json]:
    """The objects in a field that may hold one, a list of them, or something else."""
    if isinstance(value, (list, tuple)):
        return [each for each in value if isinstance(each, dict)]
    return [value] if isinstance(value, dict) else []
