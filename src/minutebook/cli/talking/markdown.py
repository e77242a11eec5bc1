"""Markdown on a terminal, drawn while it arrives.

Finished blocks are printed once. Only the end of the last block is drawn again for each frame, so
the cost is linear in the length of the text.
"""

import re
from collections.abc import Iterator
from typing import TextIO

from markdown_it import MarkdownIt
from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown, TableElement
from rich.segment import Segment, Segments
from rich.syntax import Syntax
from rich.table import Table

from minutebook.cli.output import printable

PREVIEW_SIZE = 3000  # characters
MAX_BLOCK_SIZE = 200_000  # past it a block is printed as it is

# Rich would drop HTML, link definitions and images' addresses, and no word may go missing.
_PARSER = MarkdownIt("js-default").disable(["reference", "image"])
_FENCE = re.compile(r"(```|~~~).{0,80}\n")
_MAX_LEVEL = 12  # deeper blocks are left no width to be drawn in


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"fence": _Code, "code_block": _Code, "table_open": _Table}

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in self.parsed:
            for child in token.children or ():
                child.content = printable(child.content)  # "&#13;" has become a control by now
                if child.type == "softbreak":
                    child.type = "hardbreak"


class MarkdownStream:
    """One reply at a time: `add` its pieces, `draw` now and then, and `finish` or `discard` it."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._console = Console(file=file, force_terminal=True)
        self._pieces: list[str] = []
        self._open = ""  # the text that is not printed for good
        self._next_split = 0
        self._kept_lines = 0
        self._preview_lines = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def draw(self, status: str = "") -> None:
        """Print what is finished, and under it the rest, or the status if there is none."""
        kept = self._keep(self._take_finished())
        preview = self._lines(self._tail()) if self._open.strip() else []
        if preview and self._kept_lines:
            preview.insert(0, "")
        if status and not preview:
            preview = [f"\x1b[2m{status[: self._console.width - 1]}\x1b[0m"]
        self._write(kept, preview[-max(1, self._console.height - 2) :])

    def finish(self) -> None:
        self._write(self._keep(self._open + "".join(self._pieces)), [])
        self._reset()

    def discard(self) -> bool:
        """Take the reply back. False if some of it has scrolled out of reach."""
        on_screen = self._kept_lines + self._preview_lines < self._console.height
        if on_screen:
            self._preview_lines += self._kept_lines
        self._write([], [])
        self._reset()
        return on_screen

    def _reset(self) -> None:
        self._pieces, self._open, self._next_split, self._kept_lines = [], "", 0, 0

    def _take_finished(self) -> str:
        text = self._open = self._open + "".join(self._pieces)
        self._pieces = []
        if len(text) < self._next_split:
            return ""
        whole_lines = text[: text.rfind("\n") + 1]  # half a line may yet join the block before
        at = max(_block_starts(whole_lines), default=0)
        self._open = text[at:]
        # A long block is looked at ever more rarely.
        self._next_split = int(len(self._open) * 1.25) if len(self._open) > PREVIEW_SIZE else 0
        return text[:at]

    def _tail(self) -> str:
        if len(self._open) <= PREVIEW_SIZE:
            return self._open.removesuffix("\r")
        fence, tail = _FENCE.match(self._open), self._open[-PREVIEW_SIZE:]
        return (fence[0] if fence else "") + (tail.partition("\n")[2].strip("\r") or tail)

    def _keep(self, text: str) -> list[str]:
        lines = self._lines(text) if text.strip() else []
        if lines and self._kept_lines:
            lines.insert(0, "")
        self._kept_lines += len(lines)
        return lines

    def _lines(self, text: str) -> list[str]:
        console, text = self._console, printable(text)
        markdown = _Markdown(text) if len(text) <= MAX_BLOCK_SIZE else None
        if markdown is None or any(token.level > _MAX_LEVEL for token in markdown.parsed):
            return list(_folded(text, console.width))
        rows = console.render_lines(markdown, pad=False, new_lines=True)
        with console.capture() as capture:
            console.print(Segments(each for row in rows for each in _trimmed(row)), crop=False)
        return capture.get().strip("\n").split("\n")

    def _write(self, kept: list[str], preview: list[str]) -> None:
        erase = f"\r\x1b[{self._preview_lines}A\x1b[J" if self._preview_lines else ""
        self._file.write(erase + "".join(line + "\n" for line in kept + preview))
        self._file.flush()
        self._preview_lines = len(preview)


def _block_starts(text: str) -> Iterator[int]:
    offsets = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
    for token in _PARSER.parse(text):
        if token.level == 0 and token.map:
            yield offsets[token.map[0]]


def _trimmed(row: list[Segment]) -> list[Segment]:
    """A line without its padding, which would be copied along with it."""
    while row and not row[-1].text.strip():
        row.pop()
    if row:
        row[-1] = Segment(row[-1].text.rstrip(), row[-1].style)
    return [*row, Segment.line()]


def _folded(text: str, width: int) -> Iterator[str]:
    for line in text.strip("\n").expandtabs().split("\n"):
        yield from chop_cells(line, width) or [""]
