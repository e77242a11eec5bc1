"""The tables, and the steps that bring any older file up to them."""

import os
import sqlite3

from minutebook.errors import StoreError
from minutebook.journal.entry import FORMAT_VERSION
from minutebook.journal.sqlite import memories
from minutebook.journal.sqlite.connection import MEMORY, patiently

APPLICATION_ID = int.from_bytes(b"MnBk")

_PRAGMAS = (
    "page_size=8192",  # the default leaves a quarter of each page empty around 1 KB results
    "journal_mode=WAL",
    "synchronous=FULL",
    "fullfsync=ON",
    "secure_delete=ON",
    "wal_autocheckpoint=64",  # reuse the log soon, as a file that grows is slower to fsync
)

# MIGRATIONS[n] takes a file from format n to n + 1. A released step never changes.
MIGRATIONS: list[list[str]] = [
    [
        f"PRAGMA application_id = {APPLICATION_ID}",
        """CREATE TABLE sessions (
            key INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            uid TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            parent TEXT,
            owner TEXT,
            agent TEXT NOT NULL,
            status TEXT NOT NULL,
            created_at REAL NOT NULL,
            updated_at REAL NOT NULL,
            head INTEGER NOT NULL,
            imported INTEGER NOT NULL,
            wake_at REAL,
            epoch INTEGER NOT NULL DEFAULT 0,
            holder TEXT,
            metadata BLOB NOT NULL
        )""",
        "CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL",
        "CREATE INDEX sessions_due ON sessions (wake_at) "
        "WHERE wake_at IS NOT NULL AND parent IS NULL",
        # A place is key << 32 | seq, so a session's entries lie together and need no index.
        """CREATE TABLE entries (
            place INTEGER PRIMARY KEY, at REAL NOT NULL, crc INTEGER NOT NULL, body BLOB NOT NULL
        )""",
        """CREATE TABLE input_ids (
            key INTEGER, id TEXT, seq INTEGER NOT NULL, PRIMARY KEY (key, id)
        ) WITHOUT ROWID""",
        """CREATE TABLE checkpoints (
            key INTEGER PRIMARY KEY,
            seq INTEGER NOT NULL,
            version INTEGER NOT NULL,
            crc INTEGER NOT NULL,
            body BLOB NOT NULL
        )""",
        *memories.TABLES,
    ],
]

# For listing. A small store is scanned at once, so it is spared their pages and their upkeep.
INDEXED_FROM = 1000  # sessions
LATE_INDEXES = [
    f"CREATE INDEX IF NOT EXISTS sessions_by_{column} ON sessions ({column}) WHERE parent IS NULL"
    for column in ("status", "kind")
]


def prepare(db: sqlite3.Connection, path: str) -> None:
    """Set up the writing connection. A file that is not ours to use is left untouched."""
    version = _version(db, path)
    if version == 0 and path != MEMORY:
        os.chmod(path, 0o600)  # it may be an empty file that someone else made
    for pragma in _PRAGMAS:
        patiently(db, f"PRAGMA {pragma}").fetchall()
    if version == FORMAT_VERSION:
        return
    patiently(db, "BEGIN IMMEDIATE")
    with db:
        for step in MIGRATIONS[_version(db, path) :]:  # another process may have been first
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _version(db: sqlite3.Connection, path: str) -> int:
    [(application, version, tables)] = patiently(
        db,
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version",
    )
    if application != APPLICATION_ID and (tables or version):
        raise StoreError(f"{path} is another program's database; give the store a file of its own")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the store {path} has format version {version}, which is newer than this Minutebook's"
            f" version {FORMAT_VERSION}; upgrade Minutebook"
        )
    return int(version)
