"""Real servers and workers, while one thing after another is killed, restarted or frozen."""

import asyncio
import itertools
import os
import signal
import sys
from collections import Counter, defaultdict, namedtuple
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import aiohttp
import pytest
from cluster.helpers import stand_in
from support import Latch, entries, relay

import minutebook as mb
from minutebook.testing import ScriptedModel, call

SHOP = f"{Path(__file__).with_name('shop.py')}:shop"
Effect = namedtuple("Effect", "what tool stage session key pid")
pytestmark = pytest.mark.timeout(600)


async def until(condition):
    async with asyncio.timeout(180):
        while not (value := condition()):
            await asyncio.sleep(0.25)
    return value


class Fleet:
    def __init__(self, stack, http, folder, store, temporal):
        self.stack, self.http, self.folder, self.store = stack, http, folder, store
        self.environ = os.environ | {
            "MINUTEBOOK_STORE": store,
            "MINUTEBOOK_TEMPORAL": temporal.address,
            "MINUTEBOOK_SERVER_KEY": "key",
            "MINUTEBOOK_MODEL": "openai:unused",
            "OPENAI_API_KEY": "unused",
            "PYTHONFAULTHANDLER": "1",
        }
        self.servers, self.workers = [], []
        self.acknowledged = set()
        self._turns = itertools.count()
        (folder / "effects").touch()

    async def start(self, verb):
        command = [sys.executable, "-m", "minutebook", verb, "--agent", SHOP]
        with (self.folder / "log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *command,
                *(["--port", "0"] if verb == "serve" else []),
                cwd=self.folder,
                env=self.environ,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                # A group that has a stopped member is hung up on when its shell exits.
                start_new_session=True,
            )
        self.stack.push_async_callback(process.wait)
        self.stack.callback(lambda: process.returncode is None and process.kill())
        line = (await process.stdout.readline()).decode()
        assert line, (self.folder / "log").read_text()
        process.url = line.split()[-1]
        (self.servers if verb == "serve" else self.workers).append(process)
        return process

    async def post(self, session, id):
        """Whether the next server in turn acknowledges the message."""
        url = self.servers[next(self._turns) % len(self.servers)].url
        body = {"session": session, "content": id, "id": id, "mode": "accept"}
        headers = {"Authorization": "Bearer key"}
        with suppress(aiohttp.ClientError):
            path = f"{url}/v1/agents/shop/messages"
            async with self.http.post(path, json=body, headers=headers) as response:
                assert response.status in (202, 503), await response.text()
                if response.status == 202:
                    self.acknowledged.add((session, id))
        return (session, id) in self.acknowledged

    async def send(self, sessions, id):
        async def insist(session):
            while not await self.post(session, id):
                await asyncio.sleep(0.2)

        await asyncio.gather(*map(insist, sessions))

    def effects(self, what, stage=None, tool="charge"):
        lines = (self.folder / "effects").read_text().split("\n")[:-1]
        found = [Effect(*line.split()) for line in lines if line.startswith(f"{what} {tool} ")]
        return [each for each in found if stage in (None, each.stage)]

    async def hold(self, stage, count):
        """Start sessions, and wait until each has calls in flight."""
        await self.send(sessions := [f"{stage}{number}" for number in range(count)], stage)
        await until(lambda: len(self.drivers(stage)) == count)
        return sessions

    def drivers(self, stage):
        """By session, the workers that have run its idempotent call."""
        found = defaultdict(set)
        for each in self.effects("start", stage, "reserve"):
            found[each.session].add(each.pid)
        return found

    def open(self, stage):
        (self.folder / f"open-{stage}").touch()

    def busiest(self, stage):
        """Each worker with the calls that it has started at this stage, most first."""
        started = self.effects("start", stage)
        found = [(one, [c for c in started if c.pid == str(one.pid)]) for one in self.workers]
        return sorted(found, key=lambda pair: -len(pair[1]))

    def have_moved(self, calls):
        drivers = self.drivers(calls[0].stage)
        return all(drivers[each.session] - {each.pid} for each in calls)

    async def journals(self, sessions):
        """Once every session has finished. Nothing here drives them."""
        async with mb.Runtime(self.store) as reader, asyncio.timeout(180):
            while len(await reader.sessions(status="completed", limit=1000)) < len(sessions):
                await asyncio.sleep(0.2)
            return {id: await entries(reader.session(id=id)) for id in sessions}


