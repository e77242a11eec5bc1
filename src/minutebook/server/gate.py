"""What every request passes first: the size and form of its body, and who sent it."""

import codecs
import inspect
import re
import secrets
from collections.abc import Awaitable, Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from minutebook import jsonio
from minutebook.server.access import OPERATOR, Caller
from minutebook.server.answers import Json, Refusal, to_refusal
from minutebook.server.service import CALLER, Service

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

needs_caller = re.compile(r"/v1/(?!session/(?!create$))").match  # a room's token speaks for itself
_READS = ("GET", "HEAD", "OPTIONS")
_HEADERS = [
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]


class Gate:
    def __init__(
        self, app: ASGIApp, service: Service, key: str | None, authenticate: Authenticate | None
    ) -> None:
        self._app = app
        self._service = service
        self._key = key
        self._authenticate = authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
            return send(message)

        try:
            body = await self._admit(scope, receive)
        except HTTPException as error:
            await to_refusal(error).answer()(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, _replaying(body, receive), send_with_headers)

    async def _admit(self, scope: Scope, receive: Receive) -> bytes:
        self._service.check_open()
        body = await _read(Request(scope, receive), self._service.limits.body_bytes)
        if needs_caller(scope["path"].removeprefix(scope.get("root_path", ""))):
            request = Request(scope, _replaying(body, receive))
            caller = scope[CALLER] = await self._identify(request)
            if request.method not in _READS and caller.scope:
                _refuse_forgery(request)
                self._service.throttle.admit(("owner", caller.scope))
        self._service.check_open()  # again, as all this took time
        if body := body.removeprefix(codecs.BOM_UTF8).strip():
            read_json(body)
            MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` says form
        return body

    async def _identify(self, request: Request) -> Caller:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = self._key and scheme.lower() == "bearer"
        if is_bearer and secrets.compare_digest(given.strip().encode(), str(self._key).encode()):
            return OPERATOR
        advice = "send `Authorization: Bearer` with the server's key"
        if authenticate := self._authenticate:
            is_async = inspect.iscoroutinefunction(authenticate)
            found = (
                authenticate(request)
                if is_async
                else await run_in_threadpool(authenticate, request)
            )
            caller = await found if inspect.isawaitable(found) else found
            if isinstance(caller, Caller):
                return caller
            if caller is not None:
                raise TypeError(f"authenticate must give a Caller or None, not {type(caller)}")
            advice = "sign in first"
        raise Refusal(401, f"the caller is unknown; {advice}", {"WWW-Authenticate": "Bearer"})


def read_json(data: bytes | str) -> Json:
    """Let in only an object that every later parser and encoder takes."""
    try:
        text = data if isinstance(data, str) else data.decode()
        if not isinstance(value := msgspec.json.decode(text), dict):
            raise Refusal(422, "the JSON must be an object")
        if jsonio.is_object(text):  # which also tells whether it is too deep
            return value
    except ValueError as error:
        raise Refusal(
            400, f"this is not strict JSON in UTF-8, free of NaN and lone surrogates: {error}"
        ) from None
    except RecursionError:
        pass
    raise Refusal(400, f"the JSON is nested too deeply; the limit is {jsonio.MAX_DEPTH} levels")


async def _read(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the body is too large; the limit is {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _refuse_forgery(request: Request) -> None:
    """Any site can have a browser post a form with the user's cookies, but not post JSON."""
    headers = request.headers
    if (
        request.method == "POST"
        and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        and not headers.get("content-type", "").lower().startswith("application/json")
    ):
        raise Refusal(403, "a request from another site must have Content-Type: application/json")
