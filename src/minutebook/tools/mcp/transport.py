"""The SDK's transports, set up for a target, with what they tell of a failure."""

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from minutebook.messages import MAX_CONTENT_SIZE
from minutebook.models.address import is_nearby
from minutebook.tools.mcp.target import Target

logger = logging.getLogger("minutebook")
# Read now, as a workspace tool might later edit the file.
_KEEPER = Path(__file__).with_name("keeper.py").read_text("utf-8")
_MAX_EVENT_SIZE = 2 * MAX_CONTENT_SIZE  # the SDK's own limit would refuse a screenshot
_MAX_LINE = 100_000


class Transport:
    """`on_end` is called when the server hangs up, or no longer knows the session."""

    def __init__(self, target: Target, on_end: Callable[[], None]) -> None:
        self._target = target
        self._on_end = on_end
        self._clues: deque[str] = deque(maxlen=5)

    def clues(self) -> str:
        """The last lines on standard error, or the last HTTP status if it was a refusal."""
        return " | ".join(list(self._clues))

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        async with AsyncExitStack() as stack:
            start = self._start_http if self._target.url else self._start_process
            incoming, outgoing = await start(stack)
            # The SDK tells of a hang-up only by failing the next call, whose fate is then unknown.
            send, receive = anyio.create_memory_object_stream[Any]()
            stack.enter_context(receive)
            group = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(group.cancel_scope.cancel)
            group.start_soon(self._forward, incoming, send)
            yield receive, outgoing

    async def _forward(self, incoming: Any, send: Any) -> None:
        with send:
            try:
                async for message in incoming:
                    await send.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                pass
        self._on_end()

    async def _start_process(self, stack: AsyncExitStack) -> tuple[Any, Any]:
        command, cwd = self._target.command, self._target.cwd
        if sys.platform != "win32":  # where the SDK's job object does the keeper's work
            command = (sys.executable, "-I", "-S", "-c", _KEEPER, str(os.getpid()), *command)
        # The SDK adds PATH, HOME and a few more to `env`, and nothing else of ours.
        server = StdioServerParameters(
            command=command[0], args=list(command[1:]), env=dict(self._target.env), cwd=cwd
        )
        read, write = os.pipe()
        threading.Thread(target=self._read_errors, args=(read,), daemon=True).start()
        with open(write, "w") as errors:
            return await stack.enter_async_context(stdio_client(server, errors))

    def _read_errors(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as errors:
            for line in iter(partial(errors.readline, _MAX_LINE), ""):
                if line := self._target.hide_settings(line).strip():
                    self._clues.append(line[:300])
                    logger.info("%s: %s", self._target, line)

    async def _start_http(self, stack: AsyncExitStack) -> tuple[Any, Any]:
        url = self._target.url or ""
        client = httpx2.AsyncClient(
            headers=self._target.headers,
            timeout=httpx2.Timeout(None, connect=10),  # each call has a timeout of its own
            limits=httpx2.Limits(max_connections=None),
            trust_env=not (url.startswith("http:") and is_nearby(url)),
            event_hooks={"response": [self._note_status]},
        )
        if self._target.sse:
            factory: Any = lambda **_: client  # noqa: E731
            older = sse_client(
                url, httpx_client_factory=factory, max_sse_event_size=_MAX_EVENT_SIZE
            )
            streams: tuple[Any, Any] = await stack.enter_async_context(older)
            return streams
        await stack.enter_async_context(client)
        return await stack.enter_async_context(
            streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=_MAX_EVENT_SIZE,
                keep_open_on_network_error=True,  # or one failed call would cut off the others
            )
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        self._clues.clear()
        if (status := response.status_code) >= 400:
            fix = {401: "check its headers", 403: "check its headers"}.get(status, "check its url")
            self._clues.append(f"HTTP {status}; {fix}" if status < 500 else f"HTTP {status}")
        # A session that is gone should get a 404, but many servers answer 400.
        if status in (400, 404) and MCP_SESSION_ID in response.request.headers:
            self._on_end()
