"""A runtime's part in a fleet: it wakes the workers, and in the background it is one of them."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from minutebook.agent import entries as e
from minutebook.agent.live import LiveSession
from minutebook.cluster import Held, Next
from minutebook.cluster.waker import Waker
from minutebook.cluster.worker import Worker
from minutebook.cluster.workflows import SWEEP_SECONDS
from minutebook.engine.driver import Driver
from minutebook.errors import ConfigError, RunFailed, SessionNotFound, StoreError, describe
from minutebook.journal.store import SessionInfo
from minutebook.runtime.ancestry import Ancestry
from minutebook.runtime.host import MAX_BACKGROUND_SESSIONS, Host

__all__ = ["Fleet", "Waker"]
logger = logging.getLogger("minutebook")


class Fleet:
    def __init__(self, host: Host, waker: Waker) -> None:
        self.waker = waker
        self._host = host
        self._worker: Worker | None = None
        self._drivers: dict[str, Driver[Any]] = {}

    async def serve(self, names: Collection[str]) -> None:
        self._worker = Worker(self.waker, self, names, MAX_BACKGROUND_SESSIONS)
        await self._worker.start()

    def stop_taking(self) -> None:
        if self._worker:
            self._worker.stop_taking()

    async def close(self) -> None:
        if self._worker:
            await self._worker.close()
        await self.waker.close()

    # For the worker.

    async def drive(self, uid: str, force: bool) -> Next | None:
        host = self._host
        try:
            if not (info := await host.store.find(uid)):
                return None
            with host.hold_as(info.kind, info.id) as live:
                await live.driver.reach(info.head)
                self._drivers[uid] = live.driver
                return await (self._drive_child if info.parent else self._drive)(live, info, force)
        except SessionNotFound:
            return None
        finally:
            self._drivers.pop(uid, None)

    def doubt(self, uid: str) -> None:
        if driver := self._drivers.get(uid):
            driver.doubt()

    async def _drive(self, live: Any, info: SessionInfo, force: bool) -> Next | None:
        live.due = True
        if is_wanted := live.wanted(live.view.state):
            await self._take_turn(live.driver, force)
        standing = live.view.state.standing()
        if standing.wake_at is None:
            return None
        after = Next(max(standing.wake_at - time.time(), 0), standing.agent or info.agent)
        if not is_wanted and after == (0, info.agent) and info.agent in self._host.listed:
            raise ConfigError("this worker lacks an agent or a model that it needs")
        return after

    async def _drive_child(self, live: LiveSession, info: SessionInfo, force: bool) -> Next | None:
        with Ancestry(self._host) as above:
            await above.load(info)
            state, root = live.view.state, above.links[0][0].view.state
            if not above.is_awaited():
                return None
            listed_as = root.queue[root.current or 0]
            if state.pending and not state.rest:  # a crash may have come before the call
                await self._call_parent(above)
            if state.queue and not state.rest and not state.halted:
                try:
                    await self._take_child(live, above, force)
                except Held:
                    raise Held(Next(SWEEP_SECONDS, listed_as)) from None
            if not above.is_awaited():  # look again, as a wake for a resume may have been spared
                return Next(0, listed_as)
            if not state.queue or state.rest or state.halted:
                await self._call_parent(above)
                return None
            return Next(max((state.standing().wake_at or 0) - time.time(), 0), listed_as)

    async def _take_child(self, live: LiveSession, above: Ancestry, force: bool) -> None:
        failures: list[Exception] = []
        calling: list[asyncio.Task[None]] = []

        def on_news(events: Iterable[Any]) -> None:
            failures.extend(event for event in events if isinstance(event, Exception))
            live.driver.poke()

        def on_events(events: Iterable[Any]) -> None:
            if any(isinstance(event, e.Requested) for event in events):
                calling.append(asyncio.create_task(self._call_parent(above)))

        try:
            agent, live.runner.parent = await above.rebuild()
        except (StoreError, SessionNotFound):
            raise
        except Exception as error:
            if above.is_awaited():  # or the run above has ended meanwhile, which is the cause
                await self._fail_child(live, error, force)
            return
        live.assigned = lambda: agent if above.is_awaited() and not failures else None
        for each, _ in above.links:
            above.watch(each, on_news)
        above.watch(live, on_events)
        try:
            await self._take_turn(live.driver, force)
        finally:
            live.assigned = None
            live.runner.forget()
            await asyncio.gather(*calling, return_exceptions=True)
        if failures:
            raise failures[0]

    async def _fail_child(self, live: LiveSession, error: Exception, force: bool) -> None:
        """The error's text is not stored, as the hooks that would redact it are the agent's."""
        logger.error("subagent %s cannot be rebuilt: %s", live.view.id, describe(error))
        live.obstacle = f"rebuilding it raised {type(error).__name__}; see its worker's log"
        try:
            await self._take_turn(live.driver, force)
        finally:
            live.obstacle = None

    async def _call_parent(self, above: Ancestry) -> None:
        """Before the activity ends, so that Temporal has it done again after a crash."""
        parent, ref = above.links[-1]
        await self._host.add(parent.view.session, e.SubagentCalled(ref))
        await self.waker.insist(parent.view.session)

    async def _take_turn(self, driver: Driver[Any], force: bool) -> None:
        store = self._host.store
        if driver.driving or not (claim := await store.claim(driver.view.session, force)):
            raise Held
        with suppress(RunFailed):  # the runtime has closed, and another worker is to go on
            await driver.take_turn(claim)
