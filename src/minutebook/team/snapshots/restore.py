"""Undoing a task's changes. Each step is held like any other write, so it can be undone in turn."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from minutebook.team.snapshots.changes import Rollback
from minutebook.team.snapshots.coverage import BULK, CACHES
from minutebook.team.snapshots.states import (
    ABSENT,
    CACHE,
    GIT,
    Span,
    has_content,
    is_uncovered,
    kind_of,
    mode_of,
    parents,
    shown,
)
from minutebook.team.snapshots.tracker import Tracker


class Restorer:
    """What has no kept content is moved to the task's attic, so no rollback destroys anything."""

    def __init__(self, tracker: Tracker, to: int) -> None:
        self._tracker, self._tree = tracker, tracker.tree
        self._attic = tracker.folder / "attic"
        whole = {
            path
            for path, change in tracker.ledger.changes(to)
            if ABSENT in change and tracker.coverage.closed(path) == BULK
        }
        self._spans = {
            path: spans
            for path, spans in tracker.ledger.spans(to).items()
            if whole.isdisjoint(parents(path))
        }
        # Earlier spans lie behind an edit of the user's, so only the last can be undone.
        self._plan = {path: spans[-1] for path, spans in self._spans.items()}
        self._leaving = {span.after for span in self._plan.values()}
        self._changed: set[str] = set()
        self._errors: dict[str, str] = {}

    def run(self) -> Rollback:
        plan = [(path, span) for path, span in self._plan.items() if GIT not in span]
        self._each(self._set_mode, plan)
        self._each(self._clear, plan[::-1])
        self._each(self._put_back, plan)
        return self._report()

    def _each(self, step: Callable[[str, Span], bool], plan: list[tuple[str, Span]]) -> None:
        for path, span in plan:
            try:
                if step(path, span):
                    self._changed.add(path)
            except OSError as error:
                self._errors[path] = error.strerror or str(error)

    def _is(self, path: str, state: str) -> bool:
        return self._tree.look(path).state == state

    def _stored(self, state: str) -> Path:
        return self._attic / state.replace(" ", "-")

    def _can_make(self, state: str) -> bool:
        return self._stored(state).exists() if is_uncovered(state) else state != CACHE

    def _set_mode(self, path: str, span: Span) -> bool:
        if {*map(kind_of, span)} != {"folder"} or not self._is(path, span.after):
            return False
        with self._tracker.holding(path):
            os.chmod(self._tree.at(path), mode_of(span.before))
        return True

    def _clear(self, path: str, span: Span) -> bool:
        """Take away what the task left, unless a rename can replace it in one step."""
        if span.after == ABSENT or all(map(has_content, span)):
            return False
        moved = is_uncovered(span.before) and span.before in self._leaving
        if {*map(kind_of, span)} == {"folder"} or not (moved or self._can_make(span.before)):
            return False
        if not self._is(path, span.after):
            return False
        place, kind = self._tree.at(path), kind_of(span.after)
        if kind == "folder" and not self._holds_only_caches(path):
            return False
        with self._unlocked(path), self._tracker.holding(path):
            if kind == "folder":
                for cache in CACHES.intersection(os.listdir(place)):
                    shutil.rmtree(f"{place}/{cache}")
                os.rmdir(place)
            elif kind == CACHE:
                shutil.rmtree(place)
            elif is_uncovered(span.after) and (kind == BULK or os.path.isfile(place)):
                self._attic.mkdir(exist_ok=True)
                stored = str(self._stored(span.after))
                _move(place, stored, f"{stored}.part")
            else:
                os.unlink(place)
        return True

    def _holds_only_caches(self, path: str) -> bool:
        return all(self._is(f"{path}/{name}", CACHE) for name in os.listdir(self._tree.at(path)))

    def _put_back(self, path: str, span: Span) -> bool:
        state, place = span.before, self._tree.at(path)
        expected = span.after if all(map(has_content, span)) else ABSENT
        if state == ABSENT or (expected != span.after and path not in self._changed):
            return False
        if not (self._can_make(state) and self._is(path, expected) and self._make_parents(path)):
            return False
        draft = os.path.join(os.path.dirname(path), f".minutebook-{secrets.token_hex(6)}")
        if kind_of(state) == BULK:
            self._tracker.coverage.decide(draft, BULK)
        with self._unlocked(path), self._tracker.holding(draft):
            try:
                if is_uncovered(state):
                    with self._tracker.holding(path):
                        _move(str(self._stored(state)), place, self._tree.at(draft))
                    return True
                self._make(self._tree.at(draft), state, place)
                if not self._is(path, expected):  # the user saved it just now
                    return False
                with self._tracker.holding(path):
                    os.replace(self._tree.at(draft), place)
                return True
            finally:
                _remove(self._tree.at(draft))

    def _make_parents(self, path: str) -> bool:
        """The user's file may have been in a folder that the task both made and removed."""
        for parent in parents(path):
            if self._tracker.ledger.latest(parent) == ABSENT and self._is(parent, ABSENT):
                if not self._tree.has_parents(parent):
                    return False
                with self._unlocked(parent), self._tracker.holding(parent):
                    os.mkdir(self._tree.at(parent))
        return self._tree.has_parents(path)

    def _make(self, draft: str, state: str, replacing: str) -> None:
        kind = kind_of(state)
        if kind == "folder":
            os.mkdir(draft)
        elif kind == "link":
            os.symlink(self._tracker.ledger.content(state), draft)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(self._tracker.ledger.content(state))
                file.flush()
                os.fsync(file.fileno())
        owner = os.lstat(replacing if os.path.lexists(replacing) else os.path.dirname(draft))
        with suppress(OSError):  # it matters when root works on someone's files
            os.lchown(draft, owner.st_uid, owner.st_gid)
        if kind != "link":
            os.chmod(draft, mode_of(state))

    @contextmanager
    def _unlocked(self, path: str) -> Iterator[None]:
        """Make a read-only folder writable for one step."""
        parent = os.path.dirname(path)
        place = self._tree.at(parent)
        with ExitStack() as stack:
            if parent and not (mode := os.lstat(place).st_mode) & stat.S_IWUSR:
                stack.enter_context(self._tracker.holding(parent))
                os.chmod(place, mode | stat.S_IWUSR)
                stack.callback(os.chmod, place, mode)
            yield

    def _report(self) -> Rollback:
        restored: list[str] = []
        spared: list[str] = []
        uncovered: list[str] = []
        for path, spans in self._spans.items():
            first, last = spans[0], spans[-1]
            if {*last} == {ABSENT, CACHE} or path in self._errors:
                continue
            now = self._tree.look(path).state
            if is_uncovered(now) and path in self._changed:
                now = last.before  # it has a new inode, if it came from another file system
            if now == last.before and path in self._changed:
                restored.append(shown(path))
            if not now == first.before == last.before:
                lost = GIT in last or is_uncovered(first.before)
                (uncovered if lost else spared).append(shown(path))
        problems = [f"{shown(path)}: {problem}" for path, problem in sorted(self._errors.items())]
        more = f", and {len(problems) - 5} more" if len(problems) > 5 else ""
        error = f"could not restore {'; '.join(problems[:5])}{more}" if problems else None
        return Rollback(tuple(restored), tuple(spared), tuple(uncovered), error)


def _move(source: str, target: str, draft: str) -> None:
    """Between file systems, the source stays until its copy is whole."""
    if not os.path.lexists(target):
        try:
            return os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        _remove(draft)
        if os.path.isdir(source):
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft)
        os.rename(draft, target)
    _remove(source)


def _remove(place: str) -> None:
    if os.path.isdir(place) and not os.path.islink(place):
        shutil.rmtree(place)
    elif os.path.lexists(place):
        os.unlink(place)
