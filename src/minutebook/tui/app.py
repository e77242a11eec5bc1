"""The app: it joins the board, the dialogs and the task, and decides what an error does."""

import asyncio
from contextlib import suppress

from textual.app import App
from textual.binding import Binding
from textual.theme import Theme

from minutebook.errors import MinutebookError, SessionNotFound, describe
from minutebook.runtime.task import Task
from minutebook.team.report import Report
from minutebook.tui.board import Board
from minutebook.tui.box import Box
from minutebook.tui.desk import Desk, Flow
from minutebook.tui.dialog import Dialog
from minutebook.tui.lines import ACCENT, BAD, WARN, Line, prose
from minutebook.tui.watch import Watch

_THEME = Theme(
    "minutebook",
    ACCENT,
    warning=WARN,
    foreground="#dde1e8",
    background="#14171c",
    surface="#1b2029",
)
_HELP = {
    "Enter": "Send: a note while the team works, or else a new request",
    "Ctrl+J": "Start a new line in the box",
    "Tab, Shift+Tab": "Go to the next view, or the one before",
    "↑ ↓ PgUp PgDn": "Scroll the view",
    "Home, End": "Go to its start or its end, while the box is empty",
    "Ctrl+N, Ctrl+P": "Go to the next file or speaker, or the one before",
    "Ctrl+O": "Open what is waiting for you",
    "Ctrl+C": "Cancel the request, or quit if there is none",
    "Ctrl+R": "Roll back, or undo a rollback",
    "Ctrl+Q": "Quit",
    "F1, Ctrl+G": "Show these keys",
}


async def run(task: Task, text: str | None, *, banner: str | None = None) -> Report | None:
    """Show a task and run it, until the user quits. `text` is sent first, as a request.

    Returns the report on its latest request, or None if there was none.
    """
    app, caller = TaskApp(task, text, banner), asyncio.current_task()
    assert caller
    cancels = caller.cancelling()
    await app.run_async()
    if caller.cancelling() > cancels:  # which Textual takes for a way to quit
        raise asyncio.CancelledError
    return await app.outcome()


class TaskApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS = [  # noqa: RUF012
        Binding("ctrl+q", "begin('quit')", priority=True),
        Binding("ctrl+c", "begin('stop')", priority=True),
        Binding("ctrl+r", "begin('roll_back')"),
        Binding("ctrl+o", "reopen"),
        Binding("f1,ctrl+g", "help"),
    ]

    def __init__(self, task: Task, text: str | None = None, banner: str | None = None) -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self._first = text
        self._source = Watch(task)
        self._board = Board(self._source, banner)
        self._desk = Desk(self, self._source, self._spawn)
        self._flows: set[asyncio.Task[None]] = set()
        self._error: Exception | None = None
        self._task_factory = asyncio.get_running_loop().get_task_factory()

    async def outcome(self) -> Report | None:
        """Once the app has ended. Raises the error that ended it, if one did."""
        if error := self._error or self._exception:
            raise error
        with suppress(SessionNotFound):
            return await self._source.task.report()
        return None

    def get_default_screen(self) -> Board:
        return self._board

    def on_load(self) -> None:
        # Textual makes the loop's tasks start eagerly, which the driver does not expect.
        asyncio.get_running_loop().set_task_factory(self._task_factory)

    def on_ready(self) -> None:
        self._spawn(self._attend)

    async def on_unmount(self) -> None:
        for flow in self._flows:
            flow.cancel()
        await asyncio.gather(*self._flows, return_exceptions=True)

    async def on_box_sent(self, message: Box.Sent) -> None:
        if not message.text:
            return
        try:
            await self._source.task.send(message.text, steer=True)
        except MinutebookError as error:
            self._board.box.insert(message.text, (0, 0))
            self._source.complain(error)
        self._board.action_view("chat")
        self._board.action_go(to_end=True)

    def on_text_area_changed(self) -> None:
        self._source.changed.set()  # an emptied box lets a dialog open

    def action_begin(self, flow: str) -> None:
        if self._error:
            self.exit()
        else:
            self._desk.begin(getattr(self._desk, flow))

    def action_reopen(self) -> None:
        self._desk.reopen()

    def action_help(self) -> None:
        async def show() -> None:
            lines = [Line(text, "", f"{keys:16}", ACCENT) for keys, text in _HELP.items()]
            await Dialog(
                "Keys", [*lines, Line(), *prose(f"This is task {self._source.task.id}.")]
            ).ask(self)

        self._desk.begin(show)

    async def _attend(self) -> None:
        task = self._source.task
        try:
            with suppress(SessionNotFound):
                self._desk.settled = (await task.info()).head
            if self._first is not None:
                await task.send(self._first)
                self._first = None
            await self._source.run(self._draw)
        except (MinutebookError, OSError) as error:
            self._error = error
            self._desk.begin(self._recover)
        else:  # the runtime has closed
            self.exit()

    async def _recover(self) -> None:
        assert self._error
        lines = prose(describe(self._error), BAD)
        dialog = Dialog("The task cannot go on", lines, ["Try again", "Quit"], None, "quit")
        if await dialog.ask(self) == 0:
            self._error = None
            self._spawn(self._attend)
        else:
            self.exit()

    def _draw(self) -> None:
        if self.is_running:
            self._desk.look(is_typing=bool(self._board.box.text))
            self._board.waiting = len(self._desk.waiting())
            self._board.draw()

    def _spawn(self, flow: Flow) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await flow()
            except Exception as error:
                self._error = error
                self.exit()

        self._flows.add(running := asyncio.create_task(guarded()))
        running.add_done_callback(self._flows.discard)
        return running

    def _fatal_error(self) -> None:
        """`outcome` raises it. Textual would print every frame's variables, API keys and all."""
        self.exit()
