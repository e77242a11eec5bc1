"""Following a task: all that the screen shows, kept up to date however fast events come."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from minutebook import threads
from minutebook.agent import entries as e
from minutebook.agent.events import Notice, SubagentEvent
from minutebook.engine.signal import Signal
from minutebook.errors import MinutebookError, SessionNotFound, describe
from minutebook.journal.entry import Entry
from minutebook.runtime.accounts import UsageRow
from minutebook.runtime.task import Task
from minutebook.team import entries as t
from minutebook.team.snapshots.changes import Diff
from minutebook.team.status import TaskStatus
from minutebook.tui import diffs
from minutebook.tui.conversation import Conversation
from minutebook.tui.lines import BAD, WARN, prose
from minutebook.tui.log import Log
from minutebook.tui.roster import Roster
from minutebook.tui.verdicts import Output

FRAME_SECONDS = 0.05
_LONGEST_TURN = 0.005  # seconds of reading before keys get theirs
_READS = ("read_file", "glob", "grep", "read_diff")


class Watch:
    """Events only change plain lists. Drawing is `on_change`, at most once a frame."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.status: TaskStatus | None = None
        self.conversation = Conversation()
        self.roster = Roster()
        self.output = Output()
        self.log = Log()
        self.diff = Diff()
        self.diff_lines = diffs.of_task(self.diff)
        self.usage: list[UsageRow] = []
        self.finished_at = 0  # the seq of the latest `Finished`
        self.changed = Signal()
        self._heads = {"task": 0}  # how far each journal has been read
        self._has_entries = True
        self._may_differ = Signal()
        self._has_spent = Signal()
        self._turn_ends = 0.0

    async def run(self, on_change: Callable[[], None]) -> None:
        """Run the task, for ever. After an error it can be called again."""
        loops = [self._follow(), self._draw(on_change), self._read_diffs(), self._read_usage()]
        running = [asyncio.create_task(each) for each in loops]
        try:
            await next(asyncio.as_completed(running))
        finally:
            for each in running:
                each.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def complain(self, error: Exception) -> None:
        self.conversation.complain(describe(error))
        self.changed.set()

    async def _follow(self) -> None:
        async with aclosing(self.task.events(self._heads["task"], drive=True)) as events:
            async for event in events:
                self._take(event)
                self.changed.set()
                await self._share()

    def _take(self, event: object) -> None:
        self.roster.take(event)
        if isinstance(event, SubagentEvent):
            self._has_entries |= isinstance(event.event, Entry)
            if isinstance(event.event, Notice):
                self.conversation.complain(event.event.message)
                self.log.events.add(time.time(), event.call, event.event.message[:300], WARN)
            return
        self.output.take(event)
        if not isinstance(event, Entry):
            return
        self._heads["task"], self._has_entries = event.seq, True
        self.conversation.take(event)
        self.log.take("task", event)
        if isinstance(event, t.Finished):
            self.finished_at = event.seq
        if isinstance(event, t.Marked | t.RolledBack | t.Finished | t.Begun):
            self._may_differ.set()

    async def _draw(self, on_change: Callable[[], None]) -> None:
        while True:
            if self._has_entries:
                self._has_entries = False
                with suppress(SessionNotFound):  # until the first request
                    self.status = await self.task.status()
                    await self._read_roles()
            on_change()
            await asyncio.sleep(FRAME_SECONDS)
            await self.changed.wait(1)  # the clocks move too

    async def _read_roles(self) -> None:
        """From their journals, which also have what came before a resume or in another process."""
        for seat, session in (await self.task.sessions()).items():
            async for entry in session.events(self._heads.get(seat, 0), follow=False):
                assert isinstance(entry, Entry)
                self._heads[seat] = entry.seq
                self.log.take(seat, entry)
                if isinstance(entry, e.Attempt):
                    self._has_spent.set()
                elif isinstance(entry, e.ToolFinished) and entry.name not in _READS:
                    self._may_differ.set()
                await self._share()

    async def _read_diffs(self) -> None:
        while True:
            await self._may_differ.wait()
            began = time.monotonic()
            try:
                diff = await self.task.diff()
                if diff != self.diff or not diff.files:
                    self.diff_lines = await threads.call(diffs.of_task, diff)
                self.diff = diff
            except (MinutebookError, OSError) as error:
                self.diff, self.diff_lines = Diff(), prose(describe(error), BAD, "! ")
            await self._rest(began)

    async def _read_usage(self) -> None:
        while True:
            await self._has_spent.wait()
            began = time.monotonic()
            self.usage = await self.task.usage()
            await self._rest(began)

    async def _rest(self, began: float) -> None:
        """After a reading whose cost grows with the task, so that it takes a small share."""
        self.changed.set()
        await asyncio.sleep(min(5.0, FRAME_SECONDS + 4 * (time.monotonic() - began)))

    async def _share(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0.001)  # a key takes many turns of the loop to reach its widget
            self._turn_ends = time.monotonic() + _LONGEST_TURN
