"""Runs that belong to the server, and go on whether or not their client stays."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from typing import Any

from minutebook.agent.events import Result
from minutebook.errors import RunFailed

_attending: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly


class DetachedRun:
    """Stays with a session's stream to its end, since leaving it would interrupt the run."""

    def __init__(self, stream: AsyncGenerator[Any, None]) -> None:
        self._keeps_events = True
        self._unread: list[Any] = []
        self._news = asyncio.Event()
        self._outcome: Result[Any] | Exception | None = None
        self._task = asyncio.create_task(self._attend(stream))
        _attending.add(self._task)
        self._task.add_done_callback(_attending.discard)

    @classmethod
    def unwatched(cls, run: Awaitable[Result[Any]]) -> "DetachedRun":
        """For a client that wants only the result, so that no event is passed along for it."""

        async def stream() -> AsyncGenerator[Result[Any], None]:
            yield await run

        return cls(stream())

    async def has_begun(self, seconds: float) -> bool:
        """Wait a little for a first event. Raises whatever refused the input."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)
        if isinstance(self._outcome, Exception) and not is_failure(self._outcome):
            raise self._outcome
        return self._news.is_set()

    async def events(self) -> AsyncGenerator[list[Any], None]:
        """What has come since the last time, until there is an outcome."""
        while self._unread or self._outcome is None:
            await self._news.wait()
            self._news.clear()
            events, self._unread = self._unread, []
            yield events

    def leave(self) -> None:
        """The client has gone, so nothing more is kept for it."""
        self._keeps_events, self._unread = False, []

    async def outcome(self) -> Result[Any] | RunFailed:
        await asyncio.shield(self._task)
        assert self._outcome is not None
        if isinstance(self._outcome, Result):
            return self._outcome
        if isinstance(self._outcome, RunFailed) and is_failure(self._outcome):
            return self._outcome
        raise self._outcome

    async def _attend(self, stream: AsyncGenerator[Any, None]) -> None:
        try:
            async for event in stream:
                if isinstance(event, Result):
                    self._outcome = event
                elif self._keeps_events:
                    self._unread.append(event)
                self._news.set()
        except Exception as error:
            self._outcome = error
            self._news.set()


def is_failure(error: Exception) -> bool:
    """Whether the run itself failed, and not the request or the server."""
    return isinstance(error, RunFailed) and error.kind not in ("shutdown", "store")
