import pytest

from tests.ledger.kit import Shop
from tests.stores.conftest import store  # noqa: F401


@pytest.fixture
def shop(store):  # noqa: F811
    return Shop(store)
