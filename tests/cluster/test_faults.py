"""Real servers and workers, while one thing after another is killed, restarted or frozen."""

import asyncio
import itertools
import os
import signal
import sys
from collections import Counter, defaultdict, namedtuple
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from cluster.temporal_server import Temporal
from support import entries

import minutebook as mb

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
                *(["--port", "0"] if verb == "serve" else ["--grace", "120"]),
                cwd=self.folder,
                env=self.environ,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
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
        """A worker, and the calls that it has started at this stage."""
        started = self.effects("start", stage)
        [(pid, _)] = Counter(each.pid for each in started).most_common(1)
        worker = next(each for each in self.workers if str(each.pid) == pid)
        return worker, [each for each in started if each.pid == pid]

    async def journals(self, sessions):
        """Once every session has finished. Nothing here drives them."""
        async with mb.Runtime(self.store) as reader, asyncio.timeout(180):
            while len(await reader.sessions(status="completed", limit=1000)) < len(sessions):
                await asyncio.sleep(0.2)
            return {id: await entries(reader.session(id=id)) for id in sessions}


def of(journal, kind):
    return [entry for entry in journal if isinstance(entry, kind)]


@pytest.fixture
def own_temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
async def fleet_on(stack, tmp_path):
    connector = aiohttp.TCPConnector(limit=20)
    http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
    yield lambda store, temporal: Fleet(stack, http, tmp_path, store, temporal)
    print((tmp_path / "log").read_text()[-5000:])


async def test_200_sessions_outlast_every_fault(fleet_on, own_postgres, own_temporal):
    """Each fault finds 50 of them in the middle of their calls, and a second message on its way."""
    fleet = fleet_on(own_postgres.url(), own_temporal)
    await asyncio.gather(*map(fleet.start, ["serve"] * 2 + ["worker"] * 3))

    sending = asyncio.create_task(fleet.send(await fleet.hold("kill", 50), "free"))
    worker, killed = fleet.busiest("kill")
    while len(fleet.acknowledged) < 55:
        await asyncio.sleep(0.001)
    worker.kill()
    fleet.servers.pop().kill()
    fleet.open("kill")
    await asyncio.gather(sending, fleet.start("worker"), fleet.start("serve"))

    sending = asyncio.create_task(fleet.send(await fleet.hold("postgres", 50), "free"))
    await asyncio.to_thread(own_postgres.stop, crash=True)
    fleet.open("postgres")
    await asyncio.to_thread(own_postgres.start)
    await sending

    wave = await fleet.hold("freeze", 50)
    worker, frozen = fleet.busiest("freeze")
    worker.send_signal(signal.SIGSTOP)
    await fleet.send(wave, "free")
    await until(lambda: all(len(fleet.drivers("freeze")[c.session]) > 1 for c in frozen))
    fleet.open("freeze")
    assert worker.returncode is None
    worker.send_signal(signal.SIGCONT)
    await until(lambda: {each.key for each in fleet.effects("end")} >= {c.key for c in frozen})

    wave = await fleet.hold("temporal", 50)
    own_temporal.kill()
    late = [f"late{number}" for number in range(10)]
    assert all([await fleet.post(session, "free") for session in wave + late])
    for server in fleet.servers:  # and their wakes die with them
        server.kill()
    fleet.open("temporal")
    await asyncio.to_thread(own_temporal.start)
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


async def test_an_outage_of_temporal_and_a_sigterm_cut_no_tool_short(
    fleet_on, postgres_url, own_temporal
):
    fleet = fleet_on(postgres_url, own_temporal)
    await asyncio.gather(*map(fleet.start, ["serve", "worker", "worker"]))
    sessions = await fleet.hold("before", 6)
    own_temporal.kill()
    await asyncio.sleep(6)  # every heartbeat times out
    await asyncio.to_thread(own_temporal.start)
    sessions += await fleet.hold("after", 1)
    await asyncio.sleep(9)  # by when a silent worker would have been replaced
    assert not fleet.effects("end")

    worker, _ = fleet.busiest("before")
    worker.terminate()
    await asyncio.sleep(1)
    assert worker.returncode is None
    fleet.open("before")
    fleet.open("after")
    assert await worker.wait() == 0
    for journal in (await fleet.journals(sessions)).values():
        assert [each.error for each in of(journal, mb.ToolFinished)] == [None] * 2
