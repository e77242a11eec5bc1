"""A view of any number of lines, which only ever wraps and draws those in sight."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from minutebook.tui.lines import DIM, HEADING, Line, rows

Place = tuple[int, int]  # a line, and one of its rows


class Pager(Widget):
    """With `follows` it keeps to the end of its lines, until it is scrolled away from there."""

    ALLOW_SELECT = False

    def __init__(
        self, lines: Sequence[Line] = (), *, id: str | None = None, follows: bool = False
    ) -> None:
        super().__init__(id=id)
        self.lines = lines
        self._follows = follows
        self._top: Place | None = None if follows else (0, 0)  # None is the end
        self._page: list[Strip] = []
        self._page_width, self._page_style = 0, Style()
        self._shown: object = None

    def show(self, lines: Sequence[Line]) -> None:
        """A list that is changed in place must get another length or last line."""
        shown = len(lines), lines[-1:]
        if shown != self._shown or (lines is not self.lines and lines != self.lines):
            self.refresh(layout=self.styles.is_auto_height)
        self.lines, self._shown = lines, shown

    def move(self, by: int) -> None:
        """Scroll by some rows."""
        top = self._start()
        places = self._down(top) if by > 0 else self._up(top)
        self.go(*[top, *islice(places, abs(by) + (by > 0))][-1])

    def turn(self, pages: int) -> None:
        self.move(pages * max(1, self.size.height - 1))

    def jump(self, direction: int) -> None:
        """Go to the next heading, or the one before."""
        at = self._start()[0]
        numbers = range(at + 1, len(self.lines)) if direction > 0 else range(at - 1, -1, -1)
        self.go(next((n for n in numbers if self.lines[n].style.startswith(HEADING)), at))

    def go(self, line: int, row: int = 0) -> None:
        top = None if self._follows and (line, row) >= self._last_page() else (line, row)
        if top != self._top:
            self._top = top
            self.refresh()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        every = (row for line in self.lines for row in rows(line, width - 1))
        return len(list(islice(every, viewport.height)))

    def render_lines(self, crop: Region) -> list[Strip]:
        (width, height), places = self.size, self._down(self._start())
        shown = list(islice(places, height))
        self._page = [rows(self.lines[line], width - 1)[row] for line, row in shown]
        has_more = next(places, None) is not None
        if shown and (has_more or shown[0] != (0, 0)):
            self._add_scrollbar(shown[0][0], shown[-1][0], has_more)
        self._page_width, self._page_style = width, self.rich_style  # slow to look up per row
        self.scrolled(has_more)
        return super().render_lines(crop)

    def scrolled(self, has_more: bool) -> None:
        """Told on each drawing whether there is more below."""

    def render_line(self, y: int) -> Strip:
        row = self._page[y] if y < len(self._page) else Strip([])
        return row.adjust_cell_length(self._page_width).apply_style(self._page_style)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.move(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.move(-3)

    def _add_scrollbar(self, first: int, last: int, has_more: bool) -> None:
        height, total = len(self._page), len(self.lines)
        size = max(1, min(height - 1, height * (last + 1 - first) // total))
        start = min(height * first // total, height - size - 1) if has_more else height - size
        width, thumb = self.size.width - 1, Strip([Segment("▐", Style(color=DIM))])
        for y in range(max(0, start), start + size):
            self._page[y] = self._page[y].adjust_cell_length(width) + thumb

    def _start(self) -> Place:
        last = self._last_page()
        return last if self._top is None else min(self._top, last)

    def _last_page(self) -> Place:
        return [(0, 0), *islice(self._up((len(self.lines), 0)), self.size.height)][-1]

    def _down(self, start: Place) -> Iterator[Place]:
        """From a place on."""
        width = self.size.width - 1
        for line in range(start[0], len(self.lines)):
            first = start[1] if line == start[0] else 0
            yield from ((line, row) for row in range(first, len(rows(self.lines[line], width))))

    def _up(self, end: Place) -> Iterator[Place]:
        """Backwards from just above a place."""
        width = self.size.width - 1
        for line in range(end[0], -1, -1):
            above = end[1] if line == end[0] else len(rows(self.lines[line], width))
            yield from ((line, row) for row in reversed(range(above)))
