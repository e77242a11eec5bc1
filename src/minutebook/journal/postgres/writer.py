"""Sharing commits between sessions, and making each write exactly once."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import Any, Literal, TypeVar
from zlib import crc32

import asyncpg
import msgspec
from msgspec import Struct

from minutebook.errors import StoreError
from minutebook.journal.entry import Row
from minutebook.journal.postgres.database import FAILURES, RETRY_SECONDS, Database, is_outage
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.store import Checkpoint

T = TypeVar("T")

_BATCH_WRITES = 500
_BATCH_BYTES = 8 * 1024 * 1024


class Write(Struct, omit_defaults=True, gc=False):
    """What `apply` in the schema is to do. Each verb reads some of the fields."""

    verb: str
    key: int | None = None
    epoch: int | None = None
    after: int | None = None
    count: int | None = None
    at: float | None = None
    status: str | None = None
    wake_at: float | None = None
    agent: str | None = None
    release: bool = False
    force: bool = False
    statuses: list[str] | None = None
    input_id: str | None = None
    point: tuple[int, int, int, int, int] | None = None
    level: int | None = None
    id: str | None = None
    uid: str | None = None
    kind: str | None = None
    parent: str | None = None
    owner: str | None = None
    created_at: float | None = None
    imported: int | None = None
    metadata: str | None = None
    input_ids: dict[str, int] | None = None
    keys: list[int] | None = None
    ids: list[str] | None = None
    digest: str | None = None
    text: str | None = None
    words: list[str] | None = None


class Whereabouts(Struct, array_like=True, frozen=True, gc=False):
    """How far a session has got, and which processes have to do with it."""

    key: int
    roll: int
    head: int
    holder: int | None
    watchers: Sequence[int] | None
    followers: Sequence[int] | None


class Outcome(Struct, array_like=True, frozen=True, gc=False):
    refusal: Literal["stale", "lost", "missing", "known", "rewound"] | None
    answer: int | None
    session: Whereabouts | None


class Job(Struct, gc=False):
    write: Write
    id: str = ""  # of the session
    rows: Sequence[Row] = ()
    checkpoint: Checkpoint | None = None


class _Lane(Struct):
    """Numbers one call after another, so that the database knows a repeated one."""

    id: int
    calls: int = 0


_Waiting = tuple[Job, asyncio.Future[Outcome]]
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Outcome]).decode


class Writer:
    """Whatever waits while one call is under way goes into the next."""

    def __init__(
        self, db: Database, lifeline: Lifeline, on_written: Callable[[Job, Outcome], None]
    ) -> None:
        self._db = db
        self._lifeline = lifeline
        self._on_written = on_written
        self._queue: deque[_Waiting] = deque()
        self._is_serving = False
        self._free_lanes: list[_Lane] = []

    def submit(self, job: Job) -> asyncio.Future[Outcome]:
        done: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        if _size(job) > _BATCH_BYTES:
            self._db.spawn(self._serve_apart([(job, done)]))
            return done
        self._queue.append((job, done))
        if not self._is_serving:
            self._is_serving = True
            self._db.spawn(self._serve())
        return done

    async def alone(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Make these writes in a transaction of their own, beside the shared ones."""
        try:
            return await asyncio.shield(self._db.spawn(self._insist(lambda: self._call(jobs))))
        except FAILURES as error:
            raise self._db.explain(error) from error

    async def tidy(self) -> None:
        """Drop this process's receipts, and those that crashed ones have left."""
        if self._free_lanes and not self._db.down_since:
            with suppress(*FAILURES):
                await self._db.once(
                    "DELETE FROM mb.receipts"
                    " WHERE writer::text = ANY ($1) OR at < now() - interval '7 days'",
                    [str(lane.id) for lane in self._free_lanes],
                )

    async def _serve(self) -> None:
        try:
            while self._queue:
                batch = self._next_batch()
                try:
                    _deliver(batch, await self._call([job for job, _ in batch]))
                except StoreError as error:
                    _fail(batch, error)
                except Exception:  # one bad or locked session must not fail or hold up the others
                    for _, writes in groupby(batch, _lock_order):
                        self._db.spawn(self._serve_apart(list(writes)))
                await asyncio.sleep(0)  # those who were answered may have more for the next batch
        finally:
            self._is_serving = False

    def _next_batch(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        size = 0
        while self._queue and len(batch) < _BATCH_WRITES and size < _BATCH_BYTES:
            batch.append(waiting := self._queue.popleft())
            size += _size(waiting[0])
        return sorted(batch, key=_lock_order)

    async def _serve_apart(self, writes: list[_Waiting]) -> None:
        for waiting in writes:
            try:
                _deliver([waiting], await self.alone([waiting[0]]))
            except Exception as error:
                _fail([waiting], error)

    async def _insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + self._db.address.timeout
        while True:
            try:
                return await attempt()
            except asyncpg.LockNotAvailableError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _call(self, jobs: Sequence[Job]) -> list[Outcome]:
        """After a `StoreError` the writes may have been made. After any other, they never are."""
        lane = self._free_lanes.pop() if self._free_lanes else _Lane(secrets.randbits(63))
        lane.calls += 1
        refusal = None
        try:
            try:
                answer = await self._send(lane, jobs)
            except asyncpg.PostgresError as error:
                if is_outage(error):
                    raise
                # An earlier attempt may have got through, or may yet. An empty call under the
                # same number gives that one's outcomes, or else shuts it out.
                refusal, answer = error, await self._insist(lambda: self._send(lane, ()))
        except FAILURES as error:
            raise self._db.explain(error) from error
        self._free_lanes.append(lane)
        if refusal and not answer:
            raise refusal
        outcomes = _decode(answer)
        for job, outcome in zip(jobs, outcomes, strict=True):
            # Apart, so that a watcher's fault cannot pass for a write that has failed.
            asyncio.get_running_loop().call_soon(self._on_written, job, outcome)
        return outcomes

    async def _send(self, lane: _Lane, jobs: Sequence[Job]) -> Any:
        rows = [row for job in jobs for row in job.rows]
        bodies = [row.body for row in rows]
        ends = list(accumulate(map(len, bodies)))
        start = ends[-1] if ends else 0
        for job in jobs:
            if job.checkpoint:
                seq, version, body = job.checkpoint
                job.write.point = (seq, version, crc32(body), start, len(body))
                bodies.append(body)
                start += len(body)
        [(answer,)] = await self._db.patiently(
            "SELECT mb.apply($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            self._lifeline.token,
            self._lifeline.back,
            lane.id,
            lane.calls,
            _encode([job.write for job in jobs]).decode(),
            [n for n, job in enumerate(jobs, 1) for _ in job.rows],
            [n for job in jobs for n in range(1, len(job.rows) + 1)],
            [str(row.at) for row in rows],
            [crc32(row.body) for row in rows],
            ends,
            b"".join(bodies),
        )
        return answer


def _size(job: Job) -> int:
    return sum([len(row.body) for row in job.rows])


def _lock_order(waiting: _Waiting) -> tuple[int, str]:
    """The same in every process, so that their batches never wait for each other in a circle."""
    return waiting[0].write.key or 0, waiting[0].id


def _deliver(batch: Sequence[_Waiting], outcomes: Sequence[Outcome]) -> None:
    for (_, done), outcome in zip(batch, outcomes, strict=True):
        if not done.done():
            done.set_result(outcome)


def _fail(batch: Sequence[_Waiting], error: Exception) -> None:
    for _, done in batch:
        if not done.done():
            done.set_exception(error)
