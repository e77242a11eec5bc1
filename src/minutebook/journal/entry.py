"""The envelope of every fact in a journal, and its stored form."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from minutebook import jsonio
from minutebook.errors import StoreError

# Covers the tables of every store, the entries' JSON and exported files.
FORMAT_VERSION = 1


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An immutable fact. `seq` counts from 1 in its session, and `at` is Unix time."""

    seq: int = 0
    at: float = 0.0


E = TypeVar("E", bound=Entry)


class Row(Struct, frozen=True, gc=False):
    """An entry as a store sees it."""

    seq: int
    at: float
    body: bytes


def stamped(entry: E, seq: int, at: float) -> E:
    return replace(entry, seq=seq, at=at)


def to_body(entry: Entry) -> bytes:
    return jsonio.encode(stamped(entry, 0, 0.0) if entry.seq else entry)


class Codec:
    """Reads the entries of one kind of session."""

    def __init__(self, types: Iterable[type[Entry]], kind: str = "agent") -> None:
        self.kind = kind
        self.type: Any = functools.reduce(operator.or_, types)
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(self.type)

    def parse(self, line: bytes | str) -> Entry:
        """Raises ValueError if this is no entry."""
        entry: Entry = jsonio.decode(self._decoder, line)
        return entry

    def read(self, rows: Iterable[Row]) -> list[Entry]:
        entries = []
        for row in rows:
            try:
                entry = jsonio.decode(self._decoder, row.body)
            except ValueError as error:
                raise StoreError(
                    f"entry {row.seq} of the session cannot be read: {error}"
                ) from error
            force_setattr(entry, "seq", row.seq)
            force_setattr(entry, "at", row.at)
            entries.append(entry)
        return entries
