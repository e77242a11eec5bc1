"""The file tools. Their docstrings are what the model knows of them."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Literal
from weakref import WeakValueDictionary

from minutebook import threads
from minutebook.agent.context import Context
from minutebook.agent.tools import OutcomeUnknown, Tool, ToolError
from minutebook.messages import Content
from minutebook.tools.files import patch as patches
from minutebook.tools.files import seen, showing
from minutebook.tools.files.commit import commit
from minutebook.tools.files.plans import Plan
from minutebook.tools.files.recorder import Recorder
from minutebook.tools.files.search import Search
from minutebook.tools.files.tree import Tree

_WRITERS = "write_file", "edit_file", "apply_patch"


class Files:
    """The tools for one folder. Sessions that share them take turns at each file."""

    def __init__(self, tree: Tree, recorder: Recorder | None = None) -> None:
        self._tree, self._recorder = tree, recorder
        self._search = Search(self._tree)
        self._seen = seen.Seen()
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        # A write is not idempotent: run again after a crash, it could undo what a person did since.
        self.tools: dict[str, Tool[..., Any]] = {
            name: Tool(getattr(self, name), sequential=writes, idempotent=not writes)
            for name in ("read_file", *_WRITERS, "glob", "grep")
            for writes in [name in _WRITERS]
        }

    def touches(self, tool: str, arguments: dict[str, Any]) -> tuple[list[str], list[str]]:
        """The paths that a call would read and write, as given and with links resolved.

        It has none if the call is sure to fail before it reaches a file.
        """
        with suppress(ToolError):
            writes = tool in _WRITERS
            paths = _intent(tool, arguments)[0] if writes else [arguments.get("path") or "."]
            names = list(dict.fromkeys(name for path in paths for name in self._tree.names(path)))
            if tool == "grep":  # which passes over secrets, so nobody need be asked about them
                return list(filter(self._tree.searchable, names)), []
            # A failed match quotes the file, and a move gives it another name.
            return names * (tool != "write_file"), names * writes
        return [], []

    async def preview(self, tool: str, arguments: dict[str, Any]) -> str | None:
        """The unified diff that a call would make. None if it writes nothing, or would fail."""

        def diff() -> str:
            paths, make = _intent(tool, arguments)
            plan = Plan(self._tree, paths)
            plan.load()
            make(plan)
            return "".join(map(showing.diff, plan.changes))

        with suppress(ToolError):
            return (await threads.in_thread(diff) or None) if tool in _WRITERS else None
        return None

    async def read_file(
        self, ctx: Context, path: str, offset: int = 1, limit: int = showing.MAX_LINES
    ) -> list[Content]:
        """Read a text file, or look at a PNG, JPEG, GIF or WebP image.

        Each line comes after its number and a tab, which are not part of the file. You get up to
        2000 lines or 40000 characters, and a last line in brackets says if there is more. Lines
        are cut at 2000 characters.

        Args:
            path: The file's path from the workspace's root, such as src/app.py.
            offset: The number of the first line to show. -50 shows the last 50 lines.
            limit: The most lines to show.
        """

        def read() -> tuple[str, str, list[Content]]:
            real = self._tree.resolve(path)
            if not (found := self._tree.read(real)):
                return real, seen.digest(None), []
            return real, seen.digest(found.data), showing.show(path, found.data, offset, limit)

        real, version, shown = await threads.in_thread(read)
        seen.note(ctx, real, version)
        if not shown:
            raise ToolError(f"{path} does not exist. To find a file by its name, use glob.")
        return shown

    async def write_file(self, ctx: Context, path: str, content: str) -> str:
        """Create a file, with any folders that it needs, or replace all that is in one.

        To change a part of a file, use edit_file. An existing file keeps its permissions, line
        endings and encoding. If it has changed since you last read or wrote it, read it again
        first.

        Args:
            path: The file's path from the workspace's root.
            content: The whole text, with no line numbers. Most files should end with a newline.
        """
        return await self._write(ctx, "write_file", path=path, content=content)

    async def edit_file(
        self, ctx: Context, path: str, old_text: str, new_text: str, replace_all: bool = False
    ) -> str:
        """Replace a piece of a file's text, and leave the rest as it is.

        Several edits in one reply are made in order, each on the result of the one before. If a
        command or a person has changed the file since you last read or wrote it, read it again
        first.

        Args:
            path: The file's path from the workspace's root.
            old_text: The exact text to replace, with its indentation and without read_file's line
                numbers. Give enough that it is in the file only once. Any line ending matches.
            new_text: What takes its place. Leave it empty to delete.
            replace_all: Replace old_text wherever it is, as when you rename something.
        """
        texts = {"old_text": old_text, "new_text": new_text}
        return await self._write(ctx, "edit_file", path=path, replace_all=replace_all, **texts)

    async def apply_patch(self, ctx: Context, patch: str) -> str:
        """Add, change, move and delete files in one step. If any part fails, nothing is changed.

        Give a unified diff, as `git diff` prints it, or this form:

        *** Begin Patch
        *** Add File: docs/new.md
        +each line of the new file, after a plus
        *** Update File: src/app.py
        *** Move to: src/main.py
        @@ def greet():
         an unchanged line, after a space
        -a line to remove
        +a line to add
        *** Delete File: old.txt
        *** End Patch

        "Move to" is optional. Start each change in a file with @@, and give about three unchanged
        lines on each side, so that it fits in only one place. If that is not enough, put an
        earlier line of the file after the @@, such as the one that starts the function.

        Args:
            patch: The whole patch. Its paths are from the workspace's root.
        """
        return await self._write(ctx, "apply_patch", patch=patch)

    async def glob(self, pattern: str, path: str = ".", include_ignored: bool = False) -> str:
        """List the files whose paths match a pattern, in order of name, up to 500.

        Args:
            pattern: With no slash, such as *.py, it matches a file's name at any depth. With one,
                such as src/**/test_*.{ts,tsx} or ./*, it matches from `path` down: * stays within
                a folder, and ** crosses any number of them. Case counts.
            path: The folder to look in. By default the workspace's root.
            include_ignored: Also list what .gitignore leaves out, such as dependencies.
        """
        return await self._search.glob(pattern, path or ".", include_ignored)

    async def grep(
        self,
        pattern: str,
        path: str = ".",
        glob: str = "",
        ignore_case: bool = False,
        literal: bool = False,
        context: int = 0,
        output: Literal["lines", "files"] = "lines",
        include_ignored: bool = False,
    ) -> str:
        """Search the text of files. Gives up to 200 matching lines, each as path:number:text.

        It passes over binary files, links, and files that may hold secrets, such as .env.

        Args:
            pattern: A Perl-style regular expression, matched within each line, such as
                def \\w+_test or (foo|bar)\\(.
            path: The folder or file to search. By default the workspace's root.
            glob: Search only the files that match it, such as *.py or src/**/*.{ts,tsx}.
            ignore_case: Match upper and lower case alike.
            literal: Take the pattern as plain text, in which no character is special.
            context: How many lines to show on each side of a match, up to 10.
            output: "files" gives only the paths of the files that match.
            include_ignored: Also search what .gitignore leaves out, such as dependencies.
        """
        flags = ["-F" if literal else "-P", *["-i"] * ignore_case, *["-l"] * (output == "files")]
        return await self._search.grep(pattern, flags, path or ".", glob, include_ignored, context)

    async def _write(self, ctx: Context, tool: str, **arguments: Any) -> str:
        try:
            paths, make = await threads.in_thread(lambda: _intent(tool, arguments))
            plan = await threads.in_thread(lambda: Plan(self._tree, paths))
            check = partial(seen.check, await self._seen.versions(ctx))
            async with AsyncExitStack() as stack:
                for path in plan.paths:  # which are sorted, so two patches cannot deadlock
                    key = asyncio.get_running_loop(), path
                    await stack.enter_async_context(self._queues.setdefault(key, asyncio.Lock()))
                await threads.in_thread(lambda: plan.load(check))
                said = await threads.in_thread(lambda: make(plan))
                if changes := plan.changes:
                    if self._recorder:
                        editing = self._recorder.editing([each.path for each in changes])
                        await stack.enter_async_context(editing)
                    await _to_the_end(lambda: commit(self._tree, changes))
        except ToolError as error:
            if isinstance(error, OutcomeUnknown):
                raise
            raise ToolError(f"nothing was changed: {error}") from error
        for path, data in plan.contents.items():
            seen.note(ctx, path, seen.digest(data))
        return said


def _intent(tool: str, arguments: dict[str, Any]) -> tuple[list[str], Callable[[Plan], str]]:
    """The paths that a writing call names, and what it does to them."""
    if tool != "apply_patch":
        make = Plan.write if tool == "write_file" else Plan.edit
        return [arguments["path"]], lambda plan: make(plan, **arguments)
    files = patches.parse(arguments["patch"])
    paths = [path for file in files for path in (file.path, file.move_to) if path is not None]
    return paths, lambda plan: plan.patch(files)


async def _to_the_end(write: Callable[[], None]) -> None:
    """A thread cannot be cancelled, so the queue and the recorder must wait for it."""
    task = asyncio.ensure_future(threads.in_thread(write))
    try:
        await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
