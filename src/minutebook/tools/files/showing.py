"""Files as the model reads them, and changes as a person does."""

import mimetypes
from collections.abc import Iterable, Iterator

from minutebook.agent.tools import ToolError
from minutebook.messages import Content, Text
from minutebook.tools.files.commit import Change
from minutebook.tools.files.text import Document, count, differences, lines_of, numbered
from minutebook.tools.images import as_image

MAX_LINES = 2000
MAX_CHARACTERS = 40_000  # of a result, which is below where the runtime would cut its middle out
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the least that a provider takes
_CONTEXT = 3


def show(path: str, data: bytes, offset: int, limit: int) -> list[Content]:
    if image := as_image(data):
        about = f"{path} is an image ({image.media_type}, {len(data):,} bytes)"
        if len(data) > MAX_IMAGE_BYTES:
            return [Text(f"{about}. Only images up to {MAX_IMAGE_BYTES:,} bytes can be shown.")]
        return [Text(f"{about}."), image]
    if (document := Document(data)).is_binary:
        kind = mimetypes.guess_type(path)[0] or "unknown type"
        return [Text(f"{path} is a binary file ({kind}, {len(data):,} bytes), and is not shown.")]
    return [Text(_page(path, document.text, offset, limit))]


def _page(path: str, text: str, offset: int, limit: int) -> str:
    if not text:
        return f"[{path} is empty.]"
    lines = text.removesuffix("\n").split("\n")
    if offset > len(lines):
        raise ToolError(f"offset {offset} is past the end: {path} has {count(len(lines), 'line')}.")
    start = max(0, offset - 1 if offset >= 0 else len(lines) + offset)
    shown, _ = fitting(numbered(lines[start:], start + 1), max(1, min(limit, MAX_LINES)))
    if (end := start + len(shown)) < len(lines):
        shown.append(f"[Lines {start + 1} to {end} of {len(lines)}. Go on with offset={end + 1}.]")
    return "\n".join(shown)


def fitting(lines: Iterable[str], limit: int | None) -> tuple[list[str], bool]:
    """The first lines, as many as a result may hold, and whether that is all of them."""
    shown, size = list[str](), 0
    for line in lines:
        if len(shown) == limit or (size := size + len(line) + 1) > MAX_CHARACTERS:
            return shown, False
        shown.append(line)
    return shown, True


def diff(change: Change) -> str:
    path, before, data = change.path, change.before, change.data
    old, new = Document(before.data if before else b""), Document(data or b"")
    a, b = f"a/{path}" if before else "/dev/null", "/dev/null" if data is None else f"b/{path}"
    mode = f"{path} becomes {'' if change.executable else 'not '}executable\n"
    head = mode * (change.executable is not None and data is not None)
    if old.is_binary or new.is_binary:
        return f"{head}Binary files {a} and {b} differ\n"
    return f"{head}--- {a}\n+++ {b}\n{''.join(_hunks(lines_of(old.text), lines_of(new.text)))}"


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    groups: list[list[tuple[int, int, int, int]]] = []
    for each in differences(old, new):
        if not groups or each[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(each)
    for group in groups:
        start = done = max(0, group[0][0] - _CONTEXT)
        lines = []
        for i, j, k, m in group:
            for tag, part in (" ", old[done:i]), ("-", old[i:j]), ("+", new[k:m]):
                lines += [tag + line for line in part]
            done = j
        lines += [" " + line for line in old[done : done + _CONTEXT]]
        a, b = (sum(line[0] != tag for line in lines) for tag in "+-")
        yield f"@@ -{start + bool(a)},{a} +{start + group[0][2] - group[0][0] + bool(b)},{b} @@\n"
        for line in lines:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
