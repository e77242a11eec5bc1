"""Connections, waiting out an outage, and putting PostgreSQL's failures into plain words."""

import asyncio
import math
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg

from minutebook.errors import ConfigError, StoreError
from minutebook.journal.postgres.address import Address

T = TypeVar("T")

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
RETRY_SECONDS = 0.2

# With these, each end's kernel notices in 10 seconds that the other machine is gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}
_SETTINGS = """
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 10000; SET idle_in_transaction_session_timeout = 10000;
    SET idle_session_timeout = 0; SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET jit = off; SET statement_timeout = {:.0f}
"""
# A lost connection, a server that stops or starts, no free connection, and a demoted primary.
_OUTAGES = ("08", "57P", "53300", "25006")
_UNREACHABLE = "cannot be reached; check its address and that PostgreSQL is up, then resume"
_CAUSES = {
    "25006": "is read-only; give the address of the primary",
    "28": "refused the login; check the user and the password",
    "3D000": "has no such database; create it, or check its name",
    "42501": "needs a right that its user lacks; grant CREATE on the database, or own the schema",
    "53100": "cannot grow because the disk is full; free some space and resume",
    "55P03": "has rows that another program keeps locked; end that program's transaction",
    "57014": "took too long over a statement; raise `timeout` in its URL",
    "XX": "is damaged; restore a backup, or export the sessions that still open",
}


class Connection(asyncpg.Connection):
    def __init__(self, protocol: Any, transport: Any, *args: Any, **options: Any) -> None:
        super().__init__(protocol, transport, *args, **options)
        if (end := transport.get_extra_info("socket")).family != socket.AF_UNIX:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in _KEEPALIVE.keys() & vars(socket):
                end.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])

    async def is_direct(self) -> bool:
        """A pooler makes up the process id that it greets its clients with."""
        return bool(await self.fetchval("SELECT pg_backend_pid()") == self.get_server_pid())


class Database:
    """Every statement is a transaction of its own, so no lock waits on this process.

    In a statement, `mb.` stands for the store's schema. Pass and fetch no arrays but text[] and
    oid[]: asyncpg looks the others up, and to do so changes a setting that a pooler would pass on.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.down_since: float | None = None
        self._is_open = self._is_closing = False
        self._is_direct = False
        self._tasks: set[asyncio.Task[Any]] = set()

    async def open(self) -> Connection:
        """Returns a first connection, which is the caller's. A wrong address fails at once."""
        try:
            first = await self.connect()
        except ValueError as error:
            raise ConfigError(f"the store {self.address} is no valid URL: {error}") from None
        try:
            if first.get_server_version().major < 14:
                raise StoreError(f"the store {self.address} needs PostgreSQL 14 or newer")
            self._is_direct = await first.is_direct()
        except BaseException:
            first.terminate()
            raise
        self._pool = await asyncpg.create_pool(
            min_size=0, max_size=self.address.pool_size, connect=self._connect, reset=_leave_as_is
        )
        self._is_open = True
        return first

    async def finish(self) -> None:
        """Wait for the statements under way, but no longer for a database that is down."""
        self._is_closing = True
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._pool.terminate()

    async def connect(self, statement_cache_size: int = 0, **where: Any) -> Connection:
        return await asyncpg.connect(
            self.address.dsn,
            timeout=self.address.connect_timeout,
            connection_class=Connection,
            statement_cache_size=statement_cache_size,
            command_timeout=self.address.timeout,
            **where,
        )

    async def configure(self, direct: Connection) -> None:
        """Never through a pooler, where a setting would pass to its other clients."""
        await direct.execute(_SETTINGS.format(self.address.timeout * 1000))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that outlives a cancelled caller, and that closing waits for."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    async def fetch(self, query: str, *values: object) -> list[Any]:
        # Shielded, as a cancelled statement costs its connection.
        try:
            return await asyncio.shield(self.spawn(self.patiently(query, *values)))
        except FAILURES as error:
            raise self.explain(error) from error

    async def patiently(self, query: str, *values: object) -> list[Any]:
        """Repeat a statement until the database is back, so it has to be safe to repeat."""
        since = math.inf
        while True:
            try:
                return await self.once(query, *values)
            except asyncpg.TransactionRollbackError:
                continue  # it gave way to another, which has thus got on
            except FAILURES as error:
                if not is_outage(error):
                    raise
                self.down_since = self.down_since or time.monotonic()
                since = min(since, self.down_since)  # others may get through where this cannot
                if self._is_closing or time.monotonic() - since > self.address.timeout:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def once(self, query: str, *values: object) -> list[Any]:
        if not self._is_open:
            raise StoreError(f"the store {self.address} is closed")
        async with self._pool.acquire() as connection:
            try:
                rows = await connection.fetch(self.sql(query), *values)
            except BaseException as error:
                if not isinstance(error, asyncpg.PostgresError) or is_outage(error):
                    with suppress(asyncpg.InterfaceError):  # the pool has dropped it already
                        connection.terminate()
                raise
        self.down_since = None
        return rows

    def sql(self, text: str) -> str:
        return text.replace("mb.", f'"{self.address.schema}".')

    def explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlstate", None) or ""
        cause = _CAUSES.get(code) or _CAUSES.get(code[:2])
        cause = cause or (_UNREACHABLE if is_outage(error) else "cannot be used")
        # Only the first line, as the details may quote a row.
        detail = str(error).partition("\n")[0] or "no answer in time"
        return StoreError(f"the store {self.address} {cause} ({detail})")

    def damaged(self, detail: str) -> StoreError:
        return StoreError(f"the store {self.address} {_CAUSES['XX']} ({detail})")

    async def _connect(self, *_: object, **__: object) -> Connection:
        # A pooler may give each statement another server, which has none of those prepared.
        connection = await self.connect(100 if self._is_direct else 0)
        try:
            if self._is_direct:
                await self.configure(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # it is for whoever still waits, and not for the log


def is_outage(error: BaseException) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return (getattr(error, "sqlstate", None) or "").startswith(_OUTAGES)
    return isinstance(error, FAILURES) and not isinstance(error, ValueError)


def escaped(text: str) -> str:
    """As printable ASCII, since `text` holds no NUL or lone surrogate, and may not be UTF-8."""
    return text.encode("unicode_escape").decode()


def unescaped(text: str) -> str:
    return text.encode().decode("unicode_escape") if "\\" in text else text


async def _leave_as_is(connection: object) -> None:
    """asyncpg would spend a round trip on resetting each connection after each use."""
