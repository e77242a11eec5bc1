"""What a sandboxed command sees of the file system, whichever sandbox enforces it."""

import os
from pathlib import Path
from typing import Literal

Access = Literal["write", "read", "hide"]


class Layout:
    """The deepest rule above a path decides. With none, it may be read."""

    def __init__(self) -> None:
        self.rules: dict[Path, Access] = {}
        self.links: dict[Path, Path] = {}  # symlinks on the way to what is shown
        self.swaps: dict[Path, Path] = {}  # files that are shown with another's content
        self.reserved: list[Path] = []  # names that may be absent, and must then stay so

    def copy(self) -> "Layout":
        copy = Layout()
        copy.rules, copy.links = dict(self.rules), dict(self.links)
        return copy

    def access(self, path: Path) -> Access:
        return next((self.rules[p] for p in (path, *path.parents) if p in self.rules), "read")

    def show(self, path: Path, access: Access = "read") -> None:
        """Make it reachable by this very name. What is writable stays so."""
        if not os.path.exists(path):
            return
        here = Path("/")
        for part in path.parts[1:]:
            if self.access(here) == "write":  # a command may have laid the rest of the way
                return
            if (here := Path(os.path.normpath(here / part))).is_symlink():
                here = self.links.setdefault(here, real(here))
        if self.access(here) == "hide" or access == "write":
            self.rules[here] = access

    def hide(self, path: Path) -> None:
        if os.path.exists(path) and self.access(path := real(path)) != "hide":
            self.rules[path] = "hide"

    def protect(self, path: Path, reserve: bool = False) -> None:
        if self.access(path := real(path)) != "write":
            return
        if reserve:
            while not path.parent.exists():
                path = path.parent
            self.reserved.append(path)
        if reserve or os.path.exists(path):
            self.rules[path] = "read"

    def ordered(self) -> list[tuple[Path, Access]]:
        return sorted(self.rules.items(), key=lambda rule: rule[0].parts)

    def pins(self) -> set[Path]:
        """Writable folders that must not be renamed, as that would slip a path out of its rule."""
        above = {p for path, rule in self.rules.items() if rule != "write" for p in path.parents}
        return {path for path in above if path not in self.rules and self.access(path) == "write"}


def real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
