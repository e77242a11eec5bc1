"""One task at a time in a workspace.

The lock is on the folder itself, so it holds for any spelling of the path and any store. Shared
locks on the folders above keep two tasks from nesting.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from minutebook.errors import ConfigError


class WorkspaceBusy(ConfigError):
    """Another task is at work in this workspace, above it or inside it."""


class TaskBusy(WorkspaceBusy):
    """It is this same task, in another process or on its way out of this one."""


class WorkspaceLock:
    def __init__(self, root: Path, task_folder: Path | None = None) -> None:
        self._descriptors: list[int] = []
        _locks.add(self)
        try:
            if task_folder and not self._take(task_folder, fcntl.LOCK_EX):
                raise TaskBusy(f"another process is at work on this task in {root}")
            if not self._take(root, fcntl.LOCK_EX):
                raise _busy(f"{root} or a folder inside it")
            for parent in root.parents:
                if not self._take(parent, fcntl.LOCK_SH):
                    raise _busy(f"{parent}, which holds {root}")
        except BaseException:
            self.close()
            raise

    def _take(self, folder: Path, kind: int) -> bool:
        try:
            self._descriptors.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(self._descriptors[-1], kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if kind == fcntl.LOCK_EX:
                raise ConfigError(f"{folder} cannot be a workspace: {error.strerror}") from None
        return True

    def close(self) -> None:
        for descriptor in self._descriptors[::-1]:  # a child may have a copy, until it has started
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        self.forget()

    def forget(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _busy(where: str) -> WorkspaceBusy:
    advice = "wait for it to end, or use another checkout"
    return WorkspaceBusy(f"another task is at work in {where}: {advice}")


def _forget_all() -> None:
    for lock in _locks:
        lock.forget()


_locks: WeakSet[WorkspaceLock] = WeakSet()
os.register_at_fork(after_in_child=_forget_all)
