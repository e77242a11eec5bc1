"""What the workspace's tools tell whoever keeps the means to undo their work."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol


class Recorder(Protocol):
    def editing(self, paths: Sequence[str]) -> AbstractAsyncContextManager[None]:
        """Around a write to these workspace-relative paths, in which symlinks are resolved."""

    def running(self) -> AbstractAsyncContextManager[Sequence[str]]:
        """Around a command, until its whole tree is dead.

        Gives argv to put in front of the command, which notes what it writes. It may be empty.
        """
