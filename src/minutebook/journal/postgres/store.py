"""The store protocol on PostgreSQL."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import asyncpg
from msgspec.structs import replace

from minutebook.errors import SessionNotFound, StoreError
from minutebook.journal.entry import Row
from minutebook.journal.postgres import address, memories, schema
from minutebook.journal.postgres.database import (
    FAILURES,
    RETRY_SECONDS,
    Database,
    escaped,
    unescaped,
)
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.postgres.reader import Reader, where
from minutebook.journal.postgres.watcher import Watcher
from minutebook.journal.postgres.writer import Job, Write
from minutebook.journal.store import (
    Claim,
    ClaimLost,
    Commit,
    Fact,
    Line,
    Listener,
    NewFact,
    NewSession,
    Position,
    SessionInfo,
    Stale,
)

_DELETED_AT_ONCE = 100  # trees, so that no transaction is long


class PostgresStore(Reader):
    def __init__(self, url: str) -> None:
        self._address = address.parse(url)
        self._releases: dict[int, asyncio.Task[None]] = {}

    async def open(self) -> None:
        db = Database(self._address)
        self._read_from(db, Lifeline(db))
        self._watcher = Watcher(db, self._lifeline)
        self._writer = self._watcher.writer
        try:
            first = await db.open()
            try:
                secret = await schema.prepare(db, first)
                await self._lifeline.open(first, secret, self._watcher.mail.receive)
            except BaseException:
                first.terminate()
                await db.close()
                raise
        except FAILURES as error:
            raise db.explain(error) from error

    async def close(self) -> None:
        self._watcher.close()
        for task in self._releases.values():
            task.cancel()
        try:
            await self._db.finish()
            await self._writer.tidy()
        finally:
            await self._db.close()
            await self._lifeline.close()

    async def create(self, sessions: Sequence[NewSession]) -> list[SessionInfo]:
        jobs = [Job(_creation(new, len(sessions) > 1), new.info.id, new.rows) for new in sessions]
        try:
            if len(jobs) == 1:
                outcomes = [await self._writer.submit(jobs[0])]
            else:
                outcomes = await self._writer.alone(jobs) if jobs else []
        except StoreError as error:
            if not isinstance(error.__cause__, asyncpg.UniqueViolationError):
                raise
            return []
        return [
            replace(new.info, key=outcome.session.key, head=len(new.rows))
            for new, outcome in zip(sessions, outcomes, strict=True)
            if outcome.session
        ]

    async def add(
        self,
        session: SessionInfo,
        body: bytes,
        *,
        status: str | None = None,
        unless: Collection[str] = (),
        input_id: str | None = None,
        if_head: int | None = None,
    ) -> tuple[int, float | None]:
        write = Write("add", session.key, after=if_head, count=1, at=(at := time.time()))
        write.status, write.statuses = _text(status), _texts(unless)
        write.agent, write.input_id = escaped(session.agent), _text(input_id)
        outcome = await self._writer.submit(Job(write, session.id, [Row(0, at, body)]))
        if outcome.answer is None:
            raise Stale if outcome.refusal == "stale" else SessionNotFound(session.id)
        return outcome.answer, None if outcome.refusal else at

    async def claim(self, session: SessionInfo, force: bool = False) -> Claim | None:
        if not force and self._watcher.is_held_elsewhere(session.id, session.key):
            return None
        await self._lifeline.hold()
        if release := self._releases.pop(session.key, None):
            release.cancel()
        try:
            job = Job(Write("claim", session.key, force=force), session.id)
            outcome = await self._writer.submit(job)
        except StoreError:
            self._release_later(session, None)
            raise
        if not outcome.session:
            raise SessionNotFound(session.id)
        return Claim(outcome.answer, outcome.session.head) if outcome.answer else None

    async def commit(self, session: SessionInfo, commit: Commit) -> None:
        rows = commit.rows
        at = rows[-1].at if rows else None
        write = Write("commit", session.key, commit.epoch, commit.after, len(rows), at)
        if standing := commit.standing:
            write.status, write.wake_at = escaped(standing.status), standing.wake_at
            write.agent, write.release = _text(standing.agent), commit.release
        job = Job(write, session.id, rows, commit.checkpoint)
        match (await self._writer.submit(job)).refusal:
            case "stale":
                raise Stale
            case "lost":
                raise ClaimLost
            case "rewound":
                raise StoreError(
                    f"the store {self._address} has lost entries of session {session.id!r} that it"
                    " had acknowledged, as after a failover to a replica that lagged"
                )

    async def abandon(self, session: SessionInfo, epoch: int) -> None:
        try:
            await self._writer.submit(Job(Write("abandon", session.key, epoch), session.id))
        except StoreError:
            self._release_later(session, epoch)
            raise

    def watch(self, id: str, on_change: Callable[[Position], None]) -> Callable[[], None]:
        return self._watcher.watch(id, on_change)

    def line(self, id: str, listener: Listener) -> Line | None:
        watch = self._watcher.watches[id]
        watch.listener = listener
        return watch

    async def delete(
        self,
        *,
        ids: Collection[str] | None = None,
        owner: str | None = None,
        statuses: Collection[str] | None = None,
        idle_since: float | None = None,
        with_memories: bool = False,
    ) -> list[str]:
        filters = {
            "id = ANY ({})": _texts(ids),
            "status = ANY ({})": _texts(statuses),
            "owner = {}": owner,
            "updated_at <= {}": idle_since,
        }
        clause, values = where(filters, first=1)
        roots = await self._db.fetch(f"SELECT key, id FROM mb.sessions WHERE {clause}", *values)
        keys, deleted = {unescaped(id): key for key, id in roots}, []
        names = list(keys if ids is None else dict.fromkeys(ids))
        for start in range(0, len(names), _DELETED_AT_ONCE):
            page = names[start : start + _DELETED_AT_ONCE]
            found = [id for id in page if id in keys]
            jobs = [Job(Write("lock", keys=[keys[id] for id in found]))]
            if with_memories and ids is not None:
                jobs.append(Job(Write("forget_sessions", ids=_texts(page), owner=_text(owner))))
            # The filters are tested again under the lock, as a session may have come back to life.
            write = Write("delete", statuses=_texts(statuses), at=idle_since)
            jobs += [Job(replace(write, key=keys[id]), id) for id in found]
            outcomes = await self._writer.alone(jobs)
            deleted += [job.id for job, each in zip(jobs, outcomes, strict=True) if each.session]
        if with_memories and ids is None and owner is not None:
            await self.forget(owner, None)
        return deleted

    async def remember(self, owner: str | None, fact: NewFact, source: SessionInfo | None) -> Fact:
        write = Write("remember", source.key if source else None, at=(at := time.time()))
        write.owner, write.id = escaped(owner or ""), escaped(source.id if source else "")
        write.digest, write.text = fact.digest.hex(), escaped(fact.text)
        write.words = _texts(fact.words)
        [outcome] = await self._writer.alone([Job(write)])
        if outcome.answer is None:
            raise SessionNotFound(source.id if source else "")
        known = await self._db.fetch("SELECT text FROM mb.memories WHERE key = $1", outcome.answer)
        return Fact(outcome.answer, unescaped(known[0][0]) if known else fact.text, at)

    async def facts(self, owner: str | None, words: Sequence[str] | None, limit: int) -> list[Fact]:
        return await memories.find(self._db, escaped(owner or ""), words, limit)

    async def forget(self, owner: str | None, ids: Collection[int] | None) -> int:
        keys = None if ids is None else [int(id) for id in ids if 0 < id < 2**63]
        write = Write("forget", owner=escaped(owner or ""), keys=keys)
        [outcome] = await self._writer.alone([Job(write)])
        return outcome.answer or 0

    def _release_later(self, session: SessionInfo, epoch: int | None) -> None:
        """This process lives on, so nobody else would take a claim that it has failed to free."""

        async def release() -> None:
            while True:
                await asyncio.sleep(5 * RETRY_SECONDS)
                with suppress(StoreError):
                    await self._writer.submit(Job(Write("abandon", session.key, epoch), session.id))
                    del self._releases[session.key]
                    return

        if session.key not in self._releases:
            self._releases[session.key] = asyncio.create_task(release())


def _creation(new: NewSession, all_or_none: bool) -> Write:
    info = new.info
    return Write(
        "create",
        force=all_or_none,
        id=escaped(info.id),
        uid=escaped(info.uid),
        kind=escaped(info.kind),
        parent=_text(info.parent),
        owner=_text(info.owner),
        agent=escaped(info.agent),
        status=escaped(info.status),
        created_at=info.created_at,
        at=info.updated_at,
        count=len(new.rows),
        imported=info.imported,
        wake_at=new.wake_at,
        metadata=json.dumps(info.metadata, separators=(",", ":")),
        input_ids={escaped(id): seq for id, seq in new.input_ids.items()} or None,
    )


def _text(text: str | None) -> str | None:
    return None if text is None else escaped(text)


def _texts(texts: Collection[str] | None) -> list[str] | None:
    return None if texts is None else [*map(escaped, texts)]
