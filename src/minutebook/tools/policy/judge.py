"""Applying a policy to a command, or to the paths of a file tool."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from minutebook.agent.tools import Ruling
from minutebook.tools.policy.rules import Policy


class Judge:
    """It only judges text, and runs nothing.

    The sandbox hides each file for which `may_read` is false. Once a command has passed its gate,
    show it those in `secrets(command)`, and no others: its ruling asked for just these, by name.
    """

    def __init__(self, policy: Policy, root: Path) -> None:
        self._has_rules = bool(policy.ask or policy.forbid)

    def command(self, command: str, *, sandboxed: bool, leaves_sandbox: bool = False) -> Ruling:
        if sandboxed and not (leaves_sandbox or self._has_rules or self.secrets(command)):
            return Ruling("allow", "it runs in the sandbox")
        return Ruling("ask", f"it runs {command!r}")

    def secrets(self, command: str) -> list[str]:
        """The workspace-relative paths that the command names, and may read only if approved."""
        return [word for word in command.split() if not self.may_read(word)]

    def paths(self, reads: Sequence[str], writes: Sequence[str]) -> Ruling:
        if self._has_rules or not all(map(self.may_read, [*reads, *writes])):
            return Ruling("ask", f"it reads {reads} and writes {writes}")
        return Ruling("allow", "it stays in the workspace")

    def may_read(self, path: str) -> bool:
        return PurePath(path).name != ".env"
