"""What Anthropic demands of a request: its parameters, its tools, and what each model refuses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentloop.testing.strict import anthropic_problems
from agentloop.testing.wires import anthropic_history as history
from agentloop.testing.wires.anthropic_history import EXTRA, Turn
from agentloop.testing.wires.anthropic_server import check_server_tools
from agentloop.testing.wires.base import Json, Rejection, check_keys, repeats

COUNT_KEYS = {"cache_control", "output_config", "speed", "system", "thinking", "tool_choice", "tools"}
CREATE_KEYS = COUNT_KEYS | {
    *("container", "diagnostics", "inference_geo", "metadata", "service_tier", "stop_sequences", "stream"),
    *("compaction", "context_management", "fallbacks", "mcp_servers", "resumption", "server_timeout_minutes", "thread"),
}
TOOL_KEYS = {
    *("type", "description", "strict", "input_examples", "defer_loading", "eager_input_streaming"),
    *("allowed_callers", "cache_control"),
}
CHOICE_KEYS = {"auto": ("type",), "any": ("type",), "tool": ("type", "name"), "none": ("type",)}
EFFORTS = ("low", "medium", "high", "xhigh", "max")


class Claude(NamedTuple):
    """A model's family and version. One of an unknown name has the limits of none in particular."""

    family: str
    version: float

    @classmethod
    def named(cls, name: str) -> "Claude":
        found = re.search(r"claude-([a-z]+)-(\d)(?:-(\d)\b)?", name)
        return cls(found[1], float(f"{found[2]}.{found[3] or 0}")) if found else cls("", 5.0)

    @property
    def is_small(self) -> bool:
        return self == ("haiku", 4.5)

    @property
    def binds_thinking(self) -> bool:
        return self.version > 5 or not self.family

    @property
    def refuses_forcing(self) -> bool:
        return self.version > 5 and self.family != "haiku"

    @property
    def takes_system_messages(self) -> bool:
        return self.version >= 4.8 and self != ("sonnet", 5.0)

    @property
    def least_cached(self) -> int:
        """The shortest prefix that is cached, in tokens. Where it is not documented, 1,024."""
        if self.is_small or (self.family == "opus" and self.version <= 4.7):
            return 2048 if self.version == 4.7 else 4096
        return 512 if self.family in ("fable", "mythos") or self.version == 5.5 or self == ("opus", 5.0) else 1024

    def takes_thinking(self, kind: str, effort: str | None) -> bool:
        may_stop = self.version < 5 or self in (("sonnet", 5.0), ("", 5.0))
        may_stop_at_low_effort = self in (("opus", 5.0), ("haiku", 5.5))
        low_effort = effort not in ("xhigh", "max")
        return {
            "enabled": self.version < 4.7 or not self.family,
            "adaptive": self.version >= 4.6,
            "disabled": may_stop or (may_stop_at_low_effort and low_effort),
            "between_tools": self == ("sonnet", 5.5) and low_effort,
        }.get(kind, False)


def check(body: Json, *, counting: bool) -> Iterator[Rejection]:
    for key in ("temperature", "top_p", "top_k"):
        if key in body:
            yield Rejection("sampling", f"`{key}` is not supported on API version 2026-10-21.")
    required = ("model", "messages") if counting else ("model", "messages", "max_tokens")
    yield from check_keys(body, "", required, COUNT_KEYS if counting else CREATE_KEYS, EXTRA)
    model, turns = Claude.named(body["model"]), history.turns_of(body)
    yield from _check_output(body, model)
    yield from _check_tools(body)
    yield from _check_choice(body, model)
    yield from history.check_blocks(body)
    yield from history.check_pairing(turns)
    yield from check_server_tools(body, turns)
    yield from _check_roles(turns, model)
    yield from _check_breakpoints(body, turns)
    lenient = body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    yield from history.check_thinking(body, turns, bound=model.binds_thinking and not lenient)


def _check_output(body: Json, model: Claude) -> Iterator[Rejection]:
    limit = 64_000 if model.is_small else 128_000
    cap, thinking, config = body.get("max_tokens", limit), body.get("thinking"), body.get("output_config", {})
    least = 1 if body.get("stream") or "format" in config or _is_forced(body) else 0
    if not isinstance(cap, int) or not least <= cap <= limit:
        yield Rejection("output_cap", f"max_tokens: {cap} is not an integer from {least} to {limit}")
    yield from check_keys(config, "output_config", (), ("effort", "format", "task_budget"), EXTRA)
    if "format" in config:
        yield from check_keys(config["format"], "output_config.format", ("type", "schema"), (), EXTRA)
    if config.get("effort", "high") not in EFFORTS:
        yield Rejection("effort", f"This model does not support effort level {config['effort']!r}.")
    if thinking and not model.takes_thinking(thinking["type"], config.get("effort")):
        yield Rejection("thinking_type", f'"thinking.type.{thinking["type"]}" is not supported for this model.')
    if thinking and thinking["type"] == "enabled" and not 1024 <= thinking["budget_tokens"] < cap:
        yield Rejection("thinking_budget", "thinking.budget_tokens: must be at least 1024, and less than max_tokens")


