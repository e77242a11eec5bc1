"""Reading a workspace as it is now. No link is ever followed."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import attrgetter

from minutebook.errors import ConfigError
from minutebook.team.snapshots.coverage import BULK, CACHES_IN_BULK, EXCLUDED, Coverage
from minutebook.team.snapshots.states import ABSENT, CACHE, GIT, LOST, Seen, parents, state_of

MAX_FILE_BYTES = 32 << 20
MAX_PINNED_BYTES = 512 << 20
MAX_FILES = 300_000

Stamp = tuple[int, ...]
MODE, SIZE, MTIME, INODE, CTIME = range(5)
_stamp = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ino", "st_ctime_ns")


def listing(folder: str) -> dict[str, Stamp]:
    """Empty if the folder is gone or unreadable. A scan spends nearly all its time here."""
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):
                try:
                    found[name] = _stamp(os.lstat(name, dir_fd=descriptor))
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)
    return found


def _folders(entries: dict[str, Stamp]) -> list[str]:
    return [name for name, stamp in entries.items() if stat.S_ISDIR(stamp[MODE])]


def _survey_bulk(top: str) -> tuple[bytes, int]:
    """A digest of a folder that outlives moving it, and when anything in it last changed."""
    info = os.lstat(top)
    digest, newest, waiting = hashlib.sha256(b"%d" % info.st_ino), info.st_ctime_ns, [""]
    while waiting:
        folder = waiting.pop()
        facts = []
        for name, stamp in sorted(listing(top + folder).items()):
            if name not in CACHES_IN_BULK:
                newest = max(newest, stamp[CTIME])
                if stat.S_ISDIR(stamp[MODE]):
                    waiting.append(f"{folder}/{name}")
                else:
                    facts.append((name, stamp[:CTIME]))
        digest.update(ascii((folder, facts)).encode())
    return digest.digest(), newest


class Tree:
    def __init__(self, coverage: Coverage) -> None:
        self.root = coverage.root
        self.coverage = coverage

    def at(self, path: str) -> str:
        return f"{self.root}/{path}"

    def has_parents(self, path: str) -> bool:
        """Whether everything above a path is a folder, and not a link to one."""
        try:
            return all(stat.S_ISDIR(os.lstat(self.at(up)).st_mode) for up in parents(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def look(self, path: str) -> Seen:
        try:
            return self._read(path) if self.has_parents(path) else Seen(ABSENT)
        except PermissionError:
            return Seen(LOST)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                return Seen(ABSENT)
            raise

    def _read(self, path: str) -> Seen:
        place = self.at(path)
        info = os.lstat(place)
        mode = info.st_mode
        if path.rpartition("/")[2].lower() == ".git":
            return Seen(GIT)
        if stat.S_ISDIR(mode):
            reason = self.coverage.closed(path)
            if reason == BULK:
                return Seen(state_of("bulk", mode, _survey_bulk(place)[0]))
            return Seen(CACHE if reason == CACHE else state_of("folder", mode))
        if stat.S_ISLNK(mode):
            target = os.readlink(os.fsencode(place))
            return Seen(state_of("link", 0, target), target)
        limit = MAX_PINNED_BYTES if self.coverage.is_pinned(path) else MAX_FILE_BYTES
        if stat.S_ISREG(mode) and info.st_size <= limit:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with suppress(PermissionError), open(os.open(place, flags), "rb", 0) as file:
                content = file.readall()
                return Seen(state_of("file", mode, content), content)
        return Seen(state_of("unkept", mode, repr(_stamp(info)[:CTIME]).encode()))

    def changed_at(self, path: str) -> int:
        """In nanoseconds. Unlike a modification time, no program can set it."""
        try:
            info = os.lstat(self.at(path))
        except OSError:
            return 0
        if stat.S_ISDIR(info.st_mode) and self.coverage.closed(path) == BULK:
            return _survey_bulk(self.at(path))[1]
        return info.st_ctime_ns

    def walk(self) -> Iterator[tuple[str, dict[str, Stamp], list[str]]]:
        """Each covered folder as a prefix, with its entries, and the bulk folders among them."""
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            entries, bulk = listing(self.at(prefix)), []
            for name in _folders(entries):
                reason = self.coverage.closed(prefix + name)
                if not reason:
                    waiting.append(f"{prefix}{name}/")
                elif reason == BULK:
                    bulk.append(name)
                elif reason == EXCLUDED:
                    del entries[name]
            yield prefix, entries, bulk

    def _entries(self) -> Iterator[os.DirEntry[str]]:
        """Those of each covered folder. It is quicker than `walk`, as it reads no stamps."""
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            with suppress(OSError), os.scandir(self.at(prefix)) as entries:
                for entry in entries:
                    yield entry
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_folder and not self.coverage.closed(prefix + entry.name):
                        waiting.append(f"{prefix}{entry.name}/")

    def drop_bytecode(self, since: float) -> None:
        for entry in self._entries():
            if entry.name == "__pycache__" and entry.is_dir(follow_symlinks=False):
                for name, stamp in listing(entry.path).items():
                    place = f"{entry.path}/{name}"
                    is_new = name.endswith(".pyc") and stamp[CTIME] >= since * 1e9
                    if is_new and not self.coverage.is_pinned(os.path.relpath(place, self.root)):
                        with suppress(OSError):
                            os.unlink(place)

    def check_size(self) -> None:
        if next(islice(self._entries(), MAX_FILES, None), None):
            raise ConfigError(
                f"{self.root} has over {MAX_FILES:,} files, too many for a workspace: "
                "choose the folder of one project"
            )
