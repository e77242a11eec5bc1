"""The workspace's files, reached in a way that no path or link can lead out of.

A path is resolved and judged first. It is then opened a folder at a time, following no link, so
one that is swapped in after the check makes the call fail.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from minutebook.agent.tools import ToolError

MAX_FILE_BYTES = 50_000_000
MAX_PATH = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # a FIFO must not block us


class Found(NamedTuple):
    """A file as it was read."""

    data: bytes
    status: os.stat_result
    attributes: dict[str, bytes]


@dataclass(frozen=True)
class Tree:
    root: Path  # with no link in it
    hidden: Callable[[Path], bool]  # never read, listed or searched
    protected: Callable[[Path], bool]  # never written
    reading: Callable[[str], str]  # the policy's verdict on a path from the root

    def names(self, path: str) -> tuple[str, str]:
        """The path from the root: as given, and with links resolved. Either may lead outside."""
        if not path or len(path) > MAX_PATH or "\0" in path or printable(path) != path:
            raise ToolError(
                f"{path[:200]!r} is not a path. Give one from the workspace's root, such as"
                " src/app.py, with no control characters."
            )
        full = os.path.join(self.root, path)
        real = os.path.relpath(os.path.realpath(full), self.root)
        return os.path.relpath(full, self.root), real if _is_outside(real) else self._spelled(real)

    def resolve(self, path: str, *, writing: bool = False) -> str:
        given, real = self.names(path)
        if _is_outside(real) or path.startswith("~/"):
            how = "is" if _is_outside(given) or given == real else "leads, through a link,"
            raise ToolError(f"{path} {how} outside the workspace, which is {self.root}.")
        # Where case does not count, a new .GIT would serve as .git.
        names = {given, real, real.casefold()}
        if any(map(self.is_hidden, names)):
            raise ToolError(f"{path} is private, and no tool can read or change it.")
        if writing and any(self._holds(self.protected, name) for name in names):
            raise ToolError(f"{path} is protected: you may read it, but not change it.")
        # The link may have led somewhere harmless when the policy allowed this call.
        if real != given and not self.searchable(real):
            raise ToolError(f"{path} leads to {real}, which may be used only by that name.")
        if writing and path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, and it is made for you.")
        return real

    def searchable(self, path: str) -> bool:
        return self.reading(path) == "allow"

    def is_hidden(self, path: str) -> bool:
        return self._holds(self.hidden, path)

    @contextmanager
    def parent(self, path: str, made: list[str] | None = None) -> Iterator[tuple[int, str]]:
        """The folder of a resolved path, and its name there. With `made`, folders are made."""
        *folders, name = path.split("/")
        folder = os.open(self.root, _FOLDER)
        try:
            for depth, each in enumerate(folders, 1):
                if made is not None:
                    with suppress(FileExistsError):
                        os.mkdir(each, dir_fd=folder)
                        made.append("/".join(folders[:depth]))
                above, folder = folder, os.open(each, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(above)
            yield folder, name
        finally:
            os.close(folder)

    @contextmanager
    def open(self, path: str) -> Iterator[int]:
        with self.parent(path) as (folder, name):
            opened = os.open(name, _FILE, dir_fd=folder)
        try:
            yield opened
        finally:
            os.close(opened)

    def read(self, path: str) -> Found | None:
        """The file at a resolved path, or None if there is none."""
        with explained(path), suppress(FileNotFoundError), self.open(path) as opened:
            status = os.fstat(opened)
            if stat.S_ISDIR(status.st_mode):
                raise ToolError(f"{path} is a folder. To list its files, use glob.")
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{path} is a pipe or a device, and not a regular file.")
            if status.st_size > MAX_FILE_BYTES:
                raise ToolError(
                    f"{path} has {status.st_size:,} bytes, and the file tools take at most"
                    f" {MAX_FILE_BYTES:,}. Use a command such as head or tail, if you have a shell."
                )
            with open(opened, "rb", closefd=False) as file:
                return Found(file.read(), status, _attributes(opened))
        return None

    def _holds(self, rule: Callable[[Path], bool], path: str) -> bool:
        """Whether the rule holds for the path or for a folder that it is in."""
        parts = [] if _is_outside(path) else path.split("/")
        return any(rule(self.root.joinpath(*parts[: n + 1])) for n in range(len(parts)))

    def _spelled(self, path: str) -> str:
        """The path as the disk has it, which on some takes any case or Unicode form."""
        folder = self.root
        for name in path.split("/"):
            with suppress(OSError, StopIteration):
                if not name.isascii() or os.path.lexists(folder / name.swapcase()):
                    inode = (folder / name).lstat().st_ino
                    if name not in (names := os.listdir(folder)):
                        name = next(n for n in names if (folder / n).lstat().st_ino == inode)
            folder /= name
        return str(folder.relative_to(self.root))


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Put the system's errors into words for the model."""
    try:
        yield
    except OSError as error:
        why = {
            errno.ELOOP: "it is a link that loops, or that has just changed",
            errno.ENOTDIR: "a part of its path is not a folder",
            errno.ENXIO: "it is not a regular file",
        }.get(error.errno or 0, error.strerror)
        raise ToolError(f"{path} cannot be used: {why}.") from error


def printable(path: str) -> str:
    """A name on one line, even if it is not UTF-8."""
    if path.isprintable():
        return path
    return "".join(ascii(c)[1:-1] if c < " " or "\ud800" <= c <= "\udfff" else c for c in path)


def _is_outside(path: str) -> bool:
    return path.partition("/")[0] == ".."


def _attributes(file: int) -> dict[str, bytes]:
    """Extended attributes, which on Linux include the access control list."""
    with suppress(OSError, AttributeError):
        return {name: os.getxattr(file, name) for name in os.listxattr(file)}
    return {}
