"""Everything that the user is asked, one dialog at a time, and what is done with the answers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual.app import App

from minutebook.agent.entries import Requested
from minutebook.errors import MinutebookError, describe
from minutebook.team.status import TaskStatus
from minutebook.tui import requests
from minutebook.tui.conversation import ending, left_undone
from minutebook.tui.dialog import Answer, Dialog
from minutebook.tui.lines import BAD, DIM, WARN, Line, brief, count, prose
from minutebook.tui.watch import Watch

Flow = Callable[[], Awaitable[None]]
OFFER = "offer"  # to roll back. Any other matter is a request's id
_CALM_SECONDS = 0.8


class Desk:
    def __init__(
        self, app: App[Any], watch: Watch, spawn: Callable[[Flow], asyncio.Task[None]]
    ) -> None:
        self.settled = 0  # the seq up to which endings need no offer to roll back
        self._app = app
        self._watch = watch
        self._task = watch.task
        self._spawn = spawn
        self._open: asyncio.Task[None] | None = None
        self._matter: str | None = None  # what the open dialog is about, unless the user opened it
        self._aside: set[str] = set()
        self._answered: set[str] = set()
        self._is_rolling_back = False
        self._calm_until = 0.0

    def waiting(self) -> list[str]:
        status = self._watch.status
        ids = [each.id for each in status.pending] if status else []
        is_offered = status and self._watch.finished_at > self.settled and _left_changes(status)
        return [OFFER] if is_offered else [id for id in ids if id not in self._answered]

    def look(self, is_typing: bool) -> None:
        """Close the dialog if its matter is over, and open the next unless the user is typing."""
        waiting = self.waiting()
        if self._open and not self._open.done():
            if self._matter and self._matter not in waiting:
                self._open.cancel()
                # Keys that were meant for it must not reach the next.
                self._calm_until = time.monotonic() + _CALM_SECONDS
            elif self._matter and isinstance(dialog := self._app.screen, Dialog):
                dialog.say_waiting(len(waiting) - 1)
        elif not is_typing and time.monotonic() > self._calm_until:
            self._raise_first([each for each in waiting if each not in self._aside])

    def reopen(self) -> None:
        self._aside.clear()
        self._raise_first(self.waiting())

    def begin(self, flow: Flow, matter: str | None = None) -> None:
        """Any open dialog gives way, but a rollback is seen through first."""
        before = self._open
        if before and not self._is_rolling_back:
            before.cancel()

        async def run() -> None:
            try:
                if before:
                    await asyncio.wait([before])
                await flow()
            except (MinutebookError, OSError) as error:
                self._watch.complain(error)
                await self._ask("That did not work", prose(describe(error), BAD))
            self._watch.changed.set()

        self._open, self._matter = self._spawn(run), matter

    # What the user may begin.

    async def stop(self) -> None:
        if not await self._is_busy():
            return await self.quit()
        lines = prose("The team stops at once. You are then asked whether to keep its changes.")
        if await self._ask("Cancel this request?", lines, ["Cancel it", "Carry on"]) == 0:
            await self._task.cancel(keep=True)

    async def quit(self) -> None:
        is_due = OFFER in self.waiting()
        if await self._is_busy():
            lines = prose(
                f"You can leave it, and carry on with `minutebook resume {self._task.id}`."
            )
            choices = ["Leave it to resume", "Cancel it", "Stay"]
            choice = await self._ask("Quit during a request?", lines, choices)
            if choice not in (0, 1):
                return
            is_due = choice == 1
            while is_due and await self._task.cancel(keep=True):  # the queued ones too
                pass
        if not is_due or await self._offer():
            self._app.exit()

    async def roll_back(self) -> None:
        status = self._watch.status
        if await self._is_busy() or not status or len(status.steps) < 2:
            why = "Cancel the request first." if await self._is_busy() else "Nothing has changed."
            await self._ask("Roll back", prose(why))
            return
        lines = prose("Files that you have changed since are left alone.", DIM)
        for number, step in enumerate(status.steps):
            files = f": {brief(', '.join(step.files))}" if step.files else ""
            lines.append(Line(brief(step.label) + files, "", f"{number:>3}  "))
        targets = {"The last request": status.from_step, "The whole task": 0}
        choices = [*targets, *["Undo the rollback"] * status.steps[-1].is_rollback]
        choice = await self._ask("Roll back", lines, choices, "Or type the step to go back to")
        if isinstance(choice, str):
            if not (choice.isdecimal() and len(choice) < 9):
                raise MinutebookError(f"{brief(choice)!r} is not the number of a step")
            await self._undo(int(choice))
        elif choice is not None:
            await self._undo(targets.get(choices[choice]))

    # What the task raises.

    def _raise_first(self, matters: list[str]) -> None:
        if not matters:
            return
        matter = matters[0]

        async def flow() -> None:
            assert self._watch.status
            pending = {each.id: each for each in self._watch.status.pending}
            try:
                if matter == OFFER:
                    await self._offer()
                elif request := pending.get(matter):
                    await (self._approve if request.kind == "approval" else self._reply)(request)
                    self._answered |= {matter} - self._aside
            except (MinutebookError, OSError):
                self._aside.add(matter)
                raise

        self.begin(flow, matter)

    async def _approve(self, request: Requested) -> None:
        preview = None
        with suppress(MinutebookError, OSError):  # the arguments are shown in its place
            preview = await self._task.preview(request)
        lines = prose(f"Why it asks: {request.reason or 'this tool always does'}", WARN)
        if request.expires_at:
            at = time.strftime("%H:%M:%S", time.localtime(request.expires_at))
            then = {"reject": "it is denied", "allow": "it runs", "fail": "the request fails"}
            lines += prose(f"With no answer by {at}, {then[request.on_timeout]}.", WARN)
        lines += [Line(), *requests.effect(request, preview)]
        title = f"{request.call.capitalize()} asks to use {request.tool}"
        choices = ["Approve", "Always, for this reason", "Deny"]
        choice = await self._put(request.id, title, lines, choices, "Or type why not, to deny it")
        if choice in (0, 1):
            await self._task.approve(request.id, always=choice == 1)
        elif choice is not None:
            await self._task.deny(request.id, choice if isinstance(choice, str) else None)

    async def _reply(self, request: Requested) -> None:
        question, offered = requests.question(request)
        lines = prose(question) + [Line()] * bool(offered)
        for number, each in enumerate(offered, 1):
            lines += prose(each, "", f"{number:>2}  ")
        labels = [str(number) for number in range(1, len(offered) + 1)][:9]
        title = f"{request.call.capitalize()} asks"
        choice = await self._put(request.id, title, lines, labels, "Type your answer")
        if choice is not None:
            typed = dict(zip(labels, offered, strict=False)).get(str(choice), choice)
            await self._task.answer(
                request.id, offered[choice] if isinstance(choice, int) else typed
            )

    async def _put(
        self,
        matter: str,
        title: str,
        lines: list[Line],
        choices: list[str],
        hint: str | None = None,
    ) -> Answer:
        choice = await Dialog(title, lines, choices, hint, "later").ask(self._app)
        self._matter = None
        if choice is None:
            self._aside.add(matter)
        return choice

    async def _offer(self) -> bool:
        """False if the user put it off."""
        status = await self._task.status()
        if not status.ending or not _left_changes(status):
            return True
        paths = {path for step in status.steps[status.from_step + 1 :] for path in step.files}
        lines = [*prose(ending(status.ending), BAD), Line()]
        lines += prose(f"It changed {count(len(paths), 'file')}. Your own edits are left alone.")
        lines += [Line(path, "", "  ", fit="exact") for path in sorted(paths)]
        choices = ["Roll back", "Keep the changes"]
        choice = await self._put(OFFER, "Roll this request back?", lines, choices)
        if choice is None:
            return False
        self._aside.discard(OFFER)
        self.settled = (await self._task.info()).head
        if choice == 0:
            await self._undo(status.from_step)
        return True

    async def _undo(self, to: int | None) -> None:
        self._is_rolling_back = True
        try:
            done = await (self._task.undo_rollback() if to is None else self._task.rollback(to))
        finally:
            self._is_rolling_back = False
        if done.spared or done.uncovered or done.error:
            await self._ask("Not everything was put back", left_undone(done))

    async def _is_busy(self) -> bool:
        with suppress(MinutebookError):
            return (await self._task.status()).phase != "idle"
        return False

    async def _ask(
        self,
        title: str,
        lines: list[Line],
        choices: list[str] | None = None,
        hint: str | None = None,
    ) -> Answer:
        return await Dialog(title, lines, choices or (), hint).ask(self._app)


def _left_changes(status: TaskStatus) -> bool:
    """Whether the last request failed, and what it changed is still there."""
    has_failed = status.phase == "idle" and status.ending and status.ending.cause != "done"
    since = status.steps[status.from_step + 1 :]
    return bool(has_failed and since) and not any(step.is_rollback for step in since)
