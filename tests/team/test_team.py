"""The team through the library: who is asked what, and what is left in the workspace."""

import asyncio
import json
import sys

import pytest
from support import Latch, eventually, interrupt, reply, said
from team.playing import CHECK, Cast, brief, doing, intake, plan, review, step, write

from minutebook import (
    Approvals,
    ConfigError,
    InvalidInput,
    ModelError,
    Prices,
    Runtime,
    SessionNotFound,
    SubagentEvent,
)
from minutebook.team import CommandOutput, Team, TeamOptions
from minutebook.testing import call
from minutebook.tools import Policy, Skills

UNITTEST = f"{sys.executable} -m unittest"


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "app.txt").write_text("bad\n")
    return folder


def app(project):
    return (project / "app.txt").read_text()


def unittests(**outcomes):
    cases = [f"    def test_{name}(self): assert {ok}\n" for name, ok in outcomes.items()]
    return "import unittest\nclass T(unittest.TestCase):\n" + "".join(cases)


async def test_a_small_task_costs_five_calls_and_each_role_has_its_own_tools(runtime, project):
    cast = Cast()
    report = await runtime.task(cast.team(project)).run("Make it good")

    assert (report.exit_code, report.final_state, report.summary) == (0, "completed", "All done.")
    assert report.touched_files == ["app.txt"] and app(project) == "good\n"
    assert (report.test_result.passed, report.test_result.baseline) == (True, "failed")
    assert cast.calls() == {"leader": 1, "coder": 2, "reviewer": 1, "liaison": 1}
    assert "-bad\n+good" in cast.briefs("reviewer")[0]
    assert "Before any change" in cast.briefs("leader")[0]
    for role in "leader", "reviewer", "liaison":
        offered = {tool.name for tool in cast.models[role].requests[0].tools}
        assert offered <= {"read_file", "glob", "grep", "read_diff"}


async def test_solo_is_one_coder_and_the_tester(runtime, project):
    cast = Cast(coder=[write("app.txt", "ugly"), "Done.", write("app.txt", "good"), "Fixed."])
    report = await runtime.task(cast.team(project, solo=True)).run("Make it good")

    assert (report.exit_code, report.retries, cast.calls()) == (0, 1, {"coder": 4})
    assert report.retry_telemetry.phase_retries == {"test": 1, "review": 0}


async def test_a_revision_is_tested_again_and_a_fix_is_reviewed_again(runtime, project):
    edits = [[write("app.txt", text), "Done."] for text in ("good 1", "broken", "good 3")]
    cast = Cast(
        coder=[turn for edit in edits for turn in edit],
        reviewer=[review("revise", "Drop the 1."), review()],
        debugger=["It says broken."],
    )
    report = await runtime.task(cast.team(project)).run("Make it good")

    assert (report.exit_code, app(project)) == (0, "good 3")
    assert report.retry_telemetry.total_attempts == 3
    _, revise, fix = cast.briefs("coder")
    assert "Drop the 1." in revise and "It says broken." in fix
    assert "+good 3" in cast.briefs("reviewer")[1]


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
    task = runtime.task(Cast(**scripts).team(project, max_retries=1))
    report = await task.run("Make it good")

    assert (report.exit_code, report.failure_reason, app(project)) == (code, reason, "bad\n")
    assert report.rollback_report.success and report.touched_files == ["app.txt"]
    assert "-bad" in (await task.diff()).text
    assert (await task.undo_rollback()).restored == ("app.txt",) and app(project) != "bad\n"


async def test_the_leader_can_decline_or_answer_but_cannot_talk_failing_tests_away(
    runtime, project
):
    cast = Cast(leader=[plan(decision=each) for each in ("decline", "answer", "answer")])
    task = runtime.task(cast.team(project))

    assert [(await task.run(text)).exit_code for text in ("Fly", "Is it good?")] == [2, 3]
    (project / "app.txt").write_text("good")
    assert (await task.run("And now?")).summary == "The plan."
    assert cast.calls() == {"leader": 3}


