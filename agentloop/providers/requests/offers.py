"""How a request offers its tools and asks for its output type, and how it gives way when a server refuses that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agentloop.core.model import Prefix, ToolSpec
from agentloop.providers.codec import dumps
from agentloop.providers.schemas import SUBSETS, Compiled, compile_schemas, loose

OutputMode = Literal["schema", "json", "tool", "prompt"]

_REFUSED = "the server refused it"


@dataclass(frozen=True, slots=True)
class Offer:
    instructions: str
    tools: list[tuple[ToolSpec, Compiled]]
    output: Compiled | None = None  # for the vendor's own schema format
    json_mode: bool = False
    held_back: bool = False  # those two apply only once the answer is due
    answer_tool: str = ""  # the name of the tool whose arguments are the answer
    deferred: frozenset[str] = frozenset()  # the names of those tools that the vendor's search loads


def offers(
    prefix: Prefix, vendor: str, mode: OutputMode, meanwhile: OutputMode | None, *, loose_output: bool
) -> Iterator[Offer]:
    """From the most constrained to the least.

    With `meanwhile`, that is how the model is asked, and `mode` is held back until the answer is due.
    `loose_output` says that the wire takes an output schema that is not strict.
    """
    schemas = compile_schemas(prefix, vendor)
    output = schemas.output
    native = output if output and mode == "schema" and (output.strict or loose_output) else None
    instructions = prefix.instructions if prefix.instructions.strip() else ""
    bare = Offer(instructions, [], deferred=frozenset(tool.name for tool in prefix.deferred))
    offer = replace(
        bare, output=native, json_mode=bool(output) and mode == "json", held_back=bool(output and meanwhile)
    )
    # A grammar only holds the model to the schema. Anthropic and OpenAI also show it, and other servers do not.
    unshown = None if native and SUBSETS[vendor].wires else output
    by_tool = "tool" in (mode, meanwhile)
    yield _asking(replace(offer, tools=[(tool, schemas.tools[tool.name]) for tool in prefix.tools]), unshown, by_tool)
    loosened = [(tool, loose(tool.schema, _REFUSED)) for tool in prefix.tools]
    yield _asking(replace(offer, tools=loosened), unshown, by_tool)
    if prefix.output is not None:
        yield _asking(replace(bare, tools=loosened), loose(prefix.output, _REFUSED), by_tool=False)


def with_examples(tool: ToolSpec) -> str:
    """The description, for where examples have no field of their own."""
    examples = (f"Example arguments: {dumps(dict(example)).decode()}" for example in tool.examples)
    return "\n".join([tool.description, *examples]).strip()


def _asking(offer: Offer, output: Compiled | None, by_tool: bool) -> Offer:
    if output is None:
        return offer
    if not by_tool:
        words = "Give your final answer as one JSON object and nothing else. It must fit this schema:"
        return _told(offer, f"{words} {dumps(output.schema).decode()}")
    name = "final_answer"
    while any(tool.name == name for tool, _ in offer.tools):
        name += "_"
    tool = ToolSpec(name, "Give your final answer. Call this alone, once you need no other tool.", output.schema)
    offer = replace(offer, tools=[*offer.tools, (tool, output)], answer_tool=name)
    return _told(offer, f"Give your final answer as JSON, by calling {name}.")


def _told(offer: Offer, words: str) -> Offer:
    return replace(offer, instructions=f"{offer.instructions}\n\n{words}" if offer.instructions else words)
