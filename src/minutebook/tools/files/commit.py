"""Changing files on disk: each in one step, and all of them or none."""

import os
import secrets
import stat
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from minutebook.agent.tools import OutcomeUnknown, ToolError
from minutebook.tools.files.tree import Found, Tree, explained

_replacing = threading.Lock()  # for writers that share no queue, such as two event loops


class Change(NamedTuple):
    path: str
    before: Found | None
    data: bytes | None  # None deletes the file
    like: Found | None  # the file whose mode and owner it gets
    executable: bool | None = None


def commit(tree: Tree, changes: Sequence[Change]) -> None:
    """All that is slow or likely to fail comes first, and leaves the files as they are."""
    made: list[str] = []
    drafts = [f".minutebook-{secrets.token_hex(8)}.tmp" for _ in changes]
    done: list[Change] = []
    try:
        for change, draft in zip(changes, drafts, strict=True):
            _prepare(tree, change, draft, made)
        with _replacing:
            for change in changes:
                _check_unchanged(tree, change)
            for change, draft in zip(changes, drafts, strict=True):
                _replace(tree, change, draft)
                done.append(change)
        for path in {os.path.dirname(p): p for p in [*made, *(c.path for c in changes)]}.values():
            with explained(path), tree.parent(path) as (folder, _):
                os.fsync(folder)
    except ToolError as error:
        _undo(tree, done, drafts[0], error)
        raise
    finally:
        if len(done) < len(changes):
            _tidy(tree, changes, drafts, made)


def _prepare(tree: Tree, change: Change, draft: str, made: list[str]) -> None:
    if change.data is None:
        return
    with explained(change.path), tree.parent(change.path, made) as (folder, _):
        flags, like = os.O_WRONLY | os.O_CREAT | os.O_EXCL, change.like
        with open(os.open(draft, flags, 0o600 if like else 0o666, dir_fd=folder), "wb") as file:
            file.write(change.data)
            file.flush()
            if like:
                _inherit(file.fileno(), like)
            if change.executable is not None:
                mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~0o111
                os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2 if change.executable else mode)
            os.fsync(file.fileno())


def _inherit(file: int, like: Found) -> None:
    # Apart, as a user may set the group of a file, but only root its owner.
    for owner in (-1, like.status.st_gid), (like.status.st_uid, -1):
        with suppress(OSError):
            os.fchown(file, *owner)
    for name, value in like.attributes.items():
        with suppress(OSError):
            os.setxattr(file, name, value)
    os.fchmod(file, stat.S_IMODE(like.status.st_mode))


def _check_unchanged(tree: Tree, change: Change) -> None:
    with explained(change.path), tree.parent(change.path) as (folder, name):
        try:
            now = _version(os.lstat(name, dir_fd=folder))
        except FileNotFoundError:
            now = None
    if now != (change.before and _version(change.before.status)):
        raise ToolError(f"{change.path} changed just as it was to be written. Read it again.")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns


def _replace(tree: Tree, change: Change, draft: str) -> None:
    with explained(change.path), tree.parent(change.path) as (folder, name):
        if change.data is None:
            os.unlink(name, dir_fd=folder)
        else:
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _undo(tree: Tree, done: list[Change], draft: str, cause: ToolError) -> None:
    while done:
        path, before, *_ = done[-1]
        back = Change(path, None, before.data if before else None, before)
        try:
            _prepare(tree, back, draft, [])
            _replace(tree, back, draft)
        except ToolError:
            left = ", ".join(change.path for change in done)
            raise OutcomeUnknown(f"{cause} These were changed, and stay so: {left}") from cause
        done.pop()


def _tidy(tree: Tree, changes: Sequence[Change], drafts: list[str], made: list[str]) -> None:
    for change, draft in zip(changes, drafts, strict=True):
        with suppress(OSError), tree.parent(change.path) as (folder, _):
            os.unlink(draft, dir_fd=folder)
    for path in reversed(made):
        with suppress(OSError), tree.parent(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)