def of(journal, kind):
    return [entry for entry in journal if isinstance(entry, kind)]


@pytest.fixture
async def fleet(stack, tmp_path, own_postgres, temporal):
    connector = aiohttp.TCPConnector(limit=20)
    http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
    yield Fleet(stack, http, tmp_path, own_postgres.url(), temporal)
    print((tmp_path / "log").read_text()[-5000:])


async def test_200_sessions_outlast_every_fault(fleet, own_postgres, temporal):
    """Each fault finds some in the middle of their calls, and a second message on its way."""
    await asyncio.gather(*map(fleet.start, ["serve"] * 2 + ["worker"] * 3))

    sending = asyncio.create_task(fleet.send(await fleet.hold("worker", 100), "free"))
    (dying, killed), (sleeper, frozen), _ = fleet.busiest("worker")
    while len(fleet.acknowledged) < 105:
        await asyncio.sleep(0.001)
    sleeper.send_signal(signal.SIGSTOP)
    dying.kill()
    fleet.servers.pop().kill()
    await asyncio.gather(sending, fleet.start("worker"), fleet.start("serve"))
    wave = await fleet.hold("postgres", 50)
    await until(lambda: fleet.have_moved(frozen))
    fleet.open("worker")
    assert sleeper.returncode is None
    sleeper.send_signal(signal.SIGCONT)
    await until(lambda: {each.key for each in fleet.effects("end")} >= {c.key for c in frozen})

    sending = asyncio.create_task(fleet.send(wave, "free"))
    await asyncio.to_thread(own_postgres.stop, crash=True)
    fleet.open("postgres")
    await asyncio.to_thread(own_postgres.start)
    await sending

    wave = await fleet.hold("temporal", 50)
    temporal.kill()
    try:
        late = [f"late{number}" for number in range(10)]
        assert all([await fleet.post(session, "free") for session in wave + late])
        for server in fleet.servers:  # and their wakes die with them
            server.kill()
        fleet.open("temporal")
    finally:
        await asyncio.to_thread(temporal.start)
    journals = await fleet.journals({session for session, _ in fleet.acknowledged})

    assert set(Counter(each.key for each in fleet.effects("start")).values()) == {1}
    assert len(fleet.acknowledged) == 410
    stored = []
    for session, journal in journals.items():
        sent = of(journal, mb.MessageSent)
        stored += [(session, message.id) for message in sent]
        ends = [(end.run, end.status) for end in of(journal, mb.RunEnded)]
        assert ends == [(message.seq, "completed") for message in sent]
        calls = [ref for reply in of(journal, mb.Replied) for ref in reply.calls]
        assert len(calls) == 2 * len(sent)
        assert sorted(calls) == sorted(each.call for each in of(journal, mb.ToolFinished))
    assert sorted(stored) == sorted(fleet.acknowledged)
    assert killed and frozen
    for lost in killed + frozen:
        results = {each.call: each for each in of(journals[lost.session], mb.ToolFinished)}
        assert results[lost.key.partition("-")[2]].error == "unknown"


async def test_an_outage_of_temporal_cuts_no_tool_short_and_stops_no_worker_from_starting(
    join, client, temporal, monkeypatch, caplog
):
    monkeypatch.setattr("minutebook.cluster.workflows.HEARTBEAT_TIMEOUT", timedelta(seconds=3))
    monkeypatch.setattr("minutebook.cluster.worker.HEARTBEAT_SECONDS", 0.25)
    latch = Latch()
    agent = mb.Agent("a", relay(call("wait")), tools=[latch.wait])
    await join(agent)
    sessions = [client.session(stand_in(agent)) for _ in range(6)]
    running = asyncio.gather(*(each.run("Go") for each in sessions))
    await latch.reached(6)
    temporal.kill()
    try:
        await join(agent, late := agent.replace(name="late", model=ScriptedModel("here")))
        assert f"Temporal at {temporal.address}" in caplog.text
        await asyncio.sleep(3)  # every heartbeat times out
    finally:
        await asyncio.to_thread(temporal.start)
    assert (await client.session(stand_in(late)).run("Go")).text == "here"
    await asyncio.sleep(5)  # by when a silent worker would have been replaced
    latch.open()
    assert [each.text for each in await running] == ["released"] * 6
    assert (latch.entered, latch.cancelled) == (6, 0)
