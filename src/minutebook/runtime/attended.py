"""What rooms and coding tasks share: they are driven for as long as someone attends."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minutebook.engine.driver import Driver


class Attended:
    driver: Driver[Any]

    def __init__(self) -> None:
        self.due = False
        self._attending = 0
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def attended(self) -> Iterator[None]:
        """Drive the session meanwhile."""
        self._attending += 1
        self.driver.poke()
        try:
            yield
        finally:
            self._attending -= 1
            self.driver.poke()

    def _set_alarm(self, at: float | None) -> None:
        if self._alarm:
            self._alarm.cancel()
        if at is not None:
            self._alarm = asyncio.get_running_loop().call_later(at - time.time(), self.driver.poke)
