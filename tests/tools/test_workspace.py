import os
import shutil
import subprocess
import sys

import pytest
from tools.helpers import Run
from tools.workspaces import APPROVING, contents, needs_sandbox, put_first_on_path, shell, write

import minutebook
from minutebook import ConfigError
from minutebook.testing import call
from minutebook.tools import Policy, Sandbox, Workspace

EXTERNAL = Sandbox("external")


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "project", {"a.txt": "one\n", ".env": "KEY=hush\n"})


@pytest.fixture
def broken_sandbox(tmp_path, monkeypatch):
    script = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"
    put_first_on_path(monkeypatch, write(tmp_path / "bin", {"bwrap": script}, 0o755))


@needs_sandbox
async def test_edits_and_commands_need_no_approval_and_keep_their_order(runtime, root):
    workspace = Workspace(root)
    calls = call("write_file", path="b.txt", content="two\n"), call("shell", command="cat *.txt")
    run = await Run.of(runtime, [workspace], *calls)
    assert run.shown[1] == "one\ntwo\n[Exit code 0.]"
    assert (await workspace.probe()).kind == "bubblewrap"
    assert "There is no network" in run.offered["shell"].description


async def test_the_presets_offer_some_of_the_tools(runtime, root):
    reading = await Run.of(runtime, [Workspace(root, read_only=True)])
    some = await Run.of(runtime, [Workspace(root, sandbox=EXTERNAL).only("shell", "grep")])
    assert (list(reading.offered), list(some.offered)) == (
        ["read_file", "glob", "grep"],
        ["shell", "grep"],
    )
    with pytest.raises(ConfigError, match="shell"):
        Workspace(root, read_only=True).only("shell")


async def test_file_tools_keep_to_the_same_borders(runtime, root):
    names = [".git/config", "sub/.GIT/config", "minutebook.toml", ".mcp.json", "own/x", "seen/x"]
    workspace = Workspace(root, sandbox=EXTERNAL, hidden=["own"], protected=["seen"])
    calls = [call("write_file", path=name, content="") for name in names]
    run = await Run.of(runtime, [workspace], *calls, call("grep", pattern="KEY"), **APPROVING)
    assert sorted(os.listdir(root)) == [".env", "a.txt"] and "hush" not in run.shown[-1]


async def test_the_policy_rules_every_tool(runtime, root):
    workspace = Workspace(root, sandbox=EXTERNAL, policy=Policy(forbid=("rm", "write:*.txt")))
    calls = [call(name, command="rm a.txt") for name in ("shell", "shell_start")]
    calls.append(call("write_file", path="b.txt", content=""))
    run = await Run.of(runtime, [workspace], *calls, **APPROVING)
    assert ["forbidden" in shown for shown in run.shown] == [True] * 3
    assert [workspace.judge(each).verdict for each in ("rm a.txt", "make")] == ["forbid", "allow"]
    run = await Run.of(runtime, [workspace], call("read_file", path=".env"))
    assert run.result.status == "waiting"


async def test_glob_does_not_list_what_is_forbidden(runtime, root):
    workspace = Workspace(write(root, {"clients/a": ""}), policy=Policy(forbid=["read:clients/"]))
    assert (await Run.of(runtime, [workspace], call("glob", pattern="*"))).shown == [".env\na.txt"]


async def test_nobody_is_asked_about_leaving_a_sandbox_that_is_not_there(runtime, root):
    workspace = Workspace(root, sandbox=EXTERNAL)
    assert "one" in await shell(runtime, workspace, "cat a.txt", leave_sandbox=True)


FROM_SOURCE = """
import sys
from pathlib import Path
from minutebook.tools import Workspace

Workspace(".")
Path("minutebook/rooms/__init__.py").write_text("raise SystemExit('changed')")
Path("colorsys.py").write_text("raise SystemExit('planted')")
import colorsys, minutebook.rooms, own
"""


def test_what_is_written_to_our_own_checkout_is_not_imported(root):
    shutil.copytree(os.path.dirname(minutebook.__file__), root / "minutebook")
    subprocess.run([sys.executable, "-c", FROM_SOURCE], cwd=write(root, {"own.py": ""}), check=True)


@needs_sandbox
async def test_our_own_python_changes_only_by_an_approved_install(runtime, root, monkeypatch):
    write(root, {".venv/pyvenv.cfg": "", ".venv/lib/a.py": "", ".venv/bin/python": ""})
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))
    workspace, before = Workspace(root, sandbox=Sandbox(allow_network=True)), contents(root)
    command = "touch .venv/lib/b.pth; echo x >.venv/bin/python; mv .venv old"
    calls = call("write_file", path=".venv/lib/a.py", content="x"), call("shell", command=command)
    install = call("shell", command="touch .venv/lib/c.py", network=True)
    run = await Run.of(runtime, [workspace], *calls, install)
    [request] = run.result.pending
    assert "Python that runs Minutebook" in request.reason and contents(root) == before
    await run.session.approve(request.id)
    await run.session.resume()
    assert (root / ".venv/lib/c.py").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for bubblewrap")
async def test_without_a_sandbox_the_cause_is_named_and_commands_ask(runtime, root, broken_sandbox):
    workspace = Workspace(write(root, {".venv/pyvenv.cfg": ""}))
    write(root, {".venv/bin/cat": "#!/bin/sh\necho planted"}, 0o755)
    isolation = await workspace.probe()
    assert isolation.kind == "none" and "No permissions to create" in isolation.problem
    run = await Run.of(runtime, [workspace], call("shell", command="touch made"))
    assert run.result.status == "waiting" and not (root / "made").exists()
    assert await shell(runtime, workspace, "cat a.txt") == "one\n[Exit code 0.]"


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"root": "missing"}, "must be a folder"),
        ({"sandbox": Sandbox("off")}, "'auto' or 'external'"),
        ({"sandbox": Sandbox(allow_write=("missing",))}, "allow_write: .*missing must exist"),
        ({"sandbox": Sandbox(allow_write="~")}, "takes a list"),
        ({"sandbox": Sandbox(pass_env=("A=1",))}, "without values"),
        ({"hidden": "own"}, "takes a list"),
    ],
)
def test_bad_settings_are_refused(root, monkeypatch, options, why):
    monkeypatch.chdir(root)
    with pytest.raises(ConfigError, match=why):
        Workspace(**options)


def test_the_other_tools_load_without_the_workspace():
    script = "import sys, minutebook.tools; sys.exit('minutebook.tools.workspace' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
