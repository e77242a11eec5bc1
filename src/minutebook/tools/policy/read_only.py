"""The commands that plainly only read, which may run unasked where there is no sandbox.

Options are listed by what is known to be harmless. git is left out as it runs programs that its
configuration names, and so is whatever reads all the files of a folder, secrets included.
"""

import os
import re

from minutebook.tools.policy.words import Words

_LETTERS = {
    "basename": "",
    "cat": "AbeEnstTuv",
    "cd": "",
    "cmp": "ls",
    "cut": "bcdfs",
    "diff": "bBiquUw",
    "dirname": "",
    "echo": "neE",
    "false": "",
    "grep": "ABCcEeFGHhIiLlmnoPqsvwx",
    "head": "cnqv",
    "ls": "aAdFhilpRrSt",
    "nl": "ab",
    "pwd": "LP",
    "sed": "n",
    "sort": "bdfghknrstuV",
    "tail": "cnqv",
    "tr": "cds",
    "true": "",
    "uniq": "cdiu",
    "wc": "clLmw",
    "which": "a",
}
_FIND = re.compile(r"-(i?name|i?path|type|m(ax|in)depth|not|o|a|or|and|print|prune|empty|size)")
_NO_PATHS = {"basename", "dirname", "echo", "tr"}


def paths_read(command: Words, folder: str) -> list[str] | None:
    """The words that may be paths, or None if the command may do more than read those."""
    name = command[0]
    options = [word for word in command[1:] if word.startswith("-")]
    operands = [word for word in command[1:] if not word.startswith("-")]
    if name == "find":
        return operands if all(map(_FIND.fullmatch, options)) else None
    if name not in _LETTERS:
        return None
    if name != "echo" and not all(re.fullmatch(f"-[{_LETTERS[name]}\\d,:]+", x) for x in options):
        return None
    match name, operands:
        case "sed", [script, *files] if re.fullmatch(r"\d+(,(\d+|\$))?p", script):
            return files
        case ("sed", _) | ("uniq", [_, _, *_]) | ("cd", [] | [_, _, *_]):
            return None  # uniq writes to its second operand
        case "diff", _ if any(os.path.isdir(os.path.join(folder, each)) for each in operands):
            return None
    return [] if name in _NO_PATHS else operands
