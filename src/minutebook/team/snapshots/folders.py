"""Where snapshots live: a folder for each task, and a mirror for each workspace that needs one."""

import hashlib
import os
import shutil
from contextlib import closing, nullcontext, suppress
from pathlib import Path

from minutebook.team.snapshots.lock import WorkspaceBusy, WorkspaceLock
from minutebook.team.snapshots.mirror import Mirror
from minutebook.threads import in_thread


def home() -> Path:
    import platformdirs

    return platformdirs.user_data_path("minutebook", appauthor=False).resolve() / "snapshots"


def _name(key: str | Path) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def task_folder(task_uid: str) -> Path:
    return home() / "tasks" / _name(task_uid)


def mirror_file(root: Path) -> Path:
    return home() / "mirrors" / f"{_name(root)}.db"


def prepare(folder: Path, root: Path) -> None:
    home().mkdir(0o700, parents=True, exist_ok=True)
    mirror_file(root).parent.mkdir(0o700, exist_ok=True)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "workspace").write_bytes(os.fsencode(root))


def open_window(mirror: Path) -> Path | None:
    """The folder of a task that died with a window open, and so still needs the mirror as it is."""
    if not mirror.exists():
        return None
    copy = Mirror(mirror)
    with closing(copy.db):
        window = copy.window()
    folder = window and mirror.parent.parent / "tasks" / window[0]
    return folder if folder and folder.exists() else None


def drop_unwanted(mirror: Path) -> None:
    """Call with the workspace's lock. The mirror may hold an erased task's work."""
    if mirror.with_suffix(".unwanted").exists() and not open_window(mirror):
        for file in sorted(mirror.parent.glob(f"{mirror.stem}.*")):
            file.unlink()


async def erase(task_uid: str) -> None:
    """Delete all that was kept for a task. Its workspace is not touched."""
    await in_thread(lambda: _erase(task_folder(task_uid)))


def _erase(folder: Path) -> None:
    if not folder.exists():
        return
    note = folder / "workspace"
    root = Path(os.fsdecode(note.read_bytes())) if note.exists() else folder
    if (mirror := mirror_file(root)).exists():
        mirror.with_suffix(".unwanted").touch()
    for inner, _, _ in os.walk(folder):  # the attic may hold read-only folders
        os.chmod(inner, 0o700)
    shutil.rmtree(folder)
    # If the workspace is busy, its task drops the mirror when it ends.
    with suppress(WorkspaceBusy), closing(WorkspaceLock(root)) if root.is_dir() else nullcontext():
        drop_unwanted(mirror)
