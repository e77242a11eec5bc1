import os
import subprocess
import sys

import pytest
from tools.helpers import Run
from tools.workspaces import APPROVING, needs_sandbox, put_first_on_path, shell, write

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
