import pytest

from agentloop.mcp import MCPServer
from tests.mcp.kit import Site, command


@pytest.fixture(scope="module")
def shared_ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "ledger"


@pytest.fixture
def ledger(shared_ledger):
    shared_ledger.unlink(missing_ok=True)
    shared_ledger.with_suffix(".go").unlink(missing_ok=True)
    return shared_ledger


@pytest.fixture(scope="module")
def site(shared_ledger):
    with Site(shared_ledger) as site:
        yield site


@pytest.fixture(scope="module")
def stdio(shared_ledger):
    with MCPServer(command(shared_ledger)) as server:
        yield server


@pytest.fixture(scope="module")
def http(site):
    with site.server() as server:
        yield server


@pytest.fixture(scope="module")
def http_with_sessions(site):
    with site.server("/old") as server:
        yield server


@pytest.fixture(params=["stdio", "http", "http_with_sessions"])
def server(request):
    return request.getfixturevalue(request.param)
