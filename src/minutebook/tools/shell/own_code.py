"""This process runs outside the sandbox, so nothing that a tool writes may become its code."""

import os
import shutil
import site
import sys
import tempfile
from functools import cache
from importlib import machinery
from pathlib import Path
from types import ModuleType

from minutebook.tools.shell.layout import real

_PACKAGE = Path(__file__).parents[2]
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
)


def secure(root: Path) -> list[Path]:
    """Gives the parts of our Python that lie in the workspace, which must be kept read-only.

    Source folders there are the project's to change, so we stop importing what is written to them.
    """
    parts = "bin", "lib", "lib64", "pyvenv.cfg"
    python = [real(Path(p, part)) for p in {sys.prefix, sys.base_prefix} for part in parts]
    python.append(real(site.getusersitepackages()))

    def is_open(path: Path) -> bool:
        return (
            path.is_dir()
            and path.is_relative_to(root)
            and not any(map(path.is_relative_to, python))
        )

    if is_open(real(_PACKAGE)):
        _import_from_a_copy()
    for folder in (each or os.getcwd() for each in sys.path):
        if is_open(real(folder)) and not isinstance(sys.path_importer_cache.get(folder), _AsItWas):
            sys.path_importer_cache[folder] = _AsItWas(folder)
    return [path for path in python if root in path.parents and path.exists()]


class _AsItWas(machinery.FileFinder):
    """Finds no new module, which could stand in for a library that we are yet to import."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder, *_LOADERS)
        self._names = {name.partition(".")[0] for name in os.listdir(folder)}

    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        return super().find_spec(name, target) if name in self._names else None


@cache  # which keeps the copy until we exit
def _import_from_a_copy() -> object:
    copy = tempfile.TemporaryDirectory(prefix="minutebook-source-")
    shutil.copytree(_PACKAGE, copy.name, dirs_exist_ok=True)
    for name, module in list(sys.modules.items()):
        top, *inner = name.split(".")
        if top == _PACKAGE.name and hasattr(module, "__path__"):
            module.__path__ = [os.path.join(copy.name, *inner)]
    return copy