def _check_tools(body: Json) -> Iterator[Rejection]:
    tools = body.get("tools", [])
    for index, tool in enumerate(tools):
        if tool.get("type", "custom") == "custom":
            yield from _check_tool(tool, f"tools.{index}.custom")
    if repeats([tool["name"] for tool in tools if "name" in tool]):
        yield Rejection("tool_name", "tools: Tool names must be unique.")
    if tools and all(tool.get("defer_loading") for tool in tools):
        yield Rejection("deferred_tools", "At least one tool must have defer_loading=false.")
    strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
    output = body.get("output_config", {}).get("format", {}).get("schema")
    yield from (Rejection("strict_schema", problem) for problem in anthropic_problems(*strict, output=output))


def _check_tool(tool: Json, path: str) -> Iterator[Rejection]:
    yield from check_keys(tool, path, ("name", "input_schema"), TOOL_KEYS, EXTRA)
    schema = tool["input_schema"]
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]):
        yield Rejection("tool_name", f"{path}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'")
    if schema.get("type") != "object":
        yield Rejection("tool_schema", f"{path}.input_schema.type: Input should be 'object'")
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        fault = "input_schema does not support oneOf, allOf, or anyOf at the top level"
        yield Rejection("tool_schema", f"{path}.input_schema: {fault}")
    if tool.get("defer_loading") and "cache_control" in tool:
        yield Rejection("cache_control", f"{path}: a tool with defer_loading cannot have cache_control")
    for number, example in enumerate(tool.get("input_examples", ())):
        from jsonschema import Draft202012Validator

        for fault_in_example in Draft202012Validator(schema).iter_errors(example):
            yield Rejection("tool_example", f"{path}.input_examples.{number}: {fault_in_example.message}")


def _is_forced(body: Json) -> bool:
    return body.get("tool_choice", {}).get("type") in ("any", "tool")


def _check_choice(body: Json, model: Claude) -> Iterator[Rejection]:
    choice = body.get("tool_choice", {"type": "auto"})
    optional = () if choice["type"] == "none" else ("disable_parallel_tool_use",)
    yield from check_keys(choice, "tool_choice", CHOICE_KEYS[choice["type"]], optional, EXTRA)
    if not _is_forced(body):
        return
    names = [tool.get("name") for tool in body.get("tools", ())]
    if model.refuses_forcing:
        yield Rejection("forced_choice", 'tool_choice: type "tool" and "any" are not supported for this model.')
    if body.get("thinking", {}).get("type") == "enabled":
        yield Rejection("forced_choice", "Thinking may not be enabled when tool_choice forces tool use.")
    if not names or choice.get("name", names[0]) not in names:
        yield Rejection("tool_choice", "tool_choice: the tool was not found in the provided tools")


def _check_roles(turns: list[Turn], model: Claude) -> Iterator[Rejection]:
    for index, turn in enumerate(turns):
        if turn.role != "system":
            continue
        follows_well = index > 0 and (turns[index - 1].role == "user" or history.ends_in_server_block(turns[index - 1]))
        if not model.takes_system_messages:
            yield Rejection("system_message", f"{turn.path}: role 'system' is not supported on this model")
        if not follows_well or any(after.role != "assistant" for after in turns[index + 1 : index + 2]):
            fault = "role 'system' must follow a user message, and be last or precede an assistant message"
            yield Rejection("system_message", f"{turn.path}: {fault}")
    # A paused turn goes back as it is, and is no prefill.
    if turns and turns[-1].role == "assistant" and model.version >= 4.6 and not history.ends_in_server_block(turns[-1]):
        fault = "This model does not support assistant message prefill. The conversation must end with a user message."
        yield Rejection("prefill", fault)


def _check_breakpoints(body: Json, turns: list[Turn]) -> Iterator[Rejection]:
    blocks = [block for turn in turns for block in turn.blocks]
    holders = [*body.get("tools", ()), *history.blocks_of(body.get("system")), *blocks, body]
    marks = [holder["cache_control"] for holder in holders if holder.get("cache_control")]
    lives = [mark.get("ttl", "5m") for mark in marks]
    if len(marks) > 4:
        yield Rejection(
            "cache_control", f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}."
        )
    if any(mark["type"] != "ephemeral" for mark in marks) or set(lives) - {"5m", "1h"}:
        yield Rejection("cache_control", "cache_control: type must be 'ephemeral', and ttl '5m' or '1h'")
    elif lives != sorted(lives):
        yield Rejection("cache_control", "a ttl='1h' cache_control block must not come after a ttl='5m' one")
