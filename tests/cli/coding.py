"""A small repository, with a scripted team to work on it through the real command."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
from team.playing import CHECK, brief, doing, intake, plan, review, role_of, write

from minutebook.testing import call

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
USUAL = {
    "liaison": lambda request: "All done." if "<diff>" in brief(request) else intake(),
    "leader": lambda request: plan(),
    "coder": doing(write("app.txt", "good\n")),
    "reviewer": lambda request: review(),
}
SOLO = ("--solo", "--no-baseline", "--test-command", CHECK)


def report_in(stdout, code):
    assert stdout.count("\n") == 1
    jsonschema.validate(report := json.loads(stdout), SCHEMA)
    assert report["exit_code"] == code
    return report


def edit(path, old, new):
    return call("edit_file", path=path, old_text=old, new_text=new)


class Project:
    def __init__(self, cli):
        self.cli, self.root = cli, cli.folder
        self.gates = cli.folder.parent / "gates"
        self.gates.mkdir()
        cli.env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(cli.folder.parent / "cache"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def commit(self, files):
        for name, content in files.items():
            self.cli.write(name, content)
        self.git("init", "-q")
        self.git("add", ".")
        self.git("commit", "-qm", "Start")

    def git(self, *words, cwd=None):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *who, *words], cwd=cwd or self.root, text=True)

    def text(self, name):
        return (self.root / name).read_text()

    def cast(self, **roles):
        """Each role is a function of the request, so the script survives any restart."""
        roles = USUAL | roles
        self.server = self.cli.serve(lambda r: roles.get(role_of(r), lambda r: "So I say.")(r))
        return self.server.flags

    def roles(self):
        return [role_of(request) for request in self.server.requests]

    def run(self, *arguments, code=0, **options):
        done = self.cli(*arguments, code=code, **options)
        self.progress = done.stderr
        return report_in(done.stdout, code)

    def gate(self, name):
        """A command that, the first time, stays until `name.open` exists."""
        path = self.gates / name
        wait = f"touch {path}; until [ -e {path}.open ]; do sleep 0.02; done"
        return f"if [ ! -e {path} ]; then {wait}; fi"

    def gated(self, name, turn):
        """A turn that, the first time, is never answered. `name` may be a function."""

        async def play(request):
            if not (path := self.gates / (name(request) if callable(name) else name)).exists():
                path.touch()
                await asyncio.Event().wait()
            return turn(request)

        return play

    def reach(self, name, process):
        self.cli.until(lambda: (self.gates / name).exists() or process.poll() is not None)
        assert process.poll() is None, (name, process.communicate())
