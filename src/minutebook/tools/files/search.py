"""glob and grep. Git finds the places, and what is shown of them is read through the `Tree`."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from minutebook import threads
from minutebook.agent.tools import ToolError
from minutebook.tools.files.git import Git, GitFailed, field, opened
from minutebook.tools.files.showing import fitting
from minutebook.tools.files.tree import Tree, explained, printable

MAX_PATHS = 500
MAX_MATCHES = 200
MAX_CONTEXT = 10
MAX_PATTERN = 2000
MAX_ALTERNATIVES = 64
SECONDS = 20
_WIDTH = 400  # bytes shown of a line
_NARROW = "Give a narrower pattern or path."
_IGNORED = "What .gitignore leaves out was passed over: include_ignored takes it in."
_ONE_LINE = "A pattern is matched within each line, so it cannot find a newline."
_UNSEARCHED = "Binary files, links and files that may hold secrets are never searched."

Matches = dict[str, dict[int, tuple[int, bytes]]]  # by path and line: the column and the text


class Place(NamedTuple):
    """Where to look: the files in `folder`, which is `prefix` from the root, that fit `specs`."""

    git: Git
    folder: Path
    prefix: str
    specs: list[str]
    include_ignored: bool


class Search:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    async def glob(self, pattern: str, path: str, include_ignored: bool) -> str:
        async with self._place(path, pattern, include_ignored) as place, _in_time():
            names = sorted(await _listing(place))
        found = await threads.in_thread(lambda: _bounded(self._present(names), MAX_PATHS))
        return found or f"No file matches. {_IGNORED * (not place.include_ignored)}".strip()

    async def grep(
        self, pattern: str, flags: list[str], path: str, glob: str, ignored: bool, context: int
    ) -> str:
        _check(pattern)
        if "\n" in pattern:
            raise ToolError(_ONE_LINE)
        if "-P" in flags:
            pattern = _for_lines(pattern)
        if not self._tree.searchable(self._tree.resolve(path)):
            raise ToolError(f"{path} may hold secrets, so it is not searched. Use read_file.")
        async with self._place(path, glob, ignored) as place:
            matches, note = await self._find(place, [*flags, "-e", pattern])
        context = max(0, min(context, MAX_CONTEXT))
        lines = self._present(matches) if "-l" in flags else self._lines(matches, context)
        limit = MAX_PATHS if "-l" in flags else None
        if found := await threads.in_thread(lambda: _bounded(lines, limit, note)):
            return found
        hints = [_ONE_LINE] * ("\\n" in pattern) + [_IGNORED] * (not place.include_ignored)
        return " ".join(["No matches.", _UNSEARCHED, *hints])

    @asynccontextmanager
    async def _place(self, path: str, glob: str, include_ignored: bool) -> AsyncIterator[Place]:
        root, real = self._tree.root, self._tree.resolve(path)
        folder, specs = root / real, _specs(glob.replace(f"{root / real}/", "./", 1))
        if not os.path.lexists(folder):
            raise ToolError(f"{path} does not exist. Leave path out to look everywhere.")
        if not folder.is_dir():
            folder, specs, include_ignored = folder.parent, [f":(literal){folder.name}"], True
        with explained(path), opened(root, folder) as git:
            # A folder that is asked for by name is searched, even if those above ignore it.
            if folder != git.top:
                async with _in_time():
                    if await git.output(folder.parent, "check-ignore", f"./{folder.name}"):
                        git.top = folder
            prefix = f"{folder.relative_to(root)}/".removeprefix("./")
            yield Place(git, folder, prefix, specs, include_ignored)

    async def _find(self, place: Place, arguments: list[str]) -> tuple[Matches, str]:
        try:
            return await self._run(place, arguments)
        except GitFailed:
            # A pattern can be made to fail on one text alone, which would give a secret away.
            async with _in_time():
                names = await _listing(place)
            barred = await threads.in_thread(lambda: [n for n in names if not self._may_show(n)])
            if not barred:
                raise
        without = [f":(exclude,literal){name.removeprefix(place.prefix)}" for name in barred]
        return await self._run(place._replace(specs=place.specs + without), arguments)

    async def _run(self, place: Place, arguments: list[str]) -> tuple[Matches, str]:
        ignoring = ["--exclude-standard"] * (not place.include_ignored)
        argv = ["grep", "--no-index", *ignoring, "-Inz", "--column", *arguments, "--", *place.specs]
        matches: Matches = {}
        names_only = "-l" in arguments[:-1]
        limit = left = MAX_PATHS if names_only else MAX_MATCHES
        last, may_show = "", False
        try:
            async with _in_time(), place.git.run(place.folder, *argv) as output:
                while name := await field(output, b"\0"):
                    ends = () if names_only else (b"\0", b"\0", b"\n")
                    number, column, text = [await field(output, e) for e in ends] or [b""] * 3
                    if (path := place.prefix + os.fsdecode(name)) != last:
                        last, may_show = path, self._may_show(path)
                    if may_show and not left:
                        return matches, f"[These are the first {limit}. {_NARROW}]"
                    if may_show:
                        matches.setdefault(path, {})[int(number or 0)] = int(column or 0), text
                        left -= 1
        except GitFailed as error:
            raise GitFailed(_advice(str(error))) from error
        return matches, ""

    def _may_show(self, path: str) -> bool:
        return self._tree.searchable(path) and not self._tree.is_hidden(path)

    def _present(self, paths: Iterable[str]) -> Iterator[str]:
        """Git follows a link that is swapped in while it works, so its word is not enough."""
        for path in paths:
            if self._tree.reading(path) != "forbid" and not self._tree.is_hidden(path):
                with suppress(OSError), self._tree.parent(path) as (folder, name):
                    os.lstat(name, dir_fd=folder)
                    yield printable(path)

    def _lines(self, matches: Matches, context: int) -> Iterator[str]:
        for path, places in matches.items():
            wanted = {n for at in places for n in range(at - context, at + context + 1)}
            lines = {}
            with suppress(OSError), self._tree.open(path) as fd, open(fd, "rb", closefd=False) as f:
                lines = {n: line for n, line in enumerate(islice(f, max(wanted)), 1) if n in wanted}
            if not all(lines[n].startswith(text) for n, (_, text) in places.items() if n in lines):
                continue  # it is not the file that git read
            for number, line in lines.items():
                column, mark = (places[number][0], ":") if number in places else (0, "-")
                yield f"{printable(path)}{mark}{number}{mark}{_excerpt(line, column)}"


async def _listing(place: Place) -> list[str]:
    ignoring = ["--exclude-standard"] * (not place.include_ignored)
    argv = ["ls-files", "-z", "--others", *ignoring, "--", *place.specs, ":(glob)**/"]
    while True:
        names = (await place.git.output(place.folder, *argv)).split("\0")[:-1]
        # Git names a submodule with a slash, and goes in only once the index has a file there.
        if not (inner := [name for name in names if name.endswith("/")]):
            return [place.prefix + name for name in names]
        above = f"{place.folder.relative_to(place.git.top)}/".removeprefix("./")
        entries = [
            ("--cacheinfo", f"100644,{'1' * 40},{above}{name}.minutebook-") for name in inner
        ]
        await place.git.output(place.git.top, "update-index", "--add", *chain(*entries))


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(SECONDS):
            yield
    except TimeoutError:
        raise GitFailed(f"the search was stopped after {SECONDS} seconds. {_NARROW}") from None


def _check(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN or re.search("[\0\ud800-\udfff]", pattern):
        raise ToolError(f"a pattern may have up to {MAX_PATTERN} characters, and no NUL.")


def _for_lines(pattern: str) -> str:
    # A repeat at the start finds no other lines, and is tried anew at each character.
    pattern = re.sub(
        r"^(\\[wsdS]|\.)(?:\*|(\+))(?=[\w (\[\\])", lambda m: m[1] * bool(m[2]), pattern
    )
    # So that ^ and $ see neither a byte order mark nor a carriage return.
    return "(*ANYCRLF)" * ("$" in pattern) + re.sub(r"^\^", "^(?:\ufeff)?", pattern)


def _specs(glob: str) -> list[str]:
    """Git's form of a pattern. It knows no braces."""
    _check(glob)
    magic, specs = ("glob,exclude", [":(glob)**"]) if glob.startswith("!") else ("glob", [])
    todo = [glob.removeprefix("!") or "**"]
    while todo:
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob := todo.pop()):
            todo += [glob.replace(braces[0], each, 1) for each in braces[1].split(",")]
        elif glob.startswith("/") or ".." in glob.split("/"):
            raise ToolError("a glob cannot start with / or hold `..`. Give the folder as path.")
        else:
            specs.append(f":({magic}){'**/' * ('/' not in glob)}{glob}{'**' * glob.endswith('/')}")
        if len(todo) + len(specs) > MAX_ALTERNATIVES:
            raise ToolError(f"the braces of a glob may give at most {MAX_ALTERNATIVES} patterns.")
    return specs


def _advice(failure: str) -> str:
    if failure.startswith("-e option"):
        why = failure.rpartition("': ")[2]
        return f"the pattern is not valid: {why}. Escape the character, or set literal."
    if "match failed" in failure:
        return "the pattern backtracks too much. Simplify it: avoid nested repeats such as (a+)+."
    if "USE_LIBPCRE" in failure:
        return "this machine's git was built without regular expressions (PCRE). Set literal."
    return failure


def _excerpt(line: bytes, column: int) -> str:
    line = line.removesuffix(b"\n").removesuffix(b"\r")
    start = max(0, min(column - _WIDTH // 4, len(line) - _WIDTH))
    text = line[start : start + _WIDTH].decode("utf-8-sig", "replace")
    return "[…]" * bool(start) + text + "[…]" * (start + _WIDTH < len(line))


def _bounded(lines: Iterator[str], limit: int | None, note: str = "") -> str:
    shown, is_all = fitting(lines, limit)
    note = note if is_all else f"[There are more than these {len(shown)}. {_NARROW}]"
    return "\n".join([*shown, note]).removesuffix("\n")
