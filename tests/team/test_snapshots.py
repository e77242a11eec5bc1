"""Snapshots against real folders, commands, repositories and kills."""

import asyncio
import json
import os
import random
import resource
import shlex
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import msgspec
import pytest

from minutebook import ToolError
from minutebook.errors import ConfigError, StoreError
from minutebook.team.snapshots import Diff, Rollback, Snapshots, WorkspaceBusy, erase, tree
from minutebook.tools import Workspace

both_ways = pytest.mark.parametrize("trace", [True, False], ids=["traced", "watched"])
traced_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can trace commands")
GIT = "git -c user.name=a -c user.email=a@example.com"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@asynccontextmanager
async def task(root, uid="task", **options):
    snapshots = Snapshots(root, uid, **options)
    await snapshots.open()
    try:
        yield snapshots
    finally:
        await snapshots.close()


def user(root, script, prefix=(), check=True):
    command = [*prefix, "sh", "-ec" if check else "-c", script]
    return subprocess.run(command, cwd=root, check=check, capture_output=True).stdout


async def command(snapshots, script):
    async with snapshots.running() as prefix:
        return user(snapshots.root, script, prefix)


async def edit(snapshots, path, content):
    async with snapshots.editing([path]):
        (snapshots.root / path).parent.mkdir(parents=True, exist_ok=True)
        (snapshots.root / path).write_bytes(content)


