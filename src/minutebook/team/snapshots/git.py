"""Running git so that it only reads, and runs nothing that a repository's settings name."""

import os
import subprocess
from pathlib import Path
from typing import IO

from minutebook.errors import ConfigError

SETTINGS = (
    "core.fsmonitor=false",
    "core.attributesFile=/dev/null",
    "core.compression=0",
    "core.fsync=none",
    "core.ignoreCase=false",
    "core.protectHFS=false",
    "core.protectNTFS=false",
    "core.quotePath=false",
    "fastimport.unpackLimit=0",
)


def git(
    folder: Path | str, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL
) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in os.environ.items() if name[:4] != "GIT_"}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    environment |= {"GIT_ATTR_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "none"}
    settings = [word for setting in SETTINGS for word in ("-c", setting)]
    command = ["git", "-C", str(folder), *settings, *arguments]
    try:
        # In a session of its own, so that Ctrl-C does not cut a snapshot short.
        return subprocess.run(
            command, stdin=stdin, capture_output=True, env=environment, start_new_session=True
        )
    except FileNotFoundError:
        raise ConfigError("the coding team needs git to show its changes: install it") from None
