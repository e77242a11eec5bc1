"""The files of --events and --patch."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import msgspec

from minutebook import jsonio
from minutebook.agent.events import SubagentEvent
from minutebook.cli import stores
from minutebook.cli.building.teams import Source
from minutebook.cli.flags import Flags
from minutebook.cli.output import note
from minutebook.cli.settings.config import absolute, is_path
from minutebook.errors import InvalidInput
from minutebook.models.protocol import Delta
from minutebook.team import Report


class TaskFiles:
    def __init__(self, events: BinaryIO | None, patch: BinaryIO | None) -> None:
        self._events = events
        self.patch = patch

    def log(self, event: object) -> None:
        inner = event
        while isinstance(inner, SubagentEvent):
            inner = inner.event
        if not self._events or isinstance(inner, Delta):  # the reply follows, whole
            return
        if isinstance(event, Report):
            event = {"type": "report", **msgspec.to_builtins(event)}
        try:
            _write(self._events, jsonio.encode_well_formed(event) + b"\n")
        except OSError as error:  # the journal has it all, so the task goes on
            note(f"no more is written to --events: {error.strerror}")
            self._events = None

    def write_patch(self, patch: bytes) -> None:
        assert self.patch
        _empty(self.patch)
        _write(self.patch, patch)


@contextmanager
def opened(flags: Flags, source: Source, is_resumed: bool) -> Iterator[TaskFiles]:
    """Before the task starts, so that a bad path costs nothing."""
    if source.events and source.events == source.patch:
        raise InvalidInput("--events and --patch name the same file")
    with ExitStack() as stack:
        events = _open(flags, "--events", flags.events, source.events, stack)
        patch = _open(flags, "--patch", flags.patch, source.patch, stack)
        for file in () if is_resumed else filter(None, [events, patch]):
            _empty(file)
        yield TaskFiles(events, patch)


def _open(
    flags: Flags, flag: str, given: str | None, recorded: str | None, stack: ExitStack
) -> BinaryIO | None:
    if not (path := recorded or (given and absolute(given))):
        return None
    if recorded and os.path.realpath(recorded) != recorded:
        raise InvalidInput(f"{recorded} now leads through a link; give {flag} again")
    if is_path(store := stores.location(flags)) and os.path.realpath(absolute(store)) == path:
        raise InvalidInput(f"{flag} names the store itself; give another file")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return stack.enter_context(open(path, "ab", buffering=0, opener=_private))
    except OSError as error:
        raise InvalidInput(f"{flag} cannot write to {path}: {error.strerror}") from error


def _private(path: str, mode: int) -> int:
    return os.open(path, mode, 0o600)


def _empty(file: BinaryIO) -> None:
    if os.fstat(file.fileno()).st_size:
        file.truncate(0)


def _write(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
