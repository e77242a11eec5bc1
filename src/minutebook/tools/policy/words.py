"""A command's words with their quoting resolved. Marks stand for what only the shell will know."""

import os
import re
from fnmatch import fnmatchcase

ONE = "\0"  # any text within one word, as from "$x"
MANY = "\1"  # any number of any words, as from $x
STAR, CHAR = "\2", "\3"  # a glob's * and ?
_OPEN, _COMMA, _CLOSE, _BRACKET, _TILDE = "\4\5\6\7\10"  # unquoted, until `expand` is done
RESERVED = re.compile("[\0-\10]")
MARKS = re.compile("[\0-\3]")
_ACTIVE = dict(zip("*?{,}[~", (STAR, CHAR, _OPEN, _COMMA, _CLOSE, _BRACKET, _TILDE), strict=True))
_INERT = str.maketrans("\4\5\6\7\10", "{,}[~")
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_MAX_BRACE_STEPS = 200

Words = tuple[str, ...]


def unquoted(text: str) -> str:
    return re.sub(r"\\\n|\\(.)|[*?{,}[~]", lambda m: m[1] or _ACTIVE.get(m[0], ""), text)


def double_quoted(text: str) -> str:
    return re.sub(r'\\\n|\\([$`"\\])', r"\1", text)


def ansi_quoted(text: str) -> str:
    """The inside of $'...'."""

    def decode(escape: re.Match[str]) -> str:
        if not (escape[1] or escape[2]):
            return _ESCAPES.get(escape[3], ONE)
        code = int(escape[1], 16) if escape[1] else int(escape[2], 8)
        return chr(code) if 8 < code < 128 else ONE

    text = re.sub(r"(?s)\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(.))", decode, text)
    return text.partition(ONE)[0] + ONE * (ONE in text)  # it may be a NUL, which ends the text


def expand(word: str) -> list[str]:
    """The words that braces and a tilde make of one."""
    done, left = list[str](), [word]
    for _ in range(_MAX_BRACE_STEPS):
        if not (braces := _BRACES.search(each := left.pop())):
            done += [_settled(each)] if each or not word else []
        else:
            choices = braces[1].split(_COMMA)
            if len(choices) == 1:
                choices = [MANY if ".." in braces[1] else f"{{{braces[1]}}}"]
            if len(choices) > _MAX_BRACE_STEPS:
                break
            left += [each[: braces.start()] + x + each[braces.end() :] for x in reversed(choices)]
        if not left:
            return done
    return [MANY]


def _settled(word: str) -> str:
    if word.startswith(_TILDE):
        user, slash, rest = word[1:].partition("/")
        word = (ONE if user else os.path.expanduser("~")) + slash + rest
    if 0 <= (start := word.find(_BRACKET)) < (end := word.rfind("]")):
        word = word[:start] + MANY + word[end + 1 :]
    return word.translate(_INERT)


def is_literal(word: str) -> bool:
    return not MARKS.search(word)


def is_computed(word: str) -> bool:
    return ONE in word or MANY in word


def program(word: str) -> str:
    """In lower case, as macOS finds `GIT` too."""
    return word.rpartition("/")[2].lower()


def surely_fits(word: str, pattern: str) -> bool:
    return is_literal(word) and fnmatchcase(word, pattern)


def may_fit(word: str, pattern: str) -> bool:
    if is_literal(word):
        return fnmatchcase(word, pattern)
    ours, theirs = MARKS.split(word), re.split(r"[*?]|\[.*\]", pattern)
    starts = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    ends = ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1])
    return MANY in word or (starts and ends)
