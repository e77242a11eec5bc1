"""Messages between processes, by NOTIFY. They keep their order, but some may be lost."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from minutebook.errors import StoreError
from minutebook.journal.postgres.database import FAILURES, Database
from minutebook.journal.postgres.lifeline import Lifeline
from minutebook.journal.postgres.writer import Whereabouts

_PART = 7900  # a payload must be under 8,000 bytes
_PAUSE_SECONDS = 0.01
_MAX_WAITING = 100_000


class Letter(Struct, array_like=True, frozen=True, gc=False):
    id: str
    content: Whereabouts | bytes | None  # None if the session is deleted


_decode = msgspec.msgpack.Decoder(list[tuple[bytes, Whereabouts | bytes | None]]).decode


class Mail:
    """A transaction that notifies holds a lock of the whole server until its commit is on disk.

    So mail goes in transactions of its own, which write nothing and wait for no disk.
    """

    def __init__(
        self, db: Database, lifeline: Lifeline, on_letter: Callable[[int, Letter], None]
    ) -> None:
        self._db = db
        self._lifeline = lifeline
        self._on_letter = on_letter
        self._outbox: dict[int, list[tuple[bytes, object]]] = {}
        self._is_sending = False
        self._parts: list[str] = []

    def send(self, to: int, letter: Letter) -> None:
        if len(waiting := self._outbox.setdefault(to, [])) < _MAX_WAITING:
            waiting.append((letter.id.encode(errors="surrogatepass"), letter.content))
        if not self._is_sending:
            self._is_sending = True
            self._db.spawn(self._send_all())

    def receive(self, payload: str) -> None:
        """One transaction's notifications arrive together and in order."""
        sender, number, count, part = payload.split(" ")
        if number == "1":
            self._parts = []
        self._parts.append(part)
        if number == count:
            whole, self._parts = b64decode("".join(self._parts)), []
            for id, content in _decode(whole):
                self._on_letter(int(sender), Letter(id.decode(errors="surrogatepass"), content))

    async def _send_all(self) -> None:
        try:
            while self._outbox:
                outbox, self._outbox = self._outbox, {}
                channels, payloads = [], []
                for to, letters in outbox.items():
                    whole = b64encode(msgspec.msgpack.encode(letters)).decode()
                    parts = [whole[at : at + _PART] for at in range(0, len(whole), _PART)]
                    channels += [self._lifeline.channel(to)] * len(parts)
                    payloads += [
                        f"{self._lifeline.token} {number} {len(parts)} {part}"
                        for number, part in enumerate(parts, 1)
                    ]
                with suppress(StoreError, *FAILURES):
                    await self._db.once(
                        "SELECT count(pg_notify(channel, payload))"
                        " FROM unnest($1::text[], $2::text[]) given (channel, payload)",
                        channels,
                        payloads,
                    )
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._is_sending = False
