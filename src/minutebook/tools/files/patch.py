"""Reading a patch: the "*** Begin Patch" format of OpenAI's models, or a unified diff."""

import os
import re
from typing import Literal

from msgspec import Struct

from minutebook.agent.tools import ToolError
from minutebook.tools.files.text import clipped, given

MAX_FILES = 500
_SECTION = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_RANGE = re.compile(r"@@ -(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)? @@")
_HEADERS = re.compile(r"--- (.+)\n\+\+\+ (.+)\n@@")
_NOISE = re.compile(r"$|index \w+\.\.|diff -|(dis)?similarity index |old mode \d|Only in .+: ")
_SIGN_OFF = re.compile(r"\n(-- \n\d\S*|```)\s*\Z")  # of `git format-patch`, or of Markdown
_EXAMPLE = "*** Begin Patch\n*** Update File: app.py\n@@\n context\n-old\n+new\n*** End Patch"


class Hunk(Struct):
    lines: list[str] = []  # each starts with a space, - or +
    anchors: list[str] = []  # lines of the file that come before it
    start: int | None = None  # how many lines the patch says come before it
    at_end: bool = False
    final_newline: bool | None = None  # of the file, if the patch says

    def side(self, tag: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in (" ", tag)]


class FilePatch(Struct):
    path: str
    action: Literal["add", "update", "delete"] = "update"
    move_to: str | None = None
    hunks: list[Hunk] = []
    executable: bool | None = None


def parse(patch: str) -> list[FilePatch]:
    patch = given(patch).removeprefix("\ufeff")
    if patch.count("\r\n") == patch.count("\n"):  # else a \r is part of a file
        patch = patch.replace("\r\n", "\n")
    lines = _SIGN_OFF.sub("", patch).split("\n")
    files = (_sections if any(map(_SECTION.match, lines)) else _diffs)(lines)
    if not files:
        raise ToolError(f"the patch names no file. Give a unified diff, or this form:\n{_EXAMPLE}")
    if len(files) > MAX_FILES:
        raise ToolError(f"the patch has {len(files)} files, and may have at most {MAX_FILES}.")
    for file in files:
        for hunk in file.hunks:
            # A bare empty line stands for an empty line of the file, except after the last.
            while hunk.lines and hunk.lines[-1] == "":
                hunk.lines.pop()
            hunk.lines = [line or "+ "[file.action != "add"] for line in hunk.lines]
        file.hunks = [hunk for hunk in file.hunks if hunk.lines]
        if file.action == "add" and any(hunk.side("-") for hunk in file.hunks):
            raise ToolError(f"{file.path} is a new file, so each of its lines must start with +.")
    return files


def _sections(lines: list[str]) -> list[FilePatch]:
    files: list[FilePatch] = []
    file, is_open = None, False
    for number, line in enumerate(lines, 1):
        if section := _SECTION.match(line):
            files.append(file := FilePatch(section[2].strip(), section[1].lower()))  # type: ignore[arg-type]
            is_open = True
        elif line.rstrip() == "*** End Patch":
            file, is_open = None, False
        elif file is None:
            if re.match(r"@@|[-+]|\s*\*\*\* (?!Begin Patch)", line):
                expected = (
                    "to follow *** Add File: PATH, *** Update File: PATH or *** Delete File: PATH"
                )
                raise _unexpected(number, line, expected)
        elif line.startswith("*** Move to:") and file.action == "update":
            file.move_to = line.removeprefix("*** Move to:").strip()
        elif line.rstrip() == "*** End of File" and file.hunks:
            file.hunks[-1].at_end = True
        else:
            if not file.hunks:
                file.hunks.append(Hunk())
            _take(file, number, line, anchored=True)
    if is_open:
        raise ToolError("the patch does not end with the line *** End Patch. Was it cut short?")
    return files


