"""What the screen shows. See docs/contributing.md for how to update the snapshots."""

import asyncio
import sys

import pytest
from team.playing import Cast, doing, intake, plan, review, step, write
from textual.events import Paste

from minutebook.models.errors import ModelError
from minutebook.models.settings import Prices
from minutebook.team import Team, TeamOptions
from minutebook.testing import ScriptedModel, call
from minutebook.tools.policy.rules import Policy
from minutebook.tools.shell.settings import Sandbox

PRICES = Prices(input=1000, output=2000)
NASTY = "[bold red]x[/] [@click=app.quit]y \x1b]0;title\x07\x1b[2J\x9b31m \u202e"
SPELLED = r"[bold red]x[/] [@click=app.quit]y \x1b]0;title\x07\x1b[2J\x9b31m \u202e"


async def forever(request):
    await asyncio.Event().wait()


async def test_each_view_of_a_finished_request(tui, runtime, workspace):
    team = Cast(PRICES).team(workspace, attended=True, budget_usd=5)
    async with tui(runtime.task(team, "t1")) as user:
        await user.sees("✓ Done.")
        for view in "chat", "plan", "diff", "tests", "log", "calls", "models":
            await user.sees_snapshot(view)
            await user.press("tab")
        await user.pilot.click("#tabs", offset=(18, 0))
        await user.sees("+good")
        added, removed = user.style_of("+good").color.triplet, user.style_of("-bad").color.triplet
        assert added.green > added.red and removed.red > removed.green
        await user.press("f1")
        await user.sees_snapshot("help")
        await user.press("escape", "ctrl+q")
        await user.has_quit()
    assert (await user.app.outcome()).exit_code == 0


async def test_coders_at_work_side_by_side_and_a_live_diff(tui, runtime, workspace):
    steps = step("the app", "app.txt"), step("a note", "note.txt"), step("the rest", after=[1])

    cast = Cast(leader=[plan(*steps)], coder=[write("note.txt", "a fresh note\n"), forever])
    async with tui(runtime.task(cast.team(workspace)), banner="A scripted demo.") as user:
        await user.sees_snapshot("working")
        await user.pilot.resize_terminal(140, 40)
        await user.sees("Make it good", "+a fresh note", "· Reviewer", "● Coder-2")


async def test_it_waits_for_a_request_and_then_takes_a_note_and_a_follow_up(
    tui, runtime, workspace
):
    noted = asyncio.Event()

    async def slowly(request):
        await noted.wait()
        return write("app.txt", "good\n")

    cast = Cast(coder=[slowly, lambda request: "Done."])
    task = runtime.task(cast.team(workspace, solo=True))
    async with tui(task, None) as user:
        await user.sees("What should the team do?")
        assert await user.app.outcome() is None
        await user.press(*"Fiz", "backspace", "x", "ctrl+j", "t", "left", "i", "enter")
        await user.sees("coding", "Steer the team")
        await user.says("gently")
        await user.sees("You", "│ gently", "Steer the team")
        noted.set()
        await user.sees("✓ Done.", "Ask for more")
        assert (await task.status()).request == "Fix\nit"
        assert "gently" in cast.briefs("coder")[-1]
        await user.says("And again")
        await user.until(lambda: "And again" in cast.briefs("coder")[-1])


async def test_a_reply_shows_while_it_arrives(tui, runtime, workspace):
    class Slow(ScriptedModel):
        async def respond(self, request, emit):
            await super().respond(request, emit)
            await forever(request)

    team = Team(
        Slow("word " * 5000 + "the end so far"), TeamOptions(workspace=str(workspace), solo=True)
    )
    async with tui(runtime.task(team)) as user:
        await user.sees("the end so far", "coding")
        await user.opens("Tests")
        await user.sees("There are no tests, so nothing was checked")
        assert "pass" not in user.screen()


async def test_a_resumed_task_shows_earlier_calls_and_a_failing_provider(tui, runtime, workspace):
    first = Cast().team(workspace, solo=True)
    await runtime.task(first, "t1").run("Make it good")
    down = ScriptedModel(lambda request: ModelError("it is down", "server"), name="down")
    team = Team([down, ScriptedModel("Nothing to do.", name="spare")], first.options)
    async with tui(runtime.task(team, "t1"), None) as user:
        await user.opens("Calls")
        await user.sees("→ write_file")
        await user.says("More")
        await user.sees("Nothing to do.")
        await user.opens("Calls")
        await user.sees("✗ server: down", "spare")
        assert user.screen().count("→ write_file") == 1
        await user.opens("Models")
        await user.sees("down: failing", "spare: answered in", "Last error (server): it is down")


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for bubblewrap")
async def test_a_missing_sandbox_is_said_plainly(tui, runtime, workspace, tmp_path, monkeypatch):
    (broken := tmp_path / "bin" / "bwrap").parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(broken.parent), prepend=":")
    team = Cast(liaison=[forever]).team(workspace, attended=True)
    async with tui(runtime.task(team)) as user:
        await user.sees("! No sandbox: commands that you approve run with all your rights")


async def test_long_output_and_diffs_scroll(tui, runtime, workspace):
    text = "".join(f"line {n}\n" for n in range(1, 5001))
    cast = Cast(coder=[doing(write("a.txt", text), write("z.txt", "last\n" * 50))])
    command = r"seq 1 250000; printf '10%%\r\033[32m100%%\033[0m\r\n'"
    team = cast.team(
        workspace, solo=True, baseline=False, test_command=command, sandbox=Sandbox("external")
    )
    async with tui(runtime.task(team)) as user:
        await user.sees("✓ Done.", "No sandbox")
        await user.opens("Tests")
        await user.sees("│ 250000", "│ 100% ")
        await user.press("home")
        await user.sees("$ seq 1 250000", "Earlier output is left out")
        await user.opens("Diff")
        await user.sees("1 +line 1 ")
        await user.press("pagedown", "down")
        await user.no_longer_sees("1 +line 1 ")
        await user.press("ctrl+n", "up", "up")
        await user.sees("5000 +line 5000", "z.txt")


async def test_no_text_is_markup_or_commands_the_terminal(tui, runtime, workspace):
    copy = call("shell", command="cp out '[b]\x1b[31m.txt'")
    (workspace / "out").write_text(NASTY)
    cast = Cast(
        liaison=[call("ask_user", question=NASTY, choices=[NASTY]), intake(), NASTY],
        leader=[plan(step(NASTY, NASTY), message=NASTY)],
        coder=[doing(copy, call(NASTY), then=NASTY)],
        reviewer=[review(feedback=NASTY)],
    )
    team = cast.team(workspace, attended=True, test_command="cat out", policy=Policy(ask=["cp"]))

    async def is_harmless(*texts):
        await user.sees(*texts)
        assert user.screen().replace("\n", "").isprintable()
        assert not any("quit" in str(each.style.meta) for row in user.strips() for each in row)

    async with tui(runtime.task(team), NASTY, NASTY, (240, 40)) as user:
        await is_harmless("Liaison asks", SPELLED)
        await user.chooses("1")
        await is_harmless("asks to use shell", r"[b]\x1b[31m.txt")
        await user.chooses("Approve")
        await user.sees("✓ Done.")
        user.app.post_message(Paste("pasted \x1b[2J"))
        await is_harmless(r"pasted \x1b[2J")
        for view in "Plan", "Diff", "Tests", "Log", "Calls", "Models":
            await user.opens(view)
            await is_harmless(f"─ {view} ─", SPELLED)
