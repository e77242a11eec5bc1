"""What one workspace's commands may see and change."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from minutebook.agent.tools import ToolError
from minutebook.tools.policy import Judge
from minutebook.tools.shell import environment, own_code, places, repositories
from minutebook.tools.shell.disarming import Known
from minutebook.tools.shell.layout import Layout, real
from minutebook.tools.shell.settings import Sandbox
from minutebook.tools.shell.survey import Found, Survey

MAX_GUARDED = 1000
BESIDE_A_STORE = "", "-wal", "-shm", "-journal", "-locks"


class Borders:
    def __init__(
        self,
        root: Path,
        sandbox: Sandbox,
        read_only: bool,
        protected: Iterable[Path],
        judge: Judge,
    ) -> None:
        self.root, self.sandbox, self.read_only = root, sandbox, read_only
        self.top = repositories.top_of(root) or root
        self.python = [] if read_only else own_code.secure(root)
        self.private = environment.Private(root)
        self._judge, self._survey = judge, Survey(self.top, root, judge)
        self._hidden = frozenset(map(real, [*places.credentials(), *places.own_data()]))
        self._reserved = [root / ".git", root / places.CONFIGURATION]
        self._reserved += map(real, [places.own_configuration(), *places.own_data()])
        named = [os.environ.get("MINUTEBOOK_CONFIG"), root / ".mcp.json", *protected]
        self._protected = [real(path) for path in named if path]

    def hide(self, path: Path) -> None:
        """Also what SQLite would keep beside it."""
        self._hidden |= {Path(f"{path}{end}") for end in BESIDE_A_STORE}

    def is_hidden(self, path: Path) -> bool:
        """For the file tools, which ask about each folder on the way too."""
        return path in self._hidden

    def is_protected(self, path: Path) -> bool:
        name = os.path.relpath(path, self.root)
        if self.read_only or self._judge.forbids_writing(name):
            return True
        if not {".git", places.CONFIGURATION}.isdisjoint(name.casefold().split("/")):
            return True
        guarded = [*map(real, self._reserved), *self._protected, *self.python]
        guarded += repositories.folders(self.top / ".git")
        return any(path.is_relative_to(each) for each in guarded if each.is_relative_to(self.root))

    @cached_property
    def outside(self) -> Layout:
        """The part that no command can change, and so is worked out once."""
        self.private.prepare()
        layout = Layout()
        for folder in Path.home(), *map(Path, places.PRIVATE):
            if real(folder) != Path("/"):
                layout.hide(folder)
        layout.hide(places.private_folders())
        covers = {each for path in layout.rules for each in (path, *path.parents)}
        layout.show(self.top)
        layout.rules[self.root] = "write"  # for now, so that no link in it is followed
        tools = [*map(Path, places.toolchains().values()), *environment.certificates()]
        tools += [
            Path(sys.prefix),
            Path(sys.base_prefix),
            *places.search_path(self.root, "PYTHONPATH"),
        ]
        for folder in places.search_path(self.root):
            tools += places.installations(folder)
        for path in dict.fromkeys([*tools, Path("/etc/resolv.conf"), self.private.settings]):
            if real(path) not in covers:
                layout.show(path)
        for name in self.sandbox.allow_read:
            layout.show(self.root / os.path.expanduser(name))
        for name in self.sandbox.allow_write:
            layout.show(self.root / os.path.expanduser(name), "write")
        layout.rules[self.root] = "read" if self.read_only else "write"
        layout.rules[self.private.home] = "write"
        return layout

    def draw(
        self, shown: Collection[str], logins: bool, installs: bool
    ) -> tuple[Layout, Callable[[], str]]:
        """The layout for one command, and a check for after it. `shown` are approved secrets."""
        layout, found = self.outside.copy(), self._survey.take()
        if sum(map(len, found.values())) > MAX_GUARDED:
            raise ToolError(
                f"the workspace has over {MAX_GUARDED:,} secrets, repositories and files that may"
                f" not be written, such as {max(found.values(), key=len)[0]}: too many to guard."
                " Tell the user, who can allow them, or forbid their folder, in the policy"
            )
        git = repositories.folders(self.top / ".git")
        venv = places.virtualenv(self.root, self.top)
        for path in [*git, *filter(None, [venv and places.python_behind(venv)])]:
            if path not in layout.rules:
                layout.show(path)
        if logins:
            layout.swaps |= self.private.originals
        approved = [self.root / name for name in shown]  # links may have changed since
        # npm needs a project's settings. Most hold no login.
        for path in (each for each in found["secret"] if each.name == ".npmrc"):
            if (logins and not path.is_symlink()) or environment.has_no_login(path):
                approved.append(path)
        self._hide(layout, found, approved)
        known = Known(self.root, found["git"])
        for path in self._reserved:
            layout.protect(path, reserve=not os.path.isfile(path))
        beside = [path / ".git" for path, access in layout.rules.items() if access == "write"]
        fixed = [*self._protected, *found["fixed"], *known.folders, *known.entries, *beside]
        for path in fixed if installs else fixed + self.python:
            layout.protect(path)
        if git and layout.access(git[0]) != "hide":
            self._swap_index(layout, git[0] / "index")
        self._swap_configs(layout, {folder / "config" for folder in [*git, *known.folders]})
        return layout, lambda: "".join(known.disarm(self._survey.take()["git"]))

    def _hide(self, layout: Layout, found: Found, approved: list[Path]) -> None:
        secrets = [x for x in found["secret"] if not any(map(real(x).is_relative_to, approved))]
        for path in sorted([*self._hidden, *secrets, *found["closed"]], key=str):
            store = str(path).removesuffix("-journal")
            if store != str(path) and os.path.exists(f"{store}-wal"):
                layout.protect(path, reserve=True)  # or SQLite would play back what is put there
            else:
                layout.hide(path)
        for path in places.sockets(found["socket"]):
            if layout.access(path) != "hide" and os.path.exists(path) and path.is_socket():
                layout.hide(path)

    def _swap_index(self, layout: Layout, index: Path) -> None:
        hidden = (path for path, access in layout.rules.items() if access == "hide")
        names = [str(path.relative_to(self.top)) for path in hidden if self.top in path.parents]
        with suppress(OSError):
            if names and (patched := repositories.index_sparing(index, names)):
                layout.swaps[index] = self.private.keep(index, patched)

    def _swap_configs(self, layout: Layout, configs: Iterable[Path]) -> None:
        """CI systems leave a token in each repository's."""
        for config in map(real, configs):
            with suppress(OSError):
                if layout.access(config) != "hide" and config.is_file():
                    text = config.read_bytes()
                    if (clean := environment.without_logins(text)) != text:
                        layout.swaps[config] = self.private.keep(config, clean)
