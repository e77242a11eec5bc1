"""What the tests of commands share."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from tools.helpers import Run

from minutebook import Approvals
from minutebook.testing import call

needs_sandbox = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("bwrap"),
    reason="bubblewrap is not installed; see scripts/workspace-tools",
)
APPROVING = {"approvals": Approvals("auto-approve")}


def write(folder, files, mode=0o644):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
    return Path(folder)


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *who, *arguments], text=True)


def repository(folder, files):
    write(folder, files)
    for arguments in ["init", "-q", "--template="], ["add", "-A"], ["commit", "-qm", "First"]:
        git(folder, *arguments)
    return Path(folder)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


async def shell(runtime, workspace, command, options=None, **arguments):
    """What a model is shown for one command."""
    asked = call("shell", command=command, **arguments)
    return (await Run.of(runtime, [workspace], asked, **options or {})).shown[0]


async def output(workspace, command, **options):
    return (await workspace.run(command, timeout=30, **options)).output


class Sleepers:
    """Processes that are known by an odd length of sleep, whatever their ids in a sandbox."""

    def __init__(self):
        self.seconds = f"100.{secrets.randbelow(10**9)}"
        self.one = f"sleep {self.seconds}"
        self.three = f"{self.one} & setsid {self.one} & (setsid sh -c '{self.one} &' &)"

    def alive(self):
        count = 0
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                count += process.cmdline() == ["sleep", self.seconds]
        return count


def put_first_on_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
