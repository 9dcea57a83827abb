"""How a request offers its tools and asks for its output type, and how it gives way when a server refuses that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agentloop.core.model import Prefix, ToolSpec
from agentloop.providers.codec import dumps
from agentloop.providers.schemas import Compiled, compile_schemas, loose
from agentloop.providers.subsets import SUBSETS

OutputMode = Literal["schema", "json", "tool", "prompt"]

_REFUSED = "the server refused it"


@dataclass(frozen=True, slots=True)
class Offer:
    instructions: str
    tools: list[tuple[ToolSpec, Compiled]]
    output: Compiled | None = None  # for the vendor's own schema format
    json_mode: bool = False
    answer_tool: str = ""  # the name of the tool whose arguments are the answer


def offers(prefix: Prefix, vendor: str, mode: OutputMode, *, loose_output: bool) -> Iterator[Offer]:
    """From the most constrained to the least. `loose_output` says that the wire takes a non-strict output schema."""
    schemas = compile_schemas(prefix, vendor)
    if mode == "schema" and schemas.output and not (schemas.output.strict or loose_output):
        mode = "prompt"
    # A grammar only holds the model to the schema. Anthropic and OpenAI also show it, and other servers do not.
    shown = bool(SUBSETS[vendor].wires)
    instructions = prefix.instructions if prefix.instructions.strip() else ""
    offer = Offer(instructions, [(tool, schemas.tools[tool.name]) for tool in prefix.tools])
    yield _asking(offer, schemas.output, mode, shown)
    offer = replace(offer, tools=[(tool, loose(tool.schema, _REFUSED)) for tool in prefix.tools])
    yield _asking(offer, schemas.output, mode, shown)
    if prefix.output is not None:
        yield _asking(offer, loose(prefix.output, _REFUSED), "prompt", shown)


def with_examples(tool: ToolSpec) -> str:
    """The description, for where examples have no field of their own."""
    examples = (f"Example arguments: {dumps(dict(example)).decode()}" for example in tool.examples)
    return "\n".join([tool.description, *examples]).strip()


def _asking(offer: Offer, output: Compiled | None, mode: OutputMode, shown: bool) -> Offer:
    if output is None:
        return offer
    if mode == "tool":
        name = "final_answer"
        while any(tool.name == name for tool, _ in offer.tools):
            name += "_"
        tool = ToolSpec(name, "Give your final answer. Call this alone, once you need no other tool.", output.schema)
        offer = replace(offer, tools=[*offer.tools, (tool, output)], answer_tool=name)
        return _told(offer, f"Give your final answer by calling {name}.")
    offer = replace(offer, output=output if mode == "schema" else None, json_mode=mode == "json")
    if mode == "schema" and shown:
        return offer
    schema = dumps(output.schema).decode()
    return _told(
        offer, f"Give your final answer as one JSON object and nothing else. It must fit this schema: {schema}"
    )


def _told(offer: Offer, words: str) -> Offer:
    return replace(offer, instructions=f"{offer.instructions}\n\n{words}" if offer.instructions else words)
