"""The parts of a request that OpenAI's two wires spell alike."""

from agentloop.core.model import Choice, ToolSpec
from agentloop.core.turns import Attachment
from agentloop.providers.codec import Json
from agentloop.providers.requests.offers import with_examples
from agentloop.providers.schemas import Compiled


def openai_function(tool: ToolSpec, compiled: Compiled) -> Json:
    description = with_examples(tool)
    return {"name": tool.name, "description": description, "parameters": compiled.schema, "strict": compiled.strict}


def data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{file.data}"


def openai_pdf(file: Attachment) -> Json:
    """OpenAI tells a file's type by its name."""
    name = file.name if file.name.endswith(".pdf") else f"{file.name.strip() or 'file'}.pdf"
    return {"filename": name, "file_data": data_url(file)}


def openai_output(compiled: Compiled) -> Json:
    return {"name": "output", "schema": compiled.schema, "strict": compiled.strict}


def openai_choice(choice: Choice, parallel: bool, named: list[Json], subset: Json) -> Json:
    """`named` is each of the choice's tools in the wire's form, and `subset` is all of them."""
    fields: Json = {} if parallel else {"parallel_tool_calls": False}
    if named:
        fields["tool_choice"] = named[0] if choice.mode == "required" and len(named) == 1 else subset
    elif choice.mode != "auto":
        fields["tool_choice"] = choice.mode
    return fields
