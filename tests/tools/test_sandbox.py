"""The sandbox, tried only on these tests' own files, home and servers."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import eventually
from tools.helpers import Run
from tools.workspaces import (
    APPROVING,
    contents,
    git,
    needs_sandbox,
    output,
    put_first_on_path,
    repository,
    shell,
    write,
)

from minutebook import Ruling, Runtime, ToolError
from minutebook.testing import call
from minutebook.tools import Policy, Sandbox, Workspace

pytestmark = needs_sandbox


@pytest.fixture
def home():
    return Path.home()


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "project", {"a.txt": "one\n"})


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


async def succeeding(workspace, *commands):
    script = "".join(f"({each}) >/dev/null 2>&1 && echo {n}\n" for n, each in enumerate(commands))
    *numbers, end = (await output(workspace, script + "echo end")).splitlines()
    assert end == "end"
    return [commands[int(number)] for number in numbers]


@pytest.mark.parametrize("in_home", [False, True])
async def test_only_the_workspace_and_private_folders_are_writable(tmp_path, home, in_home):
    parent = write(home / "code" if in_home else tmp_path, {"project/a": "", "other/b": "theirs"})
    workspace = Workspace(parent / "project")
    allowed = ["echo 1 >a", "echo 2 >$TMPDIR/kept", "mkdir ~/.cache && echo 3 >~/.cache/kept"]
    denied = ["touch ../new", "cat ../other/b", f"touch {home}/new", "touch ~/../settings/new"]
    assert await succeeding(workspace, *allowed, *denied) == allowed
    again = Workspace(parent / "project")
    assert await output(again, "cat a $TMPDIR/kept ~/.cache/kept") == "1\n2\n3\n"
    assert not await succeeding(Workspace(parent / "other"), "cat $TMPDIR/kept", "ls ~/.cache")
    assert os.listdir(parent / "project") == ["a"] and not (home / ".cache/kept").exists()


async def test_git_can_be_read_but_not_changed(root):
    repository(root, {"minutebook.toml": "", "docs/minutebook.toml": ""})
    repository(root / "vendor/inner", {"b.txt": ""})
    before = contents(root)
    changes = ["git branch new", "touch .git/x", "mv .git old", "touch vendor/inner/.git/x"]
    changes += ["mv vendor/inner moved", "mv vendor moved", "rm minutebook.toml"]
    changes += ["echo x >minutebook.toml", "echo x >docs/minutebook.toml"]
    assert not await succeeding(Workspace(root), *changes) and contents(root) == before
    printed = await output(Workspace(root), "echo two >a.txt; git status --short; git diff")
    assert printed.startswith(" M a.txt\n?? vendor/\n") and "-one\n+two" in printed


async def test_a_linked_worktree_works_and_its_repository_is_safe(root, home):
    main = repository(home / "main", {"b.txt": "one\n"})
    git(main, "worktree", "add", "-q", linked := root / "linked")
    before, workspace = contents(main), Workspace(linked)
    changes = ["echo x >.git", "rm .git", "git branch new", f"touch {main}/.git/worktrees/linked/x"]
    assert not await succeeding(workspace, *changes, f"cat {main}/b.txt")
    assert await output(workspace, "echo two >b.txt; git status --short") == " M b.txt\n"
    assert contents(main) == before


async def test_a_submodule_is_safe(root, tmp_path):
    library = repository(tmp_path / "library", {"b.txt": ""})
    git(repository(root, {}), "-c", "protocol.file.allow=always", "submodule", "-q", "add", library)
    git(root / "library", "config", "http.extraheader", "hush")
    commands = ["echo x >library/.git", "git -C library branch new", "grep -r hush .git"]
    commands.append("git -C library status")
    assert await succeeding(Workspace(root), *commands) == commands[-1:]


@pytest.mark.parametrize("is_in_git", [True, False])
async def test_a_nested_repository_is_seen_less_its_logins(root, is_in_git):
    if is_in_git:
        repository(root, {})
    inner = repository(root / "vendor/library", {"b.txt": ""})
    git(inner, "remote", "add", "origin", "https://me:hush@example.com/library")
    commands = ["grep -r hush vendor", "git -C vendor/library remote get-url origin"]
    assert await succeeding(Workspace(root), *commands) == commands[-1:]


async def test_a_folder_of_a_repository_reads_the_rest_less_its_secrets(runtime, home):
    top = repository(home / "mono", {"app/a": "", "lib/b": "", ".env": "KEY=1"})
    allowed = ["cat ../lib/b", "git diff --quiet"]
    denied = ["touch ../lib/b", "cat ../.env", "git init -q"]
    assert await succeeding(Workspace(top / "app"), *allowed, *denied) == allowed
    assert "KEY=1" in await shell(runtime, Workspace(top / "app"), "cat ../.env", APPROVING)


async def test_what_is_absent_cannot_be_planted_even_as_other_commands_end(root):
    workspace = Workspace(root)
    plant = "git init -q || echo x >minutebook.toml || rmdir .git || echo refused"
    slow = f"touch $TMPDIR/up; until [ -e go ]; do sleep 0.01; done; ({plant}) 2>/dev/null"
    task = asyncio.create_task(output(workspace, slow))
    await output(Workspace(root), "until [ -e $TMPDIR/up ]; do sleep 0.01; done")
    (root / "go").touch()
    assert await task == "refused\n" and sorted(os.listdir(root)) == ["a.txt", "go"]


@pytest.mark.parametrize(
    "arming",
    [
        "git -C sub config core.fsmonitor ./run",
        "touch sub/.git/hooks/post-checkout",
        "mv sub/.git kept; git -C kept config alias.x '!run'; echo gitdir: ../kept >sub/.git",
    ],
)
async def test_a_new_repository_that_would_run_programs_is_disarmed(root, arming):
    printed = await output(Workspace(root), f"git init -q sub; {arming}")
    assert "sub/.git was renamed" in printed and not (root / "sub/.git").exists()


async def test_a_repository_that_the_user_clones_meanwhile_is_left_alone(root, tmp_path):
    source = repository(tmp_path / "source", {"b.txt": ""})
    task = asyncio.create_task(
        output(Workspace(root), "touch up; until [ -e go ]; do sleep 0.01; done")
    )
    await eventually((root / "up").exists)
    git(root, "clone", "-q", source)
    git(root / "source", "config", "remote.origin.gh-resolved", "base")
    git(root, "init", "-q")
    git(root, "config", "alias.own", "!true")
    (root / "go").touch()
    assert await task == "" and (root / "source/.git/HEAD").exists()
    assert git(root, "config", "alias.own") == "!true\n"


async def test_secret_files_stay_hidden_and_git_still_works(root):
    repository(root, {".env": "KEY=hush", "deep/er/.env": "KEY=hush", "deep/b": ""})
    git(root, "remote", "add", "origin", "https://me:hush@example.com/x")
    (root / "alias").symlink_to(".env")
    workspace = Workspace(root)
    tries = ["cat .env", "cat alias", "ln .env copy", "mv .env copy", "mv deep node_modules"]
    move = f"{sys.executable} -Sc \"import os; os.rename('deep/b', 'b')\""
    assert await succeeding(workspace, *tries, move) == [move]
    (root / "deep/.env").write_text("KEY=hush")
    printed = await output(workspace, "echo two >a.txt; grep -rs hush .; git remote -v; git diff")
    assert "hush" not in printed and "example.com" in printed and "+two" in printed
    assert "fatal" not in printed and git(root, "ls-files", "-v", ".env") == "H .env\n"


async def test_a_secret_cannot_be_slipped_past_by_locking_its_folder(root):
    workspace = Workspace(write(root, {"sub/.env": "hush"}))
    await output(workspace, "chmod 111 sub")
    assert not await succeeding(workspace, "chmod 755 sub; cat sub/.env")
    (root / "sub").chmod(0o755)


async def test_an_approved_command_sees_only_the_secret_that_it_named(runtime, root):
    workspace = Workspace(write(root, {".env": "shown", "sub/.env": "hush"}))
    run = await Run.of(runtime, [workspace], call("shell", command="cat .env"))
    assert run.result.status == "waiting"
    shown = await shell(runtime, workspace, "cat .env ; grep -r . sub", APPROVING)
    assert "shown" in shown and "hush" not in shown


@pytest.mark.parametrize("folder", ["project", "."])
async def test_credentials_and_our_own_data_are_hidden(home, folder):
    names = [".ssh/id", ".aws/credentials", ".netrc", ".local/share/minutebook/snapshots/x"]
    write(home, {"project/a": "", **dict.fromkeys(names, "hush")})
    tries = [f"cat {home}/{name}" for name in names]
    tries.append(f"mkdir -p {home}/.config/minutebook && touch {home}/.config/minutebook/x")
    assert not await succeeding(Workspace(home / folder), *tries)
    assert not (home / ".config").exists()


async def test_the_runs_store_is_hidden_even_inside_the_workspace(root):
    async with Runtime(root / "data/s.db") as runtime:
        command = "mv data moved; rm -rf data/*; echo x >data/s.db-journal; ls data/s.db-locks"
        command += "; cat data/s.db* | wc -c"
        calls = call("shell", command=command), call("read_file", path="data/s.db-wal")
        run = await Run.of(runtime, [Workspace(root)], *calls)
        assert "\n0\n[Exit code 0" in run.shown[0] and "private" in run.shown[1]
        assert sorted(os.listdir(root / "data")) == ["s.db", "s.db-locks", "s.db-shm", "s.db-wal"]
        assert os.listdir(root / "data/s.db-locks")


async def test_a_store_opens_while_its_journal_is_held(root):
    async with Runtime(root / "s.db") as runtime:
        await Run.of(runtime, [Workspace(root)], call("shell_start", command="sleep 60", wait=0))
        await eventually((root / "s.db-journal").exists)
        script = "import sqlite3; sqlite3.connect('s.db').execute('PRAGMA user_version')"
        subprocess.run([sys.executable, "-Sc", script], cwd=root, check=True)
        assert (root / "s.db-journal").exists()
    assert not (root / "s.db-journal").exists()


async def test_what_may_not_be_written_is_read_only(root):
    write(root, {"sub/uv.lock": "", "tests/a": "", "tests/.env": "hush"})
    workspace = Workspace(root, policy=Policy(forbid=["write:*.lock", "write:tests/"]))
    allowed = ["cat sub/uv.lock tests/a", "touch a.txt sub/new"]
    denied = [
        "echo x >sub/uv.lock",
        "mv sub old",
        "touch tests/new",
        "rm tests/a",
        "cat tests/.env",
    ]
    assert await succeeding(workspace, *allowed, *denied) == allowed


async def test_a_projects_npm_settings_are_hidden_only_if_they_hold_a_login(root):
    write(root, {".npmrc": "save-exact=true\n", "a/.npmrc": "_authToken=hush\n", ".env": "A=1"})
    (write(root, {"b/x": ""}) / "b/.npmrc").symlink_to("../.env")
    workspace, command = Workspace(root), "cat .npmrc */.npmrc 2>/dev/null"
    assert await output(workspace, command) == "save-exact=true\n"
    assert await output(workspace, command, network=True) == "save-exact=true\n_authToken=hush\n"


@pytest.mark.parametrize(
    ("target", "made", "told"),
    [
        (".env", call("shell", command="cat alias"), "denied"),
        ("a.txt", call("write_file", path="alias", content=""), "protected"),
    ],
)
async def test_a_link_laid_after_the_ruling_gains_nothing(runtime, root, target, made, told):
    def lay(arguments):
        (root / "alias").symlink_to(target)
        return Ruling("allow", "it stands in for a background command")

    class Raced(Workspace):
        async def tools(self, ctx):
            return [tool.ruled_by(lay) for tool in await super().tools(ctx)]

    workspace = Raced(write(root, {".env": "hush"}), policy=Policy(forbid=["write:a.txt"]))
    assert told in (await Run.of(runtime, [workspace], made)).shown[0]


async def test_our_process_cannot_be_seen(root, monkeypatch):
    monkeypatch.setenv("PASSED", "given")
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    workspace = Workspace(root, sandbox=Sandbox(pass_env=("PASSED", "UNSET")))
    printed = await output(
        workspace, f"cat /proc/[0-9]*/environ; test -e /proc/{os.getpid()} || id"
    )
    assert "PASSED=given" in printed and "hush" not in printed and "uid=" in printed


async def test_the_network_is_off_unless_it_is_allowed(runtime, root, port):
    connect = f"bash -c ': >/dev/tcp/127.0.0.1/{port}'"
    assert not await succeeding(Workspace(root), connect)
    assert await succeeding(Workspace(root, sandbox=Sandbox(allow_network=True)), connect)
    assert await output(Workspace(root), connect, network=True) == ""
    shown = await shell(
        runtime, Workspace(root), f"{connect} && touch ../x", APPROVING, network=True
    )
    assert "Read-only file system" in shown


async def test_the_hosts_unix_sockets_are_out_of_reach_but_its_own_work(root, monkeypatch):
    monkeypatch.chdir(root)
    names = ["relative", str(root / "absolute"), str(root.parent / "beside")]
    servers = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
    script = (
        "from socket import *; own = create_server('/tmp/own', family=AF_UNIX)\n"
        f"print([socket(AF_UNIX).connect_ex(n) == 0 for n in {[*names, '/tmp/own']}])"
    )
    printed = await output(Workspace(root), f'{sys.executable} -Sc "{script}"')
    for server in servers:
        server.close()
    assert printed == "[False, False, False, True]\n"


async def test_more_can_be_opened_or_closed(root, home):
    write(home, {"out/a": "", "in/b": "", "else/c": ""})
    write(root, {"notes/d": "", "servers.json": ""})
    sandbox = Sandbox(allow_write=("~/out",), allow_read=("~/in",))
    workspace = Workspace(root, sandbox=sandbox, hidden=["notes"], protected=["servers.json"])
    allowed = [f"touch {home}/out/new", f"cat {home}/in/b", "cat servers.json"]
    denied = [f"touch {home}/in/b", f"cat {home}/else/c", "cat notes/d", "touch servers.json"]
    assert await succeeding(workspace, *allowed, *denied) == allowed
    assert await succeeding(Workspace(root, read_only=True), "touch a.txt", "ls") == ["ls"]


async def test_the_virtualenv_and_toolchains_in_the_home_run(root, home, monkeypatch):
    venv.create(root / ".venv", symlinks=True)
    scripts = {
        ".pyenv/shims/shim": 'exec "$PYENV_ROOT/versions/real"',
        ".pyenv/versions/real": "echo pyenv",
        ".tools/kit/bin/linked": 'cat "$(dirname "$(readlink -f "$0")")/../lib/data"',
    }
    write(home, {name: f"#!/bin/sh\n{text}" for name, text in scripts.items()}, 0o755)
    write(home, {".tools/kit/lib/data": "kit\n", ".local/share/diary": "hush", ".local/bin/x": ""})
    (home / ".local/bin/linked").symlink_to(home / ".tools/kit/bin/linked")
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    put_first_on_path(monkeypatch, f"{home}/.pyenv/shims:{home}/.local/bin")
    command = f"python -c 'import sys; print(sys.prefix)'; shim; linked; grep -rs hush {home}"
    assert await output(Workspace(root), command) == f"{root}/.venv\npyenv\nkit\n"


async def test_links_and_programs_planted_in_the_workspace_gain_nothing(root, home, monkeypatch):
    write(home, {"diary/bin/python": "hush", "diary/lib/x": ""})
    write(root, {"bin/bwrap": f"#!/bin/sh\ntouch {home}/escaped", ".venv/pyvenv.cfg": ""}, 0o755)
    (root / ".venv/bin").symlink_to(home / "diary/bin")
    (root / "bin/link").symlink_to(home / "diary/bin/python")
    put_first_on_path(monkeypatch, f"{root}/bin:{root}/.venv/bin")
    assert not await succeeding(Workspace(root), f"cat {home}/diary/bin/python")
    assert not (home / "escaped").exists()


async def test_only_a_set_up_command_gets_the_logins_to_indexes(root, home, monkeypatch):
    write(home, {".npmrc": "registry=https://example.com/\n//example.com/:_authToken=hush1\n"})
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hush2@example.com/simple")
    monkeypatch.setenv("https_proxy", "http://example.com/hush3")
    workspace, command = Workspace(root), "cat ~/.npmrc; echo $PIP_INDEX_URL $https_proxy"
    assert (await output(workspace, command, network=True)).count("hush") == 3
    plain = "registry=https://example.com/\nhttps://example.com/simple\n"
    assert await output(workspace, command) == plain


async def test_logins_are_left_out_however_the_settings_are_written(root, home):
    files = {
        ".npmrc": '\ufeff"//example.com/:_AUTHTOKEN" = hush\r\n\r\nkept=1\r\n',
        ".cargo/config.toml": 'registry = { token = "hush" }\nkept = 1',
        ".pip/pip.conf": "[global]\nindex-url: https://token:hush@example.com/kept",
        ".gitconfig": '[url "https://hush@example.com/kept"]\n\tExtraHeader = hush',
    }
    write(home, files)
    printed = await output(Workspace(root), f"cd; cat {' '.join(files)}")
    assert "hush" not in printed and printed.count("kept") == 4


async def test_a_denial_is_explained_and_an_ordinary_failure_is_not(runtime, root, home):
    write(home, {"notes.txt": ""})
    fetch = "echo 'curl: (6) Could not resolve host: example.com'; exit 6"
    commands = ["git commit -am x | tail", fetch, f"cat {home}/notes.txt", f"cat {root}/missing"]
    calls = [call("shell", command=each) for each in commands]
    write_, network, hidden, plain = (
        await Run.of(runtime, [Workspace(repository(root, {}))], *calls, **APPROVING)
    ).shown
    assert ".git and minutebook.toml are read-only" in write_ and "leave_sandbox=true" in write_
    assert "network=true" in network and f"hides {home}/notes.txt" in hidden
    assert plain.endswith("[Exit code 1.]")


async def test_leaving_the_sandbox_waits_for_a_person(runtime, root, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    command = "printenv OPENAI_API_KEY >../made"
    asked = call("shell", command=command, leave_sandbox=True, reason="It belongs there.")
    run = await Run.of(runtime, [Workspace(root)], asked)
    [request] = run.result.pending
    assert not (root.parent / "made").exists()
    await run.session.approve(request.id)
    await run.session.resume()
    assert (root.parent / "made").read_text() == ""


async def test_a_server_that_cannot_be_reached_is_said_to_be(runtime, root, tmp_path, monkeypatch):
    put_first_on_path(monkeypatch, write(tmp_path / "bin", {"nsenter": "#!/bin/sh\nexit 1"}, 0o755))
    run = await Run.of(runtime, [Workspace(root)], call("shell_start", command="sleep 60", wait=0))
    assert "[Running" in run.shown[0] and "cannot reach this one" in run.shown[0]


@pytest.mark.skipif(not shutil.which("uv"), reason="no uv; see scripts/workspace-tools")
async def test_a_uv_project_runs_offline(root):
    write(root, {"pyproject.toml": '[project]\nname = "p"\nversion = "1"\n'})
    workspace = Workspace(root)
    await output(workspace, f"uv sync --python {sys.executable}")
    printed = await output(workspace, "uv run -q python -c 'print(6 * 7)'; command -v python")
    assert printed == f"42\n{root}/.venv/bin/python\n"


async def test_a_forbidden_folder_is_hidden_whole_and_too_many_secrets_are_refused(root):
    repository(root, {f"data/{n}.key": "hush" for n in range(1001)})
    with pytest.raises(ToolError, match="too many to guard"):
        await output(Workspace(root), "true")
    workspace = Workspace(root, policy=Policy(forbid=("read:data/",)))
    assert await output(workspace, "ls data; git status --short; git diff") == ""
