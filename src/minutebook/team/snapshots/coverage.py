"""Which paths of a workspace have their contents kept."""

import os
import re
from collections.abc import Callable

from minutebook.team.snapshots.git import Git
from minutebook.team.snapshots.states import CACHE, GIT, parents

CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
CACHE_FILES = re.compile(r"(^|/)(\.coverage|\.DS_Store|\.eslintcache|[^/]*\.tsbuildinfo)\Z")
CACHES_IN_BULK = CACHES | {".cache", ".vite", ".vite-temp"}
DEPENDENCIES = {"node_modules", "bower_components", ".venv", "venv", ".tox", ".nox", ".gradle"}
DEPENDENCIES |= {".next", ".nuxt", ".svelte-kit", ".turbo", ".pnpm-store", ".parcel-cache"}
BULK_IF_IGNORED = {"build", "_build", ".build", "dist", "target", "vendor", "Pods"}
BULK_IF_IGNORED |= {"coverage", "htmlcov", ".nyc_output"}
BULK_IF_MARKED = {"target": "Cargo.toml", "env": "env/pyvenv.cfg", ".env": ".env/pyvenv.cfg"}
CANDIDATES = DEPENDENCIES | BULK_IF_IGNORED | BULK_IF_MARKED.keys()

BULK = "bulk"
SOURCE = "source"
EXCLUDED = "excluded"
PINNED = "pinned"
"""Kept and shown despite its size, place or name, because a file tool has written it."""


class Coverage:
    """A task keeps its verdict on a path, so that the states that it records stay comparable."""

    def __init__(
        self, root: str, verdicts: dict[str, str], store: Callable[[str, str], None]
    ) -> None:
        self.root = root
        self.verdicts = verdicts
        self.git = Git(root)
        self._store = store
        self._tracked: dict[str, set[str]] = {}

    def decide(self, path: str, verdict: str) -> None:
        if self.verdicts.get(path) != verdict:
            self._store(path, verdict)
            self.verdicts[path] = verdict

    def is_pinned(self, path: str) -> bool:
        return self.verdicts.get(path) == PINNED

    def closed(self, path: str) -> str | None:
        """Why we would not go into a folder at this path: BULK, CACHE, GIT or EXCLUDED."""
        name = path.rpartition("/")[2]
        if name.lower() == ".git":
            return GIT
        if path not in self.verdicts and (name in CANDIDATES or name.endswith(".egg-info")):
            self.decide(path, BULK if self._is_bulk(path, name) else SOURCE)
        if verdict := self.verdicts.get(path):
            return verdict if verdict in (BULK, EXCLUDED) else None
        return CACHE if name in CACHES else None

    def enclosing(self, path: str) -> str | None:
        """The outermost closed folder above a path."""
        return next(filter(self.closed, parents(path)), None)

    def affected(self, path: str) -> list[str]:
        """The paths whose states a write to this one may change."""
        outer = self.enclosing(path) or path
        reason = self.closed(outer)
        if reason == EXCLUDED:
            return []
        found = [path] if outer != path and self.is_pinned(path) else []
        if reason != BULK or CACHES_IN_BULK.isdisjoint(path[len(outer) :].split("/")):
            found.append(outer)
        return found

    def _is_bulk(self, path: str, name: str) -> bool:
        above = [self.root, *(f"{self.root}/{parent}" for parent in parents(path))]
        nested = (folder for folder in reversed(above) if os.path.lexists(f"{folder}/.git"))
        repository = next(nested, self.root)
        inside = f"{self.root}/{path}"[len(repository) + 1 :]
        if inside in self._tracked_folders(repository):
            return False
        marker = BULK_IF_MARKED.get(name)
        is_marked = marker and os.path.exists(f"{above[-1]}/{marker}")
        if is_marked or name in DEPENDENCIES or name.endswith(".egg-info"):
            return True
        if name not in BULK_IF_IGNORED or os.path.lexists(f"{self.root}/{path}/.git"):
            return False
        ignored = self.git.run(repository, "check-ignore", "-q", "--no-index", f"./{inside}/")
        return ignored.returncode == 0

    def _tracked_folders(self, repository: str) -> set[str]:
        if repository not in self._tracked:
            files = os.fsdecode(self.git.run(repository, "ls-files", "-z").stdout).split("\0")
            folders = {file.rpartition("/")[0] for file in files}
            self._tracked[repository] = folders.union(*map(parents, folders))
        return self._tracked[repository]
