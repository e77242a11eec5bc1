import asyncio
import json
import os
import re
import select
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest
from cli.coding import Project
from cli.forking import TIMEOUT_SECONDS, forker

from minutebook.testing import ScriptedServer

COMMAND = [sys.executable, "-m", "minutebook"]


class Cli:
    """Runs the real command in a folder of its own, with no Ollama on its PATH."""

    def __init__(self, root, stack, fork):
        self.folder = root / "work"
        self.folder.mkdir()
        self.store = root / "data" / "minutebook" / "sessions.db"
        self.user_config = root / "config" / "minutebook" / "minutebook.toml"
        self.user_config.parent.mkdir(parents=True)
        self.env = {
            **os.environ,
            **{
                f"XDG_{name.upper()}_HOME": str(root / name) for name in ("data", "config", "state")
            },
            "PATH": str(root / "bin"),
            "TERM": "xterm-256color",
            "HF_HUB_OFFLINE": "1",
        }
        for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES"):
            self.env.pop(name, None)
        self._stack, self._fork = stack, fork

    def __call__(self, *arguments, code=0, input="", env=None, cwd=None):
        words, data = list(map(str, arguments)), input.encode() if type(input) is str else input
        cwd, whole = cwd or self.folder, self.env | (env or {})
        if any(name.startswith("PYTHON") for name in env or ()):  # read only when Python starts
            options = {"cwd": cwd, "env": whole, "timeout": TIMEOUT_SECONDS}
            done = subprocess.run([*COMMAND, *words], input=data, capture_output=True, **options)
        else:
            done = self._fork(words, data, cwd, whole)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def error(self, *arguments, code=4, **options):
        """The one line with which the command fails."""
        done = self(*arguments, code=code, **options)
        *notes, line = done.stderr.splitlines()
        assert line.startswith("error: ") and not done.stdout
        assert all(note.startswith(("session ", "model ")) for note in notes), notes
        return line

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def serve(self, *turns):
        server = self._stack.enter_context(ScriptedServer(*turns))
        server.flags = ("--model", "scripted", "--base-url", server.url)
        return server

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def starting(self, code):
        """An environment in which Python runs this first."""
        folder = self.write("site/sitecustomize.py", f"import sys; {code}").parent
        return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*COMMAND, *arguments], cwd=self.folder, env=self.env, text=True, **pipes | options
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def on_terminal(self, *arguments):
        import termios

        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (Terminal.HEIGHT, 60))
        self._stack.callback(os.close, ours)
        process = self.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        return Terminal(process, ours)

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)

    @staticmethod
    async def hang(request):
        await asyncio.Event().wait()


class Terminal:
    HEIGHT = 20

    def __init__(self, process, fd):
        self.process, self._fd, self.raw = process, fd, b""

    def type(self, text):
        os.write(self._fd, text.encode())

    def wait_for(self, text):
        Cli.until(lambda: self._read() and text in self.screen)

    def finish(self):
        Cli.until(lambda: self._read() and self.process.poll() is not None)
        self._read()
        return self.process.returncode

    @property
    def screen(self):
        """What is left to see, scrollback included. The cursor cannot go above the window."""
        text = re.sub(r"\x1b\[[\d;?]*[mhl]|\r", "", self.raw.decode(errors="replace"))
        lines, top = [], 0
        for number, piece in enumerate(re.split(r"\x1b\[(\d+)A\x1b\[J", text)):
            if number % 2:
                del lines[max(top, len(lines) - int(piece)) :]
            else:
                lines += piece.splitlines()
                top = max(top, len(lines) + 1 - self.HEIGHT)
        return "\n".join(lines)

    def _read(self):
        with suppress(OSError):  # the other end has closed
            while select.select([self._fd], [], [], 0)[0] and (data := os.read(self._fd, 65536)):
                self.raw += data
        return True


@pytest.fixture(scope="session")
def fork():
    with forker() as run:
        yield run


@pytest.fixture
def cli(tmp_path, fork):
    with ExitStack() as stack:
        yield Cli(tmp_path, stack, fork)


@pytest.fixture
def project(cli):
    return Project(cli)