async def test_a_complex_task_is_designed_built_in_waves_and_documented(runtime, project):
    together = asyncio.Barrier(2)

    async def coder(request):
        if request.messages[-1].call:
            return "Done."
        if "Do step 3" in brief(request):
            assert brief(request).count("Its Coder said: Done.") == 2
            return write("app.txt", "good")
        await together.wait()
        return write("a.txt" if "Do step 1" in brief(request) else "b.txt", "new")

    steps = step("a", "a.txt"), step("b", "b.txt"), step("join", "app.txt", after=[1])
    cast = Cast(
        leader=[plan(decision="design", message="How?"), plan(*steps, docs="Mention it.")],
        architect=["Like so."],
        coder=[coder],
        docs=[doing(write("README.md", "It is good."))],
    )
    task = runtime.task(cast.team(project))
    report = await task.run("Make it good")

    assert report.touched_files == ["README.md", "a.txt", "app.txt", "b.txt"]
    assert all("Like so." in each for each in cast.briefs("coder"))
    assert "It is good." in cast.briefs("reviewer")[0]
    labels = [each.label for each in (await task.status()).steps]
    assert labels == ["as found", "a; b", "join", "documentation"]

    await runtime.task(id=task.id).rollback(to=1)
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "app.txt", "b.txt"]
    assert app(project) == "bad\n"
    with pytest.raises(InvalidInput, match="steps 0 to 4, not 9"):
        await task.rollback(to=9)


@pytest.mark.parametrize("files", [["app.txt"], ["./App.txt"], ["*.txt"], ["."], []])
async def test_steps_that_may_share_a_file_take_turns(runtime, project, files):
    cast = Cast(leader=[plan(step("one", "app.txt"), step("two", *files))])
    task = runtime.task(cast.team(project, baseline=False))

    assert (await task.run("Make it good")).exit_code == 0
    assert "coder-2" not in await task.sessions()


@pytest.mark.parametrize(
    ("after", "allow_failing", "code"),
    [
        (unittests(old=False, new=True), True, 0),
        (unittests(old=False, new=True), False, 3),
        (unittests(old=True, new=False), True, 3),
        ("", True, 3),  # deleting the tests is no way to pass
    ],
)
async def test_only_failures_from_the_start_may_be_allowed(
    runtime, project, after, allow_failing, code
):
    (project / "test_it.py").write_text(unittests(old=False))
    team = Cast(coder=[doing(write("test_it.py", after))]).team(
        project, solo=True, max_retries=0, test_command=UNITTEST, allow_failing=allow_failing
    )
    report = await runtime.task(team).run("Add a test")

    assert (report.exit_code, report.test_result.passed) == (code, False)


async def test_no_tests_is_reported_as_that(runtime, project):
    report = await runtime.task(Cast().team(project, solo=True, test_command=None)).run("Go")

    assert report.exit_code == 0
    assert (report.test_result.outcome, report.test_result.passed) == ("no_tests", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_command": "no-such-runner"}, "no-such-runner"),
        ({"setup_command": "echo half > made.txt; echo it broke; false"}, "it broke"),
        ({"budget_usd": 1}, "price"),
        ({"policy": Policy(forbid=("grep",))}, "may not run"),
    ],
)
async def test_what_cannot_work_is_refused_before_any_model_call(
    runtime, project, options, message
):
    cast = Cast()
    report = await runtime.task(cast.team(project, **options)).run("Go")

    assert (report.exit_code, cast.calls()) == (4, {})
    assert message in report.error and not (project / "made.txt").exists()


async def test_a_follow_up_is_rolled_back_alone_and_set_up_runs_once(runtime, project):
    cast = Cast(coder=[write("app.txt", "good"), "Done.", write("app.txt", "worse"), "Done."])
    team = cast.team(project, solo=True, max_retries=0, setup_command="echo x >> log.txt")
    task = runtime.task(team, "one")
    await task.run("Make it good")
    second = await runtime.task(team, "one").run("Now improve it", id="again")

    assert (second.exit_code, app(project)) == (3, "good")
    assert (project / "log.txt").read_text() == "x\n"
    assert "Make it good" in cast.briefs("coder")[1]
    assert await task.run("Now improve it", id="again") == second


