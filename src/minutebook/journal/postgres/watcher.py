"""Keeping up with what other processes do to the sessions that this one has in hand.

A session's row names its holder and its watchers, and whoever writes to it mails them. Polling
covers the rest: a watch that is not in the row yet, lost mail, deaths, and a pooler.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import msgspec

from minutebook.errors import StoreError
from minutebook.journal.postgres.database import Database, escaped, unescaped
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.postgres.mail import Letter, Mail
from minutebook.journal.postgres.writer import Job, Outcome, Whereabouts, Write, Writer
from minutebook.journal.store import Listener, Position

POLL_SECONDS = 0.025
SWEEP_SECONDS = 1.0
_BRIEF_SECONDS = 0.25  # most watches have ended or won the claim by then, and cost no write
_MAIL_SECONDS = 0.1  # how long mail has to overtake a sweep, as it also has the live events
_WATCHING, _FOLLOWING = 1, 2
_POLL = """
    SELECT id, followers IS DISTINCT FROM mb.living(followers), json_build_array(key, roll, head,
        CASE WHEN mb.is_held(holder, claimed_at, $2) THEN holder END, watchers, followers)
    FROM mb.sessions WHERE id = ANY ($1)
"""
_decode = msgspec.json.Decoder(Whereabouts).decode


class Watch:
    """All of this process's interest in one session. It is the session's `Line`, too."""

    def __init__(self, watcher: "Watcher", id: str) -> None:
        self.id = id
        self.callbacks: list[Callable[[Position], None]] = []
        self.listener: Listener | None = None
        self.peers: Collection[int] = ()
        self.known: Whereabouts | None = None
        self.refused_by: int | None = None  # the holder, if the last claim was refused
        self.level = 0  # as it was last written to the row
        self.follows = self.follows_while_driving = False
        self.since = time.monotonic()
        self._watcher = watcher

    def follow(self, while_driving: bool) -> None:
        self.follows = True
        self.follows_while_driving |= while_driving
        self._watcher.unsettle(self)

    def send(self, message: bytes, to_driver: bool = False) -> None:
        holder = self.known.holder if self.known and to_driver else None
        self._watcher.tell({*self.peers, holder}, Letter(self.id, message))


class Watcher:
    def __init__(self, db: Database, lifeline: Lifeline) -> None:
        self.watches: dict[str, Watch] = {}
        self.mail = Mail(db, lifeline, self._read)
        self.writer = Writer(db, lifeline, self._written)
        self._db = db
        self._lifeline = lifeline
        self._me = lifeline.token
        self._unsettled: set[Watch] = set()
        self._poller: asyncio.Task[None] | None = None
        self._is_closed = False

    def watch(self, id: str, callback: Callable[[Position], None]) -> Callable[[], None]:
        watch = self.watches.get(id) or self.watches.setdefault(id, Watch(self, id))
        watch.callbacks.append(callback)
        self.unsettle(watch)

        def stop() -> None:
            watch.callbacks.remove(callback)
            if not watch.callbacks:
                del self.watches[id]
                self._unsettled.discard(watch)
                if watch.level:
                    self._attend(watch, 0)

        return stop

    def close(self) -> None:
        self._is_closed = True
        if self._poller:
            self._poller.cancel()

    def unsettle(self, watch: Watch) -> None:
        if watch.callbacks and not self._is_closed:
            self._unsettled.add(watch)
            self._poller = self._poller or asyncio.create_task(self._keep_polling())

    def is_held_elsewhere(self, id: str, key: int) -> bool:
        """What is known may be a moment old, so it only saves asking again after a refusal."""
        if not ((watch := self.watches.get(id)) and (known := watch.known)):
            return False
        return known.key == key and known.holder is not None and known.holder == watch.refused_by

    def tell(self, processes: Iterable[int | None], letter: Letter) -> None:
        for process in processes:
            if process and process != self._me:
                self.mail.send(process, letter)

    def _written(self, job: Job, outcome: Outcome) -> None:
        if not (session := outcome.session):
            return
        verb = job.write.verb
        news = None if verb == "delete" else session
        if not outcome.refusal and (session.watchers or session.holder != self._me):
            self.tell({*(session.watchers or ()), session.holder}, Letter(job.id, news))
        if watch := self.watches.get(job.id):
            self._learn(watch, news, is_own=verb == "commit" and not outcome.refusal)
            if verb == "claim":
                watch.refused_by = session.holder if outcome.refusal else None
            if verb == "attend" and job.write.level == _FOLLOWING and watch.listener:
                watch.listener.joined()

    def _read(self, sender: int, letter: Letter) -> None:
        if not (watch := self.watches.get(letter.id)):
            return
        if not isinstance(letter.content, bytes):
            self._learn(watch, letter.content)
        elif watch.listener:
            watch.listener.hear(sender, letter.content)

    def _learn(self, watch: Watch, new: Whereabouts | None, is_own: bool = False) -> None:
        old = watch.known
        if old and new and (new.key, new.roll, new.head) < (old.key, old.roll, old.head):
            return  # it was overtaken on its way
        watch.known = new
        if not (old and new and old.key == new.key):
            watch.level = 0
        if not (old and new) or (old.holder, old.key) != (new.holder, new.key):
            self.unsettle(watch)
        if watch.peers or (new and new.followers):
            were = watch.peers
            watch.peers = {*((new and new.followers) or ())} - {self._me}
            for gone in were:
                if gone not in watch.peers and watch.listener:
                    watch.listener.part(gone)
        position = (new.key, new.head) if new else None
        if not is_own and position != ((old.key, old.head) if old else None):
            self._report(watch, position)

    def _report(self, watch: Watch, position: Position) -> None:
        for callback in tuple(watch.callbacks):
            callback(position)

    def _attend(self, watch: Watch, level: int) -> None:
        def check(done: asyncio.Future[Outcome]) -> None:
            if done.exception():
                watch.level = 0
                self.unsettle(watch)

        if watch.known and not self._is_closed:
            watch.level = level
            job = Job(Write("attend", watch.known.key, level=level), watch.id)
            self.writer.submit(job).add_done_callback(check)

    def _settle(self, watch: Watch, now: float) -> bool:
        """Put the watch into the session's row if it should be. Returns whether mail will come."""
        if not watch.known:
            return False
        is_driving = watch.known.holder == self._me
        if watch.follows_while_driving or (watch.follows and not is_driving):
            if watch.level < _FOLLOWING:
                self._attend(watch, _FOLLOWING)
        elif not (is_driving or watch.level) and now > watch.since + _BRIEF_SECONDS:
            self._attend(watch, _WATCHING)
        return is_driving or watch.level > 0

    async def _keep_polling(self) -> None:
        swept, back = time.monotonic(), self._lifeline.back
        try:
            while self.watches:
                await asyncio.sleep(POLL_SECONDS)
                now = time.monotonic()
                if not self._lifeline.is_listening:
                    await self._poll([*self.watches.values()])
                    await asyncio.sleep(POLL_SECONDS)
                    continue
                if back != self._lifeline.back:  # others may have struck this process off
                    back = self._lifeline.back
                    for watch in self.watches.values():
                        if watch.level:
                            self._attend(watch, watch.level)
                self._unsettled = {each for each in self._unsettled if not self._settle(each, now)}
                if now > swept + SWEEP_SECONDS:
                    swept = now
                    await self._poll([*self.watches.values()])
                elif self._unsettled:
                    await self._poll([*self._unsettled])
        finally:
            self._poller = None

    async def _poll(self, watches: list[Watch]) -> None:
        before = [watch.known for watch in watches]
        rows = None
        with suppress(StoreError):
            ids = [escaped(watch.id) for watch in watches]
            rows = await self._db.fetch(_POLL, ids, self._lifeline.back)
        found = {unescaped(row[0]): row for row in rows or ()}
        for watch, known in zip(watches, before, strict=True):
            if not (row := found.get(watch.id)):
                if watch.known is known:
                    self._learn(watch, None)
                    self._report(watch, None)  # it then looks for itself, and meets any error
                continue
            new = _decode(row[2])
            if new != watch.known and watch.level == _FOLLOWING:
                asyncio.get_running_loop().call_later(_MAIL_SECONDS, self._learn, watch, new)
            elif new != watch.known:
                self._learn(watch, new)
            if row[1] and watch.callbacks:  # a follower has died, and any such write strikes it off
                self._attend(watch, watch.level)
