"""Writing to a terminal or a pipe. Whatever passes through here stays text."""

import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

import click

# Controls, the marks that reorder a line, and the halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def prepare_streams() -> None:
    """A closed stream becomes an empty one, and a pipe gets UTF-8, which loses no character."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # opened in this order, each takes its own descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")


def printable(text: str) -> str:
    """The text, with each character that could command a terminal spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 2000) -> str:
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.00005 else f"${cost:,.4f}"


def say(text: str, file: TextIO | None = None, **style: Any) -> None:
    """Write a line of the command's product."""
    _write(file or sys.stdout, printable(text).removesuffix("\n"), style)


def say_json(value: object) -> None:
    from minutebook import jsonio

    say_json_line(jsonio.encode_well_formed(value).decode())


def say_json_line(line: str, file: TextIO | None = None) -> None:
    """Write JSON as UTF-8, escaping what it may hold raw and a terminal may not."""
    escaped = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line.removesuffix("\n"))
    (file or sys.stdout).buffer.write(escaped.encode() + b"\n")


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Align columns under the first row. Nothing is cut, so that ids can be copied."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        say("  ".join(map(str.ljust, row, widths)).rstrip(), bold=number == 0)


def note(text: str) -> None:
    """Tell the user something that is not the product. A run goes on if nobody listens."""
    _tell(one_line(text), {"dim": True})


def note_whole(text: str) -> None:
    """Like `note`, for what a person must see all of before deciding."""
    _tell(printable(text.replace("\n", " ")), {"bold": True})


def complain(text: str) -> None:
    _tell(f"error: {one_line(text)}", {"fg": "red"})


def is_terminal(file: TextIO) -> bool:
    return file.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def stdout_reserved() -> Iterator[TextIO]:
    """Keep standard output for the answer: what agents and their children print goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as reserved:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield reserved
        finally:
            os.dup2(reserved.fileno(), 1)


def discard(file: TextIO) -> None:
    """Once its reader has gone, or Python would complain when it flushes on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def _tell(line: str, style: dict[str, Any]) -> None:
    with suppress(OSError):
        try:
            _write(sys.stderr, line, style)
        except BrokenPipeError:
            discard(sys.stderr)


def _write(file: TextIO, line: str, style: dict[str, Any]) -> None:
    if any(style.values()) and is_terminal(file) and not os.environ.get("NO_COLOR"):
        line = click.style(line, **style)
    file.write(line.encode(file.encoding, "replace").decode(file.encoding) + "\n")