def picture(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            content = os.readlink(path) if stat.S_ISLNK(mode) else content
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


def paths(diff):
    return [file.path for file in diff.files]


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


async def until_recorded(root, text):
    async def is_recorded():
        return text in (await Snapshots(root, "task").diff()).text

    await until(is_recorded)


# Whose change it is


@both_ways
async def test_only_the_tasks_changes_are_undone(root, trace):
    user(root, "for name in mine shared later gone; do echo old > $name; done")
    async with task(root, trace=trace) as snapshots:
        await command(snapshots, "echo task > shared; echo task > later; rm gone; echo x > new")
        user(root, "echo user > mine; echo user > later")
        nothing = await snapshots.mark()
        await command(snapshots, "cat mine")
        assert await snapshots.rollback(nothing) == Rollback()
        assert paths(await snapshots.diff()) == ["gone", "later", "new", "shared"]
        assert await snapshots.rollback(0) == Rollback(("gone", "new", "shared"), ("later",))
        assert await snapshots.rollback(0) == Rollback(spared=("later",))
    assert user(root, "ls; cat *").split() == b"gone later mine shared old user user old".split()


@both_ways
async def test_git_is_never_touched(root, trace):
    user(root, f"git init -q; echo 1 > a; echo 1 > b; git add .; {GIT} commit -qm first")
    user(root, f"echo 2 > a; {GIT} stash -q; echo 3 > a; git add a; echo 4 > a")
    async with task(root, trace=trace) as snapshots:
        await edit(snapshots, "a", b"task\n")
        await command(snapshots, "echo task > c; git init -q inner; echo task > inner/d")
        user(root, f"echo user > b; {GIT} commit -qm second b")
        before = picture(root / ".git")
        assert paths(await snapshots.diff()) == ["a", "c", "inner/d"]
        result = await snapshots.rollback(0)
    assert result == Rollback(("a", "c", "inner/d"), ("inner",), ("inner/.git",))
    assert picture(root / ".git") == before
    assert user(root, "cat a b") == b"4\nuser\n"


async def test_a_users_edit_between_two_of_the_tasks_is_kept_and_not_in_the_diff(root):
    user(root, "seq 30 > a")
    async with task(root) as snapshots:
        await command(snapshots, "sed -i.bak s/^2$/first/ a; rm a.bak")
        user(root, "sed -i.bak s/^15$/user/ a; rm a.bak")
        users = (root / "a").read_bytes()
        await edit(snapshots, "a", users.replace(b"29", b"second"))
        diff = await snapshots.diff()
        assert "+first" in diff.text and "+second" in diff.text and "user" not in diff.text
        assert await snapshots.rollback(0) == Rollback(("a",), ("a",))
    assert (root / "a").read_bytes() == users


async def test_a_save_that_gets_an_edit_refused_is_the_users(root):
    user(root, "echo old > a")
    async with task(root) as snapshots:
        with pytest.raises(ToolError):
            async with snapshots.editing(["a"]):
                user(root, "echo user > a")
                raise ToolError("a changed just as it was to be written")
        assert await snapshots.rollback(0) == Rollback()
    assert (root / "a").read_text() == "user\n"


@traced_only
async def test_what_the_user_saves_while_a_command_runs_is_theirs(root):
    user(root, "for name in other earlier later; do echo old > $name; done")
    script = "echo task > later; read go; echo task >> earlier"
    async with task(root) as snapshots:
        async with snapshots.running() as prefix:
            with subprocess.Popen([*prefix, "sh", "-c", script], cwd=root, stdin=-1):
                await until_recorded(root, "+task")
                user(root, "for name in other earlier later new; do echo user > $name; done")
        assert "+user" not in (await snapshots.diff()).text
        assert await snapshots.rollback(0) == Rollback(("earlier",), ("later",))
    assert user(root, "cat *") == b"user\n" * 4


@both_ways
async def test_marks_and_edits_while_a_command_keeps_a_file_open(root, trace):
    script = "exec 3> log; echo 1 >&3; echo 1 > a; echo; read go; echo 2 >&3; echo 3 >> a"
    async with task(root, trace=trace) as snapshots:
        async with snapshots.running() as prefix:
            with subprocess.Popen(
                [*prefix, "sh", "-c", script], cwd=root, stdin=-1, stdout=-1
            ) as p:
                p.stdout.readline()
                await edit(snapshots, "a", b"2\n")
                middle, then = await snapshots.mark(), picture(root)
                assert paths(await snapshots.diff()) == ["a", "log"]
                await command(snapshots, "touch b")
                await asyncio.sleep(0.05)
        assert await snapshots.rollback(middle) == Rollback(("a", "b", "log"))
        assert picture(root) == then
        assert await snapshots.rollback(0) == Rollback(("a", "log"))
    assert picture(root) == {}


@both_ways
async def test_edits_that_keep_the_size_and_time_are_seen(root, trace):
    user(root, "echo 0 > a; touch -r a ../stamp")
    await asyncio.sleep(0.06)
    async with task(root, trace=trace) as snapshots:
        for number in range(1, 6):
            mark = await snapshots.mark()
            await command(snapshots, f"echo {number} > a; touch -r ../stamp a")
            assert f"-{number - 1}\n+{number}\n" in (await snapshots.diff(mark)).text


async def test_a_cancelled_effect_is_recorded_and_ends_there(root):
    async def effect(started):
        async with snapshots.watching():
            user(root, "touch task")
            started.set()
            await asyncio.Event().wait()

    async with task(root) as snapshots:
        for is_patient in (True, False):
            started = asyncio.Event()
            running = asyncio.create_task(effect(started))
            await (started.wait() if is_patient else asyncio.sleep(0))
            running.cancel()
            await asyncio.wait([running])
        user(root, "touch mine")
        assert await snapshots.rollback(0) == Rollback(("task",))


# The tracer


@traced_only
async def test_a_traced_command_cannot_tell(root):
    script = "env | sort; grep SigIgn /proc/self/status; ls /proc/self/fd; cat; echo e >&2; exit 7"

    def run(prefix, script):
        done = subprocess.run(
            [*prefix, "sh", "-c", script],
            input=b"in",
            capture_output=True,
            env={"PATH": os.defpath},
        )
        return done.returncode, done.stdout, done.stderr

    async with task(root) as snapshots, snapshots.running() as prefix:
        assert prefix and run(prefix, script) == run((), script)
        assert run(prefix, "kill -USR1 $$")[0] == -signal.SIGUSR1
        assert subprocess.run([*prefix, "./absent"], capture_output=True).returncode == 127


@traced_only
async def test_every_way_to_write_is_traced(root):
    program = """
import ctypes, mmap, os, struct, threading, time
libc = ctypes.CDLL(None)
folder = os.open("d", os.O_RDONLY)
os.truncate("a", 1)
os.fchmod(os.open("b", os.O_RDONLY), 0o600)
os.chmod(f"/proc/self/fd/{os.open('c', os.O_PATH)}", 0o600)
open("link", "w").write("through a link")
open("dangling", "w").write("made through a link")
open("../shortcut/f", "w").write("from outside")
os.link("g", "hard", dst_dir_fd=folder)
os.mkfifo("fifo")
assert libc.renameat2(-100, b"x", -100, b"y", 2) == 0
os.rename("../outer", "outer")
how = struct.pack("QQQ", os.O_WRONLY | os.O_CREAT, 0o644, 0)
assert libc.syscall(437, folder, b"../by-openat2", how, ctypes.c_long(24)) > 0
thread = threading.Thread(target=os.symlink, args=("nowhere", "new-link"))
thread.start()
with open("h", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
time.sleep(0.1)
mapped[:1] = b"!"
"""
    user(
        root,
        "mkdir d x y ../outer; for f in a b c e f g h x/1 y/2 ../outer/3; do echo $f >$f; done",
    )
    user(root, "ln -s e link; ln -s d/made dangling; ln -s work ../shortcut")
    before = picture(root)
    async with task(root) as snapshots:
        await command(snapshots, shlex.join([sys.executable, "-ISc", program]))
        result = await snapshots.rollback(0)
    assert len(result.restored) == 17 and result == Rollback(result.restored)
    assert picture(root) == before


@traced_only
async def test_writes_are_traced_through_the_sandbox(root):
    user(root, "echo old > a")
    before = picture(root)
    async with task(root) as snapshots:
        workspace = Workspace(root, recorder=snapshots)
        script = 'echo new > "$PWD/a"; ln -s "$PWD" /tmp/way; mkdir /tmp/way/d; cp a d/b'
        assert (await workspace.run(script, timeout=30)).exit_code == 0
        await workspace.aclose()
        assert await snapshots.rollback(0) == Rollback(("a", "d", "d/b"))
    assert picture(root) == before


@traced_only
async def test_what_cannot_be_kept_is_not_overwritten(root):
    user(root, "seq 200000 > a")
    before, limits = picture(root), resource.getrlimit(resource.RLIMIT_FSIZE)
    async with task(root) as snapshots:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))  # as on a full disk
        try:
            with pytest.raises(subprocess.CalledProcessError):
                await command(snapshots, "echo new > a")
            with pytest.raises(StoreError, match="cannot use the snapshots in"):
                await edit(snapshots, "a", b"new")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert picture(root) == before
        await command(snapshots, "echo new > a")
        assert await snapshots.rollback(0) == Rollback(("a",))
    assert picture(root) == before


