"""Writing events to one client, and giving up on one that has stopped reading."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from minutebook import jsonio
from minutebook.server.answers import EXPECTED, Json, to_refusal

T = TypeVar("T")
TICK_SECONDS = 10.0


def sse(line: bytes, seq: int | None = None) -> bytes:
    """The event has no name, so that `EventSource.onmessage` gets it."""
    if not line.isascii():  # clients that read with `splitlines` would break a line at these
        for mark in "\x85\u2028\u2029":
            line = line.replace(mark.encode(), b"\\u%04x" % ord(mark))
    return b"id: %d\ndata: %b\n\n" % (seq, line) if seq else b"data: %b\n\n" % line


def to_sse(event: Json | None) -> bytes:
    return sse(jsonio.encode_well_formed(event), event.get("seq")) if event else b""


async def deliver(
    feed: AsyncGenerator[T, None],
    write: Callable[[T], Awaitable[None]],
    listening: Coroutine[Any, Any, None],
    stall_seconds: float,
    keep_alive: Callable[[], Awaitable[None]] | None = None,
) -> bool:
    """Write until the feed or `listening` ends. Returns False if the client was too slow."""
    writing_since = 0.0  # looked at now and then, as a timer for each write would cost more

    async def pump() -> None:
        nonlocal writing_since
        async with aclosing(feed):
            async for batch in feed:
                writing_since = time.monotonic()
                await write(batch)
                writing_since = 0.0

    tasks = [asyncio.create_task(pump()), asyncio.create_task(listening)]
    tick = min(TICK_SECONDS, stall_seconds / 2)
    try:
        while True:
            done, _ = await asyncio.wait(tasks, timeout=tick, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
                return True
            if writing_since and time.monotonic() - writing_since > stall_seconds:
                return False
            if keep_alive and not writing_since:
                await asyncio.wait_for(keep_alive(), stall_seconds)
    except TimeoutError:
        return False
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class EventStream(Response):
    """Server-sent events. A feed that fails in an expected way ends with an `error` event."""

    media_type = "text/event-stream"

    def __init__(self, feed: AsyncGenerator[bytes, None], stall_seconds: float) -> None:
        self.status_code = 200
        self.background = None
        self.init_headers({"X-Accel-Buffering": "no"})
        self._feed = feed
        self._stall_seconds = stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def write(data: bytes, more: bool = True) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": data, "more_body": more})

        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        stall = self._stall_seconds
        with suppress(OSError):  # the client has gone, or the last write timed out
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            keep_alive, last = partial(write, b": still here\n\n"), b""
            try:
                if not await deliver(self._feed, write, until_gone(), stall, keep_alive):
                    return
            except EXPECTED as error:
                last = to_sse(to_refusal(error).event())
            await asyncio.wait_for(write(last, more=False), stall)
