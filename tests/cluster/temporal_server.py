"""A real Temporal server on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path


def free_port():
    """Below the range of outgoing connections, which could take it while the server is down."""
    while True:
        port = 12_000 + int.from_bytes(os.urandom(2)) % 20_000
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port


class Temporal:
    """It keeps its workflows in a file, so they outlast a restart."""

    def __init__(self):
        self.program = shutil.which(os.environ.get("MINUTEBOOK_TEST_TEMPORAL", "temporal"))
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        if not self.program:
            import pytest

            pytest.skip("Temporal's CLI is not installed; see scripts/temporal")
        self.folder = Path(tempfile.mkdtemp(prefix="minutebook-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--db-filename", self.folder / "temporal.db"]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]
        command += ["--namespace", "other", "--log-level", "error"]
        for side in "Read", "Write":  # a queue's partitions only add delay on a server this small
            command += ["--dynamic-config-value", f"matching.numTaskqueue{side}Partitions=1"]
        environ = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with (log := self.folder / "log").open("wb") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environ)
        deadline = time.monotonic() + 60
        while b"Metrics:" not in log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Temporal did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
