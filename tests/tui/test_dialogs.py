"""Approvals, questions, cancelling, rolling back and errors."""

import asyncio

import pytest
from team.playing import Cast, doing, intake, plan, step, write

from minutebook import Runtime
from minutebook.agent.approvals import Approvals
from minutebook.errors import ConfigError
from minutebook.testing import call
from minutebook.tools.policy.rules import Policy

ASKING = {"policy": Policy(ask=["touch", "write:*.cfg"]), "baseline": False, "test_command": "true"}
FAILING = {"solo": True, "keep": True, "baseline": False, "max_retries": 0, "test_command": "false"}


async def forever(request):
    await asyncio.Event().wait()


def touching(workspace, command="touch made", **options):
    cast = Cast(coder=[doing(call("shell", command=command))])
    return cast, cast.team(workspace, solo=True, **ASKING, **options)


async def test_an_approval_shows_the_whole_command_with_what_is_hidden(tui, runtime, workspace):
    command = "touch made # a\u200bb\u202ec\u00a0d\re\tf\u3164" + "\n" * 30 + f": {'x ' * 1500}END"
    async with tui(runtime.task(touching(workspace, command)[1])) as user:
        await user.sees_snapshot("approve-command")
        assert any(
            each.style.reverse and each.text == r"\u202e" for row in user.strips() for each in row
        )
        await user.press(*["pagedown"] * 6)
        await user.sees("x END")
        await user.no_longer_sees("There is more below")
        await user.chooses("Approve")
        await user.sees("✓ Done.")
    assert (workspace / "made").exists()


async def test_an_edit_shows_its_diff_and_typing_can_only_deny_it(tui, runtime, workspace):
    (workspace / "a.cfg").write_text("debug = 0\n-- port\n")
    edit = call("edit_file", path="a.cfg", old_text="0\n-- port", new_text="1")
    cast = Cast(coder=[doing(edit)])
    async with tui(runtime.task(cast.team(workspace, solo=True, **ASKING))) as user:
        await user.sees_snapshot("approve-edit")
        await user.press("enter", "space", "enter", "tab", "enter", "up", "down", "enter")
        await user.press(*"yes", "left", "right", "right", "enter")
        await user.sees("Denied: edit_file a.cfg (yes)")
    assert (workspace / "a.cfg").read_text() == "debug = 0\n-- port\n"


async def test_a_request_waits_while_the_user_types(tui, runtime, workspace):
    typing = asyncio.Event()

    async def later(request):
        await typing.wait()
        return call("shell", command="touch made")

    cast = Cast(coder=[later, call("shell", command="touch made"), "Done."])
    async with tui(runtime.task(cast.team(workspace, solo=True, **ASKING))) as user:
        await user.press(*"ma")
        await user.sees("│ ma ")
        typing.set()
        await user.sees("1 question for you", "waiting for you")
        await user.press("right", *"yb", "ctrl+o")
        await user.sees("$ touch made")
        await user.press("escape")
        await user.sees("│ mayb ", "1 question for you")
        await user.press("ctrl+o")
        await user.chooses("Always, for this reason")
        await user.sees("✓ Done.", "Approved by grant", "│ mayb ")


async def test_several_wait_and_one_answered_elsewhere_closes(tui, runtime, other, workspace):
    names = iter("abc")

    def coder(request):
        return "Done." if request.messages[-1].call else write(f"{next(names)}.cfg", "x\n")

    cast = Cast(leader=[plan(*(step(name, f"{name}.cfg") for name in "abc"))], coder=[coder])
    async with tui(runtime.task(cast.team(workspace, **ASKING), "t1")) as user:
        await user.sees("asks to use write_file", "2 more")
        elsewhere = other.task(id="t1")
        first, second, third = [
            (each.id, each.arguments.split('"')[3]) for each in await elsewhere.pending()
        ]
        await user.sees(first[1])
        await user.press("right")
        await elsewhere.deny(first[0], by="Ada")
        await user.sees(f"b/{second[1]}")
        assert "▶" not in user.screen()
        await user.chooses("Approve")
        await user.sees(f"b/{third[1]}")
        await user.chooses("Deny")
        await user.sees("✓ Done.")
    assert [each.name for each in workspace.glob("*.cfg")] == [second[1]]


async def test_an_approval_that_times_out_closes(tui, runtime, workspace):
    team = touching(workspace, approvals=Approvals(timeout=1))[1]
    async with tui(runtime.task(team)) as user:
        await user.sees("Denied by timeout", "✗ Stopped")


async def test_the_liaisons_questions(tui, runtime, workspace):
    asks = [call("ask_user", question="Which store?", choices=["SQLite", "PostgreSQL"])] * 2
    cast = Cast(liaison=[*asks, call("ask_user", question="Why?"), intake("reply", "Noted.")])
    async with tui(runtime.task(cast.team(workspace, attended=True))) as user:
        await user.sees_snapshot("question")
        await user.chooses("2")
        await user.until(lambda: cast.calls()["liaison"] == 2)
        await user.sees("Liaison asks", "Which store?", "  2 ")
        await user.says("1")
        await user.sees("Liaison asks", "Why?")
        await user.says("Speed")
        await user.sees("Noted.", "✓ Done.")
    told = [each.text for each in cast.models["liaison"].requests[-1].messages if each.call]
    assert told == ["PostgreSQL", "SQLite", "Speed"]


