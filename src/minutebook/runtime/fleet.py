"""A runtime's part in a fleet: it wakes the workers, and in the background it is one of them."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from minutebook.cluster import Held, Next
from minutebook.cluster.waker import Waker
from minutebook.cluster.worker import Worker
from minutebook.engine.driver import Driver
from minutebook.errors import ConfigError, RunFailed, SessionNotFound
from minutebook.journal.store import SessionInfo
from minutebook.runtime.host import MAX_BACKGROUND_SESSIONS, Host

__all__ = ["Fleet", "Waker"]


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
                return await self._drive(live, info, force)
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
            await self.take_turn(live.driver, force)
        standing = live.view.state.standing()
        if standing.wake_at is None:
            return None
        after = Next(max(standing.wake_at - time.time(), 0), standing.agent or info.agent)
        if not is_wanted and after == (0, info.agent) and info.agent in self._host.listed:
            raise ConfigError("this worker lacks an agent or a model that it needs")
        return after

    async def take_turn(self, driver: Driver[Any], force: bool) -> None:
        store = self._host.store
        if driver.driving or not (claim := await store.claim(driver.view.session, force)):
            raise Held
        with suppress(RunFailed):  # the runtime has closed, and another worker is to go on
            await driver.take_turn(claim)
