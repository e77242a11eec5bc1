"""Unified diffs, in colour and with line numbers."""

import re

from minutebook.team.snapshots.changes import Diff
from minutebook.tui.lines import ACCENT, BAD, DIM, GOOD, HEADING, LONGEST, WARN, Line, prose, split

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_FILE = re.compile(r"diff --git a/(.*) b/\1")
_STYLES = {"+": f"{GOOD} on #1b2e22", "-": f"{BAD} on #351f23"}
_MARKS = {"added": ("A ", GOOD), "changed": ("M ", WARN), "deleted": ("D ", BAD)}


def of_task(diff: Diff) -> list[Line]:
    lines = [
        Line(each.path, "", *_MARKS[each.status], "exact", f" +{each.added} -{each.removed}")
        for each in diff.files
    ]
    for path in diff.uncovered:
        lines += prose(f"{path} changed too, but its contents are not kept", WARN, "! ")
    return lines + coloured(diff.text) or prose("Nothing has changed.", DIM)


def coloured(text: str) -> list[Line]:
    lines: list[Line] = []
    old = new = old_end = new_end = 0
    is_named = False
    for each in text.removesuffix("\n").split("\n") if text else ():
        # Counting tells a hunk's own lines from the next file's header, which they may look like.
        if (sign := each[:1]) in "+- " and (old < old_end or new < new_end):
            number = old if sign == "-" else new
            line = Line(each, _STYLES.get(sign, ""), f"{number:>5} ", DIM, "exact")
            old, new = old + (sign != "+"), new + (sign != "-")
        elif hunk := _HUNK.match(each):
            old, removed, new, added = (int(number or 1) for number in hunk.groups())
            old_end, new_end, is_named = old + removed, new + added, False
            line = Line(each, ACCENT, " " * 6, DIM, "exact")
        elif each.startswith("diff --git "):
            name = _FILE.fullmatch(each)
            is_named = bool(name)
            lines += [Line()]
            line = Line(name[1] if name else each, f"{HEADING} on #232a36", fit="exact")
        elif is_named and each.startswith(("index ", "--- ", "+++ ")):
            continue
        else:
            line = Line(each, DIM, fit="exact")
        lines += [line] if len(line.text) <= LONGEST else split(line)
    return lines
