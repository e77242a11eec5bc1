"""Lines, and how they become rows of a terminal.

All text from a model, a file or a command is drawn by `rows`, which parses no markup and spells out
whatever is not a plain, visible character.
"""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text
from textual.strip import Strip

DIM, ACCENT, GOOD, BAD, WARN = "#8b93a3", "#7fb4f5", "#84cf8c", "#f58b8b", "#ebc275"
HEADING = f"bold {ACCENT}"
LONGEST = 2000  # characters. Longer lines are split, so that drawing one is always quick

# Python calls these printable, but they leave no mark.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_NOT_PLAIN = re.compile(r"([^ -~])")
_EMOJI_GLUE = dict.fromkeys([0x200D, 0xFE0F])
_CONSOLE = Console()


class Line(NamedTuple):
    """`lead` is a margin that wrapped rows keep clear of, and `tail` sits at the right edge.

    `prose` wraps between words, `exact` wraps anywhere and loses no space, and `cut` takes one row.
    """

    text: str = ""
    style: str = ""
    lead: str = ""
    lead_style: str = DIM
    fit: Literal["prose", "exact", "cut"] = "prose"
    tail: str = ""


def split(line: Line) -> list[Line]:
    """Lines for text of any length. Only the first has the lead."""
    text, style, lead, lead_style, fit, _ = line
    if fit == "prose":
        text = text.replace("\r\n", "\n").strip("\n")
    pieces = [
        each[at : at + LONGEST]
        for each in text.split("\n")
        for at in range(0, len(each) or 1, LONGEST)
    ]
    margin = " " * len(lead)
    return [
        Line(each, style, margin if n else lead, lead_style, fit) for n, each in enumerate(pieces)
    ]


def prose(text: str, style: str = "", lead: str = "") -> list[Line]:
    return split(Line(text, style, lead, style))


def brief(text: str, limit: int = 300) -> str:
    """The start of a text, on one line."""
    return " ".join(text[:limit].split()) + "…" * (len(text) > limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    return "cost unknown" if cost is None else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def visible(text: str, style: str = "") -> Text:
    """Hidden characters are spelled out in reverse video, so they differ from a typed escape."""
    shown = Text(style=style, end="")
    is_plain = text.isprintable() and not _BLANK.search(text)
    for piece in [text] if is_plain else _NOT_PLAIN.split(text):
        if piece == "\t":
            shown.append("→   ", "dim")
        elif piece.isprintable() and not _BLANK.match(piece):
            shown.append(piece)
        else:
            shown.append(ascii(piece)[1:-1], f"reverse {WARN}")
    return shown


@lru_cache(2048)
def rows(line: Line, width: int) -> tuple[Strip, ...]:
    lead, tail = visible(line.lead, line.lead_style), visible(line.tail, DIM)
    room = max(2, width - lead.cell_len - tail.cell_len)
    if line.fit == "exact":
        text = visible(line.text, line.style)
        parts = list(text.divide([*accumulate(map(len, chop_cells(text.plain, room)))][:-1]))
    else:
        text = visible(line.text.translate(_EMOJI_GLUE).expandtabs(4), line.style)
        text.highlight_regex("`[^`]+`", "italic")
        parts = [text] if line.fit == "cut" else list(text.wrap(_CONSOLE, room, overflow="fold"))
    strips = []
    for part in parts:
        part.truncate(room, overflow="ellipsis", pad=True)
        strips.append(Strip(Text.assemble(lead, part, tail, end="").render(_CONSOLE)))
        lead, tail = Text(" " * lead.cell_len), Text()
    return tuple(strips)
