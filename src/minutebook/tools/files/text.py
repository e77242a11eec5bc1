"""A file's text as a model sees it, and the way back to the file's own bytes.

The model sees no byte order mark, every line ends in \\n, and a byte that is not UTF-8 is U+FFFD.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import compress, zip_longest
from operator import ne

from minutebook.agent.tools import ToolError

MAX_LINE = 2000  # characters shown of one line
_MAX_ALIGNED = 500  # lines
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Document:
    """`raw` is the file's text with nothing lost, and `text` is what the model sees."""

    def __init__(self, data: bytes) -> None:
        self.mark = next(mark for mark in _MARKS if data.startswith(mark))
        self._encoding = _MARKS[self.mark]
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
        try:
            self.raw = data[len(self.mark) :].decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            self.raw = "\0"
        self.is_binary = "\0" in self.raw[:8000]  # as git judges it
        self.text = seen(self.raw)
        self.ending = "\r\n" if self.raw.count("\r\n") * 2 > self.raw.count("\n") else "\n"

    def encode(self, raw: str) -> bytes:
        return self.mark + raw.encode(self._encoding, self._errors)

    def replace(self, starts: Iterable[int], old: str, new: str) -> bytes:
        """The file with `new` for `old` at each of these places in `text`."""
        # Where `text` has a line break that is two characters in `raw`.
        breaks = (m.start() - n for n, m in enumerate(re.finditer("\r\n", self.raw)))
        bounds = list(_shifted((at for s in starts for at in (s, s + len(old))), breaks))
        pieces, done = [], 0
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            pieces += [self.raw[done:start], self.rewrite(self.raw[start:end], new)]
            done = end
        return self.encode("".join([*pieces, self.raw[done:]]))

    def rewrite(self, raw: str, new: str) -> str:
        """`new`, in the bytes of `raw` wherever the two look the same."""
        old = seen(raw)
        if raw == old.replace("\n", self.ending):
            return new.replace("\n", self.ending)
        raws, news = lines_of(raw), lines_of(new)
        pieces, done = [], 0
        for i, j, k, m in differences(lines_of(old), news):
            pairs = zip_longest(raws[i:j], news[k:m], fillvalue="")
            pieces += [*raws[done:i], *(_rewrite_line(*pair, self.ending) for pair in pairs)]
            done = j
        return "".join(pieces + raws[done:])


def seen(raw: str) -> str:
    text = raw.replace("\r\n", "\n")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def given(text: str) -> str:
    """Text from the model, if a file can hold it."""
    if not text.isascii() and (found := _SURROGATE.search(text)):
        raise ToolError(f"the text holds {found[0]!a}, which is half of a character.")
    return text


def lines_of(text: str) -> list[str]:
    """With their endings. `str.splitlines` would also split at form feeds and the like."""
    *lines, last = text.split("\n")
    return [line + "\n" for line in lines] + [last] * bool(last)


def numbered(lines: Iterable[str], first: int) -> Iterator[str]:
    for number, line in enumerate(lines, first):
        yield f"{number}\t{clipped(line, MAX_LINE)}"


def clipped(line: str, limit: int) -> str:
    line = line.removesuffix("\n")
    return line if len(line) <= limit else f"{line[:limit]}[… {len(line) - limit} more characters]"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _shifted(places: Iterable[int], breaks: Iterator[int]) -> Iterator[int]:
    shift, ahead = 0, next(breaks, None)
    for place in places:
        while ahead is not None and ahead < place:
            shift, ahead = shift + 1, next(breaks, None)
        yield place + shift


def differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """Each `i, j, k, m` for which `old[i:j]` has become `new[k:m]`.

    difflib can take minutes, so long texts are first split at lines that each has only once.
    """
    anchors = []
    if max(len(old), len(new)) > _MAX_ALIGNED:
        in_old, in_new = Counter(old), Counter(new)
        rows = {line: n for n, line in enumerate(new) if in_old[line] == in_new[line] == 1}
        anchors = [(n, rows[line]) for n, line in enumerate(old) if line in rows]
    i = k = 0
    for j, m in [*anchors, (len(old), len(new))]:
        if m < k:  # the line has moved up
            continue
        if old[i:j] != new[k:m]:
            head, tail = _common_ends(old[i:j], new[k:m])
            i, k = i + head, k + head
            a, b = old[i : j - tail], new[k : m - tail]
            if max(len(a), len(b)) > _MAX_ALIGNED:
                yield i, j - tail, k, m - tail
            else:
                for tag, a0, a1, b0, b1 in SequenceMatcher(None, a, b).get_opcodes():
                    if tag != "equal":
                        yield i + a0, i + a1, k + b0, k + b1
        i, k = j + 1, m + 1


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items the two share at their start, and then at their end."""

    def shared(a: Sequence[str], b: Sequence[str]) -> int:
        return next(compress(range(len(a)), map(ne, a, b)), min(len(a), len(b)))

    head = shared(old, new)
    return head, shared(old[head:][::-1], new[head:][::-1])


def _rewrite_line(raw: str, new: str, ending: str) -> str:
    if seen(raw) == new:
        return raw
    if raw.endswith("\n"):
        ending = "\r\n" if raw.endswith("\r\n") else "\n"
        raw = raw.removesuffix(ending)
    body = new.removesuffix("\n")
    head, tail = _common_ends(seen(raw), body)
    middle = body[head : len(body) - tail]
    # Bytes that are not UTF-8 look alike, so those that are kept are matched up by their order.
    unseen = _SURROGATE.findall(raw[head : len(raw) - tail])
    if len(unseen) == middle.count("\ufffd"):
        middle = re.sub("\ufffd", lambda _: unseen.pop(0), middle)
    return raw[:head] + middle + raw[len(raw) - tail :] + ending * (body != new)