async def test_the_liaison_clarifies_or_just_replies(runtime, other, project):
    asks = call("ask_user", question="Which file?")
    cast = Cast(liaison=[intake("reply", "Hello."), asks, intake("work", "It is app.txt."), "Ok."])
    task = runtime.task(cast.team(project, attended=True))
    assert (await task.run("Hi")).summary == "Hello." and cast.calls() == {"liaison": 1}

    waiting = await task.run("Make it good")
    assert (waiting.status, waiting.exit_code) == ("waiting", 8)
    handle, _ = await other.request(waiting.pending_requests[0])
    await handle.answer(waiting.pending_requests[0], "app.txt")

    assert (await task.resume()).exit_code == 0
    assert "It is app.txt." in cast.briefs("leader")[0]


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
    team = cast.team(project, solo=True, approvals=approvals, policy=Policy(ask=("tee",)))
    report = await runtime.task(team).run("Go", wait=True)

    assert (report.exit_code, app(project)) == (code, "good\n" if approved else "bad\n")
    [decision] = report.approval_decisions
    assert (decision.agent_id, decision.tool, decision.approved) == ("coder", "shell", approved)


async def test_a_detected_test_command_is_subject_to_the_policy(runtime, project):
    (project / "Makefile").write_text(f"test:\n\t{CHECK}\n")
    team = Cast().team(project, solo=True, test_command=None, policy=Policy(ask=("make",)))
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
    task = runtime.task(cast.team(project, baseline=False))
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
    task = runtime.task(cast.team(project, solo=True, policy=Policy(ask=("tee",))))
    await task.run("Go")
    await task.send("Use write_file", steer=True)

    assert (await task.resume()).exit_code == 0
    assert "Use write_file" in said(cast.models["coder"].requests[1], "user")[-1]


@pytest.mark.parametrize(
    ("options", "code", "reason"),
    [({"deadline": 1}, 6, "deadline"), ({"max_runtime": 1}, 6, "max_runtime")],
)
async def test_time_runs_out(runtime, project, options, code, reason):
    cast = Cast(coder=[write("app.txt", "good"), Latch().turn])
    report = await runtime.task(cast.team(project, solo=True, **options)).run("Go")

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
    report = await runtime.task(cast.team(project, budget_usd=usd)).run("Go")

    assert (report.exit_code, report.budget_exceeded) == (code, True)
    assert report.cost > usd and "liaison" not in cast.calls()


async def test_one_task_at_a_time_and_a_cancel_from_elsewhere_rolls_back(runtime, other, project):
    latch = Latch()
    task = runtime.task(Cast(coder=[write("app.txt", "good"), latch.turn]).team(project, solo=True))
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
    team = Cast(coder=[write("app.txt", "good"), latch.turn, "Done."]).team(project, solo=True)
    async with Runtime(store) as runtime:
        running = asyncio.create_task(runtime.task(team, "t").run("Go"))
        await latch.reached()
        await interrupt(running)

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


async def test_a_follower_sees_roles_and_test_output_and_can_drive(runtime, project):
    task = runtime.task(Cast().team(project, solo=True, test_command=f"echo checking; {CHECK}"))
    await task.send("Go")
    seen = []
    async for event in task.events(drive=True):
        seen.append(event)
        if type(event).__name__ == "Finished":
            break

    assert "checking" in "".join(each.text for each in seen if isinstance(each, CommandOutput))
    assert {each.call for each in seen if isinstance(each, SubagentEvent)} == {"coder"}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("AGENTS.md", b"Use tabs.\nAlways."),
        ("agents.md", b"\xef\xbb\xbfUse tabs.\r\nAlways.\r\n\r\n"),
    ],
)
async def test_the_projects_instructions_skills_and_tools_are_honoured(
    runtime, project, tmp_path, name, data
):
    def stamp() -> str:
        """Write by a way of its own."""
        return str((project / "stamp.txt").write_text("x"))

    (project / name).write_bytes(data)
    (skill := tmp_path / "skills/tabs").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tabs\ndescription: On tabs.\n---\nLike so.")
    cast = Cast(coder=[doing(call("stamp"), write("app.txt", "good"))])
    report = await runtime.task(cast.team(project, tools=[stamp, Skills(skill)])).run("Go")

    assert report.touched_files == ["app.txt", "stamp.txt"]
    for role in cast.calls():
        request = cast.models[role].requests[0]
        assert request.instructions.count("Use tabs.\nAlways.") == 1
        assert "On tabs." in str(request.tools)
        assert ("stamp" in [tool.name for tool in request.tools]) == (role == "coder")


