"""A copy of a workspace, for effects whose writes we cannot see coming. Its tasks share it."""

import os
import stat
import time
from pathlib import Path

from msgspec import msgpack

from minutebook.errors import ConfigError
from minutebook.team.snapshots.coverage import EXCLUDED
from minutebook.team.snapshots.ledger import connect
from minutebook.team.snapshots.states import ABSENT, Seen
from minutebook.team.snapshots.tree import CTIME, MAX_FILE_BYTES, MODE, SIZE, Stamp, Tree

MAX_BYTES = 4 << 30
SECOND = 10**9
UNSURE: Stamp = ()
SCHEMA = """
PRAGMA journal_mode=WAL;
BEGIN;
CREATE TABLE files (path BLOB PRIMARY KEY, stamp BLOB, state TEXT, content BLOB);
CREATE TABLE open_window (task TEXT, position INTEGER);
PRAGMA user_version=1;
COMMIT;
"""


def _split(path: str) -> tuple[str, str]:
    name = path.rpartition("/")[2]
    return path[: -len(name)], name


def _is_fresh(stamp: Stamp, now: int) -> bool:
    """Whether another write could still come in the same tick of the file system's clock."""
    return now - stamp[CTIME] < (SECOND // 20 if stamp[CTIME] % SECOND else 3 * SECOND)


class Mirror:
    def __init__(self, file: Path) -> None:
        self.db = connect(file, SCHEMA, 1)
        self.db.execute("PRAGMA synchronous=FULL")
        self._stamps: dict[str, dict[str, Stamp]] | None = None

    def window(self) -> tuple[str, int] | None:
        """The task that answers for what differs from the copy, and its mark at the time."""
        row: tuple[str, int] | None = self.db.execute("SELECT * FROM open_window").fetchone()
        return row

    def set_window(self, window: tuple[str, int] | None) -> None:
        with self.db:
            self.db.execute("DELETE FROM open_window")
            if window:
                self.db.execute("INSERT INTO open_window VALUES (?, ?)", window)

    def recall(self, path: str) -> Seen:
        query = "SELECT state, content FROM files WHERE path=?"
        return Seen(*(self.db.execute(query, (os.fsencode(path),)).fetchone() or [ABSENT]))

    def _known(self) -> dict[str, dict[str, Stamp]]:
        if self._stamps is None:
            self._stamps, decode = {}, msgpack.Decoder(Stamp).decode
            for path, stamp in self.db.execute("SELECT path, stamp FROM files"):
                prefix, name = _split(os.fsdecode(path))
                self._stamps.setdefault(prefix, {})[name] = decode(stamp)
        return self._stamps

    def stale(self, tree: Tree) -> dict[str, Stamp | None]:
        """The paths that may differ from the copy, with None for those that are gone."""
        unvisited = dict(self._known())
        found: dict[str, Stamp | None] = {}
        for prefix, entries, bulk in tree.walk():
            known = unvisited.pop(prefix, {})
            if entries != known:
                found |= {prefix + name: None for name in known.keys() - entries.keys()}
                found |= {prefix + name: stamp for name, stamp in entries.items() - known.items()}
            for name in bulk:
                found[prefix + name] = UNSURE
        for prefix, known in unvisited.items():
            found |= {prefix + name: None for name in known}
        return found

    def refresh(self, tree: Tree) -> None:
        now = time.time_ns()
        stale = self.stale(tree)
        sizes = (stamp[SIZE] for stamp in stale.values() if stamp and stat.S_ISREG(stamp[MODE]))
        if sum(size for size in sizes if size <= MAX_FILE_BYTES) > MAX_BYTES:
            raise ConfigError(
                f"{tree.root} has over {MAX_BYTES >> 30} GiB of files to keep for a rollback: "
                "choose a smaller workspace"
            )
        known, self._stamps = self._known(), None  # read them anew, should this fail
        with self.db:
            for path, stamp in stale.items():
                (prefix, name), key = _split(path), os.fsencode(path)
                if stamp is None or tree.coverage.verdicts.get(path) == EXCLUDED:
                    known.get(prefix, {}).pop(name, None)
                    self.db.execute("DELETE FROM files WHERE path=?", (key,))
                    continue
                if stamp and (_is_fresh(stamp, now) or tree.coverage.verdicts.get(path)):
                    stamp = UNSURE  # and the next task's verdict may not be ours
                known.setdefault(prefix, {})[name] = stamp
                row = (key, msgpack.encode(stamp), *tree.look(path))
                self.db.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", row)
        self._stamps = known
