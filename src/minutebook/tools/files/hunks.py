"""Finding where a patch's hunks belong in a file, and applying them."""

from collections.abc import Iterator
from itertools import groupby, islice

from minutebook.agent.tools import ToolError
from minutebook.tools.files.closest import MAX_LISTED, closest, listed, occurrences
from minutebook.tools.files.patch import Hunk
from minutebook.tools.files.text import Document, lines_of

_Place = tuple[tuple[int, int], int, Hunk]  # the lines that it covers, and its number


def apply(document: Document, hunks: list[Hunk], path: str) -> bytes:
    raw = document.raw
    final_newline = not raw or raw.endswith("\n")
    if not final_newline:
        raw += "\r\n" if raw.endswith("\r") else document.ending
    lines, pieces, done = lines_of(raw), [], 0
    for (start, _), number, hunk in sorted(_places(document, hunks, path)):
        if start < done:
            raise ToolError(f"hunk {number} of {path} overlaps another. Join the two into one.")
        pieces += lines[done:start]
        done = start
        for is_kept, group in groupby(hunk.lines, lambda line: line[0] == " "):
            run = Hunk(list(group))
            old = "".join(lines[done : (done := done + len(run.side("-")))])
            new = "".join(f"{_plain(line)}\n" for line in run.side("+"))
            pieces.append(old if is_kept else document.rewrite(old, new))
        if hunk.final_newline is not None:
            final_newline = hunk.final_newline
    raw = "".join(pieces + lines[done:])
    if not final_newline:
        raw = raw.removesuffix("\r\n" if raw.endswith("\r\n") else "\n")
    return document.encode(raw)


def _plain(line: str) -> str:
    return line.removesuffix("\r").removeprefix("\ufeff")


class _Lines:
    """A file's lines, in which a run of lines is found at the speed of `str.find`."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._text = "\n".join(["", *lines, ""])
        self._rows, at = {}, 0
        for row, line in enumerate(lines):
            self._rows[at], at = row, at + len(line) + 1
        self._starts = [*self._rows, at]

    def find(self, wanted: list[str], after: int) -> list[int]:
        found = occurrences(self._text, "\n".join(["", *wanted, ""]), start=self._starts[after])
        return [self._rows[at] for at in islice(found, MAX_LISTED + 1)]


def _places(document: Document, hunks: list[Hunk], path: str) -> Iterator[_Place]:
    lines = [line.removesuffix("\n") for line in lines_of(document.text)]
    exact, trimmed = _Lines(lines), _Lines([line.rstrip() for line in lines])
    cursor = drift = 0
    for number, hunk in enumerate(hunks, 1):
        name, old = f"hunk {number} of {path}", [_plain(line) for line in hunk.side("-")]
        after = _anchored(document, lines, hunk, cursor, name)
        stated = len(lines) - len(old) if hunk.at_end else hunk.start
        if not old:
            start = after + 1 if hunk.anchors else len(lines) if stated is None else stated
            if start > len(lines):
                raise ToolError(f"{name} is past the file's end, which is line {len(lines)}.")
        else:
            loose = [line.rstrip() for line in old]
            guesses = [] if stated is None else [stated + drift * (not hunk.at_end), stated]
            rows = [row for row in guesses if row >= 0 and lines[row : row + len(old)] == old][:1]
            for begin in max(after, cursor), after if hunk.anchors else 0:
                rows = rows or exact.find(old, begin) or trimmed.find(loose, begin)
            if not rows or (hunk.final_newline is not None and rows[0] != stated):
                where = f" after line {after + 1}" if hunk.anchors else " at its end" * hunk.at_end
                raise ToolError(
                    f"the kept and removed lines of {name} are not in the file{where}."
                    f" {closest(document.text, old)}"
                )
            if len(rows) > 1 and not hunk.anchors:
                raise ToolError(
                    f"{name} fits at lines {listed(row + 1 for row in rows)}. Give more unchanged"
                    " lines around the change, so that it fits in one place."
                )
            start = rows[0]
        cursor, drift = start + len(old), 0 if hunk.start is None else start - hunk.start
        yield (start, cursor), number, hunk


def _anchored(document: Document, lines: list[str], hunk: Hunk, cursor: int, name: str) -> int:
    """The line that the hunk's last `@@` names. A hunk may repeat the `@@` of the one before."""
    row = cursor
    for anchor in hunk.anchors:
        order = range(row, len(lines)), range(min(row, len(lines)) - 1, -1, -1)
        tests = str.__eq__, str.startswith
        rows = (n for t in tests for each in order for n in each if t(lines[n].strip(), anchor))
        if (found := next(rows, None)) is None:
            why = closest(document.text, [anchor])
            raise ToolError(f"the line after the @@ of {name} is not in the file. {why}")
        row = found
    return row
