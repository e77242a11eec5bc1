"""Sessions as JSON Lines: a header for each, and then its entries. Children follow their parent."""

import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from minutebook import jsonio
from minutebook.agent import entries as e
from minutebook.agent.state import AgentState
from minutebook.agent.transcript import Transcript
from minutebook.engine.view import pages
from minutebook.errors import InvalidInput
from minutebook.journal.entry import FORMAT_VERSION, Entry, Row, stamped, to_body
from minutebook.journal.store import NewSession, SessionInfo, Store
from minutebook.rooms.entries import TalkerMessage
from minutebook.rooms.state import LISTED_AS
from minutebook.runtime.kinds import CODECS, KINDS, input_id, kind_of
from minutebook.runtime.names import check_metadata, check_name, check_owner, new_uid


class _Version(Struct):
    format: int


class Header(Struct, tag="session", kw_only=True):
    format: int = FORMAT_VERSION
    id: str
    uid: str
    kind: str = "agent"
    parent: str | None = None
    owner: str | None = None
    metadata: dict[str, Any] = {}
    created_at: float
    entries: int  # so that a file that was cut short is noticed


_VERSION = msgspec.json.Decoder(_Version)
_HEADER = msgspec.json.Decoder(Header)


class Archive:
    """A session on its way into a store. Adding an entry that no driver could write fails."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.entries: list[Entry] = []
        self.state = AgentState()
        self.other = None if header.kind == "agent" else kind_of(header.kind).empty()
        self.transcript = Transcript()

    @classmethod
    def new(cls, id: str, metadata: dict[str, Any], owner: str | None) -> Self:
        now = time.time()
        return cls(
            Header(id=id, uid=new_uid(), owner=owner, metadata=metadata, created_at=now, entries=0)
        )

    @property
    def is_whole(self) -> bool:
        return len(self.entries) >= self.header.entries

    def append(self, entry: Entry) -> Entry:
        self.add(entry := stamped(entry, len(self.entries) + 1, time.time()))
        return entry

    def add(self, entry: Entry) -> None:
        if entry.seq != len(self.entries) + 1:
            raise ValueError(f"entry {len(self.entries) + 1} should come here, not {entry.seq}")
        if not 0 <= entry.at < 2**35:
            raise ValueError(f"{entry.at} is not a time")
        if isinstance(entry, e.MessageSent | TalkerMessage) and entry.id is not None:
            check_name("a message id", entry.id)
        try:
            if self.other:
                self.other.apply(entry)
            else:
                self.state.apply(entry)
                self.transcript.extend([entry])
        except LookupError as error:
            raise ValueError(f"it refers to an entry or call that is not there: {error}") from error
        self.entries.append(entry)

    def interrupt(self) -> None:
        """Leave unfinished runs to `resume`. A new message then passes over their open calls."""
        state = self.state
        if not self.header.parent and (
            runs := state.queue.keys() - state.halted.keys() - state.cancelling.keys()
        ):
            self.append(e.Interrupted(tuple(sorted(runs))))

    def to_new_session(self, imported: int | None) -> NewSession:
        header, standing = self.header, (self.other or self.state).standing()
        agent = LISTED_AS if header.kind == "room" else standing.agent or self.state.agent
        info = SessionInfo(
            id=header.id,
            uid=header.uid,
            kind=header.kind,
            parent=header.parent,
            owner=header.owner,
            metadata=header.metadata,
            agent=check_name("an agent's name", agent or "imported"),
            status=standing.status,
            created_at=header.created_at,
            updated_at=self.entries[-1].at,
            imported=len(self.entries) if imported is None else imported,
        )
        root = header.uid.partition("-")[0]
        rows = [Row(each.seq, each.at, to_body(_rooted(each, root))) for each in self.entries]
        ids = {id: each.seq for each in reversed(self.entries) if (id := input_id(each))}
        # Never due: a file must not be able to set a background runtime's tools going.
        return NewSession(info, rows, ids, None)


async def export(store: Store, root: SessionInfo) -> AsyncIterator[str]:
    if root.parent:
        raise InvalidInput(
            f"{root.id!r} is a subagent's session; export its parent {root.parent!r}"
        )
    for info in [root, *await store.descendants(root)]:
        yield _line(
            Header(
                id=info.id,
                uid=info.uid,
                kind=info.kind,
                parent=info.parent,
                owner=info.owner,
                metadata=info.metadata,
                created_at=info.created_at,
                entries=info.head,
            )
        )
        async for entries in pages(store, CODECS[info.kind], info, 0, info.head):
            for entry in entries:
                yield _line(entry)


def parse(lines: Iterable[str]) -> list[Archive]:
    archives: list[Archive] = []
    uids: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not (line := line.removeprefix("\ufeff").strip()):
            continue
        try:
            if archives and not archives[-1].is_whole:
                archives[-1].add(CODECS[archives[-1].header.kind].parse(line))
            else:
                archives.append(Archive(_header(line, uids)))
        except ValueError as error:
            raise InvalidInput(f"line {number} cannot be imported: {error}") from error
    if not archives:
        raise InvalidInput("there is nothing to import: the input is empty")
    if not (last := archives[-1]).is_whole:
        raise InvalidInput(
            f"the export is cut short: session {last.header.id!r} has {len(last.entries)} of its"
            f" {last.header.entries} entries"
        )
    return archives


def rename(archives: Sequence[Archive], id: str) -> None:
    """Give a tree another id, and another uid so that it shares no call key with its original."""
    root, *children = (archive.header for archive in archives)
    if not all(child.parent for child in children):
        raise InvalidInput("one id cannot name the several sessions of this file")
    if id != root.id:
        old, root.id, root.uid = root.id, id, new_uid()
        for child in children:
            child.id = child.uid = _under(root.uid, child.uid)
            child.parent = id if child.parent == old else _under(root.uid, child.parent or "")


async def store_all(
    store: Store, archives: Sequence[Archive], imported: int | None = None
) -> list[str]:
    """Store all of them or none, and return the roots' ids."""
    roots = [archive.header.id for archive in archives if not archive.header.parent]
    if not await store.create([archive.to_new_session(imported) for archive in archives]):
        taken = next(iter([id for id in roots if await store.get(id)]), roots[0])
        raise InvalidInput(f"session {taken!r} exists already; give this one another id")
    return roots


