"""A folder that an agent may work in: file tools and commands, under a sandbox and a policy."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from minutebook import threads
from minutebook.agent.context import Context
from minutebook.agent.tools import Ruling, Tool, Toolset
from minutebook.errors import ConfigError
from minutebook.journal.sqlite.connection import MEMORY
from minutebook.models.errors import unknown_name
from minutebook.tools.files import Files, Recorder, Tree
from minutebook.tools.policy import Judge, Policy
from minutebook.tools.shell.borders import Borders
from minutebook.tools.shell.commands import Commands
from minutebook.tools.shell.layout import real
from minutebook.tools.shell.output import MAX_OUTPUT, Output
from minutebook.tools.shell.runner import Order, Runner
from minutebook.tools.shell.settings import Finished, Isolation, Sandbox

READING = ("read_file", "glob", "grep")
COMMANDS = ("shell", "shell_start", "shell_output", "shell_stop")

Location = str | os.PathLike[str]


class Workspace(Toolset):
    """`Agent("coder", model, tools=[Workspace(".")])`

    Args:
        read_only: Offer only `read_file`, `glob` and `grep`.
        hidden: Paths that no tool may see. The run's own store always is.
        protected: Paths that no tool may change, beyond `.git` and `minutebook.toml`.
        recorder: Hears of each change, so that it can be undone.
    """

    def __init__(
        self,
        root: Location = ".",
        *,
        read_only: bool = False,
        sandbox: Sandbox = Sandbox(),  # noqa: B008
        policy: Policy = Policy(),  # noqa: B008
        hidden: Iterable[Location] = (),
        protected: Iterable[Location] = (),
        recorder: Recorder | None = None,
    ) -> None:
        self.root = real(root)
        if not self.root.is_dir() or self.root == self.root.parent:
            raise ConfigError(f"the workspace {self.root} must be a folder, and not the root")
        self._judge = Judge(policy, self.root)
        guarded = self._paths("protected", protected)
        self._borders = Borders(self.root, sandbox, read_only, guarded, self._judge)
        for path in self._paths("hidden", hidden):
            self._borders.hide(path)
        self._check(sandbox)
        self._runner = Runner(self._borders, recorder)
        self._commands = Commands(self._runner, self._judge)
        reading = partial(self._judge.verdict, "read")
        tree = Tree(self.root, self._borders.is_hidden, self._borders.is_protected, reading)
        self.files = Files(tree, recorder)
        self._names = READING if read_only else (*self.files.tools, *COMMANDS)

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        return await self._choose(self._names, ctx)

    def only(self, *names: str) -> Toolset:
        """Some of the tools. They share all that they know with the rest."""
        if unknown := [name for name in names if name not in self._names]:
            raise unknown_name("workspace tool", unknown[0], list(self._names))
        return _Some(self, names)

    async def probe(self) -> Isolation:
        """Try a command in the sandbox, the first time."""
        return await threads.in_thread(lambda: self._runner.isolation)

    def judge(self, command: str) -> Ruling:
        """What the policy would say if a model ran this."""
        return self._commands.rule({"command": command})

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        network: bool = False,
        on_output: Callable[[str], None] | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> Finished:
        """Run a command of your own in the sandbox, or bare if there is none, asking nobody.

        With `network` it also gets your logins to package indexes.
        """
        order = Order(command, network, logins=network)
        process = self._runner.start(order, Output(max(max_output, 1), on_output))
        code = process.exit_code if await process.finish(timeout) else None
        return Finished(code, process.output.take(), process.seconds)

    async def aclose(self) -> None:
        """End every command that is running. The workspace can be used again."""
        await self._commands.aclose()

    async def _choose(self, names: Sequence[str], ctx: Context[Any]) -> list[Tool[..., Any]]:
        store = getattr(ctx.scope.view.store, "path", MEMORY)
        if store != MEMORY:
            self._borders.hide(Path(store))
        tools = self._file_tools
        if not set(names).isdisjoint(COMMANDS):
            # It probes, and finds out before any model call if the parser is not installed.
            await threads.in_thread(lambda: self.judge("true"))
            tools = tools | self._command_tools
        return [tools[name] for name in names]

    @cached_property
    def _file_tools(self) -> dict[str, Tool[..., Any]]:
        def rule(name: str, arguments: dict[str, Any]) -> Ruling:
            return self._judge.paths(*self.files.touches(name, arguments))

        return {name: tool.ruled_by(partial(rule, name)) for name, tool in self.files.tools.items()}

    @cached_property
    def _command_tools(self) -> dict[str, Tool[..., Any]]:
        return {tool.name: tool for tool in self._commands.tools()}

    def _paths(self, option: str, names: Iterable[Location]) -> list[Path]:
        if isinstance(names, str | os.PathLike):
            raise ConfigError(f"{option} takes a list, such as [{os.fspath(names)!r}]")
        return [real(self.root / os.path.expanduser(name)) for name in names]

    def _check(self, sandbox: Sandbox) -> None:
        if sandbox.mode not in ("auto", "external"):
            raise ConfigError(f"a sandbox's mode is 'auto' or 'external', not {sandbox.mode!r}")
        for option in "allow_write", "allow_read":
            for path in self._paths(option, getattr(sandbox, option)):
                if not path.exists() or path == path.parent:
                    raise ConfigError(f"{option}: {path} must exist, and not be the root")
        if isinstance(sandbox.pass_env, str) or any("=" in name for name in sandbox.pass_env):
            raise ConfigError("pass_env takes a list of the names of variables, without values")


class _Some(Toolset):
    def __init__(self, workspace: Workspace, names: Sequence[str]) -> None:
        self._workspace, self._names = workspace, names

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        return await self._workspace._choose(self._names, ctx)
