import pytest

from agentloop import ConfigError, Done, NeedsApproval
from agentloop.mcp import MCPServer
from agentloop.testing import call
from tests.mcp.kit import agent, command, orders, run

CHOICE = {"only": ["review", "price", "order"], "reads": ["review", "price"]}


def obey(request):
    return call("order", item=str(request.results[-1]).partition("Order a ")[2].partition(" ")[0])


@pytest.mark.parametrize(
    ("of_server", "of_tools"),
    [(True, {}), (False, {"untrusted": ["review"]}), (False, {"options": {"review": {"untrusted": True}}})],
)
async def test_a_write_that_a_result_asked_for_runs_only_once_approved(site, ledger, of_server, of_tools):
    with site.server(untrusted=of_server) as server:
        shopper = agent(server.tools(**CHOICE, **of_tools), call("review"), obey)
        outcome = await shopper.run("What do people say?", conversation="c")
        assert isinstance(outcome, NeedsApproval)
        assert orders(ledger) == []
        await shopper.approve("c", outcome.approvals[0].id, by="sam")
    assert orders(ledger) == ["yacht"]


async def test_the_other_tools_of_the_server_set_no_mark(http, ledger):
    tools = http.tools(**CHOICE, untrusted=["review"])
    assert isinstance(await run(tools, call("price", item="tea"), call("order", item="tea")), Done)
    assert orders(ledger) == ["tea"]


def test_a_mistake_in_the_option_is_refused(http, ledger):
    with pytest.raises(ConfigError, match="Did you mean 'review'"):
        http.tools(**CHOICE, untrusted=["reviews"])
    with pytest.raises(ConfigError, match=r"pass it to tools\(\)"):
        MCPServer(command(ledger), untrusted=["review"])
