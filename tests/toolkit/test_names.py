"""A tool's name as models send it, and a call that was written as text."""

# ruff: noqa: RUF001

import pytest

from agentloop import tool
from agentloop.toolkit.names import find_tool, written_call


def act(order: str, cents: int = 0): ...


def tools_named(*names):
    return {name: tool(act, effect="read", name=name) for name in names}


TOOLS = tools_named("find", "refund", "book_slot")


@pytest.mark.parametrize(
    "name",
    [
        *("book_slot", "Book_Slot", "bookSlot", "book-slot", " book_slot\n", '"book_slot"', "book_slot()"),
        *("functions.book_slot", "functions.book_slot:0", "default_api:book_slot", "tools/book_slot"),
        *("book_slot<|channel|>commentary", "book_slot<|channel|>commentaryjson", "<tool_call>book_slot"),
        *("[TOOL_CALLS]book_slot", "<function=book_slot>", "assistant<|channel|>commentary to=functions.book_slot"),
    ],
)
def test_a_name_that_can_mean_only_one_tool(name):
    assert find_tool(name, TOOLS) is TOOLS["book_slot"]


@pytest.mark.parametrize(
    "name",
    [
        *("", "functions.", "book", "refunds", "refnud", "undo.refund", "refund.cancel", "no_refund", "find refund"),
        *("find<|channel|>refund", 'refund{"cents": 5}', "refund(cents=5)", "refund<arg_key>cents</arg_key>"),
    ],
)
def test_a_name_that_could_mean_something_else(name):
    assert find_tool(name, TOOLS) is None


def test_tools_with_like_names_are_told_apart_only_by_their_exact_names():
    tools = tools_named("pay", "Pay", "find", "api_find")
    assert [find_tool(name, tools) for name in ("pay", "Pay ", "PAY", "api.find")] == [
        *list(tools.values())[:2],
        None,
        None,
    ]


CALLS = [
    '<tool_call>\n{"name": "refund", "arguments": {"order": "A-1"}}\n</tool_call>',
    '<tool_call>{"name": "refund"}</tool_call>',
    "<tool_call>\n<function=refund>\n<parameter=order>\nA-1\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>refund\n<arg_key>order</arg_key><arg_value>A-1</arg_value></tool_call>",
    'Sure. <function=refund>{"order": "A-1"}</function>',
    'One moment.\n<invoke name="refund">\n<parameter name="order">A-1</parameter>\n</invoke>',
    '<｜DSML｜invoke name="refund">',
    '<｜tool▁call▁begin｜>function<｜tool▁sep｜>refund\n```json\n{"order": "A-1"}\n```',
    '<|tool_call_begin|>functions.refund:0<|tool_call_argument_begin|>{"order": "A-1"}',
    '<|channel|>commentary to=functions.refund <|constrain|>json<|message|>{"order": "A-1"}',
    "<start_function_call>call:refund{order:<escape>A-1<escape>}",
    '[TOOL_CALLS] [{"name": "refund", "arguments": {"order": "A-1"}}]',
    '[TOOL_CALLS]refund[ARGS]{"order": "A-1"}',
    '[Tool Use: refund({"order": "A-1"})]',
    "<use_tool><tool_name>refund</tool_name></use_tool>",
    "<refund>\n<order>A-1</order>\n</refund>",
    '{"name": "refund", "arguments": {"order": "A-1"}}\n{"status": "ok"}\nI have refunded it.',
    'I will do so now: {"name": "Refund", "parameters": {"order": "A-',
    '```json\n{\n  "type": "function",\n  "function": {\n    "name": "refund",\n    "arguments": "{}"\n  }\n}\n```',
    '{"arguments": {"order": "A-1"}, "name": "refund"}',
    '{"arguments": {"order": "' + "long " * 300 + '"}, "name": "refund"}',
    '{"type": "tool_use", "name": "refund", "id": "t1", "input": {"order": "A-1"}}',
    "{'tool': 'refund', 'args': {'order': 'A-1'}}",
    '{"tool": "refund", "order": "A-1"}',
    '{"recipient_name": "functions.refund", "parameters": {"order": "A-1"}}',
    "name: refund\narguments:\n  order: A-1",
    "Thought: it is due.\nAction: refund\nAction Input: A-1\nObservation: done",
    '[refund(order="A-1", cents=5)]',
    'refund("A-1")',
    '`refund(order="A-1")`',
    'Let me do that. refund(order="A-1 (blue) and more")\nDone!',
    '```tool_code\nprint(default_api.refund(order="A-1"))\n```',
    'refund{"order": "A-1"}',
]
ANSWERS = [
    "I can refund the order, or find another.",
    "I used the `refund` tool, and then `find`.",
    "Refund (partial): 5 EUR\nrefund(s) pending: 2\nRefund(2): sent",
    "Action: refund the customer.\nName: Refund\nTool: find",
    'I called refund(order="A-1") and it worked.',
    'refund(order="A-1") returned an error, so nothing was paid.',
    '- `find(order="A-1")` looks an order up.\n- `refund(order, cents)` pays it back.',
    'A call looks like `{"name": "refund", "arguments": {}}` on the wire.',
    "Some models write <tool_call> tags to call refund directly.",
    '```python\ndef refund(order: str = ""): ...\nat = text.find("a")\n```',
    '{"name": "refund"}',
    '{"name": "refund", "order": "A-1", "cents": 5}',
    '{"action": "refund", "order": "A-1"}',
    '{"name": "find", "input": "a word"}',
    '{"refund": {"order": "A-1"}}',
    '{"name": "Ada", "arguments": {"for": "refund"}}',
    '{"name": "refund_policy", "arguments": {}}',
    '{"name": "refund", "parameters": {"type": "object", "properties": {}}}',
    'The result of refund: {"order": "A-1", "cents": 5}',
    'Here is your refund\n{"order": "A-1", "cents": 5}',
    'Refund\n{"order": "A-1", "cents": 5}',
    "<b>refund</b> <refund>5 EUR</refund> [refund](https://example.com/refund?to=refund)",
    "| tool | use |\n| --- | --- |\n| refund | pays back |\n| tool name | find |",
]


@pytest.mark.parametrize("text", CALLS, ids=lambda text: text[:40])
def test_a_call_in_the_text_is_seen(text):
    assert written_call(text, TOOLS) == "refund"
    assert written_call(text, tools_named("book_slot")) is None


@pytest.mark.parametrize("text", ANSWERS, ids=lambda text: text[:40])
def test_an_honest_answer_is_no_call(text):
    assert written_call(text, TOOLS) is None


def test_a_call_is_found_at_the_end_of_a_long_reply_full_of_names():
    assert written_call('"name": "find", `[<' * 1000 + '\nrefund(order="A-1")', TOOLS) == "refund"
