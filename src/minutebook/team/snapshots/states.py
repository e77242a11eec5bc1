"""What is at a path, as one string that can be compared and stored: `KIND MODE DIGEST`.

| Kind | Digest of |
| --- | --- |
| `file`, `link` | The content or the target, which is kept |
| `folder` | Nothing. What it holds has states of its own |
| `unkept` | The inode, size and time of a large, unreadable or special file |
| `bulk` | The same for everything in a dependency or build folder |
"""

import hashlib
import os
import stat
from typing import NamedTuple

ABSENT = "absent"
CACHE = "cache"
GIT = "git"
LOST = "lost"
"""We could not see how the task left it. It equals nothing that a rollback finds."""


class Seen(NamedTuple):
    state: str
    content: bytes | None = None


class Span(NamedTuple):
    """Changes to one path, with nobody else's among them."""

    before: str
    after: str


def state_of(kind: str, mode: int, identity: bytes = b"") -> str:
    return f"{kind} {stat.S_IMODE(mode):o} {hashlib.sha256(identity).hexdigest()[:32]}"


def kind_of(state: str) -> str:
    return state.partition(" ")[0]


def mode_of(state: str) -> int:
    return int(state.split()[1], 8)


def has_content(state: str) -> bool:
    return kind_of(state) in ("file", "link")


def is_uncovered(state: str) -> bool:
    return kind_of(state) in ("unkept", "bulk", GIT)


def parents(path: str) -> list[str]:
    """The folders above a relative path, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def shown(path: str) -> str:
    """A name that is not UTF-8 is escaped, so that it can go into JSON."""
    return os.fsencode(path).decode(errors="backslashreplace")
