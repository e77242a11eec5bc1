"""A task's changes as a diff. Git makes it, in a throwaway repository with no settings."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Literal, NamedTuple

from minutebook.errors import StoreError
from minutebook.team.snapshots.changes import Diff, FileChange
from minutebook.team.snapshots.coverage import CACHE_FILES, PINNED
from minutebook.team.snapshots.git import Git
from minutebook.team.snapshots.ledger import Ledger
from minutebook.team.snapshots.states import (
    ABSENT,
    CACHE,
    LOST,
    Span,
    has_content,
    is_uncovered,
    kind_of,
    mode_of,
    parents,
    shown,
)

SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
BODY = re.compile(rb"^(@@ |GIT binary patch$)", re.MULTILINE)
COUNTS = re.compile(rb"([-\d]+)\t([-\d]+)\t([^\0]*)\0")
LINK, PLAIN, EXECUTABLE = b"120000", b"100644", b"100755"


class Version(NamedTuple):
    mode: bytes
    content: bytes


def changed_paths(ledger: Ledger, since: int) -> tuple[str, ...]:
    """All that a rollback would see to, less the folders that only lead to the rest."""
    paths = _without_caches(ledger, since, None)
    above = {parent for path in paths for parent in parents(path)}
    return tuple(shown(path) for path in paths if path not in above)


def make_diff(
    git: Git, file: Path, since: int, until: int | None, readable: Callable[[str], bool]
) -> Diff:
    if not file.exists():
        return Diff()
    with closing((ledger := Ledger(file)).db):
        ledger.db.execute("BEGIN")  # one view, whatever the task does meanwhile
        covered, uncovered = {}, []
        for path, spans in _without_caches(ledger, since, until).items():
            is_kept = not any(is_uncovered(state) for span in spans for state in span)
            known = [span for span in spans if LOST not in span]
            if is_kept and known:
                covered[path] = known
            if not is_kept or known != spans:
                uncovered.append(shown(path))
        if not covered:
            return Diff(uncovered=tuple(uncovered))
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            output = _Repository(git, Path(scratch), ledger).compare(covered)
    counts, _, patch = output.partition(b"\0\0")
    found = {each.path: each for each in [*_new_modes(covered), *_read(counts, patch, readable)]}
    files = tuple(found[path] for path in sorted(found))
    return Diff(files, patch, "".join(each.text for each in files), tuple(uncovered))


def _without_caches(ledger: Ledger, since: int, until: int | None) -> dict[str, list[Span]]:
    verdicts = ledger.verdicts()
    return {
        path: spans
        for path, spans in ledger.spans(since, until).items()
        if not {state for span in spans for state in span} <= {ABSENT, CACHE}
        and (verdicts.get(path) == PINNED or not CACHE_FILES.search(path))
    }


def _new_modes(changes: dict[str, list[Span]]) -> Iterator[FileChange]:
    """Of a file's mode, git notices only whether it is executable."""
    for path, spans in changes.items():
        for span in spans:
            if {*map(kind_of, span)} == {"file"} and len({*map(mode_of, span)}) == 2:
                name, (old, new) = shown(path), map(mode_of, span)
                text = f"diff --git a/{name} b/{name}\nold mode {old:o}\nnew mode {new:o}\n"
                yield FileChange(name, "changed", 0, 0, text)


class _Repository:
    def __init__(self, git: Git, folder: Path, ledger: Ledger) -> None:
        self._git = partial(git.run, folder, "--bare")
        self._folder, self._ledger = folder, ledger
        (folder / "objects").mkdir()
        (folder / "refs").mkdir()
        (folder / "HEAD").write_text("ref: refs/heads/old\n")

    def compare(self, changes: dict[str, list[Span]]) -> bytes:
        with open(self._folder / "stream", "w+b") as stream:
            stream.write(b"commit refs/heads/old\ncommitter <> 0 +0000\ndata 0\n")
            for path, spans in changes.items():
                _add(stream, path, self._version(spans[0].before))
            stream.write(b"commit refs/heads/new\ncommitter <> 0 +0000\ndata 0\n")
            for path, spans in changes.items():
                _add(stream, path, self._outcome(spans))
            stream.seek(0)
            done = self._git("fast-import", "--quiet", "--depth=0", stdin=stream)
        if not done.returncode:
            options = ("-r", "-z", "--numstat", "--patch", "--binary", "--no-renames")
            done = self._git("diff-tree", *options, "old", "new", "--")
        if done.returncode:
            raise StoreError(f"git could not make the diff: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def _version(self, state: str) -> Version | None:
        if not has_content(state):
            return None
        mode = EXECUTABLE if mode_of(state) & 0o100 else PLAIN
        return Version(LINK if kind_of(state) == "link" else mode, self._ledger.content(state))

    def _outcome(self, spans: list[Span]) -> Version | None:
        """The file as it would be if the user had not edited it between the task's changes."""
        result = self._version(spans[0].after)
        for span in spans[1:]:
            before, after = map(self._version, span)
            if span.before == spans[0].before or not (result and before and after):
                result = after
            else:
                result = self._merge(result, before, after)
        return result

    def _merge(self, result: Version, before: Version, after: Version) -> Version:
        if LINK in (result.mode, before.mode, after.mode):
            return after
        names = ("result", "before", "after")
        for name, version in zip(names, (result, before, after), strict=True):
            (self._folder / name).write_bytes(version.content)
        done = self._git("merge-file", "-p", "--theirs", *names)
        mode = result.mode if before.mode == after.mode else after.mode
        return Version(mode, after.content if done.returncode else done.stdout)  # binary, if so


def _add(stream: IO[bytes], path: str, version: Version | None) -> None:
    if version:
        quoted = re.sub(rb'[\n"\\]', lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
        stream.write(b'M %s inline "%s"\ndata %d\n' % (version.mode, quoted, len(version.content)))
        stream.write(version.content + b"\n")


def _read(counts: bytes, patch: bytes, readable: Callable[[str], bool]) -> Iterator[FileChange]:
    # A file that became a link has two sections, under one heading.
    sections = groupby(SECTION.split(patch)[1:], lambda section: section[: section.index(b"\n")])
    for (added, removed, name), (_, group) in zip(
        COUNTS.findall(counts + b"\0"), sections, strict=True
    ):
        path, parts = os.fsdecode(name), list(group)
        lines = (0, 0) if added == b"-" else (int(added), int(removed))
        text = "".join(_to_read(part, readable(path)) for part in parts)
        yield FileChange(shown(path), _status(parts), *lines, text)


def _status(parts: list[bytes]) -> Literal["added", "changed", "deleted"]:
    second_line = parts[0].split(b"\n", 2)[1]
    if len(parts) == 1 and second_line.startswith(b"new file"):
        return "added"
    return "deleted" if len(parts) == 1 and second_line.startswith(b"deleted") else "changed"


def _to_read(section: bytes, readable: bool) -> str:
    body = BODY.search(section)
    head, rest = (section[: body.start()], section[body.start() :]) if body else (section, b"")
    if rest and not readable:
        rest = b"(not shown: this file may hold secrets)\n"
    elif rest.startswith(b"GIT") or b"\0" in rest:
        rest = b"(not shown: this file is binary)\n"
    # The hashes tell a reader nothing, and would let a short secret be guessed.
    return (re.sub(rb"(?m)^index .*\n", b"", head) + rest).decode(errors="replace")
