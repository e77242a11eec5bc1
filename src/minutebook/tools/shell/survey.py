"""Finding what in a workspace needs guarding. It runs for each command, so it remembers."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from minutebook.agent.tools import ToolError
from minutebook.tools.shell.places import CONFIGURATION

MAX_FOLDERS = 500_000
# Their keys and certificates are other people's samples, and their programs need them.
_DEPENDENCIES = frozenset({"node_modules", "site-packages", "__pycache__"})
_SETTLED_NS = 2 * 10**9  # some file systems keep times no finer

Kind = Literal["git", "configuration", "secret", "socket", "unreadable"]


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    folders: list[str]
    found: list[tuple[Kind, Path]]


class Survey:
    def __init__(self, top: Path, root: Path, may_read: Callable[[str], bool]) -> None:
        self._top, self._root, self._may_read = str(top), f"{root}/", may_read
        self._listings: dict[str, _Listing] = {}

    def take(self) -> list[tuple[Kind, Path]]:
        """Only folders whose entries have changed are listed again."""
        old, new, now = self._listings, {}, time.time_ns()
        found: list[tuple[Kind, Path]] = []
        folders = [self._top]
        for folder in folders:
            try:
                status = os.lstat(folder)
                stamp = (status.st_ino, status.st_ctime_ns)
                if (listing := old.get(folder)) is None or listing.stamp != stamp:
                    listing = self._list(folder, stamp if stamp[1] < now - _SETTLED_NS else None)
            except PermissionError:
                found.append(("unreadable", Path(folder)))
                continue
            except OSError:
                continue
            new[folder] = listing
            folders += listing.folders
            found += listing.found
            if len(folders) > MAX_FOLDERS:
                raise ToolError(f"{self._top} has over {MAX_FOLDERS:,} folders: too many to guard")
        self._listings = new
        return found

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> _Listing:
        listing = _Listing(stamp, [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                kind: Kind | None = None
                if entry.name == ".git":
                    kind = "git"
                elif entry.is_dir(follow_symlinks=False):
                    if entry.name not in _DEPENDENCIES:
                        listing.folders.append(entry.path)
                elif entry.name == CONFIGURATION:
                    kind = "configuration"
                elif not (entry.is_file() or entry.is_symlink()):
                    kind = "socket"
                elif entry.is_file() and not self._may_read(self._name(entry.path)):
                    kind = "secret"
                if kind:
                    listing.found.append((kind, Path(entry.path)))
        return listing

    def _name(self, path: str) -> str:
        """Above the workspace, paths are judged as the top of the repository sees them."""
        return path.removeprefix(self._root if path.startswith(self._root) else f"{self._top}/")
