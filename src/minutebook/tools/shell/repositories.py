"""What the tools must know of git. It reads git's files, as running git could run their code."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from minutebook.reading import read_bytes
from minutebook.tools.shell.layout import real
from minutebook.tools.shell.places import PRIVATE

MAX_BYTES = 2**20
_ASSUME_UNCHANGED = 0x80


def top_of(inner: Path) -> Path | None:
    """The work tree that holds a folder. A home that is kept in git does not count."""
    for folder in inner, *inner.parents:
        if real(Path.home()).is_relative_to(folder) or str(folder) in PRIVATE:
            break
        if folders(folder / ".git"):
            return folder
    return None


def folders(dot_git: Path) -> list[Path]:
    """Its git folder and, for a linked worktree, the one that all worktrees share."""
    own = _follow(dot_git, "gitdir:") or real(dot_git)
    found = [own, _follow(own / "commondir")]
    return [folder for folder in found if folder and os.path.isfile(folder / "HEAD")]


def index_sparing(index: Path, hidden: Iterable[str]) -> bytes | None:
    """The index with what is hidden taken as unchanged, or `git diff` would fail on it."""
    original = index.read_bytes()
    data = bytearray(original)
    for name in map(os.fsencode, hidden):
        # An entry ends with two bytes of flags, which hold the length of the name, and the name.
        for match in re.finditer(re.escape(name) + rb"(/[^\0]*)?\0", original):
            if original[(at := match.start() - 2) : at + 2] == (len(match[0]) - 1).to_bytes(2):
                data[at] |= _ASSUME_UNCHANGED
    if data == original:
        return None
    for digest in hashlib.sha1, hashlib.sha256:
        size = digest().digest_size
        if original.endswith(digest(original[:-size]).digest()):
            data[-size:] = digest(data[:-size]).digest()
    return bytes(data)


def _follow(file: Path, prefix: str = "") -> Path | None:
    try:  # never through a link: closing the store's file would drop our locks on it
        text = "" if os.path.islink(file) else os.fsdecode(read_bytes(file, MAX_BYTES))
        return real(file.parent / text.removeprefix(prefix).strip()) if text.strip() else None
    except ValueError:
        return None
