"""Repositories that appear during a command. No mount can guard a folder that is yet to be made."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from minutebook.reading import read_bytes
from minutebook.tools.shell import wording
from minutebook.tools.shell.layout import real
from minutebook.tools.shell.repositories import MAX_BYTES, folders

logger = logging.getLogger("minutebook")
# The lines that `git init`, `git clone`, gh and VS Code write. None of them names a program.
_PLAIN_LINE = re.compile(
    rb"\s*(\[(core|user|init|extensions|submodule|lfs|(remote|branch|submodule) \"[^\"\\]*\")\]"
    rb"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    rb"|symlinks|objectformat|refstorage|url|fetch|remote|merge|tagopt|active|name|email"
    rb"|pushurl|promisor|partialclonefilter|rebase|gh-resolved|vscode-merge-base) = .*)?",
    re.IGNORECASE,
)


class Known:
    """The `.git` entries that were there before a command, and the git `folders` behind them."""

    def __init__(self, root: Path, found: list[Path]) -> None:
        self._root = root
        self.folders = [folder for path in found for folder in folders(path)]
        self.entries = {path: _identity(path) for path in found if not _is_marker(path)}

    def disarm(self, found: list[Path]) -> Iterator[str]:
        """Rename each new one that could make git run a program. Others may be the user's."""
        old = set(self.entries.values())
        for path in found:
            # A new .git at the top is the user's, unless it was a link, which no mount guards.
            was_open = path.parent != self._root or isinstance(self.entries.get(path), str)
            is_new = was_open and self._root in path.parents and _identity(path) not in old
            if is_new and not self._is_harmless(path):
                with suppress(OSError):
                    path.rename(path.with_name(name := f".git-disabled-{secrets.token_hex(3)}"))
                    why = "appeared during a command, and could run programs"
                    logger.warning("%r %s: it is now %s", str(path), why, name)
                    yield wording.disarmed(path.relative_to(self._root), name)

    def _is_harmless(self, dot_git: Path) -> bool:
        with suppress(OSError, ValueError):
            behind = folders(dot_git) or [dot_git] * dot_git.is_dir()
            new = [each for each in behind if not any(map(each.is_relative_to, self.folders))]
            return all(map(_is_plain, new)) if behind else _is_marker(dot_git)
        return False


def _is_plain(folder: Path) -> bool:
    hooks, config = folder / "hooks", folder / "config"
    if os.path.lexists(hooks) and not all(name.endswith(".sample") for name in os.listdir(hooks)):
        return False
    if os.path.lexists(folder / "commondir") or config.is_symlink():
        return False
    lines = read_bytes(config, MAX_BYTES).splitlines() if os.path.lexists(config) else []
    return all(map(_PLAIN_LINE.fullmatch, lines))


def _is_marker(dot_git: Path) -> bool:
    """uv leaves empty ones in its cache, and git takes no notice of them."""
    return dot_git.is_file() and not dot_git.stat().st_size


def _identity(path: Path) -> object:
    with suppress(OSError):
        return str(real(path)) if path.is_symlink() else path.stat().st_ino
    return None
