from contextlib import AsyncExitStack

import pytest

from minutebook.journal.stores import open_store


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def opened(stack):
    """Open a store, which is closed after the test."""

    async def opened(location):
        store = open_store(location)
        await store.open()
        stack.push_async_callback(store.close)
        return store

    return opened
