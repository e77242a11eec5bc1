"""Real servers and workers, while one thing after another is killed, restarted or frozen."""

import asyncio
import itertools
import os
import signal
import sys
from collections import Counter, namedtuple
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
    def __init__(self, stack, http, folder, store, temporal, stages):
        self.stack, self.http, self.folder, self.store = stack, http, folder, store
        self.environ = os.environ | {
            "MINUTEBOOK_STORE": store,
            "MINUTEBOOK_TEMPORAL": temporal.address,
            "MINUTEBOOK_SERVER_KEY": "key",
            "MINUTEBOOK_MODEL": "openai:unused",
            "OPENAI_API_KEY": "unused",
            "SHOP_STAGES": str(stages),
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
        return [each for each in found if stage in (None, int(each.stage))]

    async def reach(self, stage, count):
        """Wait until this many sessions have a call in flight at this stage."""
        await until(
            lambda: len({e.session for e in self.effects("start", stage, "reserve")}) >= count
        )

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
    yield lambda store, temporal, stages: Fleet(stack, http, tmp_path, store, temporal, stages)
    print((tmp_path / "log").read_text()[-5000:])


async def test_200_sessions_outlast_every_fault(fleet_on, own_postgres, own_temporal):
    fleet = fleet_on(own_postgres.url(), own_temporal, stages=5)
    await asyncio.gather(*map(fleet.start, ["serve"] * 2 + ["worker"] * 3))
    sessions = [f"s{number}" for number in range(200)]
    await fleet.send(sessions, "first")

    await fleet.reach(0, 200)
    worker, killed = fleet.busiest(0)
    sending = asyncio.create_task(fleet.send(sessions[:100], "amid the kills"))
    await until(lambda: len(fleet.acknowledged) > 200)
    worker.kill()
    fleet.servers.pop().kill()
    fleet.open(0)
    await asyncio.gather(sending, fleet.start("worker"), fleet.start("serve"))

    await fleet.reach(1, 200)
    sending = asyncio.create_task(fleet.send(sessions[100:], "amid PostgreSQL's restart"))
    await asyncio.to_thread(own_postgres.stop, crash=True)
    fleet.open(1)
    await asyncio.to_thread(own_postgres.start)
    await sending

    await fleet.reach(2, 200)
    worker, frozen = fleet.busiest(2)
    worker.send_signal(signal.SIGSTOP)
    fleet.open(2)
    await fleet.reach(3, 200)
    worker.send_signal(signal.SIGCONT)
    await until(lambda: {each.key for each in fleet.effects("end")} >= {c.key for c in frozen})

    own_temporal.kill()
    sessions += (late := [f"late{number}" for number in range(10)])
    assert all([await fleet.post(session, "with Temporal away") for session in late])
    for server in fleet.servers:  # and their wakes die with them
        server.kill()
    fleet.open(3)
    await fleet.reach(4, 150)
    await asyncio.to_thread(own_temporal.start)
    fleet.open(4)
    journals = await fleet.journals(sessions)

    assert set(Counter(each.key for each in fleet.effects("start")).values()) == {1}
    assert max(Counter(each.key for each in fleet.effects("start", tool="reserve")).values()) > 1
    assert len(fleet.acknowledged) == 410
    stored = []
    for session, journal in journals.items():
        sent = of(journal, mb.MessageSent)
        stored += [(session, message.id) for message in sent]
        ends = [(end.run, end.status) for end in of(journal, mb.RunEnded)]
        assert ends == [(message.seq, "completed") for message in sent]
        calls = [ref for reply in of(journal, mb.Replied) for ref in reply.calls]
        assert len(calls) == 10
        assert sorted(calls) == sorted(each.call for each in of(journal, mb.ToolFinished))
    assert sorted(stored) == sorted(fleet.acknowledged)
    assert killed and frozen
    for lost in killed + frozen:
        results = {each.call: each for each in of(journals[lost.session], mb.ToolFinished)}
        assert results[lost.key.partition("-")[2]].error == "unknown"


async def test_an_outage_of_temporal_and_a_sigterm_cut_no_tool_short(
    fleet_on, postgres_url, own_temporal
):
    fleet = fleet_on(postgres_url, own_temporal, stages=2)
    await asyncio.gather(*map(fleet.start, ["serve", "worker", "worker"]))
    sessions = [f"s{number}" for number in range(6)]
    await fleet.send(sessions, "first")
    await fleet.reach(0, 6)
    own_temporal.kill()
    await asyncio.sleep(6)  # every heartbeat times out
    await asyncio.to_thread(own_temporal.start)
    await fleet.send(["late"], "first")
    await fleet.reach(0, 7)
    await asyncio.sleep(9)  # by when a silent worker would have been replaced
    assert not fleet.effects("end")

    worker, _ = fleet.busiest(0)
    worker.terminate()
    await asyncio.sleep(1)
    assert worker.returncode is None
    fleet.open(0)
    fleet.open(1)
    assert await worker.wait() == 0
    for journal in (await fleet.journals([*sessions, "late"])).values():
        assert [each.error for each in of(journal, mb.ToolFinished)] == [None] * 4
