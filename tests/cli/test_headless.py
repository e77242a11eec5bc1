"""Every way out of a headless task gives one report, and its exit code."""

import json
import signal
from urllib.parse import urlsplit

import pytest
from cli.coding import SCHEMA, SOLO, report_in
from team.playing import CHECK, review, write

from minutebook.models.errors import ModelError

BROKEN = "sys.modules['minutebook.cli.coding.tasks'] = None"
FAIL_FAST = ("--test-command", CHECK, "--no-baseline", "--max-retries", "0")


def then(turn):
    """A Coder that changes a file first, so that there is something to roll back."""
    return lambda r: turn(r) if r.messages[-1].call else write("app.txt", "changed\n")


def test_the_published_schema_is_current(cli):
    assert json.loads(cli("code", "--schema").stdout) == SCHEMA


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["code", "Go", "--max-retries", "many"], 4, "--max-retries"),
        (["code", "Go"], 4, "give --model"),
        (["code", "Go", "--store", "notes.txt"], 1, "notes.txt"),
        (["code", "Go", "--store", "nosql://me:hunter2@127.0.0.1/x"], 4, "postgresql://"),
        (["resume", "nothing", "--headless"], 1, "no session 'nothing'"),
    ],
)
def test_what_stops_a_task_from_starting(cli, arguments, code, words):
    cli.write("notes.txt", "This is no store, but it is long enough to be taken for one." * 9)
    done = cli(*arguments, code=code)
    report = report_in(done.stdout, code)
    assert words in report["error"] and report["task_id"] is None
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("options", "roles", "code", "reason"),
    [
        (SOLO, {"coder": then(lambda r: ModelError("No.", "invalid_request", 400))}, 1, "error"),
        (FAIL_FAST, {"reviewer": lambda r: review("revise", "No.")}, 2, "review_rejected"),
        ((*SOLO, "--ask", "write:app.txt"), {}, 2, "approval_denied"),
        (("--test-command", "no-such-runner"), {}, 4, "config"),
        ((*SOLO, "--test-command", "sleep 60", "--deadline", "1.5"), {}, 6, "deadline"),
        (
            (*SOLO, "--ask", "write:app.txt", "--approval", "interactive")  # noqa: RUF005
            + ("--approval-timeout", "0.1", "--on-timeout", "fail"),
            {},
            6,
            "approval_timeout",
        ),
        ((*SOLO, "--budget-tokens", "1"), {}, 7, "budget"),
    ],
)
def test_a_task_that_fails_is_rolled_back(project, options, roles, code, reason):
    project.cli.write("app.txt", "bad\n")
    report = project.run("code", "Mend it", *options, *project.cast(**roles), code=code)
    assert (report["status"], report["failure_reason"]) == ("failure", reason)
    assert project.text("app.txt") == "bad\n"


def test_having_no_tests_is_no_pass(project):
    tests = project.run("code", "Write it", "--solo", *project.cast())["test_result"]
    assert (tests["outcome"], tests["passed"]) == ("no_tests", False)


def test_without_a_sandbox_it_names_the_way_out(project, cli):
    (folder := project.root.with_name("bin")).mkdir()
    (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (folder / "bwrap").chmod(0o755)
    cli.env["PATH"] = f"{folder}:{cli.env['PATH']}"
    words = ("code", "Mend it", *SOLO, *project.cast())
    assert "--sandbox external" in project.run(*words, code=4)["error"]
    assert not project.server.requests
    assert "sandbox: none" in cli("doctor", *project.server.flags).stdout
    assert project.run(*words, "--sandbox", "external")["test_result"]["passed"]


@pytest.mark.parametrize(
    ("stop", "options", "left"),
    [(signal.SIGINT, [], "bad\n"), (signal.SIGTERM, ["--keep"], "changed\n"), (None, [], "bad\n")],
)
def test_a_signal_or_another_process_cancels_it(project, cli, stop, options, left):
    cli.write("app.txt", "bad\n")
    flags = project.cast(coder=then(project.gated("code", None)))
    process = cli.start("code", "Mend it", "-s", "t", "--patch", "p", *SOLO, *options, *flags)
    project.reach("code", process)
    if stop:
        process.send_signal(stop)
        process.send_signal(stop)
    else:
        assert "rolled back: app.txt" in cli("cancel", "t").stderr
    report = report_in(process.communicate()[0], 130)
    assert (process.returncode, report["final_state"]) == (130, "cancelled")
    assert project.text("app.txt") == left and "+changed" in project.text("p")


def test_a_rollback_that_fails_says_so(project, cli):
    folder = cli.write("folder/app.txt", "bad\n").parent
    flags = project.cast(coder=then(project.gated("code", None)))
    process = cli.start("code", "Mend it", "-s", "t", "--workspace", "folder", *SOLO, *flags)
    project.reach("code", process)
    process.kill()
    process.wait()
    folder.rename(folder.with_name("moved"))
    assert "the rollback failed" in cli("cancel", "t", code=5).stderr
    undone = project.run("resume", "t", code=5)["rollback_report"]
    assert undone["attempted"] and not undone["success"] and "no folder" in undone["error"]


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("sys.modules['tree_sitter_bash'] = None", 4, "needs the [code] extra"),
        (BROKEN, 1, "MINUTEBOOK_DEBUG"),
    ],
)
def test_a_broken_installation(project, cli, fault, code, words):
    report = project.run("code", "Go", *SOLO, *project.cast(), code=code, env=cli.starting(fault))
    assert words in report["error"] and not project.server.requests


def test_resume_reports_on_every_way_out_once_it_has_found_a_task(project, cli):
    project.run("code", "Go", "-s", "t", *SOLO, *project.cast())
    refused = project.run("resume", "t", "--tools", "all", code=4)
    broken = project.run("resume", "t", code=1, env=cli.starting(BROKEN))
    assert refused["task_id"] == broken["task_id"] == "t"


def test_a_postgres_store_works_and_its_password_is_never_printed(project, cli, postgres_url):
    report = project.run("code", "Write it", "--store", postgres_url, *SOLO, *project.cast())
    assert f"minutebook rollback {report['task_id']} --store " in project.progress
    cli.write("my.toml", f'store = "{postgres_url}"')
    checked = cli("doctor", "--config", "my.toml", *project.server.flags).stdout
    for text in project.progress, checked:
        assert ":***@" in text and urlsplit(postgres_url).password not in text
