"""A task's durable list of changes, with the contents that they refer to."""

import os
import sqlite3
from pathlib import Path

from minutebook.errors import StoreError
from minutebook.team.snapshots.states import Seen, Span, kind_of

VERSION = 1
SCHEMA = f"""
PRAGMA journal_mode=WAL;
BEGIN;
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, before TEXT, after TEXT);
CREATE INDEX changes_by_path ON changes (path);
CREATE INDEX changes_by_before ON changes (before);
CREATE INDEX changes_by_after ON changes (after);
CREATE TABLE held (path BLOB PRIMARY KEY, before TEXT);
CREATE INDEX held_by_before ON held (before);
CREATE TABLE contents (state TEXT PRIMARY KEY, content BLOB);
CREATE TABLE verdicts (path BLOB PRIMARY KEY, verdict TEXT);
CREATE TABLE marks (position INTEGER PRIMARY KEY);
INSERT INTO marks VALUES (0);
PRAGMA user_version={VERSION};
COMMIT;
"""
LAST_CHANGE = "SELECT id, before, after FROM changes WHERE path=? AND id>? ORDER BY id DESC LIMIT 1"
DROP_IF_UNUSED = """
DELETE FROM contents WHERE state=:state
AND NOT EXISTS (SELECT 1 FROM changes WHERE before=:state OR after=:state)
AND NOT EXISTS (SELECT 1 FROM held WHERE before=:state)
"""


def connect(file: Path, schema: str, version: int) -> sqlite3.Connection:
    db = sqlite3.connect(file, timeout=60, check_same_thread=False)
    db.execute("PRAGMA synchronous=OFF")
    found = db.execute("PRAGMA user_version").fetchone()[0]
    if not found:
        db.executescript(schema)
    elif found != version:
        db.close()
        raise StoreError(f"{file} was written by a newer Minutebook: upgrade to read it")
    db.execute("PRAGMA synchronous=NORMAL")
    return db


class Ledger:
    """Write inside `with ledger.db`. A commit outlives our death, and after `sync` a power cut."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.db = connect(file, SCHEMA, VERSION)

    @classmethod
    def create(cls, file: Path) -> None:
        """It appears whole, as other processes may read it at any time."""
        draft = file.with_suffix(".new")
        for leftover in file.parent.glob(f"{draft.name}*"):
            leftover.unlink()
        cls(draft).db.close()
        draft.rename(file)

    def sync(self) -> None:
        with open(f"{self.file}-wal", "rb") as log:
            os.fsync(log.fileno())

    def verdicts(self) -> dict[str, str]:
        return {os.fsdecode(path): said for path, said in self.db.execute("SELECT * FROM verdicts")}

    def store_verdict(self, path: str, verdict: str) -> None:
        with self.db:
            self.db.execute("REPLACE INTO verdicts VALUES (?, ?)", (os.fsencode(path), verdict))

    def hold(self, path: str, before: Seen) -> None:
        """Note what is at a path that the task is about to write."""
        self._keep(before)
        self.db.execute("INSERT OR IGNORE INTO held VALUES (?, ?)", (os.fsencode(path), before[0]))

    def held(self) -> dict[str, str]:
        return {os.fsdecode(path): state for path, state in self.db.execute("SELECT * FROM held")}

    def settle(self, path: str, after: Seen, *, hold_on: bool = False) -> None:
        """Record what became of a held path."""
        key = os.fsencode(path)
        (before,) = self.db.execute("SELECT before FROM held WHERE path=?", (key,)).fetchone()
        if hold_on and before == after.state:
            return
        self.db.execute("DELETE FROM held WHERE path=?", (key,))
        if before != after.state:
            self._append(key, before, after)
        if hold_on:
            self.hold(path, after)
        self.db.execute(DROP_IF_UNUSED, {"state": before})

    def _append(self, key: bytes, before: str, after: Seen) -> None:
        # Between two marks only the outcome matters, however often a command rewrites a file.
        last = self.db.execute(LAST_CHANGE, (key, self.last_mark())).fetchone()
        # That the task removed a folder is worth knowing, even if it also made it.
        if last and last[2] == before and kind_of(before) != "folder":
            self.db.execute("DELETE FROM changes WHERE id=?", last[:1])
            before = last[1]
        if before != after.state:
            self._keep(after)
            self.db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?)", (key, before, after[0]))

    def _keep(self, seen: Seen) -> None:
        if seen.content is not None:
            self.db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", seen)

    def content(self, state: str) -> bytes:
        row = self.db.execute("SELECT content FROM contents WHERE state=?", (state,)).fetchone()
        return bytes(row[0])

    def mark(self) -> int:
        self.db.execute("INSERT OR IGNORE INTO marks SELECT coalesce(max(id), 0) FROM changes")
        return self.last_mark()

    def last_mark(self) -> int:
        return int(self.db.execute("SELECT max(position) FROM marks").fetchone()[0])

    def latest(self, path: str, since: int = 0) -> str | None:
        last = self.db.execute(LAST_CHANGE, (os.fsencode(path), since)).fetchone()
        return last[2] if last else None

    def changes(self, since: int, until: int | None = None) -> list[tuple[str, Span]]:
        query = "SELECT * FROM changes WHERE id>? AND id<=coalesce(?, id) ORDER BY id"
        rows = self.db.execute(query, (since, until))
        return [(os.fsdecode(path), Span(before, after)) for _, path, before, after in rows]

    def spans(self, since: int, until: int | None = None) -> dict[str, list[Span]]:
        """The net changes to each path. Between two of its spans, someone else changed it."""
        found: dict[str, list[Span]] = {}
        for path, (before, after) in self.changes(since, until):
            spans = found.setdefault(path, [])
            if spans and spans[-1].after == before:
                before = spans.pop().before
            if before != after:
                spans.append(Span(before, after))
        return {path: spans for path, spans in sorted(found.items()) if spans}