async def test_a_failed_request_is_rolled_back_only_when_the_user_says(tui, runtime, workspace):
    done = Cast(coder=[doing(write("first.txt", "1\n"))]).team(workspace, solo=True, **ASKING)
    await runtime.task(done, "t1").run("Begin")
    cast = Cast(coder=[doing(write("app.txt", "worse\n"), write("new.txt", "new\n"))])
    async with tui(runtime.task(cast.team(workspace, **FAILING), "t1")) as user:
        await user.sees_snapshot("roll-back")
        assert (workspace / "app.txt").read_text() == "worse\n"
        (workspace / "new.txt").write_text("mine\n")
        await user.chooses("Roll back")
        await user.sees("Not everything was put back", "you have changed them since: new.txt")
        files = {each.name: each.read_text() for each in workspace.iterdir()}
        assert files == {"app.txt": "bad\n", "first.txt": "1\n", "new.txt": "mine\n"}
        await user.press("escape")
        await user.no_longer_sees("Not everything")
        await user.press("ctrl+r")
        await user.chooses("Undo the rollback")
        await user.sees("Rolled back to step 2")
        assert (workspace / "app.txt").read_text() == "worse\n"
        await user.press("ctrl+r")
        await user.sees("as found")
        await user.says("9")
        await user.sees("has steps 0 to 4, not 9")
        await user.press("escape")
        await user.no_longer_sees("That did not work")
        await user.press("ctrl+r")
        await user.sees("as found")
        await user.says("0")
        await user.sees("Rolled back to step 0")
    assert not (workspace / "first.txt").exists()


async def test_quitting_leaves_a_request_to_be_resumed_or_cancels_it(tui, runtime, workspace):
    cast = Cast(coder=[write("app.txt", "half\n"), forever])
    task = runtime.task(cast.team(workspace, **FAILING), "t1")
    async with tui(task) as user:
        await user.sees("Diff +1 -1")
        await user.press("ctrl+q")
        await user.sees("minutebook resume t1")
        await user.chooses("Leave it to resume")
        await user.has_quit()
    assert (await user.app.outcome()).status == "waiting"
    asked = cast.calls()["coder"]
    async with tui(task, None) as user:
        await user.until(lambda: cast.calls()["coder"] > asked)
        await user.press("ctrl+q")
        await user.chooses("Cancel it")
        await user.sees("Roll this request back?")
        await user.chooses("Roll back")
        await user.has_quit()
    assert (await user.app.outcome()).exit_code == 130
    assert (workspace / "app.txt").read_text() == "bad\n"


async def test_a_cancelled_request_can_keep_its_changes(tui, runtime, workspace):
    cast = Cast(coder=[write("app.txt", "half\n"), call("shell", command="touch made")])
    async with tui(runtime.task(cast.team(workspace, solo=True, **ASKING))) as user:
        await user.sees("$ touch made")
        await user.press("ctrl+c")
        await user.chooses("Carry on")
        await user.sees("$ touch made")
        await user.press("ctrl+c")
        await user.chooses("Cancel it")
        await user.chooses("Keep the changes")
        await user.sees("✗ Cancelled.", "Ask for more")
        await user.press("ctrl+c")
        await user.has_quit()
    assert (workspace / "app.txt").read_text() == "half\n"


async def test_an_error_is_shown_and_raised_if_the_user_gives_up(tui, runtime, workspace, tmp_path):
    await runtime.task(Cast().team(workspace, solo=True, **ASKING), "t1").run("Begin")
    async with tui(runtime.task(Cast().team(tmp_path), "t1")) as user:
        await user.sees("The task cannot go on", "works in")
        await user.chooses("Quit")
        await user.has_quit()
    with pytest.raises(ConfigError, match="works in"):
        await user.app.outcome()


async def test_a_busy_workspace_can_be_tried_again(tui, runtime, other, store, workspace):
    cast = Cast(coder=[call("shell", command="touch made"), "Done."])
    task = runtime.task(cast.team(workspace, solo=True, **ASKING), "t1")
    async with Runtime(store) as earlier:
        report = await earlier.task(task.team, "t1").run("Begin")
    await task.approve(report.pending_requests[0])
    rival = Cast(coder=[forever])
    busy = other.task(rival.team(workspace, solo=True, **ASKING))
    running = asyncio.create_task(busy.run("Hold it"))
    while not rival.calls():
        await asyncio.sleep(0.01)
    async with tui(task, None) as user:
        await user.sees("The task cannot go on")
        await busy.cancel()
        await running
        await user.chooses("Try again")
        await user.sees("✓ Done.")
