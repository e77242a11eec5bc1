"""What a task leaves in its workspace, and the ways back."""

import asyncio
import os
import subprocess

import pytest
from support import Latch, interrupt
from team.playing import CHECK, Cast, app, doing, review, shell, write

from minutebook import (
    InvalidInput,
    ModelError,
    Runtime,
    SessionNotFound,
    StoreError,
)
from minutebook.testing import call
from minutebook.testing.trials import MortalStore
from minutebook.tools import Sandbox


@pytest.mark.parametrize(
    ("scripts", "code", "reason"),
    [
        ({"coder": [doing(write("app.txt", "worse"), then="All tests pass!")]}, 3, "tests_failed"),
        ({"reviewer": [lambda request: review("revise", "No.")]}, 2, "review_rejected"),
        ({"reviewer": [lambda request: "Not JSON."]}, 1, "error"),
        ({"reviewer": [ModelError("the key is wrong", "auth", 401)]}, 1, "error"),
    ],
)
async def test_a_failure_is_rolled_back_and_its_diff_is_kept(
    runtime, project, scripts, code, reason
):
    task = runtime.task(Cast(**scripts).quick(project, max_retries=1))
    report = await task.run("Make it good")

    assert (report.exit_code, report.failure_reason, app(project)) == (code, reason, "bad\n")
    assert report.rollback_report.success and report.touched_files == ["app.txt"]
    assert "-bad" in (await task.diff()).text
    assert (await task.undo_rollback()).restored == ("app.txt",) and app(project) != "bad\n"


async def test_a_follow_up_is_rolled_back_alone_and_set_up_runs_once(runtime, project):
    cast = Cast(coder=[write("app.txt", "good"), "Done.", write("app.txt", "worse"), "Done."])
    team = cast.solo(project, setup_command="echo x >> log.txt")
    task = runtime.task(team, "one")
    await task.run("Make it good")
    second = await runtime.task(team, "one").run("Now improve it", id="again")

    assert (second.exit_code, app(project)) == (3, "good")
    assert (project / "log.txt").read_text() == "x\n"
    assert "Make it good" in cast.briefs("coder")[1]
    assert await task.run("Now improve it", id="again") == second


async def test_a_store_inside_the_workspace_is_no_part_of_the_task(project):
    async with Runtime(project / "s.db") as runtime:
        cast = Cast(coder=[doing(call("shell", command="echo x > s.db; echo y > app.txt"))])
        task = runtime.task(cast.solo(project, sandbox=Sandbox()))
        assert (await task.run("Go")).touched_files == ["app.txt"]
    async with Runtime(project / "s.db") as runtime:
        assert (await runtime.task(id=task.id).report()).exit_code == 3