def _diffs(lines: list[str]) -> list[FilePatch]:
    files: list[FilePatch] = []
    in_git_header, skip = False, 0
    for number, line in enumerate(lines, 1):
        if number == skip or line.rstrip() in ("*** Begin Patch", "*** End Patch"):
            continue
        if line.startswith("diff --git "):
            names = line.removeprefix("diff --git ").rstrip()  # twice the same, unless it moves
            half = len(names) // 2
            files.append(FilePatch(_paths(names[:half], names[half + 1 :])[0]))
            in_git_header = True
        elif line.startswith("--- ") and (
            headers := _HEADERS.match("\n".join(lines[number - 1 : number + 2]))
        ):
            if not in_git_header:
                files.append(FilePatch(""))
            _name(files[-1], *_paths(headers[1], headers[2]))
            in_git_header, skip = False, number + 1
        elif line.startswith(("Binary files ", "GIT binary patch")):
            raise ToolError("the patch changes a binary file, which this tool cannot do.")
        elif in_git_header:
            _take_git_header(files[-1], number, line)
        elif not files:
            if line.startswith("@@"):
                raise _unexpected(number, line, "the lines --- a/PATH and +++ b/PATH before it")
        elif not line or not _NOISE.match(line):
            _take(files[-1], number, line, anchored=False)
    return files


def _take(file: FilePatch, number: int, line: str, anchored: bool) -> None:
    if line.startswith("@@"):
        if not file.hunks or any(file.hunks[-1].lines):
            file.hunks.append(Hunk())
        hunk = file.hunks[-1]
        hunk.lines.clear()
        if found := _RANGE.match(line):
            hunk.start = max(0, int(found[1]) - (found[2] != "0"))
        elif anchored and (anchor := line[2:].strip().removesuffix("@@").strip()):
            hunk.anchors.append(anchor)
    elif line.startswith("\\ ") and (hunk := file.hunks[-1]).lines:  # No newline at end of file
        hunk.at_end, hunk.final_newline = True, hunk.lines[-1].startswith("-")
    elif line[:1] in " -+":
        file.hunks[-1].lines.append(line)
    elif file.action == "add":
        raise _unexpected(number, line, "a + before each line of a new file")
    else:
        raise _unexpected(number, line, "a space (to keep the line), - or + at its start")


def _take_git_header(file: FilePatch, number: int, line: str) -> None:
    if mode := re.match(r"(new|new file|deleted file) mode 100(644|755)", line):
        if mode[1] != "new":
            file.action = "add" if mode[1] == "new file" else "delete"
        file.executable = mode[2] == "755"
    elif line.startswith("rename from "):
        file.path = _unquoted(line.removeprefix("rename from "))
    elif line.startswith("rename to "):
        file.move_to = _unquoted(line.removeprefix("rename to "))
    elif not _NOISE.match(line):
        expected = "--- a/PATH, +++ b/PATH and @@. Links, submodules and copies cannot be patched"
        raise _unexpected(number, line, expected)


def _name(file: FilePatch, old: str, new: str) -> None:
    if old == "/dev/null":
        file.path, file.action = new, "add"
    elif new == "/dev/null":
        file.path, file.action = old, "delete"
    elif not file.move_to:
        file.path, file.move_to = old, new if new != old else None


def _paths(old: str, new: str) -> tuple[str, str]:
    old, new = _unquoted(old), _unquoted(new)
    if re.match("a/|/dev/null$", old) and re.match("b/|/dev/null$", new):
        return old.removeprefix("a/"), new.removeprefix("b/")
    return (old, new) if "/dev/null" in (old, new) else (new, new)  # as of `diff x.orig x`


def _unquoted(name: str) -> str:
    name = name.partition("\t")[0].strip()  # a date may follow
    if not re.fullmatch(r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\["\\tn])*"', name):
        return name
    return os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))


def _unexpected(number: int, line: str, expected: str) -> ToolError:
    return ToolError(f"line {number} of the patch is {clipped(line, 200)!r}. It needs {expected}.")
