"""A room at a glance. It holds nothing that an observer may not see."""

from typing import Literal

from msgspec import Struct

from minutebook.messages import Usage
from minutebook.rooms.access import Role
from minutebook.rooms.config import RoomOptions
from minutebook.rooms.entries import EndReason
from minutebook.rooms.state import RoomState

Status = Literal["running", "idle", "waiting", "paused", "ended"]
_AT_REST: dict[str, Status] = {
    "idle": "idle",
    "waiting": "waiting",
    "paused": "paused",
    "completed": "ended",
}


class BotInfo(Struct, frozen=True):
    name: str
    role: str | None
    model: str | None
    agent: str | None
    muted: bool


class Member(Struct, frozen=True):
    role: Role
    name: str


class RoomStatus(Struct, frozen=True, kw_only=True):
    """An `idle` room waits for a talker, and a `waiting` one for its owner's answer.

    `turns` counts the bots' turns. `members` are those who follow it in this process and, on
    PostgreSQL, in others while this one follows it too.
    """

    id: str
    status: Status
    end_reason: EndReason | None
    topic: str
    options: RoomOptions
    bots: list[BotInfo]
    speaking: str | None
    turns: int
    messages: int
    members: list[Member]
    usage: Usage
    cost: float | None
    created_at: float
    seq: int


def to_status(id: str, state: RoomState, seq: int, topic: str, members: list[Member]) -> RoomStatus:
    bots, spend = [seat.bot for seat in state.seats.values()], state.spend
    return RoomStatus(
        id=id,
        status=_AT_REST.get(state.standing().status, "running"),
        end_reason=state.closed.reason if state.closed else None,
        topic=topic,
        options=state.options,
        bots=[BotInfo(bot.name, bot.role, bot.model, bot.agent, bot.muted) for bot in bots],
        speaking=state.turn.bot if state.turn else None,
        turns=state.turns,
        messages=state.messages,
        members=members,
        usage=spend.usage,
        cost=spend.cost,
        created_at=state.opened_at,
        seq=seq,
    )
