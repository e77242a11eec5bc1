"""The coding team on real repositories, through the real command."""

import json
import shutil
import subprocess
import sys

import pytest
from cli.coding import SOLO, USUAL, edit, report_in
from team.playing import CHECK, brief, doing, plan, review, step, write

from minutebook.testing import call

PYPROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n'
PYTHON_TEST = """\
import sys, unittest, shop
class Total(unittest.TestCase):
    def test_total(self): self.assertEqual(shop.total(2, 3), 5)
    def test_the_virtualenv_is_used(self): self.assertTrue(sys.prefix.endswith(".venv"))
"""
NODE_TEST = """\
const test = require('node:test'), {equal} = require('node:assert'), {total} = require('./shop');
test('total', () => equal(total(2, 3), 5));
test('known bug', () => equal(1, 2));
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def by_order(**turns):
    """A Coder whose turn depends on the section of its brief that is named."""
    return lambda r: next(t for name, t in turns.items() if f"<{name}>" in brief(r))(r)


@needs("uv")
def test_a_uv_project_is_debugged_and_revised_then_rolled_back_step_by_step(project, cli):
    original = "def total(a, b):\n    return 0\n"
    project.commit({"pyproject.toml": PYPROJECT, "shop.py": original, "test_shop.py": PYTHON_TEST})
    sync = ["uv", "sync", "-q", "--offline", "--python", sys.executable]
    subprocess.run(sync, cwd=project.root, env=cli.env, check=True)
    flags = project.cast(
        leader=lambda r: plan(step("Add up", "shop.py")),
        coder=by_order(
            review=doing(edit("shop.py", "a + b", "a + b  # in cents")),
            diagnosis_by_the_debugger=doing(edit("shop.py", "a * b", "a + b")),
            request=doing(edit("shop.py", "0", "a * b"), call("shell", command="git push")),
        ),
        reviewer=lambda r: (
            review() if "+    return a + b  #" in brief(r) else review("revise", "Unit?")
        ),
    )
    files = ("--events", "events.jsonl", "--patch", "out/fix.patch", "--forbid", "git push")
    report = project.run("code", "Fix total", "-s", "t", *files, *flags)

    assert (report["final_state"], report["touched_files"]) == ("completed", ["shop.py"])
    assert report["retry_telemetry"]["phase_retries"] == {"test": 1, "review": 1}
    tests = report["test_result"]
    assert (tests["baseline"], tests["passed"], tests["summary"]) == ("failed", True, "2 passed")
    assert "debugger: debug" in project.progress and "coder: → edit_file" in project.progress
    events = [json.loads(line) for line in project.text("events.jsonl").splitlines()]
    outcomes = [event["outcome"] for event in events if event["type"] == "tested"]
    assert outcomes == ["failed", "failed", "passed", "passed"]
    assert (events[-2]["type"], events[-1]) == ("finished", {"type": "report", **report})
    assert project.run("resume", "t", cwd=project.gates) == report

    shown = cli("show", "t").stdout
    for line in (
        "Fix total",
        "part 1: Add up",
        "tests: failed",
        "changes wanted: Unit?",
        "1. Add up",
    ):
        assert line in shown
    assert 'coder: forbid shell({"command": "git push"}): ' in shown

    assert cli("rollback", "t", "--to", 1).stdout.split() == ["restored", "shop.py"]
    assert "a * b" in project.text("shop.py")
    cli("rollback", "t", "--undo")
    assert "in cents" in project.text("shop.py")
    cli("rollback", "t")
    assert project.text("shop.py") == original
    project.git("apply", "out/fix.patch")
    assert "in cents" in project.text("shop.py")


@needs("npm")
def test_an_npm_project_may_keep_its_old_failure_but_get_no_new_one(project):
    package = '{"scripts": {"test": "node --test"}}'
    source = "exports.total = (a, b) => a + b;\n"
    project.commit({"package.json": package, "shop.js": source, "shop.test.js": NODE_TEST})
    breaks, spares = doing(edit("shop.js", "a + b", "a - b")), doing(write("NOTES", "Hello\n"))
    flags = project.cast(coder=by_order(earlier_in_this_task=breaks, request=spares))
    options = ("-s", "t", "--solo", "--allow-failing", "--max-retries", 0)

    tests = project.run("code", "Add notes", *options, *flags)["test_result"]
    assert (tests["command"], tests["passed"], tests["new_failures"]) == ("npm test", False, [])

    report = project.run("code", "Now subtract", "-s", "t", code=3)  # with the same options
    assert report["test_result"]["new_failures"] == ["total"]
    assert report["rollback_report"]["restored"] == ["shop.js"]
    assert (project.text("shop.js"), project.text("NOTES")) == (source, "Hello\n")


def test_a_failure_in_a_worktree_leaves_the_users_work_as_it_was(project, cli):
    project.commit({"app.txt": "bad\n", "staged.txt": "1\n", "mine.txt": "1\n", "both.txt": "1\n"})
    project.git("worktree", "add", "-q", tree := project.root.with_name("linked"))

    def git(*words):
        return project.git(*words, cwd=tree)

    (tree / "app.txt").write_text("stashed\n")
    git("stash", "-q")
    (tree / "staged.txt").write_text("staged\n")
    git("add", "staged.txt")
    (tree / "app.txt").write_bytes(b"bad, and uncommitted\r\n")
    (tree / "untracked.txt").write_text("mine\n")
    index = project.root / ".git/worktrees/linked/index"
    before = git("stash", "list"), git("for-each-ref"), git("rev-parse", "HEAD"), index.read_bytes()

    damage = "echo worse > app.txt; echo 2 > both.txt; rm untracked.txt; touch new.txt; git stash"
    flags = project.cast(coder=doing(call("shell", command=damage)))
    test = ("--test-command", f"{project.gate('test')}; {CHECK}", "--allow-write", project.gates)
    options = (*SOLO, *test, "--max-retries", 0, "--approval", "allow", "--workspace", tree)
    process = cli.start("code", "Mend it", *map(str, options), *flags)
    project.reach("test", process)
    assert "another task" in project.run("code", "Too", *options, *flags, code=4)["error"]
    for name in "mine.txt", "both.txt":
        (tree / name).write_text("edited meanwhile\n")
    (project.gates / "test.open").touch()

    report = report_in(process.communicate()[0], 3)
    assert report["rollback_report"]["restored"] == ["app.txt", "new.txt", "untracked.txt"]
    assert report["rollback_report"]["spared"] == ["both.txt"]
    assert "mine.txt" not in report["touched_files"]
    assert {path.name: path.read_bytes() for path in tree.glob("*.txt")} == {
        "app.txt": b"bad, and uncommitted\r\n",
        "staged.txt": b"staged\n",
        "untracked.txt": b"mine\n",
        "mine.txt": b"edited meanwhile\n",
        "both.txt": b"edited meanwhile\n",
    }
    after = git("stash", "list"), git("for-each-ref"), git("rev-parse", "HEAD"), index.read_bytes()
    assert after == before


def test_a_task_that_is_killed_in_every_phase_still_completes(project, cli):
    project.commit({"app.txt": "old\n"})

    def phase(request):
        told = brief(request)
        return "revise" if "<review>" in told else "fix" if "<diagnosis" in told else "code"

    def coder(request):
        old, new = {"code": ("old", "bad"), "fix": ("bad", "good"), "revise": ("good", "good!")}[
            phase(request)
        ]
        command = f"echo {new} >> {project.gates}/ran.log; {project.gate('shell')}"
        return doing(edit("app.txt", old, new), call("shell", command=command))(request)

    def leader(request):
        return plan(docs="Say so.") if "<design>" in brief(request) else plan(decision="design")

    def reviewer(request):
        return review() if "+good!" in brief(request) else review("revise", "Louder.")

    flags = project.cast(
        leader=project.gated("plan", leader),
        architect=project.gated("design", lambda r: "Keep it simple."),
        coder=project.gated(phase, coder),
        docs=project.gated("document", doing(write("README", "It is good.\n"))),
        debugger=project.gated("debug", lambda r: "It is bad."),
        reviewer=project.gated("review", reviewer),
        liaison=project.gated("report", lambda r: "All done."),
    )
    test = f"{project.gate('baseline')}; grep -q old app.txt || {project.gate('test')}; {CHECK}"
    options = ("--setup-command", project.gate("setup"), "--test-command", test)
    options += ("--allow-write", str(project.gates), "--approval", "allow", "--events", "log")
    words = ("code", "Mend it", "-s", "t", *options, *flags)
    phases = "setup baseline plan design code shell document test debug fix review revise report"
    for name in phases.split():
        project.reach(name, process := cli.start(*words))
        process.kill()
        assert process.communicate()[0] == ""
        words = ("resume", "t")

    report = project.run("resume", "t", cwd=project.gates)
    assert (report["touched_files"], report["retries"]) == (["README", "app.txt"], 2)
    assert (project.text("app.txt"), report["summary"]) == ("good!\n", "All done.")
    assert (project.gates / "ran.log").read_text().split() == ["bad", "good", "good!"]
    assert project.git("status", "-s").split() == ["M", "app.txt", "??", "README", "??", "log"]
    assert '"type":"asked"' in project.text("log") and '"type":"report"' in project.text("log")


def test_a_task_waits_for_approval_and_is_managed_like_any_session(project, cli):
    project.commit({"app.txt": "bad\n"})
    options = (*SOLO, "--ask", "write:app.txt", "--approval", "interactive", *project.cast())
    [request] = project.run("code", "Mend it", "-s", "t", *options, code=8)["pending_requests"]
    assert f"minutebook approve {request}" in project.progress
    assert request in cli("sessions", "--waiting").stdout
    cli("approve", request, "--by", "lead")
    [decision] = project.run("resume", "t")["approval_decisions"]
    assert (decision["tool"], decision["approved"], decision["by"]) == ("write_file", True, "lead")

    assert "cannot be forked" in cli.error("fork", "t")
    assert "cannot be replayed" in cli.error("replay", "t")
    assert "code --session t" in cli.error("ask", "Hello", "-s", "t")
    exported = cli("export", "t").stdout
    cli("delete", "t")
    cli("import", input=exported)
    assert [each["verdict"] for each in cli.json("show", "t")["decisions"]] == ["ask"]
    assert "import" in project.run("resume", "t", code=4)["error"]
    assert project.text("app.txt") == "good\n"


def test_the_configuration_gives_models_and_options_once_it_is_trusted(project, cli):
    project.cast()
    tables = "".join(
        f'[models.{name}]\nname = "{name}"\nbase_url = "{project.server.url}"\n'
        for name in ("usual", "strict", "cheap")
    )
    code = f'[code]\nmodel = "usual"\ntest_command = "{CHECK}"\nmodels.reviewer = "strict"\n'
    project.commit({"app.txt": "bad\n", "minutebook.toml": f"{code}[sandbox]\nmode = 'external'\n"})
    assert "code.test_command, sandbox.mode" in project.run("code", "Mend it", code=4)["error"]

    cli.write("minutebook.toml", code + tables)
    cli("trust")
    elsewhere = ("--workspace", project.root, "--role-model", "Liaison=cheap")
    assert project.run("code", "-", *elsewhere, input="Mend it", cwd=project.gates)["summary"]
    used = dict(zip(project.roles(), [b["model"] for b in project.server.bodies], strict=True))
    assert used == {"leader": "usual", "coder": "usual", "reviewer": "strict", "liaison": "cheap"}


def test_on_a_terminal_it_opens_the_tui_and_resumes_there(project, cli):
    cli.write("app.txt", "bad\n")
    flags = project.cast(liaison=project.gated("intake", USUAL["liaison"]))
    terminal = cli.on_terminal("code", "Mend it", "-s", "t", "--test-command", CHECK, *flags)
    cli.until(lambda: terminal._read() and (project.gates / "intake").exists())
    terminal.process.kill()
    terminal.finish()
    terminal = cli.on_terminal("resume", "t")
    terminal.wait_for("The task has changed 1 file")
    terminal.type("\x11")  # Ctrl-Q
    assert terminal.finish() == 0
    assert "completed: 1 file touched" in terminal.screen and project.text("app.txt") == "good\n"


def test_a_signal_restores_the_terminal_and_cancel_says_how_to_undo(project, cli):
    cli.write("app.txt", "bad\n")
    project.run("code", "Mend it", "-s", "t", *SOLO, *project.cast())
    hang = project.gated("code", None)
    flags = project.cast(coder=lambda r: hang(r) if r.messages[-1].call else write("new", "1"))
    terminal = cli.on_terminal("code", "More", "-s", "t", *flags)
    cli.until(lambda: terminal._read() and (project.gates / "code").exists())
    terminal.process.terminate()
    assert terminal.finish() == 130 and "minutebook resume t" in terminal.screen
    assert terminal.raw.rindex(b"\x1b[?1049l") > terminal.raw.rindex(b"\x1b[?1049h")

    told = cli("cancel", "t").stderr
    assert "its changes are kept" in told and project.text("new") == "1"
    cli(*told.split("`")[1].split()[1:])
    assert project.text("app.txt") == "good\n" and not (project.root / "new").exists()


def test_ask_has_the_workspace_only_when_told_and_finds_it_again(project, cli):
    project.commit({"app.txt": "bad\n"})
    server = cli.serve("None.", "Some.", write("app.txt", "good\n"), "Done.")
    cli("ask", "Hi", *server.flags)
    cli("ask", "Hi", "--tools", "read-only", *server.flags)
    cli("ask", "Hi", "-s", "s", "--tools", "all", "--ask", "write:app.txt", *server.flags, code=8)
    [request] = cli.json("sessions", "--waiting")["sessions"][0]["pending"]
    cli("approve", request["id"])
    cli("resume", "s", cwd=project.gates)

    none, some, every, again = ({tool.name for tool in each.tools} for each in server.requests)
    assert (none, some) == (set(), {"read_file", "glob", "grep"})
    assert again == every > {"shell", "write_file", *some}
    assert project.text("app.txt") == "good\n"
    assert "policy: ask write_file: " in cli("show", "s").stdout


def test_the_demo_needs_nothing_and_leaves_nothing(project, cli):
    home = project.root.parent
    before = set(home.rglob("*"))
    report = project.run("code", "--mock", env={"TMPDIR": str(project.gates)})
    assert report["retry_telemetry"]["phase_retries"] == {"test": 1, "review": 1}
    assert report["test_result"]["summary"] == "3 passed"
    assert "Scripted demo" in report["summary"] and "Scripted demo" in project.progress
    assert set(home.rglob("*")) == before