async def test_instructions_that_are_a_link_to_a_secret_are_not_read(runtime, project, tmp_path):
    (tmp_path / "outside.txt").write_text("hunter2")
    (project / ".env").write_text("hunter2")
    for target in tmp_path / "outside.txt", project / ".env":
        (project / "AGENTS.md").unlink(missing_ok=True)
        (project / "AGENTS.md").symlink_to(target)
        cast = Cast()
        await runtime.task(cast.team(project, solo=True, baseline=False)).run("Go")
        assert "hunter2" not in cast.models["coder"].requests[0].instructions


async def test_a_long_diff_is_cut_and_can_be_read_file_by_file(runtime, project):
    cast = Cast(
        coder=[doing(write("a.txt", "long line\n" * 4200), write("app.txt", "good"))],
        reviewer=[call("read_diff", path="app.txt"), review()],
    )
    await runtime.task(cast.team(project)).run("Go")

    assert "+good" not in cast.briefs("reviewer")[0]
    assert "+good" in said(cast.models["reviewer"].requests[1], "tool")[0]


async def test_a_store_inside_the_workspace_is_no_part_of_the_task(project):
    async with Runtime(project / "s.db") as runtime:
        cast = Cast(coder=[doing(call("shell", command="echo x > s.db; echo y > app.txt"))])
        task = runtime.task(cast.team(project, solo=True, max_retries=0))
        assert (await task.run("Go")).touched_files == ["app.txt"]
    async with Runtime(project / "s.db") as runtime:
        assert (await runtime.task(id=task.id).report()).exit_code == 3


async def test_an_imported_task_is_only_a_record_and_deleting_erases_snapshots(
    runtime, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    team = Cast().team(project)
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


async def test_mistakes_are_named(runtime, project, tmp_path):
    with pytest.raises(ConfigError, match="no role"):
        Team("openai:gpt-5", models={"tester": "openai:gpt-5"})
    with pytest.raises(ConfigError, match="needs the baseline"):
        TeamOptions(allow_failing=True, baseline=False)
    with pytest.raises(InvalidInput, match="empty"):
        await runtime.task(Cast().team(project)).run(" ")
    assert "no folder" in (await runtime.task(Cast().team(tmp_path / "gone")).run("Go")).error

    await runtime.task(Cast().team(project), "t").send("Go")
    with pytest.raises(ConfigError, match="works in"):
        await runtime.task(Cast().team(tmp_path), "t").resume()
    with pytest.raises(ConfigError, match="needs its team"):
        await runtime.task(id="t").resume()


async def test_a_rollback_without_its_snapshots_fails(
    runtime, store, project, tmp_path, monkeypatch
):
    latch = Latch()
    task = runtime.task(Cast(coder=[write("app.txt", "good"), latch.turn]).team(project, solo=True))
    running = asyncio.create_task(task.run("Go"))
    await latch.reached()
    await interrupt(running)
    monkeypatch.setenv("HOME", str(tmp_path / "another home"))

    async with Runtime(store) as elsewhere:
        await elsewhere.task(id=task.id).cancel()
        assert (await task.report()).exit_code == 5
        assert "snapshots are gone" in (await elsewhere.task(id=task.id).rollback()).error
