"""The tasks of one runtime: a driver for each session in use, and the search for due work."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec.structs import replace

from minutebook.agent.agent import Agent
from minutebook.agent.entries import CODEC, AgentChanged, MessageSent
from minutebook.agent.live import LiveSession
from minutebook.agent.runner import Children
from minutebook.agent.state import AgentState
from minutebook.agent.tap import Tap
from minutebook.engine.driver import Driver
from minutebook.engine.feed import Broadcast
from minutebook.engine.view import View
from minutebook.errors import ConfigError, StoreError
from minutebook.journal.entry import Entry, Row, stamped, to_body
from minutebook.journal.store import NewSession, SessionInfo, Store
from minutebook.models.protocol import Shared
from minutebook.rooms.cast import Cast
from minutebook.rooms.state import LISTED_AS

if TYPE_CHECKING:
    from minutebook.runtime.fleet import Fleet
    from minutebook.team.team import Team

T = TypeVar("T")
logger = logging.getLogger("minutebook")

SCAN_SECONDS = 0.05
MAX_BACKGROUND_SESSIONS = 1000
RETRY_SECONDS = 10.0  # before a session that met a store error is tried again


class Live(Protocol):
    """A session of any kind, while this process has to do with it."""

    driver: Driver[Any]
    due: bool


class Host:
    def __init__(
        self,
        store: Store,
        agents: Mapping[str, Agent[Any]],
        background: bool,
        children: Callable[[Host], Children],
        tap: Tap | None,
        cast: Cast,
        kinds: Mapping[str, Callable[[Host, str], Live]],
        teams: Mapping[str, Team],
        temporal: str | None,
    ) -> None:
        self.temporal = temporal
        self.fleet: Fleet | None = None
        self.listed = [*agents, *teams, LISTED_AS]  # what the background takes up
        self.teams = teams  # by the name under which their tasks are listed
        self.tap = tap
        self.agents = agents
        self.cast = cast
        self._kinds = {"agent": Host._live_agent, **kinds}
        self.background = background
        self.is_open = False
        self._draining = False
        self._store = store
        self.shared = Shared()
        self.broadcast = Broadcast()
        self.children = children(self)
        self._live: dict[tuple[str, str], Live] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._scanner: asyncio.Task[None] | None = None
        self._resting_until: dict[str, float] = {}

    @property
    def store(self) -> Store:
        if not (self.is_open or self._tasks):  # work that closing cuts short may still need it
            raise ConfigError("the runtime is not open; use it inside `async with Runtime(...)`")
        return self._store

    async def open(self) -> None:
        await self._store.open()
        self.is_open, self._draining = True, False
        if self.temporal:
            await self._join(self.temporal)
        elif self.background:
            self._scanner = self.spawn(self._scan())

    async def drain(self, grace: float) -> None:
        self._draining, deadline = True, time.monotonic() + grace
        if self.fleet:
            self.fleet.stop_taking()
        for live in self._live.values():
            live.driver.draining = True
        while time.monotonic() < deadline and any(map(_runs_a_tool, self._live.values())):
            await asyncio.sleep(SCAN_SECONDS)

    async def close(self) -> None:
        if self._scanner:
            self._scanner.cancel()
        if self.fleet:
            self.fleet.stop_taking()
        for _ in range(2):  # the loop closes a dropped stream two turns later, and that interrupts
            await asyncio.sleep(0)
        self.is_open = False
        for live in self._live.values():
            live.driver.close()
        try:
            while self._tasks:
                await asyncio.wait(self._tasks)
            if self.fleet:
                await self.fleet.close()
            await self.shared.aclose()
        finally:
            self.broadcast.close()
            await self._store.close()

    async def view(self, id: str) -> View[AgentState]:
        """The session as it is stored at this moment."""
        view = View(self.store, CODEC, AgentState(), id)
        await view.load()
        return view

    async def create(self, draft: SessionInfo, agent: Agent[Any], message: MessageSent) -> bool:
        """Store a session with its agent and first message, so that it can always be resumed."""
        now = time.time()
        info = replace(
            draft,
            kind="agent",
            agent=agent.name,
            status="queued",
            created_at=now,
            updated_at=now,
            imported=0,
        )
        entries = [stamped(AgentChanged(agent.setup), 1, now), stamped(message, 2, now)]
        rows = [Row(entry.seq, now, to_body(entry)) for entry in entries]
        new = NewSession(info, rows, {message.id: 2} if message.id else {}, wake_at=0)
        return await self.insert(new, entries)

    async def insert(self, new: NewSession, entries: Sequence[Entry]) -> bool:
        """Store a session of any kind, unless its id is taken."""
        for stored in await self._store.create([new]):
            self.broadcast.publish(stored, entries)
            if self.fleet and not stored.parent and new.wake_at is not None:
                self.fleet.waker.wake(stored, is_current=True)
            return True
        return False

    async def add(
        self,
        session: SessionInfo,
        entry: Entry,
        status: str | None = None,
        unless: Collection[str] = (),
        input_id: str | None = None,
        if_head: int | None = None,
    ) -> int:
        """Append input. See `Store.add`."""
        seq, at = await self._store.add(
            session,
            to_body(entry),
            status=status,
            unless=unless,
            input_id=input_id,
            if_head=if_head,
        )
        if at is not None:
            self.broadcast.publish(session, [stamped(entry, seq, at)])
        if self.fleet and not session.parent:  # waking a child is up to its parent
            self.fleet.waker.wake(session)
        return seq

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that outlives a cancelled caller, and that closing waits for."""
        task = asyncio.Task(work)  # never eagerly, as a driver that nobody holds yet would end
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def hold(self, id: str) -> AbstractContextManager[LiveSession]:
        return self.hold_as("agent", id)

    @contextmanager
    def hold_as(self, kind: str, id: str) -> Iterator[Any]:
        """Keep the session in memory and up to date."""
        live = self._live.get((kind, id)) or self._start(kind, id)
        live.driver.holders += 1
        try:
            yield live
        finally:
            live.driver.holders -= 1
            live.driver.poke()

    def held(self, kind: str, id: str) -> Any:
        """The session if it is in memory, or None."""
        return self._live.get((kind, id))

    def rest(self, id: str) -> None:
        """Leave the session out of the search for work for a while."""
        if self._scanner:
            self._resting_until[id] = time.time() + RETRY_SECONDS

    async def _join(self, address: str) -> None:
        from minutebook.runtime.fleet import Fleet, Waker  # Temporal's SDK is slow to load

        try:
            waker = await Waker.open(address, self._store)
            self.fleet = Fleet(self, waker)
            if self.background:
                await self.fleet.serve(self.listed)
        except BaseException:
            await self.close()
            raise

    def _live_agent(self, id: str) -> Live:
        return LiveSession(self, id, self.agents if self.background else {})

    def _start(self, kind: str, id: str) -> Live:
        live = self._live[kind, id] = self._kinds[kind](self, id)

        def on_exit(error: Exception | None) -> None:
            del self._live[kind, id]
            if error:
                self.rest(id)

        live.driver.draining, live.driver.may_claim = self._draining, not self.temporal
        self.spawn(live.driver.run(on_exit))
        return live

    async def _scan(self) -> None:
        while not self._draining:
            now = time.time()
            resting = self._resting_until = {
                i: t for i, t in self._resting_until.items() if t > now
            }
            driving = sum(live.driver.driving for live in self._live.values())
            try:
                room = max(0, MAX_BACKGROUND_SESSIONS - driving) + len(resting)
                for id in await self._store.due(self.listed, now, room):
                    if id not in resting and (info := await self._store.get(id)):
                        with self.hold_as(info.kind, id) as live:
                            live.due = True
            except StoreError as error:
                logger.error("cannot look for work: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(SCAN_SECONDS)


def _runs_a_tool(live: Live) -> bool:
    """A call to a subagent does not count: the tools in the child's own session do."""
    if not isinstance(live, LiveSession):
        return False
    calls = live.view.state.run.calls if live.view.state.run else {}
    return live.driver.may_be_running(
        ref for ref, call in calls.items() if call.started and not call.child
    )
