import pytest

from support.providers import Bench


@pytest.fixture
async def bench():
    async with Bench() as bench:
        yield bench
