"""Approvals and notes, from one process or several."""

import asyncio
import json
import os

import pytest
from support import Latch, entries, eventually, interrupt, said
from team.playing import CHECK, Cast, app, brief, doing, plan, review, step, write

from minutebook import (
    Approvals,
    ModelError,
)
from minutebook.team.entries import TeamChanged
from minutebook.testing import call
from minutebook.tools import Policy


@pytest.mark.parametrize(
    ("approvals", "code", "approved"),
    [
        (Approvals("reject"), 2, False),
        (Approvals("auto-approve"), 0, True),
        (Approvals("allow"), 0, True),
        (Approvals(timeout=0.01, on_timeout="allow"), 0, True),
        (Approvals(timeout=0.01, on_timeout="fail"), 6, False),
    ],
)
async def test_requests_are_decided_at_the_task(runtime, project, approvals, code, approved):
    cast = Cast(coder=[doing(call("shell", command="echo good | tee app.txt"))])
    team = cast.solo(project, approvals=approvals, policy=Policy(ask=("tee",)))
    report = await runtime.task(team).run("Go", wait=True)

    assert (report.exit_code, app(project)) == (code, "good\n" if approved else "bad\n")
    [decision] = report.approval_decisions
    assert (decision.agent_id, decision.tool, decision.approved) == ("coder", "shell", approved)


async def test_a_detected_test_command_is_subject_to_the_policy(runtime, project):
    (project / "Makefile").write_text(f"test:\n\t{CHECK}\n")
    team = Cast().solo(project, test_command=None, policy=Policy(ask=("make",)))
    for decide, code in ("deny", 2), ("approve", 0):
        task = runtime.task(team)
        await task.run("Go")
        [request] = await task.pending()
        assert json.loads(request.arguments)["command"].startswith("make")
        await getattr(task, decide)(request.id)
        assert (await task.resume()).exit_code == code


async def test_a_note_reaches_the_coder_at_work_and_a_late_one_becomes_a_request(runtime, project):
    coding, reviewing = Latch(write("app.txt", "good")), Latch(review())
    cast = Cast(
        coder=[coding.turn, lambda request: "Done."],
        reviewer=[reviewing.turn, lambda request: review()],
    )
    task = runtime.task(cast.quick(project))
    running = asyncio.create_task(task.run("Make it good"))
    for latch, note in (coding, "Be brief"), (reviewing, "Add a joke"):
        await latch.reached()
        await task.send(note, steer=True)
        latch.open()

    assert (await running).exit_code == 0 and (await task.resume()).exit_code == 0
    assert any("Be brief" in each for each in said(cast.models["coder"].requests[-1], "user"))
    assert "Be brief" in cast.briefs("reviewer")[0]
    assert len(cast.briefs("leader")) == 2 and "Add a joke" in cast.briefs("leader")[1]


async def test_a_note_denies_what_is_pending(runtime, project):
    cast = Cast(coder=[call("shell", command="tee app.txt"), write("app.txt", "good"), "Done."])
    task = runtime.task(cast.solo(project, policy=Policy(ask=("tee",))))
    await task.run("Go")
    await task.send("Use write_file", steer=True)

    assert (await task.resume()).exit_code == 0
    assert "Use write_file" in said(cast.models["coder"].requests[1], "user")[-1]


def asking():
    """A Coder who makes one change, and needs approval for the next."""
    return Cast(coder=[write("first.txt", "1"), write("app.txt", "good"), "Done."])


ASK = Policy(ask=("write:app.txt",))


@pytest.mark.parametrize("way", ["resume", "cancel"])
@pytest.mark.parametrize("drives", [False, True], ids=["follower", "attendant"])
async def test_a_process_that_stays_with_a_waiting_task_does_not_keep_others_out(
    runtime, other, project, way, drives
):
    async def follow():
        async for _ in task.events(drive=drives):
            pass

    team = asking().solo(project, policy=ASK)
    task, elsewhere = runtime.task(team, "t"), other.task(team, "t")
    await task.send("Go")
    following = asyncio.create_task(follow())
    waiting = await task.resume()
    assert (waiting.exit_code, waiting.touched_files) == (8, ["first.txt"])

    if way == "resume":
        await elsewhere.approve(waiting.pending_requests[0])
    await getattr(elsewhere, way)()
    assert (await task.report()).exit_code == (0 if way == "resume" else 130)
    assert (project / "first.txt").exists() == (way == "resume")
    await interrupt(following)


async def test_a_task_that_is_left_waiting_has_freed_its_workspace(runtime, project):
    assert (await runtime.task(asking().solo(project, policy=ASK)).run("Go")).exit_code == 8
    assert (await runtime.task(Cast().solo(project)).run("Go")).exit_code == 0


async def test_two_who_wait_with_different_options_come_to_rest(runtime, other, project):
    cast = asking()
    one, two = (
        each.task(cast.solo(project, policy=ASK, max_rounds=rounds), "t")
        for each, rounds in [(runtime, 10), (other, 20)]
    )
    [request] = (await one.run("Go")).pending_requests
    both = asyncio.gather(one.resume(wait=True), two.resume(wait=True))
    await asyncio.sleep(0.3)
    assert len(await entries(one, TeamChanged)) <= 3

    await two.approve(request)
    assert [each.exit_code for each in await both] == [0, 0]


@pytest.mark.parametrize("fails", [False, True])
async def test_one_coder_waits_while_another_works_or_fails(runtime, project, fails):
    async def coder(request):
        if request.messages[-1].call:
            return "Done."
        if "Do step 1" in brief(request):
            return [write("first.txt", "1"), write("app.txt", "good")]
        await eventually(task.pending)
        if fails:
            raise ModelError("the key is wrong", "auth", 401)
        return write("b.txt", "2")

    cast = Cast(leader=[plan(step("a", "app.txt"), step("b", "b.txt"))], coder=[coder])
    task = runtime.task(cast.quick(project, policy=ASK))
    report = await task.run("Go")
    if not fails:
        assert report.touched_files == ["b.txt", "first.txt"]
        await task.approve(report.pending_requests[0])
        report = await task.resume()

    assert (report.exit_code, report.pending_requests) == (int(fails), [])
    assert len(os.listdir(project)) == (1 if fails else 3)
