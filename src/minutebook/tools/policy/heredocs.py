"""Taking here-documents out of a script, as the grammar fails on many everyday ones."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

_START = re.compile(
    rb"""(?<![<\\])<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\\\n]+)"|\\([\w.-]+)|(\w[\w.-]*))"""
    rb"""(?=[ \t\n;&|<>)])"""
)
# The body starts on the next line only if nothing on this one is left open.
_REST_OF_LINE = re.compile(
    rb"""(?:(?<=[ \t])#.*|\\.|'[^'\n]*'|"(?:\\.|\$\([^()'"\n]*\)|\$\{\w+\}|[^"\\\n(`{])*+"|"""
    rb"""\([^()'"\\#\n]*\)|\{[^{}'"\\\n]*\}|\$(?!['[])|[^'"\\\n(`{$])*+\n"""
)


class Heredoc(NamedTuple):
    number: int  # among all that look like one
    body: str
    is_quoted: bool


def cut(
    source: bytes, false: Collection[int], spend: Callable[[int], None]
) -> tuple[bytes, dict[int, Heredoc]]:
    """Put `<_` for each, and give them by its place. The `false` ones, as in quotes, are left."""
    found, position, number = dict[int, Heredoc](), 0, 0
    while start := _START.search(source, position):
        position, number = start.end(), number + 1
        spend(1 + len(source) // 500)
        if number in false or not (line := _REST_OF_LINE.match(source, position)):
            continue
        word = re.escape(start[start.lastindex or 0])
        # In a substitution bash also stops at `EOF)`, and it joins continued lines before it looks.
        last = b"(?m)^%s%s(\\).*)?$\n?" % (b"\t*" * len(start[1]), word)
        if not (end := re.compile(last).search(source, line.end())) or end[1]:
            continue
        body = source[line.end() : end.start()]
        if start[5] and (body.endswith(b"\\\n") or re.search(last, body.replace(b"\\\n", b""))):
            continue
        found[start.start()] = Heredoc(number, body.decode(errors="replace"), not start[5])
        before, position = source[: start.start()], start.start()
        source = before + b"<_" + source[start.end() : line.end()] + source[end.end() :]
    return source, found
