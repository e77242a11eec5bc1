"""Nothing is accepted past failing tests, or without the Reviewer's seeing it."""

import sys

import pytest
from support import results
from team.playing import CHECK, Cast, app, doing, plan, review, shell, write

from minutebook.testing import call
from minutebook.tools import Policy

UNITTEST = f"{sys.executable} -Sm unittest"


def unittests(**outcomes):
    cases = [f"    def test_{name}(self): assert {ok}\n" for name, ok in outcomes.items()]
    return "import unittest\nclass T(unittest.TestCase):\n" + "".join(cases)


async def test_a_revision_is_tested_again_and_a_fix_is_reviewed_again(runtime, project):
    edits = [[write("app.txt", text), "Done."] for text in ("good 1", "broken", "good 3")]
    cast = Cast(
        coder=[turn for edit in edits for turn in edit],
        reviewer=[review("revise", "Drop the 1."), review()],
        debugger=["It says broken."],
    )
    report = await runtime.task(cast.quick(project)).run("Make it good")

    assert (report.exit_code, app(project)) == (0, "good 3")
    assert report.retry_telemetry.total_attempts == 3
    _, revise, fix = cast.briefs("coder")
    assert "Drop the 1." in revise and "It says broken." in fix
    assert "+good 3" in cast.briefs("reviewer")[1]


async def test_the_leader_can_decline_or_answer_but_cannot_talk_failing_tests_away(
    runtime, project
):
    cast = Cast(leader=[plan(decision=each) for each in ("decline", "answer", "answer")])
    task = runtime.task(cast.quick(project, baseline=True))

    assert [(await task.run(text)).exit_code for text in ("Fly", "Is it good?")] == [2, 3]
    (project / "app.txt").write_text("good")
    assert (await task.run("And now?")).summary == "The plan."
    assert cast.calls() == {"leader": 3}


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
    team = Cast(coder=[doing(write("test_it.py", after))]).solo(
        project, baseline=True, test_command=UNITTEST, allow_failing=allow_failing
    )
    report = await runtime.task(team).run("Add a test")

    assert (report.exit_code, report.test_result.passed) == (code, False)


async def test_a_run_that_stops_at_an_old_failure_may_hide_new_ones(runtime, project):
    tests = "def test_old(): assert False\ndef test_other(): assert {}\n"
    (project / "test_it.py").write_text(tests.format(True))
    team = Cast(coder=[doing(write("test_it.py", tests.format(False)))]).solo(
        project, baseline=True, test_command=f"{sys.executable} -m pytest -x", allow_failing=True
    )
    report = await runtime.task(team).run("Change a test")

    assert (report.exit_code, report.test_result.new_failures) == (3, ["the run broke off"])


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


async def test_without_a_baseline_a_change_still_cannot_choose_its_judge(runtime, project):
    (project / "Makefile").write_text(f"test:\n\t{CHECK}\n")
    cast = Cast(coder=[doing(write("Makefile", "all:\n"))])
    report = await runtime.task(cast.solo(project, test_command=None)).run("Go")

    assert report.status == "failure" and report.test_result.command == "make test"


async def test_tests_that_have_failed_cannot_go_missing(runtime, project):
    edits = [write("test_it.py", unittests(new=False)), "Done.", write("test_it.py", ""), "Done."]
    team = Cast(coder=edits).solo(project, test_command=UNITTEST, max_retries=1)
    report = await runtime.task(team).run("Add a test")

    assert (report.exit_code, report.test_result.outcome) == (3, "no_tests")


@pytest.mark.parametrize(("retries", "code"), [(0, 4), (1, 0)])
async def test_first_tests_whose_runner_is_missing_may_be_rewritten(
    runtime, project, retries, code
):
    missing = write("Makefile", "test:\n\tno-such-runner\n")
    cast = Cast(coder=[missing, "Done.", write("Makefile", "check:\n\ttrue\n"), "Done."])
    team = cast.solo(project, baseline=True, test_command=None, max_retries=retries)

    assert (await runtime.task(team).run("Add a test")).exit_code == code


async def test_the_tests_do_not_run_bytecode_that_a_role_left(runtime, project):
    (project / "answer.py").write_text("assert False\n")
    plant = (
        "import importlib.util as u, py_compile as p; p.compile('/dev/null',"
        " u.cache_from_source('answer.py'), invalidation_mode=p.PycInvalidationMode.UNCHECKED_HASH)"
    )
    check = f"{sys.executable} -Sc 'import answer'"
    cast = Cast(coder=[doing(shell(f'{sys.executable} -Sc "{plant}" && {check} && echo planted'))])
    report = await runtime.task(cast.solo(project, test_command=check)).run("Go")

    assert "planted" in results(cast.models["coder"])[0] and report.exit_code == 3


async def test_the_reviewer_is_told_of_every_change_and_can_read_each(runtime, project):
    (project / "a.txt").write_text("a file\n")
    (project / "mode.txt").touch(0o600)
    (project / "node_modules").mkdir()
    script = (
        "rm a.txt; ln -s app.txt a.txt; chmod 666 mode.txt; touch node_modules/x; seq 9000 > aa"
    )
    edits = shell(script), write("app.txt", "good"), write("z.tsbuildinfo", "smuggled")
    asked = ["app.txt", "./a.txt", "z.tsbuildinfo", "mode.txt", "made.txt", "."]
    cast = Cast(
        coder=[doing(*edits)], reviewer=[[call("read_diff", path=p) for p in asked], review()]
    )
    team = cast.quick(project, test_command="echo by-tests > made.txt")
    await runtime.task(team).run("Go")

    [told] = cast.briefs("reviewer")
    assert "+good" not in told and "The diff is cut" in told
    assert "not shown: node_modules (during: the edit)" in told
    wanted = ["+good", "+app.txt", "+smuggled", "new mode 666", "+by-tests", "added aa (+9000 -0)"]
    for text, result in zip(wanted, results(cast.models["reviewer"]), strict=True):
        assert text in result
