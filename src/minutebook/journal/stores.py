"""Which store a location means."""

from minutebook.errors import ConfigError
from minutebook.extras import require
from minutebook.journal.locations import Location, is_postgres, shown
from minutebook.journal.sqlite import SqliteStore
from minutebook.journal.store import Store

__all__ = ["Location", "is_postgres", "open_store", "shown"]


def open_store(location: Location) -> Store:
    """The store at a path, ":memory:" or a PostgreSQL URL. Nothing is touched until it opens."""
    if isinstance(location, str) and is_postgres(location):
        require("postgres", "a PostgreSQL store", {"asyncpg": "asyncpg>=0.30"})
        from minutebook.journal.postgres import PostgresStore

        return PostgresStore(location)
    # Path(url) leaves one slash, and would make a file that is named after the password.
    is_url = "://" in str(location) or str(location).startswith(("postgresql:/", "postgres:/"))
    if is_url or not str(location).strip():
        raise ConfigError("a store is the path of a file, a postgresql:// URL, or ':memory:'")
    return SqliteStore(location)