# What is covered


@both_ways
async def test_dependencies_and_large_files_are_reported_and_source_is_covered(root, trace):
    user(root, "git init -q; printf 'dist\nbuild\nlog' > .gitignore")
    user(root, "mkdir -p build dist vendor/venv node_modules/x")
    user(root, "for f in build/a dist/a vendor/venv/a log node_modules/x/a; do echo old > $f; done")
    user(root, "git add -f build vendor; touch large; truncate -s 33M large")
    async with task(root, trace=trace) as snapshots:
        await command(
            snapshots, "for f in build/a dist/a vendor/venv/a log large; do echo >>$f; done"
        )
        await edit(snapshots, "node_modules/x/a", b"patched\n")
        await edit(snapshots, "lib/dist/made.py", b"1\n")
        await command(snapshots, "echo again >> node_modules/x/a; echo 2 > lib/dist/too.py")
        diff = await snapshots.diff()
        assert diff.uncovered == ("dist", "large", "node_modules")
        assert paths(diff) == [
            *("build/a", "lib/dist/made.py", "lib/dist/too.py", "log"),
            *("node_modules/x/a", "vendor/venv/a"),
        ]
    async with task(root, trace=trace) as snapshots:
        result = await snapshots.rollback(0)
    assert (result.spared, result.uncovered, result.error) == ((), diff.uncovered, None)
    assert user(root, "cat build/a vendor/venv/a log node_modules/x/a") == b"old\n" * 4
    assert not (root / "lib").exists() and (root / "large").stat().st_size > 33 << 20


@both_ways
async def test_what_is_not_kept_is_set_aside_and_never_destroyed(root, trace):
    user(root, "echo precious > large; truncate -s 33M large")
    before = picture(root)
    async with task(root, trace=trace) as snapshots:
        await command(
            snapshots, "mv large moved; mkdir -p node_modules/x; echo 1 >node_modules/x/a"
        )
        await edit(snapshots, "node_modules/x/a", b"patched\n")
        after, mark = picture(root), await snapshots.mark()
        for to, expected in [(0, before), (mark, after), (0, before), (mark, after)]:
            assert await snapshots.rollback(to) == Rollback(("large", "moved", "node_modules"))
            assert picture(root) == expected
        user(root, "echo mine > node_modules/x/notes")
        assert await snapshots.rollback(0) == Rollback(("large", "moved"), ("node_modules",))


