"""The runtimes under test, and how to start one of their drivers against a model server."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Result = dict[str, Any]

REQUIREMENTS = {
    "minutebook": [str(HERE.parent)],
    "floor": ["aiohttp", "msgspec"],
    "sdk": ["openai"],
    "langgraph": ["langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "pydantic_ai": ["pydantic-ai-slim[openai]", "pydantic-ai-harness"],
    "openai_agents": ["openai-agents"],
    "agno": ["agno[openai,sqlite]"],
    "strands": ["strands-agents[openai]"],
    "power_loop": ["power-loop[openai]", "httpx"],  # 8.0.0 imports httpx without declaring it
}

# A driver's whole environment, so that no key, proxy or exporter setting leaks in.
ENV = {
    "PATH": os.defpath,
    "DO_NOT_TRACK": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass(frozen=True)
class Peer:
    name: str  # DRIVER or DRIVER:VARIANT
    venvs: Path
    stock_http: bool = False

    @property
    def driver(self) -> str:
        return self.name.partition(":")[0]

    @property
    def venv(self) -> Path:
        return self.venvs / self.driver

    def install(self) -> None:
        subprocess.run(["uv", "venv", "--python", "3.11", self.venv], check=True)
        command = ["uv", "pip", "install", "--compile-bytecode", "--python", str(self.venv)]
        subprocess.run([*command, "aiohttp", *REQUIREMENTS[self.driver]], check=True)


@dataclass(frozen=True)
class Trial:
    """One peer, with a model server and an empty folder of its own."""

    peer: Peer
    port: int
    dir: Path

    def start(self, *args: str) -> subprocess.Popen[str]:
        command = [str(self.peer.venv / "bin/python"), "-m", f"drivers.{self.peer.driver}", *args]
        command += ["--url", f"http://127.0.0.1:{self.port}/v1", "--dir", str(self.dir)]
        command += ["--variant", self.peer.name.partition(":")[2]]
        command += ["--stock-http"] * self.peer.stock_http
        env, pipe = {**ENV, "HOME": str(self.dir)}, subprocess.PIPE
        return subprocess.Popen(command, cwd=HERE, env=env, text=True, stdout=pipe, stderr=pipe)

    def run(self, *args: str, timeout: float = 180) -> Result:
        """The driver's result, or its `error`, along with what the server saw meanwhile."""
        with self.start(*args) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                process.kill()
                out, err = "", f"no result after {timeout} s"
        if process.returncode == 0:
            return {**json.loads(out.splitlines()[-1]), **self.stats()}
        return {"error": err.strip()[-300:] or f"exit {process.returncode}", **self.stats()}

    def stats(self) -> Result:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        connection.request("GET", "/stats")
        stats: Result = json.load(connection.getresponse())
        connection.close()
        return stats


@contextmanager
def trial(peer: Peer) -> Iterator[Trial]:
    command = [sys.executable, str(HERE / "model_server.py")]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE) as server,
    ):
        try:
            assert server.stdout
            yield Trial(peer, int(server.stdout.readline()), Path(folder))
        finally:
            server.kill()
