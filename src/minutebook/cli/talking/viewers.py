"""Showing a run as it happens: on a terminal, or in a pipe."""

import asyncio
import time
from typing import Any, TextIO

from minutebook.agent.entries import Replied, RunEnded
from minutebook.agent.events import Event, Notice, ReplyDiscarded, Result
from minutebook.cli.output import note, one_line, say
from minutebook.cli.talking.activity import lines
from minutebook.models.protocol import ReasoningDelta, TextDelta, ToolCallDelta

ACTIVITY_WIDTH = 200
FRAME_SECONDS = 0.05


def _has_answer(end: RunEnded | Result[Any]) -> bool:
    """Otherwise the run's last words are a remark made on the way."""
    return end.status == "completed" or end.limit in ("rounds", "output")


class Viewer:
    """Tells of the agent's activity on stderr, and shows no answer."""

    def take(self, event: Event | Result[Any]) -> None:
        if isinstance(event, Replied):
            self.on_reply(event)
        if not isinstance(event, TextDelta):  # nearly all are, and they have no line
            for line in lines(event):
                # A notice ends with its fix.
                self.tell(line if isinstance(event, Notice) else one_line(line, ACTIVITY_WIDTH))

    def on_reply(self, reply: Replied) -> None:
        if reply.tool_calls and reply.text.strip():
            self.tell(reply.text)

    def tell(self, line: str) -> None:
        note(line)

    def close(self) -> None:
        pass


class PipeViewer(Viewer):
    """A pipe cannot take text back, so each answer is written when its run has ended."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._reply: Replied | None = None
        self._answered = 0  # the last run whose answer was written

    def take(self, event: Event | Result[Any]) -> None:
        super().take(event)
        if isinstance(event, Replied):
            self._reply = event
        elif isinstance(event, RunEnded) and self._reply and self._reply.seq == event.reply:
            self._answer(event, self._reply.text)
        elif isinstance(event, Result) and event.run != self._answered:
            self._answer(event, event.text)

    def _answer(self, end: RunEnded | Result[Any], text: str) -> None:
        self._answered = end.run
        if text and _has_answer(end):
            say(text, self._file)
            self._file.flush()


class TerminalViewer(Viewer):
    def __init__(self, file: TextIO) -> None:
        from minutebook.cli.talking.markdown import MarkdownStream

        self._markdown = MarkdownStream(file)
        self._status = ""
        self._frame: asyncio.TimerHandle | None = None
        self._pause = FRAME_SECONDS
        self._answered = 0

    def take(self, event: Event | Result[Any]) -> None:
        match event:
            case TextDelta():
                self._markdown.add(event.text)
                self._draw_soon("")
            case ReasoningDelta():
                self._draw_soon("thinking…")
            case ToolCallDelta():
                self._draw_soon("writing a call…")
            case ReplyDiscarded():
                self._stop_drawing()
                if not self._markdown.discard():
                    note("the unfinished reply above was discarded")
            case Result() if event.run != self._answered and _has_answer(event):
                self._markdown.add(event.text)  # it was stored before this process began
            case _:
                super().take(event)

    def on_reply(self, reply: Replied) -> None:
        self._answered = reply.run
        self.close()

    def tell(self, line: str) -> None:
        self.close()
        note(line)

    def close(self) -> None:
        self._stop_drawing()
        self._markdown.finish()

    def _draw_soon(self, status: str) -> None:
        self._status = status
        self._frame = self._frame or asyncio.get_running_loop().call_later(self._pause, self._draw)

    def _draw(self) -> None:
        self._frame, started = None, time.perf_counter()
        self._markdown.draw(self._status)
        self._pause = max(FRAME_SECONDS, 4 * (time.perf_counter() - started))

    def _stop_drawing(self) -> None:
        if self._frame:
            self._frame.cancel()
        self._frame = None
