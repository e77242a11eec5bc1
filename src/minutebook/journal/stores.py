"""Which store a location means."""

import os
import re

from minutebook.errors import ConfigError
from minutebook.extras import require
from minutebook.journal.sqlite import SqliteStore
from minutebook.journal.store import Store

Location = str | os.PathLike[str]

# Greedy, as people leave an @ or a / in a password unescaped.
_USER_PASSWORD = re.compile(r"(://[^:/]*:).*@", re.DOTALL)
_NAMED_PASSWORD = re.compile(r"(password\s*=)[^&]*", re.IGNORECASE)


def is_postgres(location: Location) -> bool:
    return str(location).strip().lower().startswith(("postgresql://", "postgres://"))


def open_store(location: Location) -> Store:
    """The store at a path, ":memory:" or a PostgreSQL URL. Nothing is touched until it opens."""
    if isinstance(location, str) and is_postgres(location):
        require("postgres", "a PostgreSQL store", {"asyncpg": "asyncpg>=0.30"})
        raise ConfigError("this Minutebook has no PostgreSQL store")
    if isinstance(location, str) and (not location.strip() or "://" in location):
        raise ConfigError("a store is the path of a file, a postgresql:// URL, or ':memory:'")
    return SqliteStore(location)


def shown(location: Location) -> str:
    """The location with any password masked."""
    text = os.fspath(location)
    if "://" not in text:
        return text
    return _USER_PASSWORD.sub(r"\1***@", _NAMED_PASSWORD.sub(r"\1***", text))
