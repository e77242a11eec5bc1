"""What a task changed in its workspace, and what a rollback did about it."""

from typing import Literal

from msgspec import Struct


class FileChange(Struct, frozen=True):
    """One file of a diff, with the number of lines added and removed (none, if it is binary)."""

    path: str
    status: Literal["added", "changed", "deleted"]
    added: int
    removed: int
    text: str = ""
    """To read: it has no binary data, and no secret file's contents."""


class Diff(Struct, frozen=True):
    """A task's own changes."""

    files: tuple[FileChange, ...] = ()
    patch: bytes = b""
    """For `git apply`, binary files too."""
    text: str = ""
    """That of each file."""
    uncovered: tuple[str, ...] = ()
    """Changed, but not kept: dependency folders, large files, and what a crash left in doubt."""


class Rollback(Struct, frozen=True):
    """The outcome of a rollback."""

    restored: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    """Left alone, because someone else has changed them since."""
    uncovered: tuple[str, ...] = ()
    """Not put back, because their earlier contents were not kept."""
    error: str | None = None
