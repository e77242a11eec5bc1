"""One running command."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from minutebook import threads
from minutebook.tools.shell.output import Output

# Both are settled now: we may be installed in the workspace, where a command could replace them.
_SCRIPT = Path(__file__).with_name("supervisor.py").read_text("utf-8")
_SUPERVISOR = (os.path.realpath(sys.executable), "-ISc", "import os; exec(os.environ.pop('_MB'))")
_PIPE_BYTES = 2**20


class Launch(NamedTuple):
    argv: Sequence[str]
    environment: dict[str, str]
    folder: Path
    reserved: Sequence[Path] = ()
    afterwards: Callable[[], str] | None = None  # its text is added to the output


class Process:
    """It runs in a task of its own, so a caller who is cancelled can still see it out."""

    def __init__(self, launching: AbstractAsyncContextManager[Launch], output: Output) -> None:
        self.output = output
        self.exit_code: int | None = None
        self.seconds = 0.0
        self._stopping = False
        self._lifeline: int | None = None
        self._started = asyncio.Event()
        self.task = asyncio.create_task(self._run(launching))
        self.task.add_done_callback(lambda _: self._started.set())

    async def wait(self, seconds: float | None) -> bool:
        """Whether it has ended in that time, which counts only once it has started."""
        await self._started.wait()
        await asyncio.wait([self.task], timeout=seconds)
        if self.task.done():
            self.task.result()
        return self.task.done()

    async def finish(self, seconds: float | None) -> bool:
        """Wait, and then end it whatever happens."""
        try:
            return await self.wait(seconds)
        finally:
            await self.stop()

    async def stop(self) -> None:
        if self._lifeline is not None and not self._stopping:
            with suppress(OSError):
                os.write(self._lifeline, b"\n")  # closing would not do, if we have forked
        self._stopping = True
        await asyncio.wait([self.task])

    async def _run(self, launching: AbstractAsyncContextManager[Launch]) -> None:
        async with launching as launch:
            if self._stopping:
                return
            began = time.monotonic()
            with subprocess.Popen(
                [*_SUPERVISOR, *launch.reserved, "--", *launch.argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=launch.folder,
                env=launch.environment | {"_MB": _SCRIPT},  # as an argument it would fill `ps`
                start_new_session=True,  # no terminal, and Ctrl-C is ours to pass on
            ) as child:
                await self._follow(child)
            self.seconds = time.monotonic() - began
            if launch.afterwards:
                self.output.feed((await threads.in_thread(launch.afterwards)).encode())

    async def _follow(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdin and child.stdout
        loop, pipe = asyncio.get_running_loop(), child.stdout.fileno()

        def read() -> None:
            with suppress(BlockingIOError):
                data = os.read(pipe, _PIPE_BYTES)
                if not data:
                    loop.remove_reader(pipe)
                self.output.feed(data)

        os.set_blocking(pipe, False)
        loop.add_reader(pipe, read)
        self._lifeline = child.stdin.fileno()
        self._started.set()
        try:
            # The exit, not the end of the output: a process that got away may hold the pipe.
            code = await threads.in_thread(child.wait)
            self.exit_code = code if code >= 0 else 128 - code
            read()
        finally:
            loop.remove_reader(pipe)
            with suppress(OSError):
                os.write(self._lifeline, b"\n")
            self._lifeline = None
