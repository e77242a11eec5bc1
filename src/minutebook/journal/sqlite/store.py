"""The store protocol on SQLite."""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from minutebook import jsonio
from minutebook.errors import SessionNotFound, StoreError
from minutebook.journal.entry import Row
from minutebook.journal.sqlite import memories, schema
from minutebook.journal.sqlite.connection import (
    FAILURES,
    LOCK_WAIT_SECONDS,
    MEMORY,
    connect,
    create_private,
    damaged,
    explain,
    patiently,
)
from minutebook.journal.sqlite.liveness import Liveness
from minutebook.journal.sqlite.watcher import Watcher
from minutebook.journal.sqlite.writer import Writer
from minutebook.journal.store import (
    Checkpoint,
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

_PAGE_ROWS = 1000
_PAGE_BYTES = 4 * 1024 * 1024
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_INFO = (
    "key, id, uid, parent, owner, agent, status, created_at, updated_at, head, imported, metadata,"
    " holder, kind"
)


class SqliteStore:
    """Writes go through one thread. Reads are made in place: with WAL they wait for no writer."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = MEMORY if path == MEMORY else os.path.realpath(os.path.expanduser(path))
        self._liveness = Liveness(self.path)
        self._watcher = Watcher(self._query)

    async def open(self) -> None:
        try:
            if self.path != MEMORY:
                create_private(self.path)
            db = connect(self.path, timeout=0)
            self._reader = db if self.path == MEMORY else connect(self.path, LOCK_WAIT_SECONDS)
        except FAILURES as error:
            raise explain(self.path, error) from error
        self._writer = Writer(db, self.path)
        try:
            await self._writer.submit(lambda db: schema.prepare(db, self.path), False)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self._watcher.close()
        self._reader.close()
        try:
            await self._writer.close()
        finally:
            self._liveness.close()

    async def get(self, id: str) -> SessionInfo | None:
        rows = self._query(f"SELECT {_INFO} FROM sessions WHERE id = ?", id)
        return self._info(rows[0]) if rows else None

    async def find(self, uid: str) -> SessionInfo | None:
        rows = self._query(f"SELECT {_INFO} FROM sessions WHERE uid = ?", uid)
        return self._info(rows[0]) if rows else None

    async def descendants(self, session: SessionInfo) -> list[SessionInfo]:
        query = f"SELECT {_INFO} FROM sessions WHERE uid > ? || '-' AND uid < ? || '.' ORDER BY key"
        return [self._info(row) for row in self._query(query, session.uid, session.uid)]

    async def create(self, sessions: Sequence[NewSession]) -> list[SessionInfo]:
        def write(db: sqlite3.Connection) -> list[SessionInfo]:
            if len(sessions) > 1:  # look first, as there is no undoing a part of a shared commit
                taken = "SELECT 1 FROM sessions WHERE id = ? OR uid = ?"
                if any(db.execute(taken, (info.id, info.uid)).fetchall() for info, *_ in sessions):
                    return []
            return [stored for new in sessions if (stored := _create(db, new))]

        created = await self._writer.submit(write)
        for info in created:
            self._watcher.notify(info.id, (info.key, info.head))
        return created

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
        key = session.key

        def write(db: sqlite3.Connection) -> tuple[int, float | None]:
            found = db.execute(
                "SELECT head, status, (SELECT seq FROM input_ids WHERE key = ? AND id = ?)"
                " FROM sessions WHERE key = ?",
                (key, input_id, key),
            ).fetchall()
            if not found:
                raise SessionNotFound(session.id)
            [(head, listed, earlier)] = found
            if earlier:
                return earlier, None
            if if_head not in (None, head):
                raise Stale
            row = Row(head + 1, time.time(), body)
            db.execute(
                "UPDATE sessions SET head = ?, updated_at = ?, status = coalesce(?, status),"
                " agent = iif(wake_at IS NULL, ?, agent), wake_at = 0 WHERE key = ?",
                (row.seq, row.at, None if listed in unless else status, session.agent, key),
            )
            _insert(db, key, [row])
            if input_id is not None:
                db.execute("INSERT INTO input_ids VALUES (?, ?, ?)", (key, input_id, row.seq))
            return row.seq, row.at

        seq, at = await self._writer.submit(write)
        self._watcher.notify(session.id, (key, seq))
        return seq, at

    async def read(self, session: SessionInfo, after: int, until: int) -> list[Row]:
        base, size = session.key << 32, 0
        rows: list[Row] = []
        query = "SELECT * FROM entries WHERE place > ? AND place <= ?"
        bounds = (base + after, base + min(until, after + _PAGE_ROWS))
        try:
            with closing(self._reader.execute(query, bounds)) as cursor:
                for seq, (place, at, crc, body) in enumerate(cursor, after + 1):
                    if place != base + seq or not isinstance(body, bytes) or crc != crc32(body):
                        raise damaged(self.path, f"at entry {seq} of session {session.id!r}")
                    rows.append(Row(seq, at, body))
                    if (size := size + len(body)) > _PAGE_BYTES:
                        break
        except FAILURES as error:
            raise explain(self.path, error) from error
        if not rows and after < until:
            if not self._query("SELECT 1 FROM sessions WHERE key = ?", session.key):
                raise SessionNotFound(session.id)
            raise damaged(self.path, f"session {session.id!r} lacks entry {after + 1}")
        return rows

    async def checkpoint(self, session: SessionInfo) -> Checkpoint | None:
        query = "SELECT seq, version, body, crc FROM checkpoints WHERE key = ?"
        for seq, version, body, crc in self._query(query, session.key):
            if isinstance(body, bytes) and crc == crc32(body):
                return Checkpoint(seq, version, body)
        return None

    async def claim(self, session: SessionInfo, force: bool = False) -> Claim | None:
        query = "SELECT epoch, holder FROM sessions WHERE key = ?"
        if not (found := self._query(query, session.key)):
            raise SessionNotFound(session.id)
        [(epoch, holder)] = found
        # A runtime has one driver for a session, so its own old claim is one it failed to release.
        if not force and holder != self._liveness.token and self._is_alive(holder):
            return None

        def write(db: sqlite3.Connection) -> list[tuple[int, int]]:
            self._liveness.announce()
            return db.execute(
                "UPDATE sessions SET epoch = epoch + 1, holder = ?"
                " WHERE key = ? AND (epoch = ? OR ?) RETURNING epoch, head",
                (self._liveness.token, session.key, epoch, force),
            ).fetchall()

        won = await self._writer.submit(write)
        return Claim(*won[0]) if won else None

    async def commit(self, session: SessionInfo, commit: Commit) -> None:
        key, rows, standing = session.key, commit.rows, commit.standing
        head, at = (rows[-1].seq, rows[-1].at) if rows else (commit.after, None)
        # Naming an indexed column rewrites its index page, even if the value is the same.
        columns = "head = ?, updated_at = coalesce(?, updated_at)"
        changes: tuple[object, ...] = (head, at)
        if standing:
            columns += ", status = ?, wake_at = ?, agent = coalesce(?, agent), holder = ?"
            holder = None if commit.release else self._liveness.token
            changes += (standing.status, standing.wake_at, standing.agent, holder)

        def write(db: sqlite3.Connection) -> None:
            if not db.execute(
                f"UPDATE sessions SET {columns}"
                " WHERE key = ? AND epoch = ? AND head = ? AND holder IS NOT NULL",
                (*changes, key, commit.epoch, commit.after),
            ).rowcount:
                held = "SELECT 1 FROM sessions WHERE key = ? AND epoch = ? AND holder IS NOT NULL"
                raise Stale if db.execute(held, (key, commit.epoch)).fetchall() else ClaimLost
            _insert(db, key, rows)
            if point := commit.checkpoint:
                db.execute(
                    "REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?)",
                    (key, point.seq, point.version, crc32(point.body), point.body),
                )

        await self._writer.submit(write)

    async def abandon(self, session: SessionInfo, epoch: int) -> None:
        statement = "UPDATE sessions SET holder = NULL WHERE key = ? AND epoch = ?"
        await self._writer.submit(lambda db: db.execute(statement, (session.key, epoch)).rowcount)

    def watch(self, id: str, on_change: Callable[[Position], None]) -> Callable[[], None]:
        return self._watcher.watch(id, on_change)

    def line(self, id: str, listener: Listener) -> Line | None:
        return None

    async def due(self, agents: Collection[str], now: float, limit: int) -> list[str]:
        due = f"FROM sessions WHERE wake_at <= ? AND parent IS NULL AND agent {_IN_LIST}"
        names = json.dumps(list(agents))
        holders = self._query(f"SELECT DISTINCT holder {due}", now, names)
        free = [holder or "" for (holder,) in holders if not self._is_alive(holder)]
        if not free:
            return []
        query = f"SELECT id {due} AND coalesce(holder, '') {_IN_LIST}"
        rows = self._query(f"{query} LIMIT ?", now, names, json.dumps(free), limit)
        return [id for (id,) in rows]

    async def sessions(
        self,
        owner: str | None,
        status: str | None,
        before: int | None,
        limit: int,
        kind: str | None = None,
    ) -> list[SessionInfo]:
        # Whether a session is running or unfinished depends on its holder, which SQL cannot test.
        stored = "running" if status == "unfinished" else status
        found: list[SessionInfo] = []
        # A plus sign keeps SQLite from an index that is less selective than another's.
        by_status = "status = ?" if owner is None else "+status = ?"
        by_kind = "kind = ?" if owner is None and status is None else "+kind = ?"
        while len(found) < limit:
            where, values = _where(
                {"owner = ?": owner, by_status: stored, "key < ?": before, by_kind: kind}
            )
            query = f"SELECT {_INFO} FROM sessions WHERE {where} ORDER BY key DESC LIMIT ?"
            page = [self._info(row) for row in self._query(query, *values, limit)]
            found += [info for info in page if status in (None, info.status)]
            if len(page) < limit:
                break
            before = page[-1].key
            await asyncio.sleep(0)
        return found[:limit]

    async def delete(
        self,
        *,
        ids: Collection[str] | None = None,
        owner: str | None = None,
        statuses: Collection[str] | None = None,
        idle_since: float | None = None,
        with_memories: bool = False,
    ) -> list[str]:
        where, values = _where(
            {
                f"id {_IN_LIST}": _json_list(ids),
                f"status {_IN_LIST}": _json_list(statuses),
                "owner = ?": owner,
                "updated_at <= ?": idle_since,
            }
        )

        def write(db: sqlite3.Connection) -> tuple[list[str], int]:
            forgotten = 0
            if with_memories and ids is not None:
                forgotten = memories.forget_sessions(db, json.dumps(list(ids)), owner)
            elif with_memories and owner is not None:
                forgotten = memories.forget(db, owner, None)
            roots = db.execute(f"SELECT id, uid FROM sessions WHERE {where}", values).fetchall()
            tree = "SELECT key FROM sessions WHERE uid >= ? AND uid < ? || '.'"
            doomed = [key for _, uid in roots for key in db.execute(tree, (uid, uid)).fetchall()]
            spans = [(key << 32, (key + 1) << 32) for (key,) in doomed]
            db.executemany("DELETE FROM entries WHERE place > ? AND place < ?", spans)
            for table in ("input_ids", "checkpoints", "sessions"):
                db.executemany(f"DELETE FROM {table} WHERE key = ?", doomed)
            return [id for id, _ in roots], forgotten

        deleted, forgotten = await self._writer.submit(write)
        for id in deleted:
            self._watcher.notify(id, None)
        if deleted or forgotten:
            await self._writer.submit(self._scrub, in_transaction=False)
        return deleted

    async def remember(self, owner: str | None, fact: NewFact, source: SessionInfo | None) -> Fact:
        return await self._writer.submit(lambda db: memories.remember(db, owner, fact, source))

    async def facts(self, owner: str | None, words: Sequence[str] | None, limit: int) -> list[Fact]:
        return memories.find(self._query, owner, words, limit)

    async def forget(self, owner: str | None, ids: Collection[int] | None) -> int:
        if forgotten := await self._writer.submit(lambda db: memories.forget(db, owner, ids)):
            await self._writer.submit(self._scrub, in_transaction=False)
        return forgotten

    def _scrub(self, db: sqlite3.Connection) -> None:
        """secure_delete zeroes a row, but not the copies that page splits and the log have kept."""
        patiently(db, "VACUUM")
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            if time.monotonic() > deadline:
                raise StoreError(f"another program reads {self.path}, so its log cannot be erased")
            time.sleep(0.005)

    def _query(self, query: str, *values: object) -> list[Any]:
        try:
            return self._reader.execute(query, values).fetchall()
        except FAILURES as error:
            raise explain(self.path, error) from error

    def _is_alive(self, holder: str | None) -> bool:
        try:
            return self._liveness.is_alive(holder)
        except FAILURES as error:
            raise explain(self.path, error) from error

    def _info(self, row: Any) -> SessionInfo:
        key, id, uid, parent, owner, agent, status, created, updated, head, imported, *rest = row
        metadata, holder, kind = rest
        if status == "running" and not self._is_alive(holder):
            status = "unfinished"
        try:
            metadata = json.loads(metadata) if metadata != b"{}" else {}
        except (ValueError, TypeError) as error:
            raise damaged(self.path, f"the metadata of session {id!r}") from error
        return SessionInfo(
            id=id,
            uid=uid,
            kind=kind,
            parent=parent,
            owner=owner,
            metadata=metadata,
            agent=agent,
            status=status,
            created_at=created,
            updated_at=updated,
            head=head,
            imported=imported,
            key=key,
        )


def _create(db: sqlite3.Connection, new: NewSession) -> SessionInfo | None:
    info, head = new.info, len(new.rows)
    names = (info.id, info.uid, info.kind, info.parent, info.owner, info.agent, info.status)
    more = (info.created_at, info.updated_at, head, info.imported, jsonio.encode(info.metadata))
    inserted = db.execute(
        "INSERT INTO sessions (id, uid, kind, parent, owner, agent, status, created_at, updated_at,"
        " head, imported, metadata, wake_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        (*names, *more, new.wake_at),
    )
    if not inserted.rowcount or not (key := inserted.lastrowid):
        return None
    if key >= schema.INDEXED_FROM:
        for statement in schema.LATE_INDEXES:
            db.execute(statement)
    _insert(db, key, new.rows)
    for id, seq in new.input_ids.items():
        db.execute("INSERT INTO input_ids VALUES (?, ?, ?)", (key, id, seq))
    return replace(info, key=key, head=head)


def _insert(db: sqlite3.Connection, key: int, rows: Sequence[Row]) -> None:
    # One statement for many rows: each step of SQLite's costs a wait for the GIL.
    for start in range(0, len(rows), 50):
        page = rows[start : start + 50]
        values = [v for r in page for v in (key << 32 | r.seq, r.at, crc32(r.body), r.body)]
        db.execute("INSERT INTO entries VALUES " + ",".join(["(?,?,?,?)"] * len(page)), values)


def _where(filters: Mapping[str, object]) -> tuple[str, list[object]]:
    given = {clause: value for clause, value in filters.items() if value is not None}
    return " AND ".join(["parent IS NULL", *given]), list(given.values())


def _json_list(values: Collection[str] | None) -> str | None:
    return None if values is None else json.dumps(list(values))
