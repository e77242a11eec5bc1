"""Running git so that it only reads, and runs nothing that a repository's settings name."""

import os
import subprocess
from pathlib import Path
from typing import IO

from minutebook.errors import ConfigError
from minutebook.tools.shell import places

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
    "safe.directory=*",
)
ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


class Git:
    def __init__(self, workspace: str) -> None:
        self._program = places.program("git", places.search_path(Path(workspace)))

    def run(
        self, folder: Path | str, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL
    ) -> subprocess.CompletedProcess[bytes]:
        settings = [word for setting in SETTINGS for word in ("-c", setting)]
        inherited = {name: value for name, value in os.environ.items() if name[:4] != "GIT_"}
        return subprocess.run(
            [self.program(), "-C", str(folder), *settings, *arguments],
            stdin=stdin,
            capture_output=True,
            env=inherited | ENVIRONMENT,
            start_new_session=True,  # so that Ctrl-C does not cut a snapshot short
        )

    def program(self) -> str:
        if not self._program:
            raise ConfigError("the coding team needs git to show its changes: install it")
        return self._program
