"""A room as the holder of one token has it."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import groupby
from typing import Annotated, NamedTuple

from fastapi import Depends, Request
from msgspec.structs import asdict, replace

from minutebook.rooms import Access, Frame, MemberJoined, MemberLeft, TalkerMessage, Token, limits
from minutebook.rooms.events import to_frame
from minutebook.runtime import Room
from minutebook.server.answers import Json, Refusal
from minutebook.server.batches import Recent, batched
from minutebook.server.limits import check_length
from minutebook.server.service import Service, service_of
from minutebook.server.shapes import RoomMessage
from minutebook.server.streams import sse

CROWD = 100  # followers, beyond which a room's events are thinned out


class Batch(NamedTuple):
    lines: list[str]  # for a WebSocket
    sse: bytes


_batches: Recent[Batch] = Recent()


class Seat:
    def __init__(self, service: Service, room: Room, access: Access) -> None:
        self.service = service
        self.room = room
        self.access = access

    @classmethod
    async def take(cls, service: Service, token: str) -> "Seat":
        return cls(service, *await service.runtime.open_room(token))

    async def status(self) -> Json:
        return {
            "role": self.access.role,
            "name": self.access.name,
            **asdict(await self.room.status()),
        }

    async def check_name(self, name: str | None) -> None:
        if name:
            await self.room.check_name(name, self.access)

    async def say(self, message: RoomMessage, name: str | None) -> TalkerMessage:
        if self.access.role == "observer":
            raise Refusal(403, "an observer's token cannot write")
        check_length(len(message.content), limits.MAX_MESSAGE_LENGTH)
        link = (self.room.id, self.access.invitation)
        self.service.throttle.admit((*link, self.access.name or name))
        self.service.shared_throttle.admit(link)  # or a new name would be a new allowance
        return await self.room.say(message.content, name or None, id=message.id, access=self.access)

    async def follow(self, after: int | None, name: str | None) -> AsyncGenerator[Batch, None]:
        followers, id = self.service.followers, self.room.id
        frames = self.room.frames(after, access=self.access, name=name or None)
        followers[id] += 1
        try:
            async with aclosing(batched(frames)) as batches:
                async for each in batches:
                    is_crowded = followers[id] > CROWD
                    if (batch := _batch(each, is_crowded)).lines:
                        yield batch
                    if is_crowded:
                        await self.service.breather.take()
        finally:
            followers[id] -= 1
            if not followers[id]:
                del followers[id]


def _batch(frames: list[Frame], is_crowded: bool) -> Batch:
    """Followers that keep up are given the same frames, and so share what is made of them."""
    key = (is_crowded, *[frame.json for frame in frames])
    if not (batch := _batches.get(key)):
        sent = list(_thinned(frames)) if is_crowded else frames
        data = b"".join([sse(frame.json.encode(), frame.seq) for frame in sent])
        _batches.put(key, batch := Batch([frame.json for frame in sent], data), len(data))
    return batch


def _thinned(frames: list[Frame]) -> Iterable[Frame]:
    """Tokens that wait together go as one, and observers come and go unannounced."""
    frames = [
        frame
        for frame in frames
        if not (
            isinstance(frame.event, MemberJoined | MemberLeft) and frame.event.role == "observer"
        )
    ]
    for turn, group in groupby(frames, lambda f: isinstance(f.event, Token) and f.event.turn):
        run = list(group)
        tokens = [frame.event for frame in run if isinstance(frame.event, Token)]
        if turn and len(tokens) > 1:
            yield to_frame(replace(tokens[0], token="".join([each.token for each in tokens])))
        else:
            yield from run


async def _seat(request: Request, token: str) -> Seat:
    if token == "-":  # so that it need not be in an address, which proxies log
        token = request.headers.get("x-room-token", token)
    return await Seat.take(service_of(request), token)


async def _owners_seat(request: Request, token: str) -> Seat:
    seat = await _seat(request, token)
    if seat.access.role != "owner":
        raise Refusal(403, f"only the room's owner may do this, not its {seat.access.role}s")
    if request.method != "GET":
        seat.service.throttle.admit(("room", seat.room.id))
    return seat


Seated = Annotated[Seat, Depends(_seat)]
Owning = Annotated[Seat, Depends(_owners_seat)]
