"""Routes for everyone in a room: reading, following and talking."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field

from minutebook import jsonio
from minutebook.rooms import limits
from minutebook.server import shapes
from minutebook.server.answers import EXPECTED, Answer, Json, Refusal, to_refusal
from minutebook.server.gate import read_json
from minutebook.server.seats import Batch, Seat, Seated
from minutebook.server.service import service_of
from minutebook.server.streams import deliver

router = APIRouter(prefix="/v1/session/{token}", tags=["In a room"])

Talker = Annotated[str | None, Query(max_length=200, description="What others see you as.")]
_ENDED, _REFUSED, _RESTARTING, _TOO_SLOW = 1000, 1008, 1012, 1013


class _Joining(BaseModel):
    name: str | None = Field(default=None, max_length=200)
    after: int | None = Field(default=None, ge=0, le=shapes.MAX_SEQ)


@router.get("", responses=shapes.ROOM_STATUS)
async def get_status(seat: Seated, name: Talker = None) -> Response:
    """The room's status, with the token's `role` and any fixed `name`. A given name is checked."""
    await seat.check_name(name)
    return Answer(await seat.status())


@router.get("/history", response_model=shapes.RoomHistory)
async def get_room_history(
    seat: Seated,
    limit: shapes.PageSize = limits.MAX_PAGE,
    cursor: shapes.Cursor = None,
    after: shapes.After = None,
) -> Response:
    """The last messages, in transcript order. `cursor` pages back, and `after` forwards."""
    page = await seat.room.history(limit, cursor, after=after)
    return Answer({"messages": page.messages, "cursor": page.cursor})


@router.post("/message", response_model=shapes.Event)
async def say(seat: Seated, message: shapes.NamedMessage, name: Talker = None) -> Response:
    """Write to the room. The answer is the `talker_message`, once it is stored."""
    return Answer(await seat.say(message, message.name or name))


@router.get("/stream", response_class=Response, responses=shapes.SSE)
async def follow_room(
    seat: Seated,
    name: Talker = None,
    after: shapes.After = None,
    last_event_id: shapes.LastEventId = None,
) -> Response:
    """The room's events as SSE. A WebSocket at `/connect` has the same, and takes messages."""
    await seat.check_name(name)

    async def feed() -> AsyncGenerator[bytes, None]:
        start = after if last_event_id is None else last_event_id
        async with aclosing(seat.follow(start, name)) as batches:
            async for batch in batches:
                yield batch.sse

    return seat.service.stream(feed())


@router.websocket("/connect")
async def connect(socket: WebSocket, token: str) -> None:
    try:
        (service := service_of(socket)).check_open()
        seat = await Seat.take(service, token)
        joining = _Joining.model_validate({k: v for k, v in socket.query_params.items() if v})
        await seat.check_name(joining.name)
    except EXPECTED as error:
        if "websocket.http.response" in socket.scope.get("extensions", {}):
            return await socket.send_denial_response(to_refusal(error).answer())
        return await socket.close(_REFUSED)
    with _unless_gone(), suppress(TimeoutError):
        await socket.accept()
        code, last = await _converse(socket, seat, joining)
        async with asyncio.timeout(service.limits.stall_seconds):
            if last:
                await _tell(socket, last)
            await socket.close(code)


async def _converse(socket: WebSocket, seat: Seat, joining: _Joining) -> tuple[int, Json | None]:
    """Returns the code to close with, and any error to send first."""

    has_history = asyncio.Event()

    async def write(batch: Batch) -> None:
        has_history.set()
        with _unless_gone():
            for line in batch.lines:
                await socket.send_text(line)

    async def listen() -> None:
        if joining.after is None:  # or a first message could land in the history, and get no echo
            await has_history.wait()
        await _listen(socket, seat, joining.name)

    service, feed = seat.service, seat.follow(joining.after, joining.name)
    try:
        if not await deliver(feed, write, listen(), service.limits.stall_seconds):
            return _TOO_SLOW, None
    except EXPECTED as error:
        refusal = to_refusal(error)
        if not service.is_stopping:
            return _REFUSED if refusal.status_code < 500 else _RESTARTING, refusal.event()
    return _RESTARTING if service.is_stopping else _ENDED, None


async def _listen(socket: WebSocket, seat: Seat, name: str | None) -> None:
    while (received := await socket.receive())["type"] == "websocket.receive":
        given: dict[str, Any] = {}
        try:
            seat.service.check_open()
            data = received.get("text") or received.get("bytes") or ""
            if len(data) > seat.service.limits.body_bytes:
                raise Refusal(413, "the message is too large")
            given = read_json(data)
            await seat.say(shapes.RoomMessage.model_validate(given), name)
        except EXPECTED as error:
            about = {"id": given["id"][:200]} if isinstance(given.get("id"), str) else {}
            await _tell(socket, to_refusal(error).event() | about)
            await asyncio.sleep(0)  # a flood of refusals must not starve the others


async def _tell(socket: WebSocket, event: Json) -> None:
    with _unless_gone():
        await socket.send_text(jsonio.encode_well_formed(event).decode())


def _unless_gone() -> suppress:
    """A failed write ends nothing, as what the client sent before it left is still to be read.

    Starlette raises RuntimeError for a write to a socket that has just closed.
    """
    return suppress(WebSocketDisconnect, RuntimeError)
