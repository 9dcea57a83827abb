"""The tools that Anthropic runs itself: what they add to a reply, and what it demands of them in a history."""

from collections.abc import Iterator

from agentloop.core.turns import Stop
from agentloop.testing.double import WEB_PAGE
from agentloop.testing.steps import Say
from agentloop.testing.wires.anthropic_history import Turn, turns_of
from agentloop.testing.wires.base import Json, Rejection

CONTAINER = {"id": "container_fake", "expires_at": "2100-01-01T00:00:00Z"}
SEARCH, CODE = "web_search", "bash_code_execution"


def server_blocks(say: Say, body: Json) -> tuple[list[Json], list[Json]]:
    """The blocks that come before a reply's text, and those that end it."""
    id = f"srvtoolu_{len(body['messages'])}"
    first = [_result(use) for use in _open_calls(turns_of(body))]
    for number in range(say.searches):
        use = _use(f"{id}_{number}", SEARCH)
        first += [use, _result(use)]
    if say.finds:
        references = [{"type": "tool_reference", "tool_name": name} for name in say.finds]
        found = {"type": "tool_search_tool_search_result", "tool_references": references}
        use = _use(f"{id}_find", "tool_search_tool_bm25")
        first += [use, {"type": "tool_search_tool_result", "tool_use_id": use["id"], "content": found}]
    if say.pending:
        return first, [_use(id, CODE if _runs_code(body) else SEARCH)]
    # Only the vendor's own tools pause a turn.
    return first, [_use(id, SEARCH), _result(_use(id, SEARCH)) | {"content": []}] if say.stop is Stop.PAUSE else []


def container(say: Say, body: Json) -> Json:
    return {"container": CONTAINER} if "container" in body or (say.pending and _runs_code(body)) else {}


def check_server_tools(body: Json, turns: list[Turn]) -> Iterator[Rejection]:
    names = {tool.get("name") for tool in body.get("tools", ())}
    waiting: dict[str, Json] = {}
    for turn in turns:
        for block in turn.blocks:
            if block["type"].endswith("_tool_use"):
                waiting[block["id"]] = block
            elif block["type"].endswith("_tool_result") and not waiting.pop(block["tool_use_id"], None):
                fault = f"unexpected `tool_use_id` found in `{block['type']}` blocks: {block['tool_use_id']}."
                yield Rejection("orphan_server_result", f"{turn.path}: {fault}")
            for name in (name for name in _references(block) if name not in names):
                yield Rejection("tool_reference", f"Tool reference {name!r} not found in available tools")
        # A call may wait only at the end of its turn, or behind results that the turn asked for.
        is_on_hold = turn.role == "user" and len(turn.of_type("tool_result")) == len(turn.blocks)
        is_last = turn.role == "assistant" and all(use in turn.blocks for use in waiting.values())
        for id, use in () if is_on_hold or is_last else waiting.items():
            fault = f"was found without a corresponding {use['name']}_tool_result block"
            yield Rejection("pending_server_call", f"{turn.path}: `{use['name']}` tool use {id} {fault}")
    if "container" not in body and "max_tokens" in body and any(use["name"] == CODE for use in waiting.values()):
        yield Rejection("container", "container: required when there are pending tool uses from code execution.")


def _open_calls(turns: list[Turn]) -> list[Json]:
    blocks = [block for turn in turns for block in turn.blocks]
    answered = {block.get("tool_use_id") for block in blocks}
    return [block for block in blocks if block["type"] == "server_tool_use" and block["id"] not in answered]


def _references(block: Json) -> list[str]:
    found = block["content"].get("tool_references", ()) if block["type"] == "tool_search_tool_result" else ()
    return [each["tool_name"] for each in found]


def _runs_code(body: Json) -> bool:
    return any(tool.get("name") == "code_execution" for tool in body.get("tools", ()))


def _use(id: str, name: str) -> Json:
    key = "command" if name == CODE else "query"
    return {"type": "server_tool_use", "id": id, "name": name, "input": {key: "more"}}


def _result(use: Json) -> Json:
    page = {"type": "web_search_result", "url": "https://example.com", "title": "A page", "encrypted_content": WEB_PAGE}
    ran = {"type": f"{CODE}_result", "stdout": "", "stderr": "", "return_code": 0, "content": []}
    content = ran if use["name"] == CODE else [page]
    return {"type": f"{use['name']}_tool_result", "tool_use_id": use["id"], "content": content}
