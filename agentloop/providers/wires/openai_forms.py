"""The parts of a request and a reply that OpenAI's two wires spell alike."""

from agentloop.core.model import Choice, ToolSpec
from agentloop.core.turns import Attachment, Tokens
from agentloop.providers.codec import Json
from agentloop.providers.requests.offers import Offer, with_examples
from agentloop.providers.schemas import Compiled
from agentloop.providers.wires.base import count

_CACHE_READS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")


def openai_function(tool: ToolSpec, compiled: Compiled) -> Json:
    description = with_examples(tool)
    return {"name": tool.name, "description": description, "parameters": compiled.schema, "strict": compiled.strict}


def openai_marked(offer: Offer, kind: str) -> list[Json]:
    """The instructions as a message that ends in a breakpoint. OpenAI sets the one at the history's end itself."""
    part = {"type": kind, "text": offer.instructions, "prompt_cache_breakpoint": {"mode": "explicit"}}
    return [{"role": "system", "content": [part]}] if offer.instructions else []


def data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{file.data}"


def openai_pdf(file: Attachment) -> Json:
    """OpenAI tells a file's type by its name."""
    name = file.name if file.name.endswith(".pdf") else f"{file.name.strip() or 'file'}.pdf"
    return {"filename": name, "file_data": data_url(file)}


def openai_output(compiled: Compiled) -> Json:
    return {"name": "output", "schema": compiled.schema, "strict": compiled.strict}


def openai_tokens(usage: Json) -> Tokens:
    """In either wire's words, which compatible servers mix."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    prompt = count(usage, "prompt_tokens") or count(usage, "input_tokens")
    output = count(usage, "completion_tokens") or count(usage, "output_tokens")
    read = count(details, "cached_tokens") or max((count(usage, key) for key in usage.keys() & _CACHE_READS), default=0)
    written = count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens")
    if read + written > prompt:  # this server counts them apart from the prompt
        prompt += read + written
    # Gemini leaves thinking out of the output, but not out of the total.
    return Tokens(prompt, max(output, count(usage, "total_tokens") - prompt), read, written)


def openai_choice(choice: Choice, parallel: bool, named: list[Json], subset: Json) -> Json:
    """`named` is each of the choice's tools in the wire's form, and `subset` is all of them."""
    fields: Json = {} if parallel else {"parallel_tool_calls": False}
    if named:
        fields["tool_choice"] = named[0] if choice.mode == "required" and len(named) == 1 else subset
    elif choice.mode != "auto":
        fields["tool_choice"] = choice.mode
    return fields
