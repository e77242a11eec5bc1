"""Everything that the store reads of sessions."""

import asyncio
import json
from collections.abc import Collection, Mapping
from typing import Any
from zlib import crc32

from minutebook.errors import SessionNotFound
from minutebook.journal.entry import Row
from minutebook.journal.postgres.database import FAILURES, Database, escaped, unescaped
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.store import Checkpoint, SessionInfo

_PAGE_ROWS = 1000
_PAGE_BYTES = 4 * 1024 * 1024
_IS_HELD = "mb.is_held(holder, claimed_at, $1)"
_INFO = f"""
    SELECT id, uid, kind, parent, owner, agent,
        CASE WHEN status = 'running' AND NOT {_IS_HELD} THEN 'unfinished' ELSE status END,
        metadata, created_at, updated_at, head, imported, key
    FROM mb.sessions WHERE
"""
_PAGE = f"""
    SELECT seq, at, crc, body FROM (
        SELECT *, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before
        FROM mb.entries WHERE key = $1 AND seq > $2 AND seq <= $3
    ) page WHERE before <= {_PAGE_BYTES} ORDER BY seq
"""
# It skips from holder to holder, so that sessions which are being driven cost nothing.
_DUE = f"""
    WITH RECURSIVE holders (token) AS (
        SELECT 0::bigint UNION ALL
        SELECT (SELECT min(holder) FROM mb.sessions WHERE parent IS NULL AND holder > token)
        FROM holders WHERE token IS NOT NULL
    )
    SELECT id FROM holders, LATERAL (
        SELECT id FROM mb.sessions WHERE parent IS NULL AND holder = token
            AND agent = ANY ($2) AND wake_at <= $3 AND NOT {_IS_HELD} LIMIT $4
    ) orphaned WHERE token > 0 AND NOT mb.is_alive(token)
    UNION ALL
    SELECT id FROM unnest($2::text[]) name, LATERAL (
        SELECT id FROM mb.sessions WHERE parent IS NULL AND holder IS NULL
            AND agent = name AND wake_at <= $3 ORDER BY wake_at LIMIT $4
    ) free
    LIMIT $4
"""


class Reader:
    _db: Database
    _lifeline: Lifeline
    _asked: list[tuple[str, asyncio.Future[SessionInfo | None]]] | None = None

    async def get(self, id: str) -> SessionInfo | None:
        """Those that are asked for while one query is under way share the next."""
        if self._asked is None:
            self._asked = []
            self._db.spawn(self._answer_all())
        answer: asyncio.Future[SessionInfo | None] = asyncio.get_running_loop().create_future()
        self._asked.append((id, answer))
        return await answer

    async def find(self, uid: str) -> SessionInfo | None:
        return next(iter(await self._infos("uid = $2", escaped(uid))), None)

    async def descendants(self, session: SessionInfo) -> list[SessionInfo]:
        uid = escaped(session.uid)
        found = await self._infos("uid > $2 AND uid < $3", f"{uid}-", f"{uid}.")
        return sorted(found, key=lambda info: info.key)

    async def read(self, session: SessionInfo, after: int, until: int) -> list[Row]:
        if after >= until:
            return []
        rows: list[Row] = []
        page = await self._db.fetch(_PAGE, session.key, after, min(until, after + _PAGE_ROWS))
        for expected, (seq, at, crc, body) in enumerate(page, after + 1):
            if seq != expected or crc != crc32(body):
                raise self._db.damaged(f"at entry {expected} of session {session.id!r}")
            rows.append(Row(seq, at, body))
        if not rows:
            if not await self._infos("key = $2", session.key):
                raise SessionNotFound(session.id)
            raise self._db.damaged(f"session {session.id!r} lacks entry {after + 1}")
        return rows

    async def checkpoint(self, session: SessionInfo) -> Checkpoint | None:
        query = "SELECT seq, version, body, crc FROM mb.checkpoints WHERE key = $1"
        for seq, version, body, crc in await self._db.fetch(query, session.key):
            if crc == crc32(body):
                return Checkpoint(seq, version, body)
        return None

    async def due(self, agents: Collection[str], now: float, limit: int) -> list[str]:
        names = [*map(escaped, set(agents))]
        rows = await self._db.fetch(_DUE, self._lifeline.back, names, now, limit)
        return [unescaped(id) for (id,) in rows]

    async def sessions(
        self,
        owner: str | None,
        status: str | None,
        before: int | None,
        limit: int,
        kind: str | None = None,
    ) -> list[SessionInfo]:
        held = {"running": f" AND {_IS_HELD}", "unfinished": f" AND NOT {_IS_HELD}"}
        filters = {
            "owner = {}": owner,
            "status = {}" + held.get(status or "", ""): "running" if status in held else status,
            "key < {}": None if before is None else max(0, min(before, 2**62)),
            "kind = {}" + ("" if kind == "agent" else " AND kind <> 'agent'"): kind,
        }
        clause, values = where(filters, first=3)
        return await self._infos(f"{clause} ORDER BY key DESC LIMIT $2", min(limit, 2**62), *values)

    async def _infos(self, clause: str, *values: object) -> list[SessionInfo]:
        rows = await self._db.fetch(f"{_INFO} {clause}", self._lifeline.back, *values)
        return [_info(row) for row in rows]

    async def _answer_all(self) -> None:
        while asked := self._asked:
            self._asked, ids = [], [escaped(id) for id, _ in asked]
            try:
                rows = await self._db.patiently(f"{_INFO} id = ANY ($2)", self._lifeline.back, ids)
                found = {row[0]: row for row in rows}
                for id, (_, answer) in zip(ids, asked, strict=True):
                    if not answer.done():
                        answer.set_result(_info(found[id]) if id in found else None)
            except Exception as error:
                failure = self._db.explain(error) if isinstance(error, FAILURES) else error
                for _, answer in asked:
                    if not answer.done():
                        answer.set_exception(failure)
        self._asked = None


def where(filters: Mapping[str, Any], first: int) -> tuple[str, list[object]]:
    """The roots that match each filter with a value. Their parameters start at number `first`."""
    given = {clause: value for clause, value in filters.items() if value is not None}
    clauses = [clause.format(f"${n}") for n, clause in enumerate(given, first)]
    values = [escaped(value) if isinstance(value, str) else value for value in given.values()]
    return " AND ".join(["parent IS NULL", *clauses]), values


def _info(row: Any) -> SessionInfo:
    id, uid, kind, parent, owner, agent, status = [each and unescaped(each) for each in row[:7]]
    metadata, created_at, updated_at, head, imported, key = row[7:]
    return SessionInfo(
        id=id,
        uid=uid,
        kind=kind,
        parent=parent,
        owner=owner,
        metadata=json.loads(metadata) if metadata != "{}" else {},
        agent=agent,
        status=status,
        created_at=created_at,
        updated_at=updated_at,
        head=head,
        imported=imported,
        key=key,
    )
