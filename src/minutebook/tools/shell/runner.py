"""Starting a workspace's commands, in whatever sandbox the machine has."""

import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from stat import S_IWOTH
from typing import NamedTuple

from minutebook import threads
from minutebook.agent.tools import ToolError
from minutebook.tools.files import Recorder
from minutebook.tools.shell import bubblewrap, environment, places, seatbelt
from minutebook.tools.shell.borders import Borders
from minutebook.tools.shell.layout import Layout
from minutebook.tools.shell.output import Output
from minutebook.tools.shell.process import Launch, Process
from minutebook.tools.shell.settings import Isolation

MAX_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument
_PROBE_SECONDS = 20


class Order(NamedTuple):
    """A command, and what it has been granted."""

    command: str
    network: bool = False
    logins: bool = False  # to package indexes
    bare: bool = False
    virtualenv: bool = True
    secrets: Collection[str] = ()
    serves: bool = False  # later commands should be able to reach it


class Runner:
    def __init__(self, borders: Borders, recorder: Recorder | None) -> None:
        self.borders = borders
        self.running: set[Process] = set()
        self.shares_loopback = True
        self._root, self._sandbox, self._recorder = borders.root, borders.sandbox, recorder
        self._isolation: Isolation | None = None
        self._loopback: bubblewrap.Loopback | None = None
        self._lock = threading.RLock()
        self._path = places.search_path(self._root)
        self._shell = places.program("bash", self._path) or "/bin/sh"
        self._bwrap = places.program("bwrap", self._path) or ""

    @property
    def isolation(self) -> Isolation:
        """Blocks the first time."""
        if self._isolation is None:
            with self._lock:
                self._isolation = self._isolation or self._probe()
        return self._isolation

    @property
    def is_sandboxed(self) -> bool:
        return self.isolation.kind in ("bubblewrap", "seatbelt")

    def start(self, order: Order, output: Output) -> Process:
        if "\0" in order.command or not order.command.strip():
            raise ToolError("the command is empty, or has a NUL character")
        if len(order.command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise ToolError(f"the command is over {MAX_COMMAND_BYTES:,} bytes; put it in a file")
        process = Process(self._launching(order), output)
        self.running.add(process)
        process.task.add_done_callback(lambda _: self._forget(process))
        return process

    def _forget(self, process: Process) -> None:
        self.running.discard(process)
        if not self.running and self._loopback:
            loopback, self._loopback = self._loopback, None
            loopback.close()

    @asynccontextmanager
    async def _launching(self, order: Order) -> AsyncIterator[Launch]:
        launch = await threads.in_thread(lambda: self._plan(order))
        async with self._recorder.running() if self._recorder else nullcontext(()) as prefix:
            # Inside the supervisor, which must still be able to tidy up if the recorder dies.
            yield launch._replace(argv=[*prefix, *launch.argv])

    def _plan(self, order: Order) -> Launch:
        if not self._root.is_dir():
            raise ToolError(f"the workspace {self._root} is gone")
        bare = order.bare or not self.is_sandboxed
        online = bare or order.network or self._sandbox.allow_network
        variables = environment.variables(self._sandbox.pass_env, online, order.logins)
        path = self._path
        if order.virtualenv:
            path = list(filter(Path.is_absolute, map(Path, os.get_exec_path())))
            if venv := places.virtualenv(self._root, self.borders.top):
                path.insert(0, venv / "bin")
                variables["VIRTUAL_ENV"] = str(venv)
                if venv / "lib" in self.borders.python and not (bare or order.network):
                    variables["UV_NO_SYNC"] = "1"  # it would fail
        variables["PATH"] = os.pathsep.join(map(str, path))
        argv = [self._shell, "-c", order.command]
        if bare:
            return Launch(argv, variables, self._root)
        with self._lock:
            layout, afterwards = self.borders.draw(order.secrets, order.logins, order.network)
            entry = [] if online else self._enter_loopback(order.serves)
        private = self.borders.private
        variables |= private.variables()
        variables["TMPDIR"] = str(private.temp if sys.platform == "darwin" else bubblewrap.TEMP)
        argv = [*entry, *self._wrapper(layout, online, bool(entry)), *argv]
        return Launch(argv, variables, self._root, layout.reserved, afterwards)

    def _wrapper(self, layout: Layout, online: bool, has_loopback: bool = False) -> list[str]:
        temp = self.borders.private.temp
        if sys.platform == "darwin":
            return [seatbelt.PROGRAM, *seatbelt.arguments(layout, temp, online)]
        own_network = not (online or has_loopback)
        return [self._bwrap, *bubblewrap.arguments(layout, temp, self._root, own_network)]

    def _enter_loopback(self, make: bool) -> list[str]:
        if make and sys.platform == "linux" and not (self._loopback and self._loopback.is_open()):
            self._loopback = None
            if nsenter := places.program("nsenter", self._path):
                made = bubblewrap.Loopback(self._bwrap, nsenter, self._shell)
                if self._try([*made.entry, *self._wrapper(self.borders.outside, False, True)]):
                    made.close()
                else:
                    self._loopback = made
            self.shares_loopback = bool(self._loopback)
        return self._loopback.entry if self._loopback and self._loopback.is_open() else []

    def _probe(self) -> Isolation:
        if self._sandbox.mode == "external":
            return Isolation("external")
        if sys.platform != "darwin" and not self._bwrap:
            return Isolation("none", "bubblewrap is not installed (apt install bubblewrap)")
        try:
            complaint = self._try(self._wrapper(self.borders.outside, self._sandbox.allow_network))
        except OSError as error:
            return Isolation("none", f"the sandbox's own folders cannot be made: {error}")
        if complaint:
            why = f"the sandbox does not start: {complaint}{bubblewrap.advice(complaint)}"
            return Isolation("none", why)
        if (
            os.geteuid() == 0
            and (found := self._root.stat()).st_uid
            and not found.st_mode & S_IWOTH
        ):
            return Isolation("none", "in a sandbox, root cannot write to another user's folder")
        return Isolation("seatbelt" if sys.platform == "darwin" else "bubblewrap")

    def _try(self, wrapper: list[str]) -> str | None:
        """What went wrong with running a command this way, if anything."""
        try:
            ran = subprocess.run(
                [*wrapper, self._shell, "-c", "echo ready"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={},
                cwd="/",
                timeout=_PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it took more than {_PROBE_SECONDS} seconds"
        except OSError as error:
            return str(error)
        complaint = ran.stderr.decode(errors="replace").strip().rstrip(".")[:500]
        return None if ran.stdout == b"ready\n" else complaint or f"exit code {ran.returncode}"
