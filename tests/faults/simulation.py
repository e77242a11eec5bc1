"""A clock that never waits, and processes on a real SQLite file whose timing a seed decides."""

import asyncio
import contextvars
import secrets
import selectors
import time

from minutebook import StoreError
from minutebook.journal.sqlite import SqliteStore, schema
from minutebook.journal.sqlite.connection import connect
from minutebook.journal.sqlite.writer import Writer, _deliver, _Write

CURRENT = contextvars.ContextVar("process")


class Clock(selectors.SelectSelector):
    """Jumps to the next timer. It takes over this interpreter's clocks and random ids for good."""

    def __init__(self):
        super().__init__()
        time.monotonic = lambda: self.now
        time.time = lambda: 1.8e9 + self.now
        secrets.token_hex = lambda size: self.rng.randbytes(size).hex()
        self.now = 0.0

    def select(self, timeout):
        assert timeout is not None, "a hang: every task waits, and no timer is set"
        self.now += timeout + 1e-5
        return []


class Disk:
    """One file, and connections to it that pass from process to process, as opening is slow."""

    def __init__(self, path):
        self.path, self.spare = str(path), []

    def connections(self):
        if self.spare:
            return self.spare.pop()
        writer = connect(self.path, timeout=0)
        writer.execute("PRAGMA synchronous=OFF")
        schema.prepare(writer, self.path)
        writer.execute("PRAGMA synchronous=OFF")
        return writer, connect(self.path, timeout=0)

    def wipe(self):
        self.spare.append(pair := self.connections())
        tables = "entries", "input_ids", "checkpoints", "sessions"
        pair[0].executescript(f"BEGIN; {''.join(f'DELETE FROM {t};' for t in tables)} COMMIT")


class Process(SqliteStore):
    """Dies just before or after its transaction number `life`, and drops its lock at once."""

    def __init__(self, disk, rng, life=None, on_death=None):
        super().__init__(":memory:")
        self.path = disk.path
        self._liveness = type(self._liveness)(disk.path)
        self.disk, self.rng, self.life, self.on_death = disk, rng, life, on_death
        self.is_dead = False

    async def open(self):
        self._pair = db, self._reader = self.disk.connections()
        self._writer = SeededWriter(db, self)

    async def close(self):
        self._watcher.close()
        await self._writer.close()
        if not self.is_dead:
            self._liveness.close()
        self.disk.spare.append(self._pair)

    def die(self):
        self.is_dead = True
        if lock := self._liveness._lock:
            lock.close()  # its file stays, as after a real death
        self.on_death()


class SeededWriter(Writer):
    """The real transactions, at moments that the seed picks in place of the writing thread."""

    def __init__(self, db, process):
        self._db, self._path, self._process = db, process.path, process
        self._loop, self._waiting, self._count = asyncio.get_running_loop(), [], 0

    def submit(self, operation, in_transaction=True):
        if not self._waiting:
            chance = self._process.rng.random()
            self._loop.call_later(chance / 100 if chance < 0.3 else 0, self._commit)
        self._waiting.append(write := _Write(operation, self._loop.create_future(), in_transaction))
        return write.done

    async def close(self):
        if self._waiting:
            self._commit()

    def _commit(self):
        process, writes, self._waiting = self._process, self._waiting, []
        self._count += 1
        is_last = self._count == process.life
        if writes and not (process.is_dead or (is_last and process.rng.random() < 0.5)):
            outcomes = self._run(writes)
        if is_last:
            process.die()
        if process.is_dead or not writes:
            outcomes = [(None, StoreError("the process is dead")) for _ in writes]
        self._loop.call_soon(_deliver, writes, outcomes)
