"""Git as a search engine, for any folder.

Python's own search is many times slower, and cannot be stopped in the middle of a bad pattern.
Git gets an empty repository of ours, so it never reads the configuration of the folder's own,
which can name programs to run.
"""

import asyncio
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from minutebook.agent.tools import ToolError
from minutebook.tools.shell import places, repositories

# Git reads all of a file to see that it is binary, unless it is told.
_BULKY = "7z|bin|ckpt|gguf|gz|h5|iso|mkv|mov|mp4|npy|npz|onnx|parquet|pt|safetensors|tar|xz|zip|zst"
_ATTRIBUTES = "* !diff\n" + "".join(f"*.{suffix} -diff\n" for suffix in _BULKY.split("|"))


class GitFailed(ToolError):
    pass


class Git:
    """`top` is where the reading of .gitignore files starts."""

    def __init__(self, workspace: Path, own: str, top: Path) -> None:
        if not (program := places.program("git", places.search_path(workspace))):
            raise ToolError("glob and grep need git, which is not installed. Tell the user.")
        self.top = top
        self._argv = [program, "--no-pager", f"--git-dir={own}", "-c", "core.fsmonitor=false"]

    @asynccontextmanager
    async def run(self, folder: Path, *arguments: str) -> AsyncIterator[asyncio.StreamReader]:
        """Gives the output. Git is ended when the reader has had enough."""
        homes = {k: v for k, v in os.environ.items() if k in ("HOME", "XDG_CONFIG_HOME")}
        settings = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
        with tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                *self._argv,
                f"--work-tree={self.top}",
                *arguments,
                cwd=folder,
                env={**homes, **settings, "LC_ALL": "C.UTF-8"},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
            )
            assert process.stdout
            try:
                yield process.stdout
                if process.stdout.at_eof() and await process.wait() not in (0, 1):
                    errors.seek(max(0, errors.tell() - 2000))
                    why = errors.read().decode(errors="replace").rpartition("fatal: ")[2]
                    raise GitFailed(why.strip() or "git was ended")
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):  # `kill()` may reap it, unknown to asyncio
                        os.kill(process.pid, signal.SIGKILL)
                await process.communicate()

    async def output(self, folder: Path, *arguments: str) -> str:
        async with self.run(folder, *arguments) as output:
            return os.fsdecode(await output.read())


@contextmanager
def opened(workspace: Path, folder: Path) -> Iterator[Git]:
    top = repositories.top_of(folder) or workspace
    with tempfile.TemporaryDirectory(prefix="minutebook-search-") as own:
        for name in "objects", "refs", "info":
            Path(own, name).mkdir()
        Path(own, "HEAD").write_text("ref: refs/heads/main\n")
        Path(own, "info/attributes").write_text(_ATTRIBUTES)
        for shared in repositories.folders(top / ".git")[-1:]:
            if os.path.realpath(exclude := shared / "info/exclude") == str(exclude):
                Path(own, "info/exclude").symlink_to(exclude)
        yield Git(workspace, own, top)


async def field(output: asyncio.StreamReader, end: bytes) -> bytes:
    """What comes before `end`, or the start of that if it is long. Empty once nothing is left."""
    start = b""
    while True:
        try:
            rest = await output.readuntil(end)
            return start or rest[:-1]
        except asyncio.LimitOverrunError as long:
            piece = await output.read(long.consumed)
            start = start or piece
        except asyncio.IncompleteReadError:
            return b""