def _header(line: str, uids: dict[str, str]) -> Header:
    try:
        version = jsonio.decode(_VERSION, line).format
    except ValueError as error:
        raise ValueError(f"a session's header should come here ({error})") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than this Minutebook's version"
            f" {FORMAT_VERSION}; upgrade Minutebook"
        )
    header = jsonio.decode(_HEADER, line)
    if check_name("a session id", header.id) in uids:
        raise ValueError(f"session {header.id!r} comes twice")
    if header.parent is not None and (header.parent not in uids or header.id != header.uid):
        raise ValueError("a subagent's session must follow its parent's")
    if header.kind not in (["agent"] if header.parent else KINDS):
        raise ValueError(f"{header.kind[:60]!r} is not a kind that this session can be")
    shape = re.escape(uids[header.parent]) + r"-[\d.]+" if header.parent else "[0-9a-f]{16}"
    if not re.fullmatch(shape, header.uid):
        raise ValueError(f"{header.uid[:60]!r} is not a uid of this session's")
    check_owner(header.owner)
    check_metadata(header.metadata)
    if header.entries < 1 or not 0 <= header.created_at < 2**35:
        raise ValueError("a session needs entries, and a time of creation")
    uids[header.id] = header.uid
    return header


def _rooted(entry: Entry, root: str) -> Entry:
    """The entry with the ids in it under this root's uid, as they must be to be found."""
    match entry:
        case e.Requested():
            return replace(entry, id=_under(root, entry.id))
        case e.Answered():
            return replace(entry, request=_under(root, entry.request))
        case e.SubagentStarted():
            return replace(entry, session=_under(root, entry.session))
        case e.SubagentParked():
            return replace(entry, requests=tuple(_under(root, id) for id in entry.requests))
    return entry


def _under(root: str, id: str) -> str:
    return f"{root}-{id.partition('-')[2] or id}"


def _line(value: object) -> str:
    return jsonio.encode(value).decode() + "\n"
