"""Telling the model why its text was not found, or was found too often."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice

from minutebook.tools.files.text import clipped, numbered

MAX_LISTED = 10
_MAX_SHOWN = 30  # lines
_MAX_CLUES = 24  # of each kind
_MAX_HITS = 200  # of each clue


def occurrences(text: str, part: str, step: int = 1, start: int = 0) -> Iterator[int]:
    at = text.find(part, start)
    while at >= 0:
        yield at
        at = text.find(part, at + step)


def line_numbers(text: str, places: Iterable[int]) -> Iterator[int]:
    """For places in rising order."""
    number, done = 1, 0
    for place in places:
        number, done = number + text.count("\n", done, place), place
        yield number


def listed(numbers: Iterable[int]) -> str:
    first = list(islice(numbers, MAX_LISTED + 1))
    return ", ".join(map(str, first[:MAX_LISTED])) + " and more" * (len(first) > MAX_LISTED)


def closest(text: str, wanted: list[str]) -> str:
    """Words about the stretch of `text` that is most like the wanted lines."""
    if all(re.match(r" *\d+\t", line) for line in wanted if line):
        return "Leave out the line numbers and the tab after each: they are not in the file."
    lines = text.split("\n")
    likeness = {
        start: _likeness(lines[start : start + len(wanted)], wanted)
        for start in _candidates(text, wanted)
    }
    start = max(likeness, key=likeness.__getitem__, default=None)
    if start is None or likeness[start] < 0.3:
        return "Nothing in the file is like it. Read the file, or check the path."
    have = lines[start : start + len(wanted)]
    row = next((n for n, line in enumerate(have) if line != wanted[n]), 0)
    skip = max(0, row - _MAX_SHOWN // 2)
    shown = "\n".join(numbered(have[skip : skip + _MAX_SHOWN], start + skip + 1))
    spacing = "".join(have).split() == "".join(wanted).split()
    return (
        f"The closest is at line {start + 1}:\n{shown}\n"
        f"The first difference{' (only white space differs)' * spacing} is in line"
        f" {start + row + 1}:\n  file:  {clipped(have[row], 300)!r}"
        f"\n  yours: {clipped(wanted[row], 300)!r}"
    )


def _candidates(text: str, wanted: list[str]) -> list[int]:
    """Likely first lines. Each piece of the wanted text votes for where it would put the start."""
    hits = []
    for kind in r"\S(?:.*\S)?", r"\w+", r"\S{4}":
        clues = {clue: row for row, line in enumerate(wanted) for clue in re.findall(kind, line)}
        for clue in sorted(clues, key=len, reverse=True)[:_MAX_CLUES]:
            places = list(islice(occurrences(text, clue, len(clue)), _MAX_HITS))
            hits += [(place, clues[clue], len(clue) / len(places)) for place in places]
    hits.sort()
    votes: Counter[int] = Counter()
    for (_, row, weight), number in zip(
        hits, line_numbers(text, [h[0] for h in hits]), strict=True
    ):
        votes[max(0, number - 1 - row)] += round(weight * 1000)
    return [start for start, _ in votes.most_common(5)]


def _likeness(have: list[str], wanted: list[str]) -> float:
    a, b = ("\n".join(map(str.strip, each))[:600] for each in (have, wanted))
    same = sum(block.size for block in SequenceMatcher(None, a, b, False).get_matching_blocks())
    return same / max(len(b), 1) - abs(len(a) - len(b)) / 10_000
