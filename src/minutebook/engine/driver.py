"""The driver: follows a session's journal and, while it has the claim, carries out its steps."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Generic

from minutebook import threads
from minutebook.engine import instant
from minutebook.engine.feed import Follower
from minutebook.engine.machine import Machine, S, Work
from minutebook.engine.relay import Relay
from minutebook.engine.signal import Signal
from minutebook.engine.view import View
from minutebook.errors import RunFailed, StoreError
from minutebook.journal.entry import Entry, Row, stamped, to_body
from minutebook.journal.store import Claim, ClaimLost, Position, Stale

CLAIM_RETRY_SECONDS = 0.02
ABORT_GRACE_SECONDS = 2.0
logger = logging.getLogger("minutebook")


class Driver(Generic[S]):
    """There is one for a session in a runtime, and only while it is held or has work.

    It decides ahead on a draft of the state, so that all entries up to the next effect share one
    commit. If input got in first, the draft is dropped. The outcomes of work are kept and offered
    again, and the decisions are made anew.
    """

    def __init__(self, view: View[S], machine: Machine[S]) -> None:
        self.view = view
        self.followers: set[Follower] = set()
        self.relay = Relay(view)
        self.holders = 0
        self.draining = False  # what runs may finish and is recorded, but nothing new starts
        self.may_claim = True  # in a fleet it is handed its claim instead
        self.force_at = math.inf  # from this monotonic time, one claim is taken from whoever has it
        self._machine = machine
        self._handed: Claim | None = None
        self._in_doubt = False
        self._waiting: set[Signal] = set()
        self._signal = Signal()
        self._has_news = False
        self._committing = 0
        self._closing = False
        self._error: Exception | None = None
        self._epoch: int | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.outcomes: list[Entry] = []  # of work, until they are stored
        self._loaded = asyncio.Event()
        self._at_rest = asyncio.Event()
        self._at_rest.set()

    @property
    def driving(self) -> bool:
        return self._epoch is not None

    def may_be_running(self, keys: Iterable[str]) -> bool:
        """Whether any of this work is in flight, or a commit is that may start some."""
        return bool(self._committing) or any(key in self._tasks for key in keys)

    async def loaded(self) -> None:
        await self._loaded.wait()
        if self._error:
            raise self._error

    async def until(self, holds: Callable[[], bool]) -> None:
        """Looks again after new entries and at rest. Raises if the driver has stopped."""
        self._waiting.add(changed := Signal())
        try:
            await self.loaded()
            while not holds():
                await changed.wait()
                await self.loaded()
        finally:
            self._waiting.remove(changed)

    async def reach(self, head: int) -> None:
        """Wait until the entries up to `head` are folded."""
        await self.loaded()
        if self.view.head < head:
            self._has_news = True
            self._signal.set()
            await self.until(lambda: self.view.head >= head)

    async def take_turn(self, claim: Claim) -> None:
        """Drive with this claim, until the session is at rest or the claim is lost."""
        self._handed = claim
        self._signal.set()
        await self.until(lambda: self._handed is not claim)

    def doubt(self) -> None:
        """Find out now whether the claim still holds, and not only with the next entry."""
        self._in_doubt = True
        self._signal.set()

    async def at_rest(self) -> None:
        """Wait for as long as letting go of the claim should take."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._at_rest.wait(), 2 * ABORT_GRACE_SECONDS)

    def poke(self) -> None:
        """Have the machine asked again."""
        self._signal.set()

    def close(self) -> None:
        """Stop as a crash would, but keep what has finished and release the claim."""
        self._closing = True
        self._signal.set()

    def record(self, entry: Entry) -> None:
        """Append a fact on behalf of work that is still running."""
        if asyncio.current_task() in self._tasks.values():
            self.outcomes.append(entry)
            self._signal.set()

    def publish(self, events: Sequence[object]) -> None:
        for follower in self.followers:
            follower.push(events)

    async def run(self, on_exit: Callable[[Exception | None], None]) -> None:
        """`on_exit` is called at the moment when this driver can no longer be joined."""
        stop_watching = self.view.store.watch(self.view.id, self._notice)
        try:
            await self.view.load()
            self.relay.connect()
            self._loaded.set()
            await self._follow()
        except Exception as error:
            self._error = error
            if not self.holders:
                logger.error("session %r cannot be driven: %s", self.view.id, error)
        finally:
            stop_watching()
            on_exit(self._error)
            self._error = self._error or RunFailed("the runtime closed", "shutdown", self.view.id)
            self._loaded.set()
            self._wake_waiters()
            self._machine.fail(self._error)
            for follower in self.followers:
                follower.fail(self._error)

    async def _follow(self) -> None:
        while not self._closing:
            await self._catch_up()
            info = self.view.info if self.may_claim and not self.draining else None
            if claim := self._handed:
                await self._hold_claim(claim)
                self._handed = None
                self._wake_waiters()
            elif info and self._machine.wanted(self.view.state):
                if claim := await self.view.store.claim(info, time.monotonic() >= self.force_at):
                    self.force_at = math.inf
                    await self._hold_claim(claim)
                else:
                    await self._signal.wait(CLAIM_RETRY_SECONDS)
            elif self.holders:
                await self._signal.wait()
            else:
                return

    def _notice(self, position: Position) -> None:
        view, self.relay.told = self.view, position
        # A commit of our own that is in flight finds out by itself whether it was overtaken.
        known = max(view.head, self._committing)
        if position and view.info and position[0] == view.info.key:
            is_news = position[1] > known
        else:
            is_news = bool(position or view.info)
        if is_news:
            self._has_news = True
            self._signal.set()

    async def _catch_up(self) -> bool:
        head = self.view.head
        while self._has_news:
            self._has_news = False
            async for entries in self.relay.news():
                self._announce(entries)
        return self.view.head != head

    def _announce(self, entries: Sequence[Entry], own: bool = False) -> None:
        self._machine.observe(entries, own)
        self.publish(entries)
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        for signal in self._waiting:
            signal.set()

    async def _hold_claim(self, claim: Claim) -> None:
        self.relay.lead(claim.epoch)
        self._epoch = epoch = claim.epoch
        self._has_news |= claim.head > self.view.head
        self._at_rest.clear()
        try:
            await self._drive(epoch)
        except ClaimLost:
            self._has_news = True
        except Exception:
            await self._abort()
            with suppress(StoreError):
                await self.view.store.abandon(self.view.session, epoch)
            raise
        finally:
            await self._abort()
            self.outcomes.clear()
            self._epoch = None
            self.relay.lead(None)
            self._at_rest.set()
            self._wake_waiters()

    async def _drive(self, epoch: int) -> None:
        state = self.view.draft()
        while True:
            if self._has_news and await self._catch_up():
                # The news may be a successor's, who has settled the work that still runs here.
                state, self._in_doubt = self.view.draft(), True
            if self._in_doubt and not await self._confirm(epoch, state):
                continue
            draft = _Draft(state, self.view.head)
            while eager := self._decide(draft):
                if waiting := [left for each in eager if (left := self._try_at_once(each))]:
                    self._launch(waiting)
                    await asyncio.sleep(0)
            rest = not (draft.work or draft.abort or self._tasks)
            if draft.entries or rest:
                self._committing = self.view.head + len(draft.entries)
                try:
                    await self.view.commit(epoch, draft.entries, draft.rows, state, release=rest)
                except Stale:
                    self._has_news = True
                    continue
                finally:
                    self._committing = 0
                del self.outcomes[: draft.outcomes]
                self._announce(draft.entries, own=True)
            if rest:
                return
            self._launch(draft.work)
            if draft.abort:
                await self._abort()
            else:
                timer = state.timer()
                await self._signal.wait(
                    timer - time.time() if timer and timer > draft.now else None
                )

    async def _confirm(self, epoch: int, state: S) -> bool:
        """Raises `ClaimLost`. Returns False if there is more news to fold first."""
        try:
            await self.view.commit(epoch, (), (), state, release=False)
        except Stale:
            self._has_news = True
            return False
        self._in_doubt = False
        return True

    def _decide(self, draft: "_Draft[S]") -> Sequence[Work]:
        """Fold the outcomes, then take steps until the machine starts work or has to wait.

        Returns the eager work, if any, to give a moment before deciding again.
        """
        if not (self._has_news or self._in_doubt):
            self._signal.clear()  # this sees to all else that has set it
        for key in [key for key, task in self._tasks.items() if task.done()]:
            if not (task := self._tasks.pop(key)).cancelled():
                task.result()  # work reports its own failures, so this is the store's, or a bug
        draft.stage(self.outcomes[draft.outcomes :])
        draft.outcomes = len(self.outcomes)
        if self._closing or self.draining:
            draft.abort = self._closing and bool(self._tasks)
            return ()
        while step := self._machine.decide(draft.state, self._tasks):
            draft.stage(step.entries)
            draft.abort, draft.work = step.abort, step.work
            if step.abort or step.work:
                break
        # Outcomes are sure to be stored, but decisions are not, so nothing may rest on those.
        is_certain = len(draft.entries) == draft.outcomes
        if is_certain and draft.work and all(each.eager for each in draft.work):
            work, draft.work = draft.work, ()
            return work
        return ()

    def _try_at_once(self, work: Work) -> Work | None:
        """Returns what is left to do. If that is nothing, a task and a loop turn are saved."""
        if not work.instant:
            return work
        outcome, rest = instant.begin(_awaited(work.perform))
        if rest is not None:
            return Work(work.key, lambda: rest)
        self.outcomes += outcome or ()
        return None

    def _launch(self, work: Sequence[Work]) -> None:
        for each in work:
            # Not by the loop's factory, which may run it before it is listed here.
            self._tasks[each.key] = asyncio.Task(self._perform(each))

    async def _perform(self, work: Work) -> None:
        try:
            outcome = await work.perform()
            if self._tasks.get(work.key) is asyncio.current_task():  # or it was given up on
                self.outcomes += outcome
        finally:
            self._signal.set()

    async def _abort(self) -> None:
        """Cancel all work. What finishes within the grace period still counts."""
        if self._tasks:
            for task in self._tasks.values():
                threads.abort(task)
            await asyncio.wait(self._tasks.values(), timeout=ABORT_GRACE_SECONDS)
            self._tasks.clear()


async def _awaited(perform: Callable[[], Awaitable[Sequence[Entry]]]) -> Sequence[Entry]:
    return await perform()


class _Draft(Generic[S]):
    """The next commit, and the work that is to follow it."""

    def __init__(self, state: S, head: int) -> None:
        self.state = state
        self.now = time.time()
        self.entries: list[Entry] = []
        self.outcomes = 0  # how many of the driver's are among them
        self.rows: list[Row] = []
        self.work: Sequence[Work] = ()
        self.abort = False
        self._head = head

    def stage(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            row = Row(self._head + len(self.rows) + 1, self.now, to_body(entry))
            self.rows.append(row)
            self.entries.append(entry := stamped(entry, row.seq, row.at))
            self.state.apply(entry)
