"""Commands that run other commands."""

import re
from collections.abc import Iterator

from minutebook.tools.policy.words import MANY, ONE, Words, is_literal, program

UNKNOWN: Words = (MANY,)
_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh"}
# Each with the letters of its options that take a value. The parser takes some keywords for
# commands, as after `time`.
_WRAPPERS = {
    **dict.fromkeys(["!", "{", "if", "then", "elif", "else", "while", "until", "do"], ""),
    **dict.fromkeys(["builtin", "busybox", "command", "nohup", "setsid", ".", "source"], ""),
    **dict.fromkeys(["bundle exec", "pipenv run", "pnpm exec", "poetry run", "yarn exec"], ""),
    **dict.fromkeys(["python -m", "python3 -m", "chroot", "taskset", "coproc"], ""),
    **dict.fromkeys(["uv run", "uvx", "npx", "npm exec"], "pw"),
    "doas": "uC",
    "env": "uCaP",
    "exec": "a",
    "flock": "wE",
    "ionice": "cn",
    "nice": "n",
    "stdbuf": "ioe",
    "strace": "eopsu",
    "sudo": "CDghpRrTtUu",
    "time": "fo",
    "timeout": "ks",
    "watch": "n",
    "xargs": "adEILnPs",
}
_WITH_AN_OPERAND = {"chroot", "flock", "taskset", "timeout"}


def inner(words: Words, stdin: str | None) -> Iterator[Words | str]:
    """What a command runs in its turn: each a command's words, or the text of a script."""
    name, rest = program(words[0]), words[1:]
    if rest and f"{name} {rest[0]}" in _WRAPPERS:
        name, rest = f"{name} {rest[0]}", rest[1:]
    if name in _SHELLS:
        yield from _of_shell(rest, stdin)
    elif name == "eval":
        yield " ".join(rest[rest[:1] == ("--",) :])
    elif name == "trap":
        yield from [word for word in rest if not word.startswith("-")][:1]
    elif name == "alias":
        yield from (f"{word.partition('=')[2]} $@" for word in rest if "=" in word)
    elif name == "find":
        yield from _of_find(rest)
    elif name in _WRAPPERS and not (name == "command" and rest[:1] in (("-v",), ("-V",))):
        for start in _starts(name, rest):
            if name == "xargs":
                yield _of_xargs(rest[:start], rest[start:])
            else:
                yield " ".join(rest[start:]) if name == "watch" else rest[start:]
    if name == "coproc" or (name in (".", "source") and rest[:1] == ("/dev/stdin",)):
        yield UNKNOWN
    if name in ("env", "flock", "npx", "script", "su"):
        yield from _given_as_option(name, rest)


def _starts(name: str, words: Words) -> Iterator[int]:
    """Where the wrapped command may start. Whether a long option takes a value is not known."""
    takes_value = re.compile(f"-[^-{_WRAPPERS[name]}]*[{_WRAPPERS[name] or ' '}]")
    operands = int(name in _WITH_AN_OPERAND)
    places = {(0, operands)}  # each with the operands that are still to come
    for index, word in enumerate(words):
        for left in (left for left in (1, 0) if (index, left) in places):
            if MANY in word:
                yield index
            if takes_value.fullmatch(word):
                places.add((index + 2, left))
                if MANY in "".join(words[index + 1 : index + 2]):
                    yield index + 1
            elif word.startswith("-") or re.match(r"\w+=", word):
                places.add((index + 1, left))
                if re.fullmatch(r"--[\w-]+", word):
                    places.add((index + 2, left))
            elif left:
                places.add((index + 1, 0))
            else:
                yield index


def _given_as_option(name: str, words: Words) -> Iterator[str]:
    option = r"-[iv]*S|--split-string" if name == "env" else r"-[a-z]*c|--command|--call"
    for index, word in enumerate(words):
        if found := re.fullmatch(f"(?s)(?:{option})=?(.*)", word):
            given = [found[1], *words[index + 1 :]] if found[1] else words[index + 1 :]
            yield " ".join(["env", *given] if name == "env" else given[:1])
            return


def _of_shell(words: Words, stdin: str | None) -> Iterator[Words | str]:
    letters, index = "", 0
    while index < len(words) and words[index].startswith(("-", "+")):
        option = words[index]
        if not is_literal(option):
            yield UNKNOWN
        letters += "" if option.startswith("--") else option
        index += 2 if re.fullmatch(r"[-+][^-oO]*[oO].*|--rcfile|--init-file", option) else 1
    rest = words[index:]
    if "c" in letters:
        yield from rest[:1]
    elif rest and "s" not in letters and rest[0] != "/dev/stdin":
        yield rest  # a script, which a rule may name
    elif words != ("--version",):
        yield UNKNOWN if stdin is None else stdin


def _of_find(words: Words) -> Iterator[Words]:
    command: list[str] | None = None
    for word in words:
        if command is None:
            command = [] if word in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif word == ";" or (word == "+" and command[-1:] == ["{}"]):
            yield tuple(each.replace("{}", ONE if word == ";" else MANY) for each in command)
            command = None
        else:
            command.append(word)
    if command:  # a computed word may end it
        yield (*command, MANY)


def _of_xargs(options: Words, command: Words) -> Words:
    if found := re.search(r" (?:-[0rt]*(?:I ?|i)|--replace=?)(\S*)", " ".join(["", *options])):
        return tuple(word.replace(found[1] or "{}", ONE) for word in command)
    return (*command, MANY)