async def test_an_imported_task_is_only_a_record_and_deleting_erases_snapshots(
    runtime, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    team = Cast().solo(project)
    task = runtime.task(team, "t", owner="ada")
    report = await task.run("Go")
    with pytest.raises(SessionNotFound):
        await runtime.task(id="t", owner="bob").rollback()

    async with Runtime(":memory:") as elsewhere:
        await elsewhere.import_sessions([line async for line in runtime.export("t")])
        copy = elsewhere.task(team, "t")
        assert await copy.report() == report
        for verb in copy.rollback, copy.resume, copy.diff:
            with pytest.raises(InvalidInput, match="can only be read"):
                await verb()
        await elsewhere.delete("t")

    assert "-bad" in (await task.diff()).text

    def kept():
        return [path for path in home.rglob("*") if path.is_file() and "snapshots" in path.parts]

    assert kept() and await runtime.prune(0) == ["t"] and not kept()


async def test_a_rollback_without_its_snapshots_fails(
    runtime, store, project, tmp_path, monkeypatch
):
    latch = Latch()
    task = runtime.task(Cast(coder=[write("app.txt", "good"), latch.turn]).solo(project))
    running = asyncio.create_task(task.run("Go"))
    await latch.reached()
    await interrupt(running)
    monkeypatch.setenv("HOME", str(tmp_path / "another home"))

    async with Runtime(store) as elsewhere:
        await elsewhere.task(id=task.id).cancel()
        assert (await task.report()).exit_code == 5
        assert "snapshots are gone" in (await elsewhere.task(id=task.id).rollback()).error
        with pytest.raises(StoreError, match="snapshots are gone"):
            await task.diff()


async def test_a_failed_follow_up_spares_earlier_work_that_no_diff_shows(runtime, project):
    first = shell("mkdir empty node_modules; touch node_modules/x")
    cast = Cast(coder=[first, "Done.", write("broken", ""), "Done."])
    task = runtime.task(cast.solo(project, test_command="test ! -e broken"))
    report = await task.run("Install it")
    assert (report.uncovered_files, report.rollback_available) == (["node_modules"], True)

    assert (await task.run("Break it")).rollback_report.restored == ["broken"]
    assert sorted(os.listdir(project)) == ["app.txt", "empty", "node_modules"]


async def test_set_up_runs_again_once_it_has_been_rolled_back(runtime, project):
    cast = Cast(coder=["Done.", write("app.txt", "good"), "Done."])
    commands = {"setup_command": "mkdir .venv", "test_command": f"test -d .venv && {CHECK}"}
    task = runtime.task(cast.solo(project, **commands))

    assert [(await task.run(text)).exit_code for text in ("Try", "Again")] == [3, 0]


async def test_a_crash_just_after_the_rollback_loses_neither_the_diff_nor_the_undo(store, project):
    mortal = MortalStore(store)

    async def commit(session, commit, write=mortal.commit):
        if any(b'"rolled_back"' in row.body for row in commit.rows):
            raise StoreError("it died")
        await write(session, commit)

    mortal.commit = commit
    team = Cast(coder=[doing(write("app.txt", "worse"))]).solo(project)
    async with Runtime(mortal) as runtime:
        with pytest.raises(StoreError):
            await runtime.task(team, "t").run("Go")
    assert app(project) == "bad\n"

    async with Runtime(store) as runtime:
        task = runtime.task(team, "t")
        assert (await task.resume()).rollback_report.restored == ["app.txt"]
        assert "+worse" in (await task.diff()).text
        assert (await task.undo_rollback()).restored == ("app.txt",) and app(project) == "worse"


async def test_a_rollback_needs_nothing_that_the_sandbox_did(runtime, project, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    task = runtime.task(Cast().solo(project, sandbox=Sandbox("external", allow_write=[shared])))
    assert (await task.run("Go")).exit_code == 0
    shared.rmdir()

    assert (await task.rollback()).restored == ("app.txt",)


async def test_tasks_are_undone_in_any_order_around_the_users_commits(runtime, project):
    def user(script):
        git = 'git() { command git -c user.name=a -c user.email=a@example.com "$@"; }'
        return subprocess.check_output(["sh", "-ec", f"{git}; {script}"], cwd=project, text=True)

    user(
        "git init -qb main; mkdir src; echo 1 > src/a; git add .; git commit -qm 1; echo 2 >> src/a"
    )
    older = runtime.task(
        Cast(coder=[doing(shell("mv src lib; echo good > app.txt"))]).solo(project)
    )
    newer = runtime.task(Cast(coder=[doing(write("app.txt", "good too"))]).solo(project))
    assert (await older.run("Go")).touched_files == ["app.txt", "lib/a", "src/a"]
    await newer.run("Go")
    head = user("git checkout -qb work; git commit -qm 2 app.txt; git rev-parse HEAD")

    assert (await older.rollback()).spared == ("app.txt",) and app(project) == "good too"
    assert (await older.rollback()).restored == ()
    for task in newer, older:
        assert (await task.rollback()).restored == ("app.txt",)
    assert user("ls; cat app.txt src/a; git rev-parse HEAD") == f"app.txt\nsrc\nbad\n1\n2\n{head}"
    assert (await older.undo_rollback()).restored == ("app.txt",) and app(project) == "good\n"
