"""Running a `Server` on uvicorn, as `minutebook serve` does."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn

from minutebook.errors import ConfigError
from minutebook.runtime.process import fit_out
from minutebook.server.app import Server

MAX_FRAME_BYTES = 1024 * 1024
_BACKLOG = 4096
_LAST_WORDS_SECONDS = 1.0
_UNREAD_MILLISECONDS = 60_000


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ConfigError(
            f"cannot listen on {host}:{port}: {why}; check --host and --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit these
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or a dropped client that never reads keeps its socket
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


def run(server: Server, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. A second one does not wait for running tools."""
    fit_out()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    config = uvicorn.Config(
        server,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,  # it would encode each event again for each observer
    )
    asyncio.run(_Uvicorn(config).host(server, listener, on_ready))


class _Uvicorn(uvicorn.Server):
    async def host(
        self, server: Server, listener: socket.socket, on_ready: Callable[[], None]
    ) -> None:
        told = asyncio.Event()
        loop = asyncio.get_running_loop()

        def on_signal(number: int, frame: FrameType | None) -> None:
            if self.should_exit:
                os._exit(128 + number)  # like any crash, this loses nothing that is stored
            self.should_exit = True
            loop.call_soon_threadsafe(told.set)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, on_signal)
        async with server.lifespan():
            serving = asyncio.create_task(self.serve([listener]))
            serving.add_done_callback(lambda _: told.set())
            on_ready()
            await told.wait()
        await asyncio.wait([serving], timeout=_LAST_WORDS_SECONDS)
        for connection in list(self.server_state.connections):  # of clients that do not read
            connection.transport.abort()
        await serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again, and a clean stop would look like a kill


def _is_news(record: logging.LogRecord) -> bool:
    """Leaving a response unfinished is how ASGI drops a slow client."""
    return "without completing response" not in str(record.msg)
