"""Making the schema, and the steps that bring any older one up to date."""

from contextlib import suppress
from importlib.resources import files
from zlib import crc32

import asyncpg

from minutebook.errors import StoreError
from minutebook.journal.entry import FORMAT_VERSION
from minutebook.journal.postgres.database import Connection, Database

# MIGRATIONS[n] takes a schema from format n to n + 1. A released step never changes.
MIGRATIONS = [(files(__package__) / f"format_{n}.sql").read_text("utf-8") for n in [1]]

_MIGRATE_SECONDS = 24 * 3600
# It is sent as one message, so that it runs to its end whatever becomes of this process.
_MIGRATE = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = 0;
    SELECT pg_advisory_xact_lock({application}, {schema_number});
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
            CREATE SCHEMA "{schema}";
        END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS mb.minutebook AS
        SELECT 0 AS version, uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) AS secret;
    DO $$ BEGIN
        UPDATE mb.minutebook SET version = {version} + 1 WHERE version = {version};
        IF NOT FOUND THEN
            RAISE 'another process was first';
        END IF;
    END $$;
"""
_TABLES = """
    SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1
"""


async def prepare(db: Database, connection: Connection) -> bytes:
    """Returns the store's secret. A schema that is not ours to use is left untouched."""
    schema = db.address.schema
    while True:
        version, secret = 0, b""
        tables = [name for (name,) in await connection.fetch(_TABLES, schema)]
        if "minutebook" in tables:
            query = db.sql("SELECT version, secret FROM mb.minutebook")
            [(version, secret)] = await connection.fetch(query)
        elif tables:
            raise StoreError(
                f"the schema {schema!r} of {db.address} has another program's tables; give the"
                " store one of its own, as in ?schema=minutebook"
            )
        if version == FORMAT_VERSION:
            return secret
        if version > FORMAT_VERSION:
            raise StoreError(
                f"the store {db.address} has format version {version}, which is newer than this"
                f" Minutebook's version {FORMAT_VERSION}; upgrade Minutebook"
            )
        guard = db.sql(_MIGRATE).format(
            application=int.from_bytes(b"MnBk"),
            schema_number=crc32(schema.encode()) >> 1,
            schema=schema,
            version=version,
        )
        with suppress(asyncpg.RaiseError):
            await connection.execute(guard + db.sql(MIGRATIONS[version]), timeout=_MIGRATE_SECONDS)
