"""`MCPServer`: a server's tools as an agent's own."""

import io
import os
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

from minutebook import extras, threads
from minutebook.agent.context import Context
from minutebook.agent.tools import Approval, Tool, Toolset
from minutebook.errors import ConfigError, RunFailed, describe
from minutebook.reading import decode, read_bytes
from minutebook.tools.mcp import names
from minutebook.tools.mcp.link import Link, Listed
from minutebook.tools.mcp.target import Target
from minutebook.tools.notices import warn

REQUIREMENTS = {"mcp": "mcp>=2.4.1,<3", "dotenv": "python-dotenv>=1.1"}
MAX_FILE_SIZE = 4 * 1024 * 1024


class _Offer(NamedTuple):
    listing: list[Listed]
    tools: list[Tool[..., Any]]
    problems: list[str]


class MCPServer(Toolset):
    """A server to start with `command`, or to reach at `url`. Put it among an agent's tools.

    The options that name tools take the server's own names, or patterns such as "delete_*".

    Args:
        name: The model knows its tools as NAME__TOOL.
        env: Added to PATH, HOME and a few more. The server gets nothing else of our environment.
        env_file: A `.env` file of more variables. Those in `env` win.
        sse: Whether `url` speaks the older HTTP+SSE transport.
        tools: The tools to offer. By default all.
        exclude: The tools not to offer.
        approval: As for `tool`, for all its tools, or by tool. The first name that fits decides.
        idempotent: The tools that are safe to run again, True for all, or "hints" to believe what
            the server says of them.
        required: Whether a run fails, rather than goes on, when the server cannot be reached.
        timeout: Seconds after which a call is given up, and its outcome is unknown.
        connect_timeout: Seconds in which the server must start and answer.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        env_file: str | os.PathLike[str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        tools: Collection[str] = ("*",),
        exclude: Collection[str] = (),
        approval: Approval | Mapping[str, Approval] = False,
        idempotent: bool | Collection[str] | Literal["hints"] = False,
        required: bool = False,
        timeout: float | None = 300,
        connect_timeout: float = 30,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ConfigError(f"an MCP server's name must be one line of text, not {name!r}")
        extras.require("mcp", "an MCP server", REQUIREMENTS)
        words = (command, *args) if command else ()
        self.name = name
        self._env_file = Path(os.path.abspath(env_file)) if env_file else None
        self._target = Target(
            name,
            tuple(os.fspath(word) if isinstance(word, os.PathLike) else word for word in words),
            tuple({**self._read_env_file(), **(env or {})}.items()),
            os.path.abspath(cwd) if cwd else None,
            url,
            tuple((headers or {}).items()),
            sse,
            connect_timeout,
        )
        self._believes_hints = idempotent == "hints"
        if isinstance(idempotent, bool) or self._believes_hints:
            idempotent = ["*"] if idempotent is True else []
        self._idempotent, self._include, self._exclude = idempotent, tools, exclude
        self._approvals = dict(approval) if isinstance(approval, Mapping) else {"*": approval}
        self._required = required
        self._timeout = timeout
        self._offer = _Offer([], [], [])
        self._validate(args=args, tools=tools, exclude=exclude, idempotent=idempotent)

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    def own_files(self) -> list[Path]:
        """The program and scripts that its command names, and the file of its variables."""
        named = (Path(self._target.cwd or "", word) for word in self._target.command)
        return [path for path in (*named, self._env_file) if path and os.path.isfile(path)]

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        link = Link.of(self._target, ctx.scope.stage.shared)
        is_owed = self._has_open_call(ctx)
        await (link.insist() if self._required or is_owed else link.glance())
        if link.failure and (self._required or is_owed):
            # Going on would spend the call, and any approval of it, on an error.
            kept = "; its call is kept for when the session is resumed" * is_owed
            raise RunFailed(link.failure + kept)
        listing, offer = link.listing or [], self._offer
        if listing != offer.listing:  # checking a schema takes milliseconds
            offer = self._offer = await threads.in_thread(lambda: self._make_offer(listing))
        warn(ctx, self._target, [link.failure] if link.failure else offer.problems)
        return offer.tools

    def _read_env_file(self) -> dict[str, str]:
        if not self._env_file:
            return {}
        import dotenv

        try:
            text = decode(read_bytes(self._env_file, MAX_FILE_SIZE))
        except ValueError as error:
            raise ConfigError(
                f"MCP server {self.name!r}: its file of variables {self._env_file}: {error}"
            ) from error
        values = dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)
        return {name: value for name, value in values.items() if value is not None}

    def _validate(self, **lists: object) -> None:
        for option, value in lists.items():
            if isinstance(value, str) or not isinstance(value, Collection):
                raise ConfigError(f"{self._target}: {option} must be a list, as in {option}=[...]")
        for rule in self._approvals.values():
            if not callable(rule) and rule not in (True, False, "background"):
                raise ConfigError(
                    f"{self._target}: approval must be True, 'background', a function of the"
                    " arguments, or a dict of those by tool"
                )
        if self._timeout is not None and not self._timeout > 0:
            raise ConfigError(f"{self._target}: timeout must be above 0 seconds")

    def _has_open_call(self, ctx: Context[Any]) -> bool:
        return any(
            call.name.startswith(names.prefix(self.name))
            and (call.idempotent or not call.started)
            and (not call.answer or call.answer.decision == "approved")
            for call in ctx.scope.current.calls.values()
        )

    def _make_offer(self, listing: list[Listed]) -> _Offer:
        tools: dict[str, Tool[..., Any]] = {}
        problems = [
            f"{self._target} has no tool {pattern!r} to offer"
            for pattern in _unmatched(self._include, listing)
        ]
        # A misspelt or renamed tool must not slip past its gate.
        stray = _unmatched([name for name, rule in self._approvals.items() if rule], listing)
        problems += [
            f"{self._target} has no tool {pattern!r} to ask approval for, so it is asked for all"
            " that have no rule"
            for pattern in stray
        ]
        for listed in listing:
            if _matches(listed, self._include) and not _matches(listed, self._exclude):
                try:
                    tool = self._make_tool(listed, bool(stray))
                    if tools.setdefault(tool.name, tool) is not tool:
                        raise ConfigError("another has its name")
                except Exception as error:
                    why = describe(error)[:300]
                    problems.append(f"{self._target}: {listed.name!r:.100} is left out, as {why}")
        return _Offer(listing, list(tools.values()), problems)

    def _make_tool(self, listed: Listed, default_approval: bool) -> Tool[..., Any]:
        rules = (rule for name, rule in self._approvals.items() if _matches(listed, [name]))
        idempotent = _matches(listed, self._idempotent) or (
            self._believes_hints and listed.hinted_repeatable
        )

        # The odd name leaves `ctx` free to be one of the tool's own arguments.
        async def call(_run_context_: Context[Any], **arguments: Any) -> Any:
            link = Link.of(self._target, _run_context_.scope.stage.shared)
            return await link.call(listed.name, arguments, _run_context_, idempotent)

        return Tool(
            call,
            name=names.tool_name(self.name, listed.name),
            description=self._target.hide_credentials(listed.description),
            schema={"properties": {}, **listed.schema},  # some providers insist on the key
            approval=next(rules, default_approval),
            idempotent=idempotent,
            timeout=self._timeout,
        )


def _matches(tool: Listed, patterns: Collection[str]) -> bool:
    return any(tool.name == pattern or fnmatchcase(tool.name, pattern) for pattern in patterns)


def _unmatched(patterns: Collection[str], listing: list[Listed]) -> list[str]:
    return [p for p in patterns if p != "*" and not any(_matches(each, [p]) for each in listing)]
