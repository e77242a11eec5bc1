"""The files that a command line names, as far as its text and the workspace tell."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from minutebook.tools.policy import words
from minutebook.tools.policy.parsing import Script
from minutebook.tools.policy.words import CHAR, ONE, STAR, Words

_OPEN_NO_FILE = {"echo", "printf", "test", "["}
_WRITE_ALL = re.compile("chmod|chown|mkdir|rm|rmdir|shred|tee|touch|truncate|unlink")
_WRITE_LAST = {"cp", "install", "ln", "rsync"}
_MAX_FOLDERS = 8
_MAX_MATCHES = 1000
_MAX_PATH = 4096


def folders(script: Script, root: str) -> list[str] | None:
    """Every folder that a command may run in, as any `cd` may fail. None if there are too many."""
    found = {root: None}
    for command in script.commands:
        if command[0] in ("cd", "pushd") and command[1:] and words.is_literal(command[-1]):
            for each in [os.path.join(folder, command[-1][:_MAX_PATH]) for folder in found]:
                if os.path.isdir(each) or len(found) < _MAX_FOLDERS:
                    found[os.path.normpath(each)] = None
            if len(found) > 4 * _MAX_FOLDERS:
                return None
    return list(found)


def lookups(given: Iterable[str]) -> int:
    """Roughly what these words cost to check, as a glob lists a folder."""
    return sum(100 if STAR in word or CHAR in word else 1 + word.count("/") // 8 for word in given)


def read(script: Script) -> Iterator[str]:
    """Any word may name a file, and so may a part, as in --file=x, @x, HEAD:x and "open('x')"."""
    given = list(script.reads)
    for command in script.commands:
        if words.program(command[0]) not in _OPEN_NO_FILE:
            given += command if "/" in command[0] else command[1:]
    for word in given:
        if word.startswith(("--exclude", "--ignore")):
            continue
        parts = [word, *re.findall(r"""['"]([^'"\s]+)['"]""", word)]
        if found := re.fullmatch(r"(?=\S*+$)(?:.*[=@:]|-\w(?=\W))(.+)", word):
            # What git keeps under such a name need not be in the workspace.
            where = f"{ONE}/" * (word[found.start(1) - 1] == ":" and found[1][0] != "/")
            parts += [] if "://" in word else [found[1], where + found[1]]
        yield from parts


def written(script: Script) -> Iterator[str]:
    yield from script.writes
    for command in script.commands:
        yield from _written_by(words.program(command[0]), command[1:])


def _written_by(name: str, given: Words) -> list[str]:
    operands = [word for word in given if word and not word.startswith("-")]
    if name == "dd":
        return [word[3:] for word in operands if word.startswith("of=")]
    if name in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", x) for x in given):
        return operands[1:]
    if name in _WRITE_LAST or name == "mv":  # its target may be a folder
        inside = [f"{operands[-1]}/{os.path.basename(each)}" for each in operands[:-1]]
        return [*(operands if name == "mv" else operands[-1:]), *inside]
    return operands if _WRITE_ALL.fullmatch(name) else []


def skeleton(word: str) -> str | None:
    """A path of the kind that the word names: `.env` for `.env*` and for "$dir/.env"."""
    if words.is_computed(word):
        word = re.split("[\0\1]", word)[-1]
        word = word[1:] if word.startswith("/") else ""
    word = re.sub(f"(?:^|(?<=/)){STAR}+|{CHAR}", "x", word).replace(STAR, "")
    return word if 0 < len(word) <= _MAX_PATH else None


def matches(word: str, folder: str) -> list[str] | None:
    """What the word comes to in this folder. None if that is not quick to find out."""
    if words.is_literal(word):
        return [word]
    folders_vary = not words.is_literal(os.path.dirname(word))
    if words.is_computed(word) or folders_vary or len(word) > _MAX_PATH:
        return None
    pattern = glob.escape(word).replace(STAR, "*").replace(CHAR, "?")
    found = list(islice(glob.iglob(pattern, root_dir=folder), _MAX_MATCHES + 1))
    return sorted(found) if len(found) <= _MAX_MATCHES else None
