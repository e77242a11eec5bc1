"""Real servers on loopback: in the test's own loop, or as a process."""

import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import aiohttp
import pytest
import uvicorn
from support import eventually

from minutebook.server import Server, standalone

KEY = "key-of-the-tests"
LAUNCHED = {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}  # or each compiles all again


class Got(NamedTuple):
    status: int
    json: Any
    headers: Any


class Events:
    """The events of an SSE response or a WebSocket."""

    def __init__(self, source):
        self.source = source
        self.seen = []
        self.ids = []

    async def next(self):
        """None once the stream has ended."""
        async with asyncio.timeout(20):
            if isinstance(self.source, aiohttp.ClientWebSocketResponse):
                message = await self.source.receive()
                data = message.data if message.type == aiohttp.WSMsgType.TEXT else None
            else:
                data = await self._next_data()
        if data:
            self.seen.append(json.loads(data))
            return self.seen[-1]
        return None

    async def _next_data(self):
        with suppress(aiohttp.ClientError):
            while line := await self.source.content.readline():
                if line.startswith(b"id: "):
                    self.ids.append(int(line[4:]))
                elif line.startswith(b"data: "):
                    return line[6:]
        return None

    async def until(self, type, **fields):
        while event := await self.next():
            if event["type"] == type and fields.items() <= event.items():
                return event
        raise AssertionError(f"the stream ended with no {type}: {self.seen[-5:]}")

    async def rest(self):
        while await self.next():
            pass
        return self.seen

    def of(self, *types):
        return [event for event in self.seen if event["type"] in types]


class Client:
    key = KEY

    def __init__(self, http, url, headers):
        self.http, self.url, self.headers = http, url, headers

    def using(self, **headers):
        return Client(self.http, self.url, headers)

    async def request(self, method, path, body=None, headers=None, **options):
        options["headers"] = self.headers | (headers or {})
        async with self.http.request(method, self.url + path, json=body, **options) as response:
            is_json = response.content_type == "application/json"
            content = await (response.json() if is_json else response.text())
            return Got(response.status, content, response.headers)

    async def __call__(self, method, path, body=None, status=200, **options):
        got = await self.request(method, path, body, **options)
        assert got.status == status, got
        return got.json

    async def get(self, path, **options):
        return await self("GET", path, **options)

    async def post(self, path, body=None, **options):
        return await self("POST", path, body, **options)

    async def stream(self, path, body=None, headers=None):
        method, headers = "POST" if body else "GET", self.headers | (headers or {})
        response = await self.http.request(method, self.url + path, json=body, headers=headers)
        assert response.content_type == "text/event-stream", await response.text()
        return Events(response)

    async def connect(self, path):
        return Events(await self.http.ws_connect(self.url + path))


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@asynccontextmanager
async def _serving(app):
    config = uvicorn.Config(app, log_config=None, lifespan="on", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    stop = asyncio.Event()
    server.capture_signals, server.main_loop = nullcontext, stop.wait  # its own would poll
    with standalone.listen("127.0.0.1", 0) as listener:
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or task.done())
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set()
            await task


async def _client(stack, url):
    http = await stack.enter_async_context(aiohttp.ClientSession(read_bufsize=1 << 20))
    return Client(http, url, {"Authorization": f"Bearer {KEY}"})


@pytest.fixture
def host(stack):
    """Serve any ASGI app, and give a client."""

    async def host(app, prefix=""):
        return await _client(stack, await stack.enter_async_context(_serving(app)) + prefix)

    return host


@pytest.fixture
def serve(host, tmp_path):
    async def serve(*agents, **options):
        server = Server(tmp_path / "sessions.db", agents, key=KEY, grace=0, **options)
        client = await host(server)
        client.server = server
        return client

    return serve


@pytest.fixture
def launch(stack, tmp_path):
    """Start `minutebook serve`, or another command that prints where it serves."""

    async def launch(*arguments, key=KEY, command=("-m", "minutebook", "serve", "--port", "0")):
        with (tmp_path / "stderr").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, *command, *arguments),
                cwd=tmp_path,
                env=os.environ | LAUNCHED | {"MINUTEBOOK_SERVER_KEY": key},
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        stack.push_async_callback(process.wait)
        stack.callback(lambda: process.returncode is None and process.kill())
        found = re.search(r"http://\S+", (await process.stdout.readline()).decode())
        assert found, (tmp_path / "stderr").read_text()
        client = await _client(stack, found[0])
        client.process = process
        return client

    return launch
