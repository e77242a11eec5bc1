"""Where a store is, in words that are safe to show."""

import os
import re

Location = str | os.PathLike[str]

# Greedy, as people leave an @ or a / in a password unescaped.
_USER_PASSWORD = re.compile(r"(://[^:/]*:).*@", re.DOTALL)
_NAMED_PASSWORD = re.compile(r"(password\s*=).*?(?=&\w+=|\Z)", re.IGNORECASE | re.DOTALL)


def is_postgres(location: Location) -> bool:
    return str(location).strip().lower().startswith(("postgresql://", "postgres://"))


def shown(location: Location) -> str:
    """The location with any password masked."""
    text = _NAMED_PASSWORD.sub(r"\1***", os.fspath(location))
    return _USER_PASSWORD.sub(r"\1***@", text)
