"""Those who follow a room in this process. Each event is encoded once, however many they are."""

from collections.abc import AsyncGenerator, Sequence

import msgspec

from minutebook import jsonio
from minutebook.engine.driver import Driver
from minutebook.engine.feed import Follower
from minutebook.errors import RunFailed
from minutebook.journal.entry import Entry, stamped
from minutebook.rooms import entries as r
from minutebook.rooms import transcript
from minutebook.rooms.access import Access
from minutebook.rooms.errors import InvalidToken
from minutebook.rooms.events import (
    Frame,
    History,
    MemberJoined,
    MemberLeft,
    RoomEvent,
    Token,
    TurnReset,
    to_event,
    to_frame,
)
from minutebook.rooms.limits import DEFAULT_PAGE
from minutebook.rooms.state import RoomState
from minutebook.rooms.status import Member

_FRAMES_KEPT = 256
_SPOKEN = msgspec.json.Decoder(Token | TurnReset)
_PRESENT = msgspec.json.Decoder(list[tuple[int, Member]])


class Audience:
    def __init__(self, driver: Driver[RoomState]) -> None:
        self.members: dict[object, Member] = {}  # by follower, or by process and number
        self._driver = driver
        self._view = driver.view
        self._written: list[Token] = []  # of the reply in progress, for those who join late
        self._frames: dict[tuple[int, bool], Frame | None] = {}
        self._history: Frame | None = None
        self._elsewhere: dict[int, dict[int, Member]] = {}
        driver.relay.screen, driver.relay.on_presence = self, self._meet

    def observe(self, entries: Sequence[Entry]) -> None:
        if self._written and any(isinstance(entry, r.TurnEnded) for entry in entries):
            self._written = []

    def show(self, event: RoomEvent) -> None:
        """Publish an event that is only live."""
        if isinstance(event, Token):
            self._written.append(event)
            self._driver.relay.send(event)
        elif isinstance(event, TurnReset):
            self._written = []
            self._driver.relay.send(event)
        if self._driver.followers:
            self._driver.publish((to_frame(event),))

    async def follow(
        self, after: int | None, access: Access | None, member: Member | None
    ) -> AsyncGenerator[Frame, None]:
        head, closed = self._view.head, self._view.state.closed
        if access:  # it may have been revoked by an entry that the follower will not be given
            self._view.state.access(access.invitation, self._view.session.imported)
        if closed and after is not None and after >= closed.seq:
            return
        follower = Follower(self._view, head if after is None else max(0, min(after, head)))
        follower.push([to_frame(event) for event in self._still_open(after, access)])
        self._driver.followers.add(follower)
        self._driver.relay.follow(while_driving=True)
        if member:
            self._enter(follower, member)
            self._driver.relay.declare(self._here)
        try:
            if after is None:
                yield await self._history_at(head)
            async for item in follower.events():
                if isinstance(item, r.Revoked) and access and item.invitation == access.invitation:
                    raise InvalidToken
                frame = self._frame(item, access) if isinstance(item, Entry) else item
                if isinstance(frame, Frame):
                    yield frame
                    if frame.type == "session_end":
                        return
        except RunFailed as error:
            if error.kind != "shutdown":
                raise
        finally:
            self._driver.followers.discard(follower)
            if member:
                self._leave(follower)
                self._driver.relay.declare(self._here)

    # For the relay.

    def pack(self, event: Token | TurnReset) -> bytes:
        return jsonio.encode(event)

    def draft(self) -> list[Token]:
        text = "".join([each.token for each in self._written])
        return [Token(last.bot, text, last.turn) for last in self._written[-1:]]

    def unpack(self, packed: bytes, in_step: bool) -> None:
        if in_step:
            self.show(jsonio.decode(_SPOKEN, packed))

    def take_back(self) -> None:
        for last in self._written[-1:]:
            self.show(TurnReset(last.bot, last.turn))

    def settle(self, entry: Entry) -> bool:
        if isinstance(entry, r.BotMessage):
            for shown in self.draft():
                if not entry.content.startswith(shown.token):
                    self.take_back()
                elif rest := entry.content[len(shown.token) :]:
                    self.show(Token(entry.bot, rest, shown.turn))
            self._written = []
        elif isinstance(entry, r.TurnEnded):
            self.take_back()
        return isinstance(entry, r.BotMessage | r.TurnEnded)

    def _here(self) -> bytes:
        here = [(id(key), each) for key, each in self.members.items() if isinstance(key, Follower)]
        return jsonio.encode(here)

    def _meet(self, peer: int, who: bytes | None) -> None:
        before = self._elsewhere.pop(peer, {})
        if now := dict(jsonio.decode(_PRESENT, who or b"[]")):
            self._elsewhere[peer] = now
        for number, member in before.items():
            if now.get(number) != member:
                self._leave((peer, number))
        for number, member in now.items():
            if before.get(number) != member:
                self._enter((peer, number), member)

    def _enter(self, key: object, member: Member) -> None:
        self.members[key] = member
        self.show(MemberJoined(member.role, member.name))

    def _leave(self, key: object) -> None:
        member = self.members.pop(key)
        self.show(MemberLeft(member.role, member.name))

    def _still_open(self, after: int | None, access: Access | None) -> list[RoomEvent]:
        """What a newcomer needs beyond the stored events that it is about to get."""
        state, turn = self._view.state, self._view.state.turn
        events: list[RoomEvent | None] = []
        if after is None and state.closed:
            events.append(stamped(state.closed, 0, 0.0))
        elif after is None:
            events.append(r.RoomPaused() if state.paused else None)
            events.append(r.TurnStarted(turn.bot, turn.number) if turn else None)
            events += [to_event(stamped(each, 0, 0.0), access) for each in state.pending]
            events.append(r.TurnWaiting(turn.bot, turn.number) if turn and turn.waiting else None)
        elif turn and turn.seq <= after:
            events.append(TurnReset(turn.bot, turn.number))
        return [event for event in [*events, *(self.draft() if turn else ())] if event]

    async def _history_at(self, head: int) -> Frame:
        if not (frame := self._history) or frame.seq != head:
            page = await transcript.page(self._view, head, DEFAULT_PAGE, None)
            frame = self._history = to_frame(History(page.messages, page.cursor, head))
        return frame

    def _frame(self, entry: Entry, access: Access | None) -> Frame | None:
        event = to_event(entry, access)
        key = (entry.seq, event is entry)
        if event and key not in self._frames:
            self._frames[key] = to_frame(event)
            if len(self._frames) > _FRAMES_KEPT:
                del self._frames[next(iter(self._frames))]
        return self._frames[key] if event else None
