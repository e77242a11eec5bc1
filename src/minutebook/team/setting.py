"""What every role is told of the workspace: its layout, and the project's own instructions."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from minutebook import reading
from minutebook.errors import ConfigError
from minutebook.tools.shell.repositories import top_of

MAX_LISTED = 150
MAX_INSTRUCTIONS = 2**20
_NOT_OPENED = {"node_modules", "__pycache__", "target", "venv", "dist", "build", "vendor"}


def describe(root: Path, may_read: Callable[[str], bool]) -> str:
    parts = [f"The workspace is {root}, on {sys.platform}. Give paths relative to it."]
    for file in _instruction_files(root, may_read):
        try:
            text = reading.decode(reading.read_bytes(file, MAX_INSTRUCTIONS)).strip()
        except ValueError as error:
            raise ConfigError(f"{file}: {error}") from error
        if text:
            name = os.path.relpath(file, root)
            parts.append(f"Follow the project's own instructions, from {name}:\n\n{text}")
    return "\n\n".join(parts)


def layout(root: Path) -> str:
    """Breadth first, so that a large project shows its top."""
    listed, folders = list[str](), [root]
    for folder in folders:
        entries = _entries(folder)
        if listed and len(listed) + len(entries) > MAX_LISTED:
            continue
        for entry in entries[:MAX_LISTED]:
            is_folder = entry.is_dir(follow_symlinks=False)
            listed.append(os.path.relpath(entry.path, root) + "/" * is_folder)
            if is_folder and entry.name not in _NOT_OPENED and not entry.name.startswith("."):
                folders.append(Path(entry.path))
    return "\n".join(sorted(listed)) or "(the folder is empty)"


def _instruction_files(root: Path, may_read: Callable[[str], bool]) -> Iterator[Path]:
    """From the top of the repository down to the workspace, so that the nearest comes last."""
    upwards, top = [root, *root.parents], top_of(root) or root
    for folder in reversed(upwards[: upwards.index(top) + 1]):
        names = [each.name for each in _entries(folder) if each.name.lower() == "agents.md"]
        for file in (folder / name for name in names[:1]):
            # A link in a stranger's repository must not send one of the user's files to a model.
            target = Path(os.path.realpath(file))
            inside = target.is_relative_to(top) and ".git" not in target.relative_to(top).parts
            if inside and target.is_file() and may_read(str(target.relative_to(top))):
                yield file


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((each for each in entries if each.name != ".git"), key=lambda e: e.name)
    except OSError:
        return []
