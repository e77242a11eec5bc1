"""The small protocol that every store keeps."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from minutebook.journal.entry import Row


class SessionInfo(Struct, frozen=True, kw_only=True, gc=False):
    """What a store knows of a session without reading its journal."""

    id: str
    uid: str  # random, so that nothing derived from it survives the reuse of an id
    kind: str = "agent"  # of machine, and so of entries
    parent: str | None = None  # a child's uid is its parent's, a dash, and more
    owner: str | None = None
    metadata: dict[str, Any] = {}
    agent: str = ""
    status: str = "queued"
    created_at: float = 0.0
    updated_at: float = 0.0
    head: int = 0  # the seq of the last entry
    imported: int = 0  # entries up to this seq came from a file, and are not trusted
    key: int = 0  # the store's own handle, never used twice


class NewSession(NamedTuple):
    info: SessionInfo
    rows: Sequence[Row]
    input_ids: Mapping[str, int]
    wake_at: float | None


class Standing(Struct, frozen=True, gc=False):
    """How a session is listed, and from when it needs a driver. None means not until input."""

    status: str
    wake_at: float | None = None
    agent: str | None = None  # whose driver it needs


class Checkpoint(NamedTuple):
    """The folded state at `seq`. It is only a shortcut: the journal can always rebuild it."""

    seq: int
    version: int
    body: bytes


class Claim(Struct, frozen=True):
    epoch: int
    head: int  # no earlier driver wrote past this seq


class Commit(Struct, frozen=True, gc=False):
    """A driver's write. It holds only while `epoch` is current and `after` is the last entry."""

    epoch: int
    after: int
    rows: Sequence[Row]
    standing: Standing | None  # None if it is as stored, and the claim is kept
    release: bool = False
    checkpoint: Checkpoint | None = None


class Fact(Struct, frozen=True):
    """One of an owner's memories. `at` is when it was last remembered."""

    id: int
    text: str
    at: float


class NewFact(Struct, frozen=True):
    text: str
    digest: bytes  # an owner has one fact for each
    words: Sequence[str]  # what it is found by: each of lower-case letters and digits


class Stale(Exception):
    """Input arrived that the driver has not seen."""


class ClaimLost(Exception):
    """Another driver has the session, or it was deleted."""


Position = tuple[int, int] | None  # a session's key and head, or None if it does not exist


class Listener(Protocol):
    """This process's end of a `Line`. A peer is another process."""

    def hear(self, peer: int, message: bytes) -> None: ...

    def joined(self) -> None:
        """Messages reach this process from now on. Any before may have been missed."""

    def part(self, peer: int) -> None:
        """The peer no longer follows, or has died."""


class Line(Protocol):
    """Messages about a session between processes. They keep their order, but may be lost."""

    @property
    def peers(self) -> Collection[int]:
        """The other processes that follow."""

    def follow(self, while_driving: bool) -> None:
        """Become their peer, if only while this process does not have the claim."""

    def send(self, message: bytes, to_driver: bool = False) -> None: ...


class Store(Protocol):
    """A write returns only when it is durable. Failures raise `StoreError`."""

    async def open(self) -> None: ...

    async def close(self) -> None:
        """Finish pending writes. Every claim of this store is free afterwards."""

    async def get(self, id: str) -> SessionInfo | None: ...

    async def find(self, uid: str) -> SessionInfo | None: ...

    async def descendants(self, session: SessionInfo) -> list[SessionInfo]:
        """All sessions below this one, each after its parent."""

    async def create(self, sessions: Sequence[NewSession]) -> list[SessionInfo]:
        """Store all of them with their first entries, or none if an id or uid is taken."""

    async def add(
        self,
        session: SessionInfo,
        body: bytes,
        *,
        status: str | None = None,
        unless: Collection[str] = (),
        input_id: str | None = None,
        if_head: int | None = None,
    ) -> tuple[int, float | None]:
        """Append input, make the session due, and return its seq and time.

        It is listed as `status` until a driver knows better, unless it has one of `unless`. If it
        was not due, it now waits for `session.agent`.
        If `input_id` was used before, append nothing and return the seq that it had then, with
        no time. If `if_head` is given and is not the last seq, raise `Stale`.
        """

    async def read(self, session: SessionInfo, after: int, until: int) -> list[Row]:
        """The next page of entries in (after, until]. It is never empty while after < until."""

    async def checkpoint(self, session: SessionInfo) -> Checkpoint | None: ...

    async def claim(self, session: SessionInfo, force: bool = False) -> Claim | None:
        """Become the driver, or return None while a live one has the claim.

        With `force`, take it even from a live one, whose next commit then raises `ClaimLost`.
        """

    async def commit(self, session: SessionInfo, commit: Commit) -> None:
        """Raises `Stale` or `ClaimLost`, having written nothing."""

    async def abandon(self, session: SessionInfo, epoch: int) -> None:
        """Give up a claim and leave the session as a crash would."""

    def watch(self, id: str, on_change: Callable[[Position], None]) -> Callable[[], None]:
        """Report where a session stands after input from anywhere. Returns the way to stop."""

    def line(self, id: str, listener: Listener) -> Line | None:
        """The session's line, for as long as it is watched, or None if the store has none."""

    async def due(self, agents: Collection[str], now: float, limit: int) -> list[str]:
        """Ids of these agents' root sessions that need a driver and have none."""

    async def sessions(
        self,
        owner: str | None,
        status: str | None,
        before: int | None,
        limit: int,
        kind: str | None = None,
    ) -> list[SessionInfo]:
        """Roots, newest first, with keys below `before`."""

    async def delete(
        self,
        *,
        ids: Collection[str] | None = None,
        owner: str | None = None,
        statuses: Collection[str] | None = None,
        idle_since: float | None = None,
        with_memories: bool = False,
    ) -> list[str]:
        """Erase the trees whose roots match every given filter, and return the roots' ids.

        `with_memories` also erases the facts that only `ids` told, or else all of `owner`'s.
        """

    async def remember(self, owner: str | None, fact: NewFact, source: SessionInfo | None) -> Fact:
        """Keep a fact, or make a known one the newest. Raises `SessionNotFound` for the source."""

    async def facts(self, owner: str | None, words: Sequence[str] | None, limit: int) -> list[Fact]:
        """The owner's facts that have any of the words, best first. With None, newest first."""

    async def forget(self, owner: str | None, ids: Collection[int] | None) -> int:
        """Erase these facts of the owner's, or all, and return how many there were."""
