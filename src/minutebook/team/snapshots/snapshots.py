"""One task's snapshots of one workspace."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from minutebook.agent.tools import OutcomeUnknown, ToolError
from minutebook.errors import ConfigError, StoreError
from minutebook.team.snapshots import folders
from minutebook.team.snapshots.changes import Diff, Rollback
from minutebook.team.snapshots.command import Command
from minutebook.team.snapshots.coverage import EXCLUDED
from minutebook.team.snapshots.diffs import changed_paths, make_diff
from minutebook.team.snapshots.git import Git
from minutebook.team.snapshots.ledger import Ledger
from minutebook.team.snapshots.lock import WorkspaceLock
from minutebook.team.snapshots.restore import Restorer
from minutebook.team.snapshots.tracer import can_trace
from minutebook.team.snapshots.tracker import LEDGER, Tracker
from minutebook.threads import in_thread
from minutebook.tools.policy.judge import Judge
from minutebook.tools.policy.rules import Policy
from minutebook.tools.shell.borders import BESIDE_A_STORE

T = TypeVar("T")


class Snapshots:
    """Records what a task changes, shows it, and undoes it.

    Paths in `exclude` are never read or restored. Without `trace`, commands are watched as they
    are on systems that cannot trace.
    """

    def __init__(
        self,
        workspace: Path,
        task_uid: str,
        *,
        exclude: Iterable[Path] = (),
        trace: bool = True,
    ) -> None:
        self.root = Path(workspace).resolve()
        self.traced = trace
        """Once open: whether a command's writes are told from the user's by who made them."""
        self._folder = folders.task_folder(task_uid)
        self._mirror = folders.mirror_file(self.root)
        self._exclude = [*exclude, folders.home()]
        self._tracker: Tracker | None = None
        self._resources = ExitStack()
        # One thread keeps the steps in order, also those whose caller was cancelled.
        self._worker = ThreadPoolExecutor(1, "minutebook-snapshots")

    def check_kept(self) -> None:
        """For a task that has been opened before."""
        if not (self._folder / LEDGER).exists():
            raise StoreError(f"the task's snapshots are gone, or on another host: {self._folder}")

    async def open(self) -> None:
        """Take the workspace, or raise `WorkspaceBusy`, and settle what a crash left open."""
        try:
            await self._in_order(self._open)
        except asyncio.CancelledError:
            self._worker.submit(self._close)
            raise

    async def close(self) -> None:
        await self._in_order(self._close)

    @asynccontextmanager
    async def editing(self, paths: Sequence[str]) -> AsyncIterator[None]:
        """Around a write to these workspace-relative paths. A `ToolError` means there was none."""
        edit = object()
        try:
            await self._track(lambda tracker: tracker.hold_edits(edit, paths))
            yield
        except ToolError as error:
            if not isinstance(error, OutcomeUnknown):
                await self._finish(lambda tracker: tracker.disown(edit))
            raise
        finally:
            await self._finish(lambda tracker: tracker.release(edit))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Sequence[str]]:
        """Around a command, until its whole tree is dead. Gives argv to put in front of it."""
        if not self.traced:
            async with self.watching():
                yield ()
            return
        command = Command(self._opened())
        try:
            yield command.prefix
        finally:
            self._worker.submit(command.stop)
            await self._finish(lambda tracker: tracker.release(command))

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Around an effect that cannot be traced. All that changes meanwhile is the task's."""
        effect = object()
        try:
            await self._track(lambda tracker: tracker.open_window(effect))
            yield
        finally:
            await self._finish(lambda tracker: tracker.close_window(effect))

    async def mark(self) -> int:
        """A durable place in the task's list of changes. 0 is the workspace as found."""
        return await self._track(Tracker.mark)

    async def changed(self, since: int) -> tuple[str, ...]:
        """The paths changed from one mark to the last, whether or not a diff shows them."""
        return await self._track(lambda tracker: changed_paths(tracker.ledger, since))

    async def drop_bytecode(self, since: float) -> None:
        """Delete what Python's caches got since a time. It would run in the source's place."""
        await self._track(lambda tracker: tracker.tree.drop_bytecode(since))

    async def diff(
        self,
        since: int = 0,
        until: int | None = None,
        *,
        readable: Callable[[str], bool] | None = None,
    ) -> Diff:
        """The task's own changes between two marks. Any process may ask, without `open`.

        Its text has the contents of `readable` files only: by default, those that are not secrets.
        """
        if self._tracker and until is None:
            await self._finish(Tracker.catch_up)

        judge = readable or Judge(Policy(), self.root).may_read

        def may_read(path: str) -> bool:
            # A folder is no secret, but the file whose place it took may have been.
            as_a_file = f"{path}/{os.path.basename(path)}"
            return judge(path) and (not os.path.isdir(self.root / path) or judge(as_a_file))

        def make() -> Diff:
            with self._explained():
                return make_diff(Git(str(self.root)), self._folder / LEDGER, since, until, may_read)

        return await in_thread(make)

    async def rollback(self, to: int) -> Rollback:
        """Undo the changes since a mark. Rolling back to a mark taken just before undoes this."""

        def restore(tracker: Tracker) -> Rollback:
            if not 0 <= to <= tracker.mark():
                return Rollback(error="the snapshots of this task are gone, or never reached there")
            return Restorer(tracker, to).run()

        try:
            return await self._track(restore)
        except StoreError as error:
            return Rollback(error=str(error))

    def _open(self) -> None:
        if self._tracker:
            return
        with ExitStack() as stack:
            if not self._folder.exists():
                folders.prepare(self._folder, self.root)
            stack.enter_context(closing(WorkspaceLock(self.root, self._folder)))
            stack.callback(folders.drop_unwanted, self._mirror)
            if not (self._folder / LEDGER).exists():
                Ledger.create(self._folder / LEDGER)
            if (dead := folders.open_window(self._mirror)) and dead != self._folder:
                with closing(Tracker(str(self.root), dead, self._mirror)) as other:
                    other.recover()
            tracker = Tracker(str(self.root), self._folder, self._mirror)
            stack.callback(tracker.close)
            for path in self._exclude:
                if (real := Path(path).resolve()).parent.is_relative_to(self.root):
                    for end in BESIDE_A_STORE:
                        tracker.coverage.decide(f"{real.relative_to(self.root)}{end}", EXCLUDED)
            tracker.recover()
            tracker.coverage.git.program()
            self.traced = self.traced and can_trace()
            if not tracker.mark():  # never refuse a task that has something to roll back
                tracker.tree.check_size()
                if not self.traced:
                    tracker.mirror.refresh(tracker.tree)
            stop = threading.Event()
            pulse = threading.Thread(target=tracker.beat, args=(stop,), daemon=True)
            pulse.start()
            stack.callback(pulse.join)
            stack.callback(stop.set)
            self._tracker, self._resources = tracker, stack.pop_all()

    def _close(self) -> None:
        if tracker := self._tracker:
            with self._resources, tracker.lock:
                self._tracker = None
                tracker.catch_up()

    def _opened(self) -> Tracker:
        if not self._tracker:
            raise ConfigError("these snapshots are not open: await open() first")
        return self._tracker

    def _locked(self, step: Callable[[Tracker], T]) -> T:
        tracker = self._opened()
        with tracker.lock:
            result = step(tracker)
        tracker.ledger.sync()
        return result

    async def _track(self, step: Callable[[Tracker], T]) -> T:
        return await self._in_order(lambda: self._locked(step))

    async def _finish(self, step: Callable[[Tracker], None]) -> None:
        """What is left open at `close` is settled by the next `open`."""
        await self._in_order(lambda: self._tracker and self._locked(step))

    async def _in_order(self, step: Callable[[], T]) -> T:
        with self._explained():
            return await asyncio.shield(asyncio.wrap_future(self._worker.submit(step)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use the snapshots in {self._folder}: {error}") from error
