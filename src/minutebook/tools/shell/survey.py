"""Finding what in a workspace needs guarding. It runs for each command, so it remembers."""

import os
import time
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from minutebook.agent.tools import ToolError
from minutebook.tools.policy import Judge
from minutebook.tools.shell.places import CONFIGURATION

MAX_FOLDERS = 500_000
# Their keys and certificates are other people's samples, and their programs need them.
_DEPENDENCIES = frozenset({"node_modules", "site-packages", "__pycache__"})
_PUBLIC = ("/usr/", "/etc/ssl/certs/")  # whatever a link to them is called
_SETTLED_NS = 2 * 10**9  # some file systems keep times no finer

# A person may let a command read what is "secret", but never what is "closed".
# What is "fixed" is never written.
Kind = Literal["git", "fixed", "socket", "secret", "closed"]
Found = dict[Kind, list[Path]]


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    folders: list[str]
    found: list[tuple[Kind, Path]]


class Survey:
    def __init__(self, top: Path, root: Path, judge: Judge) -> None:
        self._top, self._root, self._judge = str(top), f"{root}/", judge
        self._listings: dict[str, _Listing] = {}

    def take(self) -> Found:
        """Only folders whose entries have changed are listed again."""
        old, new, now = self._listings, {}, time.time_ns()
        found: Found = {kind: [] for kind in get_args(Kind)}
        folders = [self._top]
        for folder in folders:
            try:
                status = os.lstat(folder)
                stamp = (status.st_ino, status.st_ctime_ns)
                if (listing := old.get(folder)) is None or listing.stamp != stamp:
                    listing = self._list(folder, stamp if stamp[1] < now - _SETTLED_NS else None)
            except PermissionError:  # a command could open it again, with its secrets unguarded
                found["closed"].append(Path(folder))
                continue
            except OSError:
                continue
            new[folder] = listing
            folders += listing.folders
            for kind, path in listing.found:
                found[kind].append(path)
            if len(folders) > MAX_FOLDERS:
                raise ToolError(f"{self._top} has over {MAX_FOLDERS:,} folders: too many to guard")
        self._listings = new
        return found

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> _Listing:
        listing, is_within = _Listing(stamp, [], []), self._is_fixed(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_within and self._is_fixed(entry.path):
                    listing.found.append(("fixed", Path(entry.path)))
                if kind := self._kind(entry):
                    listing.found.append((kind, Path(entry.path)))
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _DEPENDENCIES:
                    listing.folders.append(entry.path)
        return listing

    def _kind(self, entry: os.DirEntry[str]) -> Kind | None:
        if entry.name == ".git":
            return "git"
        is_file = entry.is_file(follow_symlinks=False)
        if not (is_file or entry.is_dir(follow_symlinks=False)):
            if not entry.is_symlink():
                return "socket"
            is_file = os.path.isfile(entry)
            if not is_file or os.path.realpath(entry).startswith(_PUBLIC):
                return None
        verdict = self._judge.verdict("read", self._name(entry.path))
        if verdict == "allow":
            return "fixed" if is_file and entry.name == CONFIGURATION else None
        return "closed" if verdict == "forbid" else "secret" if is_file else None

    def _is_fixed(self, path: str) -> bool:
        return path.startswith(self._root) and self._judge.forbids_writing(self._name(path))

    def _name(self, path: str) -> str:
        """Above the workspace, paths are judged as the top of the repository sees them."""
        return path.removeprefix(self._root if path.startswith(self._root) else f"{self._top}/")
