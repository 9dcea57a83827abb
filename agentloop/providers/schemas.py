"""The one place where a JSON Schema becomes what a vendor is sent."""

from dataclasses import dataclass

from agentloop.core.model import Prefix, Schema, ToolSpec


@dataclass(frozen=True, slots=True)
class Compiled:
    schema: Schema
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Schemas:
    tools: list[tuple[ToolSpec, Compiled]]
    output: Compiled | None


def compile_schemas(prefix: Prefix) -> Schemas:
    """All of a request's schemas at once, because vendors limit strict schemas per request."""
    tools = [(tool, Compiled(tool.schema)) for tool in prefix.tools]
    return Schemas(tools, None if prefix.output is None else Compiled(prefix.output))
