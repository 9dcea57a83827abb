"""Tools' names where models really put them: misspelt in a call, or in a call that was written as text."""

# ruff: noqa: RUF001 (DeepSeek's tokens have a full-width bar)

import re
from collections.abc import Mapping
from typing import Any

from agentloop.toolkit.tools import Tool

# What chat templates put before every tool. Any other prefix may mean a tool that this agent does not have.
_NAMESPACE = r"(?:(?:functions?|tools?|default_api|api|mcp)(?:[./:]++|_{1,2}))"
_AROUND_A_NAME = re.compile(
    r"(?:^assistant)?<\|(?:channel|constrain|start)\|>\s*(?:commentary|analysis|final|json|assistant)*+"
    r"|<[|｜][^<>]*>|</?(?:tool_call|function)[=>]?|\[TOOL_CALLS\]|\[ARGS\]|\bto=|:\d+|\(\)|[\"'`>]"
)
_LONGEST_NAME = 300


def find_tool(name: str, tools: Mapping[str, Tool[..., Any]]) -> Tool[..., Any] | None:
    """The tool that a call names, if only one can be meant."""
    if name in tools or len(name) > _LONGEST_NAME:
        return tools.get(name)
    bare = _AROUND_A_NAME.sub(" ", name).strip()
    if bare in tools:
        return tools[bare]
    short = re.sub(f"^{_NAMESPACE}", "", bare, flags=re.IGNORECASE)
    meant = [each for each in tools if _letters(each) in (_letters(bare), _letters(short))]
    return tools[meant[0]] if len(meant) == 1 and _letters(short) else None


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name).lower()


# However a template spells it, a call is a tool's name in the place of what is called, and then its arguments. So each
# form is what must come just before the name, and what must follow it. `KEY` stands for one of that tool's arguments.
_ARGUMENTS = r"""\b(?:arguments|args|parameters|params|input|(?:tool|action|function)_(?:input|args|arguments))"""
_GIVEN = rf"""{_ARGUMENTS}["']?\s*[:=]\s*"""
_OBJECT = r"""(?:["']?\{(?!\s*["']type["']\s*:\s*["']object)|null|\n\s*KEY:)"""  # which is not a tool's definition
_CALLED = r"""["']?\s*[:=]\s*["']?"""
_NAMED = rf"\b(?:name|tool|function|action|(?:tool|function|recipient)_?name){_CALLED}"
_MARK = r"(?:tool|function)[ _▁]?(?:calls?|use|code|request|name|sep)|calling (?:tool|function)|python_tag|invoke"
_ALONE = r"(?:^|\n|[.!:]\s|[>\]])[ \t]*(?:[-*]\s|\d\.\s)?[`\[]*(?:\w+ = )?(?:await |print\()?"
_TO_THE_END = r"""(?:"[^"]*"|'[^']*'|[^)])*+(?!\)+`?,? +[a-z(])"""
_FORMS = [
    # After a template's own mark: <tool_call>, [TOOL_CALLS], <invoke name=, <function=, to=functions.
    (
        rf"[<\[|｜:](?:start_)?(?:{_MARK})(?:[\W_]|begin|start|name|function|tool|call|json|type)*+",
        r"(?!\s+[a-z]+\b[ .,])",
    ),
    (r"""<(?:function|tool)(?:=| name=)["']?|[>\s]to=""", r"""["']?\s*[<>{]|\s+(?:json|code)\s*[<{]"""),
    # As data, in JSON, Python or YAML: the name and then the arguments, or the other way round, or all as one.
    (_NAMED, rf"""["']?[\s,]*(?:["'](?:id|type)["']:\s*"[^"]*",\s*)*["']?{_GIVEN}{_OBJECT}"""),
    (rf"""{_GIVEN}["']?\{{.*\}}["']?\s*,\s*["']?{_NAMED}""", r"""["']\s*\}"""),
    (rf"""\{{\s*["'](?:tool|function)(?:_name)?{_CALLED}""", r"""["']\s*,\s*["']KEY["']\s*:"""),
    (rf"\baction{_CALLED}", r"""["']?[\s,]*["']?action[ _]input\b"""),
    # As a tag of its own, around its arguments.
    (r"<(?:[|｜]\w+[|｜])?", r">\s*<KEY>|\s+KEY="),
    # As code that stands alone, and not in a sentence that goes on.
    (_ALONE, rf"""\((?=\s*(?:\w+\s*=|KEY: *["'\d]|["'{{])){_TO_THE_END}"""),
]
# These two could also be a heading, so the name must be spelt exactly.
_BARE = (_ALONE, rf"""\((?=[\d)]){_TO_THE_END}|\s*\{{\s*["']?KEY["']?\s*:""")
_FLAGS = re.IGNORECASE | re.DOTALL
_REACH = 400  # how far from a name its form is looked for, which keeps the time linear
_QUOTATION = re.compile(r"(?<!`)`[^`\n]++`(?!`)")


def written_call(text: str, tools: Mapping[str, Tool[..., Any]]) -> str | None:
    """The name of a tool that the text calls, in any template's spelling. Words about a tool are not a call."""
    lowered = text.lower()
    if not (named := [name for name in tools if name.lower() in lowered]):
        return None
    text = _QUOTATION.sub(_unless_in_a_sentence, text)
    opening = re.search(rf"""{_GIVEN}["']?\{{""", text)
    for found in re.finditer(rf"(?<![\w.-]){_NAMESPACE}?({'|'.join(map(re.escape, named))})(?![\w-])", text, _FLAGS):
        start = max(found.start() - _REACH, 0)
        # Arguments that come first may have opened out of reach.
        before = (opening[0] if opening and opening.start() < start else "") + text[start : found.start()]
        after = text[found.end() : found.end() + _REACH]
        if re.fullmatch(r"[a-z,] ", before[-2:]) and re.match(r"[ ,.]+[a-z]", after):  # between two words
            continue
        if (tool := find_tool(found[0], tools)) and _is_called(tool, before, after, found[1] == tool.name):
            return tool.name
    return None


def _unless_in_a_sentence(code: re.Match[str]) -> str:
    """Code between backticks, with words before it on its line, is a quotation."""
    before = code.string[max(code.start() - 2, 0) : code.start()]
    return "``" if re.fullmatch(r"[\w,] ", before) else code[0]


def _is_called(tool: Tool[..., Any], before: str, after: str, is_exact: bool) -> bool:
    key = f"(?:{'|'.join(map(re.escape, tool.signature.names)) or '(?!)'})"
    return any(
        re.match(follows.replace("KEY", key), after, _FLAGS) and re.search(rf"(?:{leads})\Z", before, _FLAGS)
        for leads, follows in ([*_FORMS, _BARE] if is_exact else _FORMS)
    )
