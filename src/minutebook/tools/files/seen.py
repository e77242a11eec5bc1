"""Which version of each file a session last saw. It is a reading of the journal."""

import hashlib
from typing import Any

from minutebook.agent.context import Context
from minutebook.agent.entries import FileSeen
from minutebook.agent.tools import ToolError
from minutebook.tools.files.tree import Found, printable

_MAX_SESSIONS = 64  # any other's journal is read again


class Seen:
    """Kept here and not in the agent's state, which would grow with every file."""

    def __init__(self) -> None:
        self._sessions: dict[object, tuple[int, dict[str, str]]] = {}

    async def versions(self, ctx: Context[Any]) -> dict[str, str]:
        view = ctx.scope.view
        key, head = (view.session.uid, view.session.key), view.head
        done, versions = self._sessions.pop(key, (0, {}))
        async for entries in view.read(done, head):
            versions |= {each.path: each.digest for each in entries if isinstance(each, FileSeen)}
        self._sessions[key] = head, versions
        if len(self._sessions) > _MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return versions


def digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()[:32]


def note(ctx: Context[Any], path: str, version: str) -> None:
    ctx.scope.stage.record(FileSeen(ctx.scope.run, printable(path), version))


def check(versions: dict[str, str], path: str, found: Found | None) -> None:
    was = versions.get(printable(path))
    if was is not None and was != digest(found.data if found else None):
        what = "deleted" if not found else "changed" if was else "created"
        raise ToolError(
            f"{path} has been {what} since you last saw it, by a command or by someone else."
            " Call read_file on it, and then make your change again."
        )
