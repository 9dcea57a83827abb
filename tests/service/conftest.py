import contextlib

import pytest

from tests.service.kit import Desk


@pytest.fixture
async def open_desk():
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *script, **settings: Desk().open(stack, *script, **settings)
