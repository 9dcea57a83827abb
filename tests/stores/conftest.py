from contextlib import closing

import pytest

from agentloop.stores import MemoryStore
from tests.support.stores import store_at


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
        return
    url = f"sqlite:///{tmp_path}/db" if request.param == "sqlite" else request.getfixturevalue("postgres").fresh_url()
    with closing(store_at(url)) as store:
        yield store
