"""A store's URL: the settings that are ours, and the rest for asyncpg."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from msgspec import Meta, Struct

from minutebook.errors import ConfigError
from minutebook.journal.locations import shown


class Address(Struct, frozen=True):
    dsn: str
    shown: str
    schema: str = "minutebook"
    pool_size: Annotated[int, Meta(ge=2, le=1000)] = 4
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60.0
    connect_timeout: Annotated[float, Meta(gt=0, le=86400)] = 10.0
    direct_host: str | None = None
    direct_port: Annotated[int, Meta(ge=1, le=65535)] | None = None

    def __repr__(self) -> str:
        return self.shown


def parse(url: str) -> Address:
    name = shown(url := url.strip())
    try:
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
    except ValueError:
        parts = None  # the error may quote the password
    if not parts or "#" in url or url.count("@") > min(1, parts.netloc.count("@")):
        raise ConfigError(
            f"the store {name} is no valid URL; in a name or password, write @ / ? # [ ] as"
            " %40 %2F %3F %23 %5B %5D"
        )
    ours = {key: query.pop(key) for key in Address.__struct_fields__[2:] if key in query}
    query.setdefault("application_name", "minutebook")
    dsn = f"postgresql://{parts.netloc}{parts.path}?{urlencode(query)}"
    try:
        address = msgspec.convert({"dsn": dsn, "shown": name, **ours}, Address, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"the store {name} has a wrong setting: {error}") from None
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_-]{0,62}", address.schema):
        raise ConfigError(
            f"the schema of the store {name} must be up to 63 lower-case letters, digits, _ and -,"
            " and not start with a digit or pg_"
        )
    return address
