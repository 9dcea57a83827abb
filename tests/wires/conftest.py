import pytest

from tests.wires.stub import WIRES, Stub


@pytest.fixture
async def stub():
    async with Stub() as stub:
        yield stub


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param
