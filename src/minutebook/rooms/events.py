"""What those who follow a room are told, and which of its entries each may see."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from minutebook import jsonio
from minutebook.agent.entries import Answered, Decision, Requested
from minutebook.journal.entry import Entry, stamped
from minutebook.rooms import entries as r
from minutebook.rooms.access import Access, Role


class History(Struct, frozen=True, tag="history"):
    """The latest messages as of `seq`. `cursor` asks `Room.history` for those before them."""

    messages: list[r.Said]
    cursor: int | None
    seq: int


class Token(Struct, frozen=True, gc=False, tag="token"):
    bot: str
    token: str
    turn: int


class TurnReset(Struct, frozen=True, tag="turn_reset"):
    """The turn's tokens so far belong to no message. A viewer should take them back."""

    bot: str
    turn: int


class MemberJoined(Struct, frozen=True, tag="member_joined"):
    role: Role
    name: str


class MemberLeft(Struct, frozen=True, tag="member_left"):
    role: Role
    name: str


class BotUpdated(Entry, frozen=True, tag="bot_updated"):
    bot: str
    role: str | None
    muted: bool


class ApprovalRequested(Entry, frozen=True, tag="approval_request"):
    id: str
    bot: str
    turn: int
    kind: Literal["approval", "answer"]
    tool: str
    arguments: str
    reason: str | None
    expires_at: float | None


class ApprovalAnswered(Entry, frozen=True, tag="approval_answered"):
    id: str
    decision: Decision
    by: str | None


# Listed, so that a new kind of entry is private until someone decides otherwise.
_Public = (
    r.TalkerMessage
    | r.BotMessage
    | r.TurnStarted
    | r.TurnWaiting
    | r.TurnEnded
    | r.TurnRetracted
    | r.FloorReturned
    | r.RoomPaused
    | r.RoomResumed
    | r.RoomClosed
)
_Shown = _Public | r.RoomError | BotUpdated | ApprovalRequested | ApprovalAnswered
RoomEvent = _Shown | History | Token | TurnReset | MemberJoined | MemberLeft


class Frame(Struct, frozen=True, gc=False):
    """An event with its flat JSON. `seq` is None if it is only live."""

    event: RoomEvent
    type: str
    seq: int | None
    json: str


def to_frame(event: RoomEvent) -> Frame:
    json = jsonio.encode_well_formed(event).decode()
    return Frame(event, str(event.__struct_config__.tag), getattr(event, "seq", 0) or None, json)


def to_event(entry: Entry, access: Access | None) -> _Shown | None:
    """With no `access`, it is for the program that has the store."""
    event: _Shown
    if isinstance(entry, _Public):
        return entry
    for_owner = access is None or access.role == "owner"
    match entry:
        case r.RoomError() if access is None:
            return entry
        case r.RoomError():  # a provider's or a tool's own words may hold anything
            who = entry.bot or "the orchestrator"
            return replace(entry, message=f"{who} could not answer ({entry.kind})")
        case r.BotChanged(bot=bot):
            event = BotUpdated(bot.name, bot.role, bot.muted)
        case Requested() if for_owner:
            call = (entry.tool, entry.arguments, entry.reason, entry.expires_at)
            event = ApprovalRequested(entry.id, entry.call, entry.run, entry.kind, *call)
        case Answered() if for_owner:
            event = ApprovalAnswered(entry.request, entry.decision, entry.by)
        case _:
            return None
    return stamped(event, entry.seq, entry.at)
