"""A room's events as lines of text."""

import os
from typing import TextIO

import click

from minutebook import rooms
from minutebook.cli.output import complain, is_terminal, note, note_whole, printable


class RoomViewer:
    """Only a speaker's name starts a line. A pipe gets only whole messages."""

    def __init__(self, out: TextIO | None, typing: bool = False) -> None:
        self.has_failed = False
        self.typed: list[str] = []  # which the terminal has shown already
        self._out = out
        self._streams = bool(out and is_terminal(out))
        self._typing = typing
        self._is_mid_line = False
        self._written = ""

    def take(self, event: rooms.RoomEvent) -> None:
        match event:
            case rooms.Token() if self._streams:
                self._write(event.bot, event.token)
                self._written += event.token
            case rooms.BotMessage():
                if event.content != self._written:
                    self.end_line()
                    self._write(event.bot, event.content)
                self._written = ""
                self.end_line()
            case rooms.TalkerMessage() if self._streams and event.content in self.typed:
                self.typed.remove(event.content)
            case rooms.TalkerMessage():
                self.end_line()
                self._write(f"{event.talker_name} (human)", event.content)
                self.end_line()
            case rooms.TurnReset() if self._written:
                self._written = ""
                self._aside("that was taken back")
            case rooms.RoomError():
                self.has_failed = True
                self.end_line()
                complain(f"{event.bot or 'the orchestrator'}: {event.message}")
            case rooms.ApprovalRequested() if self._typing:
                self.end_line()
                note_whole(
                    f"request {event.id}: {event.bot} asks for {event.tool}({event.arguments})"
                )
            case _:
                self._aside(_remark(event, self._typing))

    def end_line(self) -> None:
        if self._out and self._is_mid_line:
            print(file=self._out, flush=True)
        self._is_mid_line = False

    def _write(self, who: str, text: str) -> None:
        if not self._out:
            return
        label = "" if self._is_mid_line else f"{printable(who)}: "
        if label and self._streams and not os.environ.get("NO_COLOR"):
            label = click.style(label, bold=True)
        self._is_mid_line = True
        print(label + printable(text).replace("\n", "\n  "), end="", file=self._out, flush=True)

    def _aside(self, text: str | None) -> None:
        if text:
            self.end_line()
            note(text)


def _remark(event: rooms.RoomEvent, typing: bool) -> str | None:
    match event:
        case rooms.TurnEnded(outcome="passed"):
            return f"{event.bot} passes"
        case rooms.TurnRetracted():
            return f"{event.bot}'s last turn is taken back"
        case rooms.BotUpdated():
            return f"{event.bot} is {'muted' if event.muted else 'in the room'}"
        case rooms.RoomClosed(detail=str(detail)):
            return detail
        case rooms.RoomPaused() if typing:
            return "paused; /resume goes on"
        case rooms.FloorReturned() if typing:
            return "your turn"
    return None
