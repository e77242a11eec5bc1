"""The connection by which PostgreSQL knows that this process lives, and on which it listens."""

import asyncio
import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress

from minutebook.errors import StoreError
from minutebook.journal.postgres.database import FAILURES, RETRY_SECONDS, Connection, Database

_PING_SECONDS = 5.0  # for proxies that drop a quiet connection
_STILL_DOWN = 1e18

# A pooler keeps a server for a client only during a transaction, so there the lock is that of one
# which stays open. It has no snapshot and touches no table, so it holds up neither vacuum nor DDL.
_HOLD_POOLED = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout');
    SELECT pg_advisory_xact_lock({})
"""


class Lifeline:
    """Holds an advisory lock on `token`, which PostgreSQL drops when the connection ends.

    `back` is when the database came back from an outage, by its own clock. Others have lost their
    locks as well, so their claims from before then are respected for a moment longer.
    """

    def __init__(self, db: Database) -> None:
        self.token = secrets.randbits(62) + 1
        self.back = 0.0
        self.is_listening = False
        self._db = db
        self._is_direct = False
        self._is_needed = False
        self._is_held = asyncio.Event()
        self._stirred = asyncio.Event()

    async def open(self, first: Connection, secret: bytes, on_mail: Callable[[str], None]) -> None:
        self._secret, self._on_mail, self._connection = secret, on_mail, first
        if self._db.address.direct_host or self._db.address.direct_port:
            await first.close()
            self._connection = await self._connect()
        try:
            await self._set_up()
        except BaseException:
            self._connection.terminate()
            raise
        self._keeper = asyncio.create_task(self._keep())

    async def close(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        try:
            if self._is_held.is_set():  # or the lock would outlast this call by a moment
                release = "SELECT pg_advisory_unlock_all()" if self._is_direct else "ROLLBACK"
                with suppress(*FAILURES):
                    await self._connection.execute(release, timeout=_PING_SECONDS)
        finally:
            self._connection.terminate()

    def channel(self, token: int) -> str:
        """Any role may listen or send on any channel, so only the schema's readers can name it."""
        return "mb" + hmac.digest(self._secret, str(token).encode(), "sha256")[:20].hex()

    async def hold(self) -> None:
        """Wait until the lock is held. Behind a pooler it is taken only once it is needed."""
        if self._is_held.is_set():
            return
        self._is_needed = True
        self._stirred.set()
        try:
            await asyncio.wait_for(self._is_held.wait(), self._db.address.timeout)
        except TimeoutError:
            raise StoreError(
                f"the store {self._db.address} cannot be reached, or has no connection to spare"
            ) from None

    async def _connect(self) -> Connection:
        address = self._db.address
        return await self._db.connect(host=address.direct_host, port=address.direct_port)

    async def _set_up(self) -> None:
        connection = self._connection
        connection.add_termination_listener(lambda _: self._stirred.set())
        self._is_direct = await connection.is_direct()
        if self._is_direct:
            await self._db.configure(connection)
            await connection.add_listener(
                self.channel(self.token), lambda _, pid, channel, text: self._on_mail(str(text))
            )
            await connection.execute(f"SELECT pg_advisory_lock({self.token})")
            self._is_held.set()
        self.is_listening = self._is_direct

    async def _keep(self) -> None:
        while True:
            with suppress(*FAILURES):
                if self._connection.is_closed():
                    self._connection = await self._connect()
                    await self._set_up()
                    self.back = await self._connection.fetchval("SELECT date_part('epoch', now())")
                    self._db.down_since = None
                await self._stay()
            self._connection.terminate()
            self._is_held.clear()
            self.is_listening, was_up, self.back = False, self.back != _STILL_DOWN, _STILL_DOWN
            await asyncio.sleep(0 if was_up else RETRY_SECONDS)

    async def _stay(self) -> None:
        while not self._connection.is_closed():
            self._stirred.clear()
            if self._is_needed and not self._is_held.is_set():
                await self._connection.execute(_HOLD_POOLED.format(self.token))
                self._is_held.set()
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    await self._stirred.wait()
            except TimeoutError:
                await self._connection.execute("SELECT 1")
