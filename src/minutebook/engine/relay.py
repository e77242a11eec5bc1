"""Live-only events between the processes that have one session in hand."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from minutebook.engine.view import View
from minutebook.journal.entry import Entry
from minutebook.journal.store import Line, Position

_ASK_AGAIN_SECONDS = 0.05
_DECLARE_SECONDS = 0.05  # so that a crowd which arrives at once is listed only a few times


class Screen(Protocol):
    """What a machine shows live. Some events add up to a draft, which an entry later replaces."""

    def pack(self, event: Any) -> bytes: ...

    def draft(self) -> Sequence[object]:
        """Events that give the draft so far."""

    def unpack(self, packed: bytes, in_step: bool) -> None:
        """Show another process's event. If it is late or follows a gap, it is not `in_step`."""

    def take_back(self) -> None:
        """Void the draft, if there is one."""

    def settle(self, entry: Entry) -> bool:
        """Square the draft with an entry from elsewhere. Returns whether it outdates events."""


class _Shown(Struct, array_like=True, tag=0, gc=False):
    epoch: int
    number: int  # how many events the driver had shown before
    head: int  # the entry that it follows
    events: list[bytes]
    is_draft: bool = False


class _Ask(Struct, array_like=True, tag=1):
    """For the driver's draft, and for who is present."""


class _Present(Struct, array_like=True, tag=2):
    who: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode: Callable[[bytes], Any] = msgspec.msgpack.Decoder(_Shown | _Ask | _Present).decode


class Relay:
    """The driver numbers its events and says which entry each follows.

    A follower holds an event back until it has that entry. After a gap, or under a new driver, it
    takes back its draft and asks for the driver's.
    """

    def __init__(self, view: View[Any]) -> None:
        self.screen: Screen | None = None
        self.on_presence: Callable[[int, bytes | None], None] = lambda peer, who: None
        self.told: Position = None  # where the store last said that the session stands
        self._view = view
        self._line: Line | None = None
        self._follows = False
        self._leads = False
        self._epoch = 0
        self._count = 0  # of the epoch's events that were shown here
        self._outdated = 0  # events that follow an earlier entry than this are late
        self._early: deque[_Shown] = deque()
        self._asked_at = 0.0
        self._present: Callable[[], bytes] | None = None
        self._will_declare = False

    def connect(self) -> None:
        if self.screen:
            self._line = self._view.store.line(self._view.id, self)

    @property
    def is_following(self) -> bool:
        return self._follows and not self._leads

    def follow(self, while_driving: bool = False) -> None:
        """Have other processes' events shown here, from now on."""
        if self._line:
            if not self._follows:
                self._follows, self._outdated = True, self._view.head
            self._line.follow(while_driving)

    def lead(self, epoch: int | None) -> None:
        """This process has won the claim, or with None no longer has it."""
        if epoch is not None:
            self._begin(epoch)
            self._early.clear()
        self._leads, self._outdated = epoch is not None, self._view.head

    def send(self, event: object) -> None:
        if self._leads and self._line and self.screen:
            if self._line.peers:
                packed = [self.screen.pack(event)]
                self._line.send(_encode(_Shown(self._epoch, self._count, self._view.head, packed)))
            self._count += 1

    def declare(self, who: Callable[[], bytes] | None) -> None:
        """Tell the other followers who is present here."""

        def send() -> None:
            self._will_declare = False
            if self._line and who:
                self._line.send(_encode(_Present(who())))

        self._present = who
        if who and self._line and self._line.peers and not self._will_declare:
            self._will_declare = True
            asyncio.get_running_loop().call_later(_DECLARE_SECONDS, send)

    async def news(self) -> AsyncIterator[Sequence[Entry]]:
        """Fold and yield what others have appended, and show what happened in between."""
        view, told = self._view, self.told
        if self.is_following and told and view.info and told[0] == view.info.key:
            # Word of an entry comes behind the events before it, so reading on would outrun them.
            async for entries in view.read(view.head, told[1]):
                view.fold(entries)
                for part in self._weave(entries):
                    yield part
        else:
            async for entries in view.news():
                for part in self._weave(entries):
                    yield part

    # For the store.

    def joined(self) -> None:
        self._asked_at = 0.0
        self._ask()
        self.declare(self._present)

    def part(self, peer: int) -> None:
        self.on_presence(peer, None)

    def hear(self, peer: int, message: bytes) -> None:
        with suppress(ValueError):  # another release may say what this one does not know
            match heard := _decode(message):
                case _Shown() if self.is_following:
                    self._early.append(heard)
                    self._show_up_to(self._view.head)
                case _Present() if self._line and peer in self._line.peers:
                    self.on_presence(peer, heard.who)
                case _Ask():
                    self._answer()

    def _weave(self, entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
        if not self.screen or self._leads:
            yield entries
            return
        for entry in entries:
            if self.screen.settle(entry):
                self._outdated = entry.seq
            yield (entry,)
            self._show_up_to(entry.seq)

    def _answer(self) -> None:
        if self._leads and self._line and self.screen:
            draft = [*map(self.screen.pack, self.screen.draft())]
            self._line.send(_encode(_Shown(self._epoch, self._count, self._view.head, draft, True)))
        self.declare(self._present)

    def _ask(self) -> None:
        if self._line and (now := time.monotonic()) > self._asked_at + _ASK_AGAIN_SECONDS:
            self._asked_at = now
            self._line.send(_encode(_Ask()), to_driver=True)

    def _begin(self, epoch: int) -> None:
        self._epoch, self._count = epoch, 0
        if self.screen:
            self.screen.take_back()

    def _show_up_to(self, head: int) -> None:
        while self._early and self._early[0].head <= head:
            if (shown := self._early.popleft()).epoch >= self._epoch:
                self._show(shown)

    def _show(self, shown: _Shown) -> None:
        assert self.screen
        if shown.epoch > self._epoch:
            self._begin(shown.epoch)
        is_next, is_late = shown.number == self._count, shown.head < self._outdated
        if shown.is_draft and is_next:
            return  # someone else asked for it
        in_step = (is_next or shown.is_draft) and not is_late
        if not in_step:
            self._ask()
        elif shown.is_draft:
            self.screen.take_back()
            self._count = shown.number
        else:
            self._count += 1
        for packed in shown.events:
            with suppress(ValueError):
                self.screen.unpack(packed, in_step)
