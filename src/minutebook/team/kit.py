"""Which tools each role has."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from minutebook.agent.context import Context
from minutebook.agent.tools import Tool, ToolError, Toolset
from minutebook.team import briefs
from minutebook.team.options import Role
from minutebook.team.snapshots import Snapshots
from minutebook.team.snapshots.changes import Diff
from minutebook.tools import MCPServer, Skills, Workspace, ask_user
from minutebook.tools.workspace import READING

_WRITE = ("write_file", "edit_file", "apply_patch")

Kit = list[Tool[..., Any] | Toolset]


def kit(
    role: Role,
    duty: str,
    workspace: Workspace,
    snapshots: Snapshots,
    more: Sequence[Any],
    diff: Callable[[], Awaitable[Diff]],
) -> Kit:
    skills = [each for each in more if isinstance(each, Skills)]
    others = [_Watched(each, snapshots) for each in more if each not in skills]
    looking: Kit = [workspace.only(*READING), *skills]
    match role:
        case "liaison":
            return [*looking, ask_user] if duty == "intake" else [*looking, _read_diff(diff)]
        case "leader" | "architect":
            return looking
        case "reviewer":
            return [*looking, _read_diff(diff)]
        case "debugger":
            return [workspace.only(*READING, "shell"), *skills, _read_diff(diff)]
        case "docs":
            return [workspace.only(*READING, *_WRITE), *skills, _read_diff(diff), *others]
    return [workspace, *skills, _read_diff(diff), *others]


def trusted_paths(more: Sequence[Any], root: Path) -> list[Path]:
    """Skills instruct the roles, and servers run outside the sandbox, so no role may edit them."""
    paths = []
    for each in more:
        if isinstance(each, Skills):
            paths += [*each.folders, *(skill.folder for skill in each.find().skills.values())]
        elif isinstance(each, MCPServer):
            paths += each.own_files()
    return [path for path in map(Path.resolve, paths) if root in path.parents]


def _read_diff(diff: Callable[[], Awaitable[Diff]]) -> Tool[..., Any]:
    async def read_diff(path: str) -> str:
        """Show how one file has changed during this request. Use it if the diff was cut.

        Args:
            path: As it is listed at the top of the diff. A folder gives a list of its files.
        """
        wanted, files = PurePosixPath(path), (await diff()).files
        own = [each.text for each in files if PurePosixPath(each.path) == wanted]
        inside = [
            briefs.listed(each) for each in files if wanted in PurePosixPath(each.path).parents
        ]
        if own or inside:
            return "\n".join([*own, *inside])
        raise ToolError(f"{path} is not among the changed files")

    return Tool(read_diff, idempotent=True)


class _Watched(Toolset):
    """Tools that may write to the workspace by ways of their own. The snapshots must see that."""

    def __init__(self, given: Tool[..., Any] | Toolset, snapshots: Snapshots) -> None:
        self._given = given
        self._snapshots = snapshots

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        given = self._given
        found = await given.tools(ctx) if isinstance(given, Toolset) else [given]
        return [self._watch(tool) for tool in found]

    def _watch(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        async def invoke(arguments: dict[str, Any], context: Context[Any]) -> Any:
            async with self._snapshots.watching():
                return await tool.invoke(arguments, context)

        watched = copy.copy(tool)
        watched.invoke = invoke  # type: ignore[method-assign]
        return watched
