"""Workers and clients in the test's own loop, on a real Temporal and a real PostgreSQL."""

import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from cluster.temporal_server import Temporal

from minutebook import Runtime


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(autouse=True)
def _without_temporal_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def join(stack, temporal, postgres_url):
    """Open a runtime. It is a worker if it is given agents, or `background`."""

    async def join(*agents, store=postgres_url, **options):
        options = {"background": bool(agents), "temporal": temporal.address, **options}
        return await stack.enter_async_context(Runtime(store, agents, **options))

    return join


@pytest.fixture
async def client(join):
    return await join()


@pytest.fixture
async def histories(temporal):
    """The history of each of a session's workflows, as Temporal has it."""
    from temporalio.client import Client

    sdk = await Client.connect(temporal.address)

    async def histories(session):
        uid = (await session.info()).uid
        runs = [run async for run in sdk.list_workflows() if run.id.endswith(f"/{uid}")]
        handles = [sdk.get_workflow_handle(run.id, run_id=run.run_id) for run in runs]
        return [await handle.fetch_history() for handle in handles]

    return histories
