"""Opening the store that the flags, the environment or the configuration name."""

import asyncio
import gc
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import platformdirs

from minutebook.cli.flags import Flags
from minutebook.cli.settings import config

if TYPE_CHECKING:
    from minutebook.runtime import Runtime

T = TypeVar("T")


class OpenStore:
    """A runtime for code that blocks, as prompts, downloads and users' modules do."""

    def __init__(self, runtime: "Runtime", runner: asyncio.Runner) -> None:
        self.runtime = runtime
        self._runner = runner

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, and is raised once that has wound down."""
        return self._runner.run(work)

    def meanwhile(self, block: Callable[[], T]) -> T:
        """Call a function on this thread while the runtime goes on with its own tasks."""
        loop = self._runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            return block()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def location(flags: Flags) -> str:
    if flags.store is not None:
        if flags.config:
            config.load(flags.config)  # a file that was named is checked, needed or not
        return flags.store
    if named := os.environ.get("MINUTEBOOK_STORE"):
        return named
    configured = config.load(flags.config, flags.workspace).store
    if flags.workspace:  # so that the commands which we suggest reach it from here
        flags.store = configured
    folder = platformdirs.user_data_path("minutebook", appauthor=False)
    return configured or str(folder / "sessions.db")


def is_missing(store: str) -> bool:
    return config.is_path(store) and not os.path.exists(os.path.expanduser(store))


@contextmanager
def opened(flags: Flags, create: bool = False, **options: Any) -> Iterator[OpenStore]:
    """Without `create`, a store that does not exist reads as an empty one."""
    from minutebook.runtime import Runtime

    store = location(flags)
    gc.freeze()  # or each collection, and Python's exit, would walk all that was imported
    runtime = Runtime(":memory:" if is_missing(store) and not create else store, **options)
    with asyncio.Runner() as runner:
        runner.run(runtime.__aenter__())
        try:
            yield OpenStore(runtime, runner)
        finally:
            runner.run(runtime.__aexit__())
