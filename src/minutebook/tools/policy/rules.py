"""A policy, and the rules that it is written in."""

import os
import re
import shlex
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import force_setattr

from minutebook.errors import ConfigError
from minutebook.tools.policy import words
from minutebook.tools.policy.words import CHAR, MANY, STAR, Words

Fits = Callable[[str, str], bool]
_GLOB = {"**/": "(?:[^/]*/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Policy(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Rules such as `git push`, `read:private/` and `write:*.lock`.

    Of those that meet a call the strictest wins. The defaults decide what none of them meets.
    """

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for verdict in self.__struct_fields__:
            rules = getattr(self, verdict)
            if not isinstance(rules, list | tuple) or not all(isinstance(x, str) for x in rules):
                raise ConfigError(f"a policy's {verdict} must be a list of rules, not {rules!r}")
            force_setattr(self, verdict, tuple(rules))
            for rule in rules:
                try:
                    parse_rule(rule)
                except ValueError as error:
                    raise ConfigError(f"the {verdict} rule {rule!r} is invalid: {error}") from error


class PathRule(Struct, frozen=True):
    """`pattern` is for a slash and a path from the workspace, or if `absolute` also from /."""

    text: str
    access: str
    pattern: str
    absolute: bool


class CommandRule(Struct, frozen=True):
    text: str
    words: Words

    def allows(self, command: Words) -> bool:
        """Word for word, since `./git status` and `git -c x=y status` may do anything."""
        wanted = self.words[:-1] if self.words[-1] == "*" else self.words
        return len(command) >= len(wanted) and all(map(words.surely_fits, command, wanted))

    def meets(self, command: Words) -> bool:
        return self._meets(command, words.surely_fits)

    def may_meet(self, command: Words) -> bool:
        """Whether it would for some value of what is computed."""
        splits = any(mark in command[0] for mark in (MANY, STAR, CHAR))
        return splits or self._meets(command, words.may_fit)

    def is_among(self, given: Collection[str]) -> bool:
        """Whether its words are all there, in any order."""
        named = words.program(self.words[0])
        return any(fnmatchcase(words.program(word), named) for word in given) and all(
            _has_option(tuple(given), each, words.surely_fits) for each in self.words[1:]
        )

    def _meets(self, command: Words, fits: Fits) -> bool:
        if not fits(words.program(command[0]), words.program(self.words[0])):
            return False
        options = [word for word in self.words[1:] if word.startswith("-")]
        operands = [word for word in self.words[1:] if word not in options]
        given = command[1:]
        return _has_operands(given, operands, fits) and all(
            _has_option(given, option, fits) for option in options
        )


def _has_operands(given: Words, operands: list[str], fits: Fits) -> bool:
    """The first must lead, after nothing but options and their values. The rest come in order."""
    leads, may_be_value = operands[:1] != ["*"], False
    wanted = [each for each in operands if each != "*"]
    for word in given:
        if wanted and fits(word, wanted[0]):
            leads, wanted = False, [] if MANY in word or STAR in word else wanted[1:]
        elif wanted and leads:
            is_option = word.startswith(("-", "+")) or fits(word, "-*")
            if not (is_option or may_be_value):
                return False
            may_be_value = is_option and "=" not in word
    return not wanted


def _has_option(given: Words, option: str, fits: Fits) -> bool:
    if re.fullmatch(r"-[a-zA-Z]{1,3}", option):  # -rf is also -fr and -r -f
        clusters = [word for word in given if re.fullmatch("(-|(?=[\0-\3]))[\\w\0-\3]+", word)]
        if all(any(fits(word, f"-*{letter}*") for word in clusters) for letter in option[1:]):
            return True
    for word in given:
        name = word.partition("=")[0]
        is_short_for_it = len(name) > 3 and name.startswith("--") and option.startswith(name)
        if fits(word, option) or fnmatchcase(name, option) or (is_short_for_it and name == word):
            return True
    return False


def parse_rule(text: str) -> CommandRule | PathRule:
    """Raises a ValueError that says what to change."""
    text = text.strip()
    if not text.replace("\t", " ").isprintable():
        raise ValueError("it must be one line, with no invisible characters")
    if prefixed := re.fullmatch(r"(\w+)\s*:\s*(.*)", text):
        if (access := prefixed[1].lower()) not in ("read", "write"):
            raise ValueError(
                "a rule on paths starts with read: or write:, and one on a command with its name"
            )
        return _path_rule(text, access, prefixed[2])
    if not (given := tuple(shlex.split(text))) or not given[0]:
        raise ValueError("it is empty")
    if re.search(r"[|&;<>()$`,]", re.sub(r"""\\.|'[^']*'|"[^"]*\"""", "", text)):
        raise ValueError("it must be the words of one command, such as `git push`; quote any sign")
    if given[0].lower() in ("read", "write") or re.fullmatch(r"\*?\.\w[^/]*|.*/\**", given[0]):
        raise ValueError("a rule on paths is written as read:PATH or write:PATH")
    if re.match(r"-|\w+=", given[0]):
        raise ValueError("it must start with the name of a program")
    return CommandRule(text, given)


def _path_rule(text: str, access: str, path: str) -> PathRule:
    path = re.sub(r"""^(["'])(.*)\1$""", r"\2", path)
    if not path:
        raise ValueError("it names no path")
    if ".." in path.split("/") or re.search(r"^!|[\\{}$]", path):
        raise ValueError("a path may have * ? and **, but no .. ! { } $ or backslash")
    path = os.path.expanduser(path)
    anchor = "/" if "/" in path.rstrip("/") or path in ("/", ".", "./") else "(?:.*/)"
    parts = "/".join(part for part in path.removesuffix("/**").split("/") if part not in ("", "."))
    body = re.sub(r"\*\*/?|.", lambda m: _GLOB.get(m[0]) or re.escape(m[0]), parts or "**")
    return PathRule(text, access, f"{anchor}{body}(?:/.*)?", path.startswith("/"))
