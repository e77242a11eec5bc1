"""Telling a task's changes from everyone else's.

A path is *held* from just before the task writes it until just after. What changes in a hold is
the task's. An effect that cannot name its paths opens a *window*, in which every change is.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from minutebook.team.snapshots.coverage import BULK, CACHE_FILES, EXCLUDED, PINNED, SOURCE, Coverage
from minutebook.team.snapshots.ledger import Ledger
from minutebook.team.snapshots.mirror import Mirror
from minutebook.team.snapshots.states import ABSENT, CACHE, LOST, Seen, kind_of, parents, state_of
from minutebook.team.snapshots.tree import MAX_FILE_BYTES, Tree, listing

LEDGER = "ledger.db"
DRAFT = re.compile(r"\.minutebook-[0-9a-f]{16}\.tmp")
"""What a file tool writes, and then renames."""
PULSE_SECONDS = 0.05
LAST_GASP_NS = 250_000_000
"""How long after our last pulse a write still counts as the task's."""


class Tracker:
    """Take `lock` around every call. A holder is any object that stands for one effect."""

    def __init__(self, root: str, folder: Path, mirror: Path) -> None:
        self.folder = folder
        self.ledger = Ledger(folder / LEDGER)
        self.coverage = Coverage(root, self.ledger.verdicts(), self.ledger.store_verdict)
        self.tree = Tree(self.coverage)
        self.lock = threading.Lock()
        self._mirror_file = mirror
        self._mirror: Mirror | None = None
        self._holders: dict[str, set[object]] = {}
        self._watchers: set[object] = set()
        self._window_opened: int | None = None

    @property
    def mirror(self) -> Mirror:
        self._mirror = self._mirror or Mirror(self._mirror_file)
        return self._mirror

    def close(self) -> None:
        self.ledger.db.close()
        if self._mirror:
            self._mirror.db.close()

    def hold(self, holder: object, paths: Sequence[str]) -> None:
        if new := [path for path in paths if path not in self._holders]:
            self._pulse()
            with self.ledger.db:
                for path in new:
                    self.ledger.hold(path, self._before(path))
        for path in paths:
            self._holders.setdefault(path, set()).add(holder)

    def _before(self, path: str) -> Seen:
        if self._window_opened is None or self.coverage.is_pinned(path):
            return self.tree.look(path)
        latest = self.ledger.latest(path, self._window_opened)
        return Seen(latest) if latest else self.mirror.recall(path)

    def release(self, holder: object, paths: Iterable[str] | None = None) -> None:
        asked = self._holders if paths is None else paths
        mine = {path for path in asked if holder in self._holders.get(path, ())}
        with self.ledger.db:
            for path in mine:
                self.ledger.settle(path, self.tree.look(path), hold_on=len(self._holders[path]) > 1)
        for path in mine:  # only now, so that after a failure they are still held
            self._holders[path].remove(holder)
            if not self._holders[path]:
                del self._holders[path]

    def disown(self, holder: object) -> None:
        """It wrote nothing, so whatever has changed in its holds is someone else's."""
        held = self.ledger.held()
        for path in [path for path, holders in self._holders.items() if holders == {holder}]:
            with self.ledger.db:
                self.ledger.settle(path, Seen(held[path]))
            del self._holders[path]

    @contextmanager
    def holding(self, path: str) -> Iterator[None]:
        holder, paths = object(), [path, *self._own_bulk(path)]
        self.hold(holder, paths)
        try:
            yield
        finally:
            self.release(holder, paths)

    def _own_bulk(self, path: str) -> list[str]:
        """A bulk folder that the task has written stays the task's only if we see each change."""
        outer = self.coverage.enclosing(path)
        return [outer] if outer and kind_of(self.ledger.latest(outer) or "") == BULK else []

    def hold_edits(self, holder: object, paths: Iterable[str]) -> None:
        """What a file tool writes is kept wherever it lies, as are the folders that it makes."""
        held = []
        for path in paths:
            for step in [*parents(path), path]:
                place, enclosed = self.tree.at(step), self.coverage.enclosing(step)
                if step != path and os.path.lexists(place):
                    continue
                is_large = os.path.isfile(place) and os.path.getsize(place) > MAX_FILE_BYTES
                if enclosed or is_large or CACHE_FILES.search(step):
                    self.coverage.decide(step, PINNED)
                elif step != path and self.coverage.closed(step) in (BULK, CACHE):
                    self.coverage.decide(step, SOURCE)
                held.append(step)
            held += self._own_bulk(path)
        self.hold(holder, held)

    def moved(self, source: str, old: str | None, new: str | None) -> Iterator[str]:
        """What a rename affects. Either end is None if it is outside the workspace."""
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        is_bulk = is_folder and old and self.coverage.closed(old) == BULK
        if is_bulk and new and not os.path.lexists(self.tree.at(new)):
            self.coverage.decide(new, BULK)  # so that it is known again, and can be moved back
        ends = [end for end in (old, new) if end]
        for end in ends:
            yield from self.coverage.affected(end)
        closed = (self.coverage.enclosing(end) or self.coverage.closed(end) for end in ends)
        if is_folder and not all(closed):
            for name in listing(source):
                inner = (end and f"{end}/{name}" for end in (old, new))
                yield from self.moved(f"{source}/{name}", *inner)

    def note_blind_spot(self) -> None:
        """A process would not let us see what it wrote, so the whole workspace is in doubt."""
        if not self.ledger.latest(".", self.ledger.last_mark()):
            with self.ledger.db:
                self.ledger.hold(".", Seen(state_of("unkept", 0)))
                self.ledger.settle(".", Seen(LOST))

    def open_window(self, watcher: object) -> None:
        if self._window_opened is None:
            self.mirror.refresh(self.tree)
            position = self.mark()
            self._pulse()
            self.mirror.set_window((self.folder.name, position))
            self._window_opened = position
        self._watchers.add(watcher)
        self.hold(watcher, list(filter(self.coverage.is_pinned, self.coverage.verdicts)))

    def close_window(self, watcher: object) -> None:
        self.release(watcher)
        if watcher in self._watchers:
            try:
                self._sweep()
            finally:  # or the window would take in all that the user does from now on
                self._watchers.remove(watcher)
                if not self._watchers:
                    self._end_window()

    def _end_window(self) -> None:
        self.ledger.sync()
        self.mirror.set_window(None)
        self._window_opened = None

    def _sweep(self, died: int | None = None) -> None:
        """Record what has changed in the open window."""
        if self._window_opened is None:
            return
        stale = self.mirror.stale(self.tree)
        recorded = {path for path, _ in self.ledger.changes(self._window_opened)} - {"."}
        with self.ledger.db:
            for path in (stale.keys() | recorded) - self._holders.keys():
                if self.coverage.verdicts.get(path) in (EXCLUDED, PINNED):
                    continue
                # Where case does not matter, looking would find a file under its former name.
                gone = path in stale and stale[path] is None
                if gone or not died or self.tree.changed_at(path) <= died:
                    self.ledger.hold(path, self._before(path))
                    self.ledger.settle(path, Seen(ABSENT) if gone else self.tree.look(path))

    def catch_up(self) -> None:
        """Record what effects that are still under way have done so far."""
        self._sweep()
        with self.ledger.db:
            for path in self._holders:
                self.ledger.settle(path, self.tree.look(path), hold_on=True)

    def mark(self) -> int:
        self.catch_up()
        with self.ledger.db:
            return self.ledger.mark()

    def _pulse(self) -> None:
        (self.folder / "pulse").touch()

    def beat(self, stop: threading.Event) -> None:
        """Leave the time of our death behind, and sync without holding a command up."""
        synced = 0
        while not stop.wait(PULSE_SECONDS):
            if self._holders or self._watchers or synced != self.ledger.db.total_changes:
                with suppress(OSError):
                    self._pulse()
                    if synced != (synced := self.ledger.db.total_changes):
                        self.ledger.sync()

    def recover(self) -> None:
        """Settle what a crash left open. What has changed since the crash is the user's."""
        pulse = self.folder / "pulse"
        died = (pulse.stat().st_mtime_ns if pulse.exists() else 0) + LAST_GASP_NS
        folders = set()
        with self.ledger.db:
            for path, before in self.ledger.held().items():
                if self.tree.has_parents(path):
                    folders.add(os.path.dirname(self.tree.at(path)))
                seen = self.tree.look(path)
                ours = seen.state in (before, ABSENT, CACHE) or self.tree.changed_at(path) <= died
                self.ledger.settle(path, seen if ours else Seen(LOST))
        for folder in folders:
            for name in filter(DRAFT.fullmatch, listing(folder)):
                with suppress(OSError):
                    os.unlink(f"{folder}/{name}")
        window = self._mirror_file.exists() and self.mirror.window()
        if window and window[0] == self.folder.name:
            self._window_opened = window[1]
            self._sweep(died)
            self._end_window()
