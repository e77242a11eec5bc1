"""Where the user types."""

import re
from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from minutebook.tui.lines import visible


class Box(TextArea):
    @dataclass
    class Sent(Message):
        text: str

    def __init__(self, placeholder: str = "") -> None:
        super().__init__(placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False

    async def on_key(self, event: events.Key) -> None:
        bound = None if event.is_printable else self.screen.active_bindings.get(event.key)
        if event.key == "enter":
            self.post_message(self.Sent(self.text.strip()))
            self.clear()
        elif event.key in ("ctrl+j", "shift+enter"):
            self.insert("\n")
        elif bound and bound.node is self:
            # Left to Textual, a Backspace goes by way of the app, and letters can overtake it.
            await self.run_action(bound.binding.action)
        else:
            return
        event.stop().prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        """A pasted log may hold escape sequences, which the box would draw as they are."""
        event.text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", _spelled, event.text)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """Keys that have nothing to do in the box are left to the screen."""
        if action in ("cursor_up", "cursor_down"):
            return self.wrapped_document.height > 1
        if action.startswith("cursor_page"):
            return False
        return bool(self.text) or not action.startswith("cursor_")


def _spelled(found: re.Match[str]) -> str:
    return visible(found[0]).plain
