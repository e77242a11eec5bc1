"""Limits, cancels and resumes: every request can be brought to an end."""

import asyncio

import pytest
from support import Latch, eventually, interrupt, reply
from team.playing import Cast, app, plan, review, write

from minutebook import (
    ConfigError,
    InvalidInput,
    Prices,
    Runtime,
)


@pytest.mark.parametrize(
    ("options", "code", "reason"),
    [({"deadline": 1}, 6, "deadline"), ({"max_runtime": 1}, 6, "max_runtime")],
)
async def test_time_runs_out(runtime, project, options, code, reason):
    cast = Cast(coder=[write("app.txt", "good"), Latch().turn])
    report = await runtime.task(cast.solo(project, **options)).run("Go")

    assert (report.exit_code, report.failure_reason, app(project)) == (code, reason, "bad\n")


@pytest.mark.parametrize(("usd", "code"), [(0.5, 7), (1.5, 0)])
async def test_one_budget_covers_all_roles_but_never_undoes_accepted_work(
    runtime, project, usd, code
):
    dollar = (1_000_000, 0)
    cast = Cast(
        Prices(1, 1),
        leader=[reply(plan(), tokens=dollar)],
        reviewer=[reply(review(), tokens=dollar)],
    )
    report = await runtime.task(cast.quick(project, budget_usd=usd)).run("Go")

    assert (report.exit_code, report.budget_exceeded) == (code, True)
    assert report.cost > usd and "liaison" not in cast.calls()


async def test_one_task_at_a_time_and_a_cancel_from_elsewhere_rolls_back(runtime, other, project):
    latch = Latch()
    task = runtime.task(Cast(coder=[write("app.txt", "good"), latch.turn]).solo(project))
    running = asyncio.create_task(task.run("Go"))
    await latch.reached()

    second = await other.task(Cast().team(project)).run("Me too")
    assert (second.exit_code, app(project)) == (4, "good")
    with pytest.raises(InvalidInput, match="cancel it first"):
        await other.task(id=task.id).rollback()

    assert await other.task(id=task.id).cancel()
    assert ((await running).exit_code, app(project), latch.cancelled) == (130, "bad\n", 1)
    assert not await task.cancel()


@pytest.mark.parametrize("way", ["resume", "background", "cancel", "rollback"])
async def test_an_interrupted_task_can_go_either_way(store, project, way):
    latch = Latch("Done.")
    team = Cast(coder=[write("app.txt", "good"), latch.turn, "Done."]).solo(project)
    await stopped_at(store, team, latch)

    async with Runtime(store, teams=[team], background=way == "background") as runtime:
        task = runtime.task(id="t")
        if way != "background":
            await getattr(task, way)()

        async def has_ended():
            return (await task.status()).phase == "idle"

        await eventually(has_ended)
        goes_on = way in ("resume", "background")
        assert (await task.report()).exit_code == (0 if goes_on else 130)
        assert app(project) == ("good" if goes_on else "bad\n")


async def stopped_at(store, team, latch):
    async with Runtime(store) as runtime:
        running = asyncio.create_task(runtime.task(team, "t").run("Go"))
        await latch.reached()
        await interrupt(running)


@pytest.mark.parametrize(
    ("changed", "code"),
    [
        ({"solo": True}, 0),
        ({"test_command": "false"}, 3),
        ({"test_command": "false", "baseline": True, "allow_failing": True}, 3),
    ],
)
async def test_options_may_change_at_a_resume(store, project, changed, code):
    latch = Latch()
    coder = [write("app.txt", "good"), "Done.", review()]  # solo, its model ends the open review
    cast = Cast(coder=coder, reviewer=[latch.turn, review()])
    await stopped_at(store, cast.quick(project), latch)
    async with Runtime(store) as runtime:
        report = await runtime.task(cast.quick(project, max_retries=0, **changed), "t").resume()

    assert report.exit_code == code


@pytest.mark.parametrize(("keep", "code"), [(False, 5), (True, 130)])
async def test_a_task_whose_workspace_has_moved_can_be_ended_and_later_undone(
    runtime, store, project, keep, code
):
    latch = Latch()
    team = Cast(coder=[write("app.txt", "good"), latch.turn]).solo(project)
    await stopped_at(store, team, latch)
    moved, task = project.rename(project.with_name("moved")), runtime.task(team, "t")
    with pytest.raises(ConfigError, match="no folder"):
        await task.resume()

    assert await task.cancel(keep=keep)
    report = await task.report()
    assert (report.exit_code, report.touched_files) == (code, ["app.txt"])
    assert "+good" in (await task.diff()).text
    assert "move it back" in (await task.rollback()).error
    moved.rename(project)
    assert (await task.rollback()).restored == ("app.txt",) and app(project) == "bad\n"
