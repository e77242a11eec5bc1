"""Noticing other processes' writes, which SQLite has no way to announce."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from minutebook import jsonio
from minutebook.errors import StoreError
from minutebook.journal.store import Position

POLL_SECONDS = 0.02
Callback = Callable[[Position], None]
# In one row, as each row costs a wait for the GIL.
_POSITIONS = """SELECT json_group_object(id, json_array(key, head)) FROM sessions
    WHERE id IN (SELECT value FROM json_each(?))"""
_decode = msgspec.json.Decoder(dict[str, tuple[int, int]]).decode


class Watcher:
    """Polls while anything is watched, with one query for all sessions."""

    def __init__(self, query: Callable[..., list[Any]]) -> None:
        self._query = query
        self._callbacks: dict[str, list[Callback]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._version: object = None
        self._positions: dict[str, tuple[int, int]] = {}

    def watch(self, id: str, callback: Callback) -> Callable[[], None]:
        self._callbacks.setdefault(id, []).append(callback)
        self._timer = self._timer or self._schedule()

        def stop() -> None:
            self._callbacks[id].remove(callback)
            if not self._callbacks[id]:
                del self._callbacks[id]

        return stop

    def notify(self, id: str, position: Position) -> None:
        for callback in tuple(self._callbacks.get(id, ())):
            callback(position)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _schedule(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._timer = self._schedule() if self._callbacks else None
        try:
            version = self._query("PRAGMA data_version")
            if version == self._version:
                return
            self._version = version
            [(found,)] = self._query(_POSITIONS, jsonio.encode(list(self._callbacks)).decode())
            positions = _decode(found)
        except StoreError:
            positions = {}  # each watcher then looks for itself, and meets the error
        for id in list(self._callbacks):
            if id not in positions or positions[id] != self._positions.get(id):
                self.notify(id, positions.get(id))
        self._positions = positions
