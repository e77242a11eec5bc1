"""`Server`: the ASGI app, and the life of its runtime."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from importlib.metadata import version
from types import FrameType
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.types import Receive, Scope, Send
from yarl import URL

from minutebook.agent.agent import Agent
from minutebook.agent.tap import Tap
from minutebook.errors import ConfigError
from minutebook.rooms import RoomConfig, RoomStatus
from minutebook.runtime import Runtime
from minutebook.runtime.runtime import StoreLike
from minutebook.server import agents as agent_routes
from minutebook.server import (
    agui,
    logs,
    pages,
    requests,
    room_owner,
    room_talk,
    rooms,
    sessions,
    shapes,
)
from minutebook.server.answers import EXPECTED, Json, stopping, to_refusal
from minutebook.server.gate import Authenticate, Gate, needs_caller
from minutebook.server.limits import ServerLimits
from minutebook.server.service import Service, service_of

GRACE_SECONDS = 20.0


class Server:
    """An ASGI app, to run by itself or to mount. Its runtime lives inside `lifespan`.

    Args:
        store: As for `Runtime`.
        agents: The agents that clients may talk to, and put in rooms.
        models: By name, the models that rooms may use. The first is the default.
        key: A bearer key that has every right over every session.
        authenticate: From a request to a `Caller`, or to None for one that is unknown.
        public_url: The address at which people reach this app, for links to rooms.
        grace: Seconds for which running tools may go on once the server is told to stop.
        limits: What clients may send.
        telemetry: As for `Runtime`.
        temporal: As for `Runtime`. The server then leaves all driving to workers.
    """

    def __init__(
        self,
        store: StoreLike | None = None,
        agents: Iterable[Agent[Any]] = (),
        *,
        models: Mapping[str, Any] | Iterable[str] = (),
        key: str | None = None,
        authenticate: Authenticate | None = None,
        public_url: str | None = None,
        grace: float = GRACE_SECONDS,
        limits: ServerLimits | None = None,
        telemetry: Tap | None = None,
        temporal: str | None = None,
    ) -> None:
        if not key and not authenticate:
            raise ConfigError("a server needs a `key` or `authenticate`, or nobody could call it")
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise ConfigError("the server's key must be printable ASCII, as it goes in a header")
        if isinstance(models, str):
            raise ConfigError("models must be a list of names, or a mapping from names to models")
        agents = list(agents)
        offered = dict(models) if isinstance(models, Mapping) else {name: name for name in models}
        self.runtime = Runtime(
            store, agents, temporal is None, models=offered, telemetry=telemetry, temporal=temporal
        )
        self._key = key
        self._grace = grace
        self._told_to_stop = asyncio.Event()
        self._service = Service(
            self.runtime,
            {agent.name: agent for agent in agents},
            list(offered),
            limits or ServerLimits(),
            public_url and _address(public_url),
        )
        self._app = _assemble(self._service, self.lifespan)
        self._app.add_middleware(Gate, self._service, key, authenticate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Open the store and resume all unfinished work. On the way out, give tools their grace."""
        service, self._told_to_stop = self._service, asyncio.Event()
        await self.runtime.__aenter__()
        service.has_started, service.is_stopping = True, False
        closing = asyncio.create_task(self._close_when_told())
        # An ASGI server ends its lifespan only after every stream, and ours end with the runtime.
        with logs.secrets_hidden(self._key), _on_exit_signal(self._told_to_stop.set):
            try:
                yield
            finally:
                self._told_to_stop.set()
                await closing

    async def _close_when_told(self) -> None:
        try:
            await self._told_to_stop.wait()
            self._service.is_stopping = True
            await self.runtime.drain(self._grace)
        finally:
            await self.runtime.__aexit__()


@contextmanager
def _on_exit_signal(react: Callable[[], None]) -> Iterator[None]:
    """React to SIGTERM and Ctrl-C as well as whoever handles them now."""
    loop, is_main = (
        asyncio.get_running_loop(),
        threading.current_thread() is threading.main_thread(),
    )
    found = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    theirs = {number: each for number, each in found.items() if is_main and callable(each)}

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(react)
        theirs[signal.Signals(number)](number, frame)

    for number in theirs:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in theirs.items():
            signal.signal(number, handler)


def _address(given: str) -> str:
    try:
        url = URL(given.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise ConfigError(f"the public URL must be like https://example.com/chat, not {given!r}")
    return str(url).rstrip("/")


def _assemble(service: Service, lifespan: Any) -> FastAPI:
    app = FastAPI(
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages come from a CDN
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": shapes.Error} for status in ("4XX", "5XX")},
        telemetry={"tracing": False, "logs": False},  # a span has the path, and so a room's token
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_api_route("/health", health, tags=["Server"])
    for module in (agent_routes, agui, sessions, requests, rooms, room_talk, room_owner, pages):
        app.include_router(module.router)
    for kind in EXPECTED:
        app.add_exception_handler(kind, _refuse)
    app.openapi = partial(_describe, app)  # type: ignore[method-assign]
    return app


async def health() -> dict[str, str]:
    """Whether the server takes requests. It answers 503 once it is stopping."""
    return {"status": "ok"}


async def _refuse(request: Request, error: Exception) -> Response:
    return (stopping() if service_of(request).is_stopping else to_refusal(error)).answer()


def _describe(app: FastAPI) -> Json:
    if not app.openapi_schema:
        document = app.openapi_schema = get_openapi(
            title="Minutebook",
            version=version("minutebook"),
            description="Agents and rooms. Routes with a room's token need no other credential."
            " All others under /v1 need `Authorization: Bearer` with the server's key, or the"
            " sign-in of the app that it is mounted in.",
            routes=app.routes,
        )
        _, schemas = msgspec.json.schema_components(
            [RoomConfig, RoomStatus], ref_template=shapes.SCHEMAS
        )
        document["components"]["schemas"] |= schemas
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values() if needs_caller(path) else ():
                operation["security"] = [{"key": []}]
    return app.openapi_schema
