"""A dialog that typing cannot answer by accident.

No choice is selected at first and no letter selects one: that takes an arrow key, and then Enter.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from minutebook.tui.box import Box
from minutebook.tui.lines import ACCENT, WARN, Line, brief, visible
from minutebook.tui.pager import Pager

Answer = int | str | None  # a choice, typed text, or Esc


class _Body(Pager):
    def scrolled(self, has_more: bool) -> None:
        if has_more != self.screen.has_class("has-more"):
            self.screen.call_later(self.screen.set_class, has_more, "has-more")


class Dialog(ModalScreen[None]):
    """With a `placeholder` it takes typed text too."""

    BINDINGS = [  # noqa: RUF012
        Binding("escape", "answer(None)"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
    ]

    def __init__(
        self,
        title: str,
        lines: Sequence[Line],
        choices: Sequence[str] = (),
        placeholder: str | None = None,
        escape: str = "back",
    ) -> None:
        super().__init__()
        self._heading = brief(title)
        self._frame = Vertical(id="frame")
        self.say_waiting(0)
        self._body = _Body(lines, id="body")
        self._labels = choices
        self._placeholder = placeholder
        self._escape = escape
        self._selected: int | None = None
        self._row = Static(self._buttons())
        self._row.auto_links = False
        self._answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    async def ask(self, app: App[Any]) -> Answer:
        """Cancelling this closes the dialog."""
        app.push_screen(self)
        try:
            return await self._answer
        finally:
            if app.is_running and app.screen is self:
                app.pop_screen()

    def say_waiting(self, others: int) -> None:
        self._frame.border_title = visible(self._heading + f" ({others} more wait)" * bool(others))

    def compose(self) -> ComposeResult:
        with self._frame as frame:
            keys = ["←→ choose · Enter confirm"] if self._labels else []
            frame.border_subtitle = " · ".join([*keys, "↑↓ scroll", f"Esc {self._escape}"])
            yield self._body
            yield Static(Text("↓ There is more below.", WARN), id="more")
            if self._labels:
                yield self._row
            if self._placeholder:
                yield Box(self._placeholder)

    def on_resize(self) -> None:
        controls = 6 + (3 if self._placeholder else 0)
        self._body.styles.max_height = max(1, self.size.height - controls)

    def on_text_area_changed(self) -> None:
        self._select(None)

    def on_box_sent(self, message: Box.Sent) -> None:
        message.stop()
        if message.text:
            self.action_answer(message.text)
        else:
            self._confirm()

    def on_key(self, event: events.Key) -> None:
        """These are no bindings, which could be overtaken by the keys that follow."""
        is_typing = any(box.text for box in self.query(Box))
        if event.key == "enter":
            self._confirm()
        elif (step := {"left": -1, "right": 1}.get(event.key)) and self._labels and not is_typing:
            start = min(0, -step) if self._selected is None else self._selected
            self._select((start + step) % len(self._labels))

    def action_answer(self, answer: Answer) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def action_move(self, rows: int) -> None:
        self._body.move(rows)

    def action_turn(self, pages: int) -> None:
        self._body.turn(pages)

    def _confirm(self) -> None:
        if self._selected is not None:
            self.action_answer(self._selected)

    def _select(self, choice: int | None) -> None:
        self._selected = choice
        self._row.update(self._buttons())

    def _buttons(self) -> Text:
        buttons = []
        for number, label in enumerate(self._labels):
            chosen = number == self._selected
            text = f"▶ {label} " if chosen else f"  {label} "
            button = visible(text, f"bold #14171c on {ACCENT}" if chosen else "on #2c3442")
            buttons.append(button.on(click=f"screen.answer({number})"))
        return Text("  ").join(buttons)
