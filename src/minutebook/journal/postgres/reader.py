"""Everything that the store reads of sessions."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any
from zlib import crc32

from minutebook.errors import SessionNotFound
from minutebook.journal.entry import Row
from minutebook.journal.postgres.database import Database, escaped, unescaped
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.postgres.sharing import SharedQuery
from minutebook.journal.store import Checkpoint, SessionInfo

_PAGE_ROWS = 1000
_SHORT_PAGE_ROWS = 32  # longer ones go by themselves, so that they hold up no follower
_PAGE_BYTES = 4 * 1024 * 1024
_IS_HELD = "mb.is_held(holder, claimed_at, $1)"
_INFO = f"""
    SELECT id, uid, kind, parent, owner, agent,
        CASE WHEN status = 'running' AND NOT {_IS_HELD} THEN 'unfinished' ELSE status END,
        metadata, created_at, updated_at, head, imported, key
    FROM mb.sessions WHERE
"""
_PAGES = f"""
    SELECT number, seq, at, crc, body
    FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY span (of, after, until, number),
    LATERAL (
        SELECT *, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before FROM mb.entries
        WHERE key = of::bigint AND seq > after::int AND seq <= until::int
    ) page WHERE before <= {_PAGE_BYTES} ORDER BY number, seq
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
    def _read_from(self, db: Database, lifeline: Lifeline) -> None:
        self._db, self._lifeline = db, lifeline
        self._by_id = SharedQuery(db, partial(self._look_up, "id"))
        self._by_uid = SharedQuery(db, partial(self._look_up, "uid"))
        self._short_pages = SharedQuery(db, partial(self._pages, db.patiently))

    async def get(self, id: str) -> SessionInfo | None:
        return await self._by_id.ask(id)

    async def find(self, uid: str) -> SessionInfo | None:
        return await self._by_uid.ask(uid)

    async def descendants(self, session: SessionInfo) -> list[SessionInfo]:
        uid = escaped(session.uid)
        found = await self._infos("uid > $2 AND uid < $3", f"{uid}-", f"{uid}.")
        return sorted(found, key=lambda info: info.key)

    async def read(self, session: SessionInfo, after: int, until: int) -> list[Row]:
        if after >= until:
            return []
        rows: list[Row] = []
        if until - after <= _SHORT_PAGE_ROWS:
            page = await self._short_pages.ask((session.key, after, until))
        else:
            span = (session.key, after, min(until, after + _PAGE_ROWS))
            [page] = await self._pages(self._db.fetch, [span])
        for expected, (_, seq, at, crc, body) in enumerate(page, after + 1):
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

    async def _look_up(self, column: str, names: list[str]) -> list[SessionInfo | None]:
        query, names = f"{_INFO} {column} = ANY ($2)", [*map(escaped, names)]
        rows = await self._db.patiently(query, self._lifeline.back, names)
        found = {row[column]: row for row in rows}
        return [_info(found[name]) if name in found else None for name in names]

    async def _pages(
        self, fetch: Callable[..., Awaitable[list[Any]]], spans: list[tuple[int, int, int]]
    ) -> list[list[Any]]:
        pages: list[list[Any]] = [[] for _ in spans]
        for row in await fetch(_PAGES, *[[*map(str, each)] for each in zip(*spans, strict=True)]):
            pages[row[0] - 1].append(row)
        return pages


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
