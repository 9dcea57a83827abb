"""Choosing tools, and the mistakes that can be made on the way."""

import sys
import traceback

import pytest

from agentloop import Agent, ConfigError
from agentloop.mcp import MCPServer
from agentloop.testing import WIRES, FakeVendor, call
from tests.mcp import shop
from tests.mcp.kit import HEADERS, Site


def complaint(attempt):
    """Everything that Python would print, but for the lines of source."""
    with pytest.raises(ConfigError) as caught:
        attempt()
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception_only(caught.value))


def test_tools_are_writes_unless_named_or_trusted(http):
    def reads(**choices):
        return [each.name for each in http.tools(exclude=list(shop.FAULTY), **choices) if each.effect == "read"]

    assert (reads(), reads(reads=["about"]), reads(trust_hints=True)) == ([], ["about"], ["price"])


@pytest.mark.parametrize("transport", ["http", "http_with_sessions"])
def test_unusable_tools_are_named_and_spoil_no_others(transport, request):
    server = request.getfixturevalue(transport)
    faulty = [name for name in shop.FAULTY if name != "mirrored" or transport == "http"]
    assert f"Pass exclude={faulty}" in complaint(server.tools)
    assert len(server.tools(exclude=list(shop.FAULTY))) == len(shop.FOREIGN) + 7
    [mended] = server.tools(only=["invalid"], options={"invalid": {"schema": {"type": "object"}}})
    assert mended.spec.schema == {"type": "object"}


def test_a_schema_may_refer_to_an_anchor_and_have_a_ref_among_its_data(http):
    properties = {"a": {"$ref": "#cents"}, "b": {"type": "object", "examples": [{"$ref": "orders/7"}]}}
    schema = {"type": "object", "properties": properties, "$defs": {"Cents": {"$anchor": "cents", "type": "integer"}}}
    [taken] = http.tools(only=["invalid"], options={"invalid": {"schema": schema}})
    assert taken.signature.shape.parse('{"a":"5"}') == {"a": 5}


@pytest.mark.parametrize("wire", WIRES)
async def test_every_wire_accepts_the_whole_toolset(http, wire):
    with FakeVendor([call("shop_stock_count"), "Done."]) as vendor:
        tools = http.tools(exclude=list(shop.FAULTY), prefix="shop.")
        outcome = await Agent(vendor.model(wire), tools=tools, store="memory://").run("Go")
    assert outcome.calls[0].result["data"] == "stock.count"


@pytest.mark.parametrize("option", ["only", "exclude", "reads", "trust_errors", "options"])
def test_a_misspelt_name_gets_a_suggestion(http, option):
    message = complaint(lambda: http.tools(**{option: {"prize": {}}}))
    assert f"{option}= names 'prize'" in message
    assert "Did you mean 'price'?" in message


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        ({"reads": "price"}, "takes a list"),
        ({"timeout": 0}, "above zero"),
        ({"options": {"price": {"aproval": True}}}, "Did you mean 'approval'?"),
    ],
)
def test_bad_choices(http, choices, words):
    assert words in complaint(lambda: http.tools(only=["price"], **choices))


@pytest.mark.parametrize(
    ("server", "settings", "words"),
    [
        (f"my-server --key {shop.TOKEN}", {}, "as a list"),
        ([], {}, "as a list"),
        (["my-server"], {"env": {"KEY": None}}, "needs a string for 'KEY'"),
        (["my-server"], {"cwd": "no/such/folder"}, "must be a folder"),
        (["my-server"], {"headers": HEADERS}, "headers= is for a URL"),
        ("https://shop.invalid", {"headers": {"X-Key": f"{shop.TOKEN}\n"}}, "'X-Key' can't be sent"),
    ],
)
def test_bad_declarations(server, settings, words):
    message = complaint(lambda: MCPServer(server, **settings))
    assert words in message
    assert shop.TOKEN not in message


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "agentloop[mcp]" in complaint(lambda: MCPServer(["my-server"]))


def test_a_command_that_does_not_exist(tmp_path):
    assert "no such command" in complaint(MCPServer([tmp_path / "absent"]).tools)


def test_a_server_that_quits_at_once_is_quoted_without_its_keys():
    code = "import os, sys; sys.exit(f'Rejected {os.environ[\"KEY\"]} and {sys.argv[1]}')"
    server = MCPServer([sys.executable, "-c", code, "--key=in-an-argument"], env={"KEY": shop.TOKEN})
    assert "Rejected [hidden] and --key=[hidden]" in complaint(server.tools)


def test_a_server_that_never_speaks():
    server = MCPServer([sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=0.05)
    assert "not ready within 0.05 s" in complaint(server.tools)


def test_a_server_that_is_down(ledger):
    with Site(ledger) as site:
        site.stop()
        server = site.server(f"/mcp?key={shop.TOKEN}")
        message = complaint(server.tools)
    assert f"Can't connect to MCPServer('{site.url}')" in message
    assert shop.TOKEN not in message + repr(server)


def test_wrong_credentials_and_a_wrong_path(site):
    assert "HTTP 401. Check the credentials" in complaint(site.server(headers={"Authorization": "Bearer stale"}).tools)
    assert "HTTP 404. Check the URL" in complaint(site.server("/elsewhere").tools)


def test_no_repr_shows_a_header(http):
    assert shop.TOKEN not in repr([http, vars(http), http.tools(only=["price"])])
