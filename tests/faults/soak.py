"""`minutebook serve` under a steady load of rude clients, with a flaky model."""

import asyncio
import json
import random
import re
import signal
import socket
import struct
import sys
import time
from collections import Counter
from contextlib import suppress
from os import environ
from pathlib import Path
from statistics import median

import aiohttp
import psutil
from aiohttp import web

from minutebook import Reply, Text, ToolCall, Usage
from minutebook.testing.apis import chat

VISITORS = 5
SAMPLES = 40
SETTLE_SECONDS = 90  # for stalled streams, retries and pooled connections to end
# How far the median of the last quarter of the samples may be above that of the second.
SLACK = {"MiB": 3, "tasks": 15, "descriptors": 10}


class Flaky:
    def __init__(self, rng, tally):
        self.rng, self.tally = rng, tally

    async def answer(self, http):
        rng, body = self.rng, await http.json()
        [fate] = rng.choices(["whole", "429", "500", "dropped", "stalled"], [80, 5, 5, 5, 5])
        self.tally[f"model {fate}"] += 1
        if fate.isdigit():
            return web.json_response({"error": {"message": "not now"}}, status=int(fate))
        part = Text("word " * rng.randrange(1, 40))
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            name = rng.choice(body["tools"])["function"]["name"]
            arguments = json.dumps({"task" if name == "helper" else "order": "7"})
            part = ToolCall(name, arguments, f"call_{rng.getrandbits(64)}")
        stream = chat.write(Reply((part,), Usage(10, 10), "stop"), body).encode()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # the run was cancelled
            await response.prepare(http)
            await response.write(stream[: (cut := rng.randrange(len(stream) // 2))])
            await asyncio.sleep(60 if fate == "stalled" else 0.03)
            if fate == "whole":
                await response.write(stream[cut:])
            elif http.transport:
                http.transport.abort()
        return response


class Visitors:
    def __init__(self, client, rng, tally):
        self.client, self.rng, self.tally = client, rng, tally

    async def come_and_go(self, until):
        while time.monotonic() < until:
            visit = self.rng.choice([self.session, self.session, self.room])
            async with asyncio.timeout(120):
                await visit()
            self.tally[f"{visit.__name__}s"] += 1
            await asyncio.sleep(self.rng.random() * 0.5)

    async def call(self, method, path, body=None, also=()):
        async with self.client.request(method, f"/v1/{path}", json=body) as response:
            assert response.ok or response.status in also, (path, await response.text())
            self.tally["requests"] += 1
            return await response.json() if response.status != 204 else None

    async def barge_in(self, method, path, body=None):
        """Opens a stream, may never read it, and leaves in the middle."""
        response = await self.client.request(method, f"/v1/{path}", json=body)
        assert response.ok, (path, await response.text())
        self.tally["SSE clients"] += 1
        await self.storm_out(response.connection)
        response.close()

    async def storm_out(self, connection):
        if transport := connection and connection.transport:
            if self.rng.random() < 0.3:
                transport.pause_reading()
            await asyncio.sleep(self.rng.random() * 0.3)
            if self.rng.random() < 0.5:  # a reset in place of a close
                with suppress(OSError):
                    linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    transport.get_extra_info("socket").setsockopt(*linger)
            if connection.transport:  # unless the stream has ended, and it is back in the pool
                transport.abort()

    async def session(self):
        rng, send = self.rng, "agents/shop/messages"
        id = f"s{rng.getrandbits(64)}"
        for turn in range(rng.randrange(1, 4)):
            message = {"content": "Where is order 7?", "session": id, "id": str(turn)}
            if rng.random() < 0.5:
                await self.barge_in("POST", send, {**message, "mode": "stream"})
            result = await self.call("POST", send, message, also=[502])
            watching = asyncio.create_task(self.barge_in("GET", f"sessions/{id}/events"))
            for request in result.get("pending", []):
                verb = rng.choice(["approve", "approve", "deny"])
                await self.call("POST", f"requests/{request['id']}/{verb}", {}, also=[409])
                self.tally["approvals"] += 1
            await watching
        await self.call("GET", rng.choice([f"sessions/{id}/history", "sessions", "requests"]))
        if rng.random() < 0.2:
            await self.call("POST", f"sessions/{id}/cancel", {})

    async def room(self):
        bots = [{"name": "Ada"}, {"name": "Help", "agent": "shop"}]
        made = await self.call("POST", "session/create", {"bots": bots})
        owner, talker, observer = (
            f"session/{made[f'{role}token']}" for role in ("", "talker_", "observer_")
        )
        for _ in range(self.rng.randrange(1, 3)):
            await asyncio.gather(self.talk(talker), self.barge_in("GET", f"{observer}/stream"))
            for request in (await self.call("GET", f"{owner}/requests"))["requests"]:
                await self.call("POST", f"{owner}/requests/{request['id']}/approve", {}, [409])
                self.tally["approvals"] += 1
        if self.rng.random() < 0.5:  # the others are abandoned
            await self.call("DELETE", owner)

    async def talk(self, path):
        talker = await self.client.ws_connect(f"/v1/{path}/connect?name=Sam")
        self.tally["WebSocket clients"] += 1
        if self.rng.random() < 0.2:
            await talker.send_str("{not JSON")
        await talker.send_json({"type": "message", "content": "Hello", "id": str(time.time())})
        while (await talker.receive_json())["type"] != "talker_message":
            pass
        await self.storm_out(talker._conn)
        await talker.close()


async def vitals(server):
    server.send_signal(signal.SIGUSR1)
    tasks = int(await asyncio.wait_for(server.stdout.readline(), 60))
    process = psutil.Process(server.pid)
    memory = round(process.memory_info().rss / 2**20, 1)
    return {"MiB": memory, "tasks": tasks, "descriptors": process.num_fds()}


async def load(server, url, rng, tally, seconds):
    """Gives samples of the server's vitals."""
    samples, until = [], time.monotonic() + seconds
    async with (
        aiohttp.ClientSession(url, headers={"Authorization": "Bearer soak"}) as client,
        asyncio.TaskGroup() as group,
    ):
        for _ in range(VISITORS):
            group.create_task(Visitors(client, rng, tally).come_and_go(until))
        for number in range(SAMPLES):
            await asyncio.sleep(seconds / SAMPLES)
            samples.append(await vitals(server))
            if number % 4 == 3:
                print(f"{(number + 1) / SAMPLES:4.0%}", samples[-1])
    return samples


async def watch(server, rng, tally, seconds):
    """Gives what is wrong."""
    url = (await server.stdout.readline()).decode().removeprefix("Serving on ").strip()
    assert url, "the server did not start"
    await asyncio.sleep(0.5)
    idle, process = await vitals(server), psutil.Process(server.pid)
    began = sum(process.cpu_times()[:2])
    samples = await load(server, url, rng, tally, seconds)
    print(f"The server took {(sum(process.cpu_times()[:2]) - began) / seconds:.0%} of a core.")
    faults, quarter = [], SAMPLES // 4
    for name, slack in SLACK.items():
        values = [sample[name] for sample in samples]
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        print(f"{name}: {early:,g} in the second quarter, and {late:,g} in the last")
        faults += [f"{name} grew"] * (late > early + slack)
    for _ in range(SETTLE_SECONDS):
        await asyncio.sleep(1)
        rest = await vitals(server)
        # The first claim opens a lock file, which stays open.
        if rest["tasks"] <= idle["tasks"] and rest["descriptors"] <= idle["descriptors"] + 1:
            break
    else:
        faults.append("tasks or descriptors outlive the load")
    print(f"Idle before: {idle}\nIdle after:  {rest}")
    return faults


async def soak(folder, minutes, rng):
    tally, app = Counter(), web.Application()
    app.router.add_post("/v1/chat/completions", Flaky(rng, tally).answer)
    await (runner := web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    (config := folder / "soak.toml").write_text(
        f'[models.flaky]\nname = "flaky"\nbase_url = "{url}"\n'
        "idle_timeout = 1\nretry_delay = 0.05\nrest = 0.2\n"
    )
    with (folder / "errors.log").open("wb") as errors:
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "minutebook", "serve", "--port", "0", "--config", config),
            *("--agent", f"{Path(__file__).with_name('served.py')}:shop", "--model", "flaky"),
            *("--store", folder / "sessions.db"),
            cwd=folder,
            env={**environ, "MINUTEBOOK_SERVER_KEY": "soak", "SOAK_MODEL_URL": url},
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
        )
    try:
        faults = await watch(server, rng, tally, minutes * 60)
    finally:
        with suppress(ProcessLookupError):
            server.terminate()
        await server.wait()
        await runner.cleanup()
        log = (folder / "errors.log").read_text()
        for line, count in Counter(re.sub(r"(?m)^\d{4}\S+ \S+ ", "", log).splitlines()).items():
            print(f"logged {count:,} times: {line}")
    faults += ["the server logged errors"] * ("ERROR" in log or "Traceback" in log)
    faults += [f"the server exited with {server.returncode}"] * bool(server.returncode)
    print(", ".join(f"{count:,} {name}" for name, count in sorted(tally.items())))
    print(f"FAILED: {', '.join(faults)}" if faults else "Passed.")
    return not faults


def main(folder, amount, seed):
    return asyncio.run(soak(folder, amount, random.Random(seed)))
