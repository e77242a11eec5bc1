"""Reading the files that people write. Each error is a ValueError that says what to change."""

import io
from pathlib import Path
from typing import Any


def read_bytes(path: Path, limit: int, pipes: bool = False) -> bytes:
    """`pipes` is for a path that the user has just typed, as opening one may never return."""
    try:
        if not pipes and path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from error
    if len(data) > limit:
        raise ValueError(f"it is larger than the limit of {limit // 2**20} MiB")
    return data


def decode(data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it is not UTF-8 text (line {line}); save it as UTF-8") from error


def parse_toml(data: bytes) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(decode(data))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