@traced_only
async def test_setting_aside_works_across_file_systems(root, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as data:
        monkeypatch.setenv("XDG_DATA_HOME", data)
        async with task(root) as snapshots:
            await command(snapshots, "mkdir -p .venv/bin; echo 1 > .venv/a; ln -s a .venv/b")
            after, mark = picture(root), await snapshots.mark()
            for to, expected in [(0, {}), (mark, after), (0, {}), (mark, after)]:
                assert await snapshots.rollback(to) == Rollback((".venv",))
                assert picture(root) == expected


@both_ways
async def test_caches_and_the_store_are_left_out(root, trace):
    user(root, "echo 1 > s.db")
    async with task(root, trace=trace, exclude=[root / "s.db"]) as snapshots:
        await command(snapshots, "mkdir -p p .pytest_cache; touch p/a .pytest_cache/b .coverage")
        await command(snapshots, "echo 2 > s.db; touch s.db-wal")
        user(root, "mkdir p/__pycache__; touch p/__pycache__/a.pyc")
        diff = await snapshots.diff()
        assert (paths(diff), diff.uncovered) == (["p/a"], ())
        assert await snapshots.rollback(0) == Rollback((".coverage", "p", "p/a"))
    assert user(root, "ls -A; cat s.db").split() == [b"s.db", b"s.db-wal", b"2"]


async def test_a_rollback_does_not_write_through_a_link(root):
    user(root, "mkdir d ../outside; echo old > d/a; echo old > d/b; echo task > ../outside/a")
    async with task(root) as snapshots:
        await command(snapshots, "echo task > d/a; rm d/b")
        user(root, "rm -r d; ln -s ../outside d")
        assert await snapshots.rollback(0) == Rollback(spared=("d/a", "d/b"))
    assert user(root, "ls d/; cat d/a") == b"a\ntask\n"


async def test_the_users_file_returns_to_a_folder_that_the_task_made_and_removed(root):
    async with task(root) as snapshots:
        await command(snapshots, "mkdir d")
        user(root, "echo mine > d/notes")
        await command(snapshots, "rm -r d")
        assert await snapshots.rollback(0) == Rollback(("d/notes",))
    assert (root / "d/notes").read_text() == "mine\n"


async def test_a_workspace_past_the_limit_is_refused(root, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES", 3)
    user(root, "touch a b c d")
    with pytest.raises(ConfigError, match="over 3 files"):
        await Snapshots(root, "task").open()
    user(root, "rm d")
    async with task(root):
        pass


# The diff


async def test_the_diff_is_exact_and_its_text_is_safe(root):
    user(root, "git init -q; git config core.autocrlf true; echo '* text -diff' > .gitattributes")
    user(root, r"printf 'a\r\nb\r\n' > crlf; echo KEY=old > .env; seq 5000 > long")
    async with task(root) as snapshots:
        await edit(snapshots, "crlf", b"a\r\nc\r\n")
        await edit(snapshots, ".env", b"KEY=hunter2\n")
        await edit(snapshots, "image", b"\0\xff")
        await command(snapshots, "seq 5001 10000 > long")
    diff = await Snapshots(root, "task").diff()
    assert [msgspec.structs.astuple(file)[:4] for file in diff.files] == [
        (".env", "changed", 1, 1),
        ("crlf", "changed", 1, 1),
        ("image", "added", 0, 0),
        ("long", "changed", 5000, 5000),
    ]
    assert "-b\r\n+c\r\n" in diff.text and "KEY" not in diff.text and "literal" not in diff.text
    assert b"+KEY=hunter2" in diff.patch
    assert "5001" not in (await snapshots.diff(readable=lambda path: path != "long")).text
    assert await Snapshots(root, "another").diff() == Diff()


async def test_a_secret_is_not_shown_once_a_folder_has_its_name(root):
    user(root, "echo KEY=hunter2 > .env; echo plain > code")
    async with task(root) as snapshots:
        await command(snapshots, "rm .env code; mkdir .env code")
        text = (await snapshots.diff()).text
    assert "hunter2" not in text and "-plain" in text


async def test_nothing_that_a_command_plants_is_run(root, monkeypatch):
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    user(root, "git init -q inner; git -C inner config core.fsmonitor $PWD/bin/git; mkdir bin")
    user(root, "touch inner/a; git -C inner add a")
    user(root, f"printf '#!/bin/sh\ntouch {root}/ran' > bin/git; chmod +x bin/git")
    async with task(root) as snapshots:
        await command(snapshots, "mkdir inner/build; echo 1 > inner/build/a")
        assert paths(await snapshots.diff()) == ["inner/build/a"]
    assert not (root / "ran").exists()


# The lock, and erasing


async def test_one_task_at_a_time(root, monkeypatch):
    user(root, "mkdir inner ../sibling; ln -s work ../alias")
    async with task(root):
        monkeypatch.setenv("XDG_DATA_HOME", str(root.parent / "elsewhere"))
        for other in (root, root / "../alias", root / "inner", root.parent):
            with pytest.raises(WorkspaceBusy, match="another task is at work in"):
                await Snapshots(other, "other").open()
        async with task(root.parent / "sibling", "other"):
            survivor = subprocess.Popen(["cat"], stdin=subprocess.PIPE, close_fds=False)
    with survivor:
        async with task(root, "next"):
            pass


@both_ways
async def test_erasing_leaves_nothing_that_only_that_task_needed(root, trace):
    def is_stored(text):
        return any(text in f.read_bytes() for f in Path.home().rglob("*") if f.is_file())

    async with task(root, "first", trace=trace) as snapshots:
        await command(snapshots, "echo confidential > a")
        await command(snapshots, "true")
        await snapshots.rollback(0)
    assert is_stored(b"confidential")
    assert stat.S_IMODE(next(Path.home().rglob("snapshots")).stat().st_mode) == 0o700
    async with task(root, "second", trace=trace) as snapshots:
        await erase("first")
        await erase("first")
        await command(snapshots, "echo kept > b")
    assert not is_stored(b"confidential")
    async with task(root, "second", trace=trace) as snapshots:
        assert await snapshots.rollback(0) == Rollback(("b",))


async def test_snapshots_of_a_newer_format_are_refused_and_left_alone(root):
    async with task(root) as snapshots:
        await edit(snapshots, "a", b"task\n")
    [ledger] = Path.home().rglob("ledger.db")
    with closing(sqlite3.connect(ledger)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("PRAGMA user_version=2")
    stored = ledger.read_bytes()
    for verb in snapshots.open, snapshots.diff:
        with pytest.raises(StoreError, match="newer Minutebook"):
            await verb()
    assert ledger.read_bytes() == stored


# Crashes

VICTIM = """
import asyncio, json, os, subprocess, sys
from pathlib import Path
from minutebook.team.snapshots import Snapshots

async def main(how, argument):
    snapshots = Snapshots(Path.cwd(), "task", trace=how != "watched")
    await snapshots.open()
    if how == "rollback":
        def die(event, _):
            nonlocal argument
            if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"):
                argument -= 1
                if not argument:
                    os.kill(os.getpid(), 9)
        sys.addaudithook(die)
        await snapshots.rollback(0)
        os._exit(0)
    async with snapshots.editing(["a", "b", "c"]) if how == "edit" else snapshots.running() as argv:
        subprocess.run([*(argv or ()), "sh", "-c", argument])

for line in sys.stdin:  # importing takes longer than all the rest
    if not os.fork():
        asyncio.run(main(*json.loads(line)))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def crash(root):
    def run(*order):
        print(json.dumps(order), file=victim.stdin, flush=True)
        return int(victim.stdout.readline())

    argv = [sys.executable, "-c", VICTIM]
    with subprocess.Popen(argv, cwd=root, stdin=-1, stdout=-1, text=True) as victim:
        yield run


@pytest.mark.parametrize("how", ["edit", "traced", "watched"])
async def test_a_kill_in_a_bracket_is_settled_and_later_edits_are_the_users(root, crash, how):
    user(root, "for name in a b c d; do echo old > $name; done")
    script = "exec 3> a 4> b; echo task >&3; echo task >&4; rm c; kill -9 $PPID"
    assert crash(how, script) == -signal.SIGKILL
    await asyncio.sleep(0.3)
    user(root, "echo user > b; echo user > d; echo user > e")
    async with task(root, "between", trace=False):
        await erase("between")
    async with task(root) as snapshots:
        diff = await snapshots.diff()
        assert (paths(diff), diff.uncovered) == (["a", "c"], () if how == "watched" else ("b",))
        assert (await snapshots.rollback(0)).restored == ("a", "c")
    assert user(root, "cat *").split() == b"old user old user user".split()
    assert len(picture(root)) == 5


async def test_a_rollback_that_is_killed_at_any_step_can_be_repeated_or_undone(root, crash):
    user(root, "mkdir d; echo 1 > a; echo 2 > d/b; chmod 555 d; ln -s a link")
    before = picture(root)
    async with task(root) as snapshots:
        script = "chmod 755 d; echo 3 > d/b; chmod 555 d; rm a link; mkdir -p a .venv/x; touch a/c"
        await command(snapshots, script)
        after, mark = picture(root), await snapshots.mark()
    kills = 0
    while crash("rollback", kills + 1):
        kills += 1
        async with task(root) as snapshots:
            for to, expected in [(0, before), (mark, after)][kills % 2 :]:
                result = await snapshots.rollback(to)
                assert result == Rollback(result.restored) and picture(root) == expected
    assert kills > 10 and picture(root) == before


# Random trees

NAMES = ["a", "b", "c d", '-"\\\n', "é", "build"] + (["\udcff"] if sys.platform == "linux" else [])
SEEDS = range(int(os.environ.get("MINUTEBOOK_TEST_TREES", 6)))
CONTENTS = ["", r"one\ntwo\n", r"a\r\nb", r"\000\377", r"caf\351\n"]


def random_script(chance, steps, signature=""):
    def path():
        return shlex.quote("./" + "/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 3]))))

    def step():
        content, mode = chance.choice(CONTENTS) + signature, chance.choice(["700", "755", "750"])
        one, two = path(), path()
        return chance.choice(
            [
                f"printf '{content}' > {one}",
                f"printf '{content}{chance.random()}' >> {one}",
                f"rm -rf {one}; printf '{content}' > {one}",
                f"rm -f {one}; mkdir -p {one}; printf '{content}' > {one}/a",
                f"mkdir -p {one}",
                f"rm -rf {one}",
                f"mv -f {one} {two}",
                f"cp -Rp {one} {two}",
                f"chmod {mode} {one}",
                f"ln -s {two} {one}; cat {one} 2>&1 | grep -q 'Too many' && rm {one}",  # git balks
            ]
        )

    return "\n".join(step() for _ in range(steps))


def as_git_sees(found):
    return {path: (m[0], m[3], content) for path, (m, content) in found.items() if m[0] != "d"}


@both_ways
@pytest.mark.parametrize("seed", SEEDS)
async def test_random_trees_are_restored_exactly(root, trace, seed):
    chance = random.Random(seed)
    user(root, random_script(chance, 25), check=False)
    shutil.copytree(root, root.parent / "copy", symlinks=True)
    async with task(root, trace=trace) as snapshots:
        steps = [(0, picture(root))]
        for _ in range(3):
            async with snapshots.running() as prefix:
                user(root, random_script(chance, 8), prefix, check=False)
            steps.append((await snapshots.mark(), picture(root)))
        diff = await snapshots.diff()
        msgspec.json.encode(diff)
        (root.parent / "patch").write_bytes(diff.patch)
        # Git knows no empty folders, and will not put a file in the place of one.
        script = "find . -mindepth 1 -type d -empty -delete; git apply --allow-empty ../patch"
        user(root.parent / "copy", script)
        assert as_git_sees(picture(root.parent / "copy")) == as_git_sees(steps[-1][1])
        for mark, expected in [steps[0], steps[-1], *chance.sample(steps, 2)]:
            result = await snapshots.rollback(mark)
            assert picture(root) == expected and result == Rollback(result.restored)


@both_ways
@pytest.mark.parametrize("seed", SEEDS)
async def test_random_edits_by_the_user_outlive_a_rollback(root, trace, seed):
    chance, users = random.Random(-1 - seed), {}

    def user_edits():
        before = picture(root)
        user(root, random_script(chance, 2, "user"), check=False)
        after = picture(root)
        users.update({p: after.get(p) for p in before | after if before.get(p) != after.get(p)})

    user(root, random_script(chance, 25), check=False)
    found = picture(root)
    async with task(root, trace=trace) as snapshots:
        for _ in range(3):
            async with snapshots.running() as prefix:
                if snapshots.traced:
                    user_edits()
                user(root, random_script(chance, 8), prefix, check=False)
            user_edits()
        mark, left = await snapshots.mark(), picture(root)
        result, now = await snapshots.rollback(0), picture(root)
        assert not result.error and not result.uncovered
        for path in found | left | now | users:
            expected = users.get(path, found.get(path))
            if now.get(path) != expected:
                # Only where one side's folder is in the way of the other's file.
                assert any(
                    f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in users
                )
                assert not (expected and expected[1] is not None and path in users) or (
                    os.fsencode(path).decode(errors="backslashreplace") in result.spared
                    and left.get(path) != expected
                )
        assert (await snapshots.rollback(mark)).error is None
        assert picture(root) == left
