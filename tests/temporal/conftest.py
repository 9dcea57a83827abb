import pytest

from tests.support.temporal import temporal_server


@pytest.fixture(scope="session")
def temporal():
    with temporal_server() as address:
        yield address
