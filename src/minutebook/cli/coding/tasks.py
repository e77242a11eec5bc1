"""Starting, following up and resuming a coding task, in the TUI or headless."""

import asyncio
import os
import signal
from contextlib import ExitStack

from msgspec.structs import replace

from minutebook.cli import stores
from minutebook.cli.building import teams
from minutebook.cli.coding import headless, task_files, task_lines
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.logs import log_as_lines
from minutebook.cli.output import complain, note, say, stdout_reserved
from minutebook.errors import InvalidInput, MinutebookError, SessionNotFound, describe
from minutebook.extras import require
from minutebook.runtime.task import Task
from minutebook.team import Report, TeamSetup

_EXTRA = {
    "tree_sitter": "tree-sitter>=0.25",
    "tree_sitter_bash": "tree-sitter-bash>=0.25",
    "textual": "textual>=8,<9",
}


def code(flags: Flags, text: str | None, id: str | None, owner: str | None) -> int:
    with stores.opened(flags, create=True) as store:
        handle = store.runtime.task(id=id, owner=owner)
        try:
            stored = _stored(store, handle, flags)
        except SessionNotFound:
            stored = None
        is_resumed = bool(stored) and text is None
        team = teams.build(flags, stored, not flags.report.is_owed, is_resumed)
        return attend(store, store.runtime.task(team, handle.id, owner=owner), text, flags)


def resume(store: stores.OpenStore, flags: Flags, id: str, owner: str | None) -> int:
    task = store.runtime.task(id=id, owner=owner)
    if not (stored := store.wait(task.setup())).options.attended:
        flags.report.owe()
    if flags.agent or flags.instructions or flags.tools:
        raise InvalidInput(
            f"{id!r} is a coding task, which takes no --agent, --instructions or --tools"
        )
    if flags.report.is_owed and store.wait(task.status()).phase == "idle":  # it needs no model
        return _repeat(store, task, flags, stored)
    team = teams.build(flags, stored, not flags.report.is_owed, is_resumed=True)
    return attend(store, store.runtime.task(team, id, owner=owner), None, flags)


def attend(
    store: stores.OpenStore, task: Task, text: str | None, flags: Flags, banner: str | None = None
) -> int:
    assert task.team
    log_as_lines()
    require("code", "the coding team", _EXTRA)
    with ExitStack() as stack:
        if flags.report.is_owed:
            stack.enter_context(stdout_reserved())
        source = teams.Source.of(task.team.setup)
        files = stack.enter_context(task_files.opened(flags, source, is_resumed=text is None))
        try:
            report = store.wait(_run(task, text, flags, files, banner))
        except asyncio.CancelledError:
            resume = flags.command("resume", task.id)
            if flags.report.is_owed:
                note(f"it may not be rolled back yet; `{resume}` does that")
            elif not banner:
                note(f"carry on with `{resume}`")
            raise KeyboardInterrupt from None
        except Exception:
            if flags.report.task_id and not banner:
                note(f"task {task.id} is left as it is; see `{flags.command('resume', task.id)}`")
            raise
    if report:
        _sum_up(report, flags, hints=not banner)
    if not report or not flags.report.is_owed:
        return report.exit_code if report else Exit.SUCCESS
    return flags.report.pay(report)


def _repeat(store: stores.OpenStore, task: Task, flags: Flags, stored: TeamSetup) -> int:
    """Its files are left as they are, unless a kill came just before the patch was written."""
    source, patch = teams.source_for(flags, stored, False), teams.Source.of(stored).patch
    if patch and not flags.patch and os.path.isfile(patch) and not os.path.getsize(patch):
        source.patch = patch
    report = store.wait(task.report())
    assert report
    with stdout_reserved(), task_files.opened(flags, source, is_resumed=True) as files:
        report = store.wait(_conclude(task, report, files))
    return flags.report.pay(report)


def _stored(store: stores.OpenStore, task: Task, flags: Flags) -> TeamSetup:
    if (kind := store.wait(task.info()).kind) != "task":
        what = "a room" if kind == "room" else "a conversation"
        raise InvalidInput(f"{task.id!r} is {what}, not a coding task; give another --session")
    flags.report.task_id = task.id
    return store.wait(task.setup())


async def _run(
    task: Task, text: str | None, flags: Flags, files: task_files.TaskFiles, banner: str | None
) -> Report | None:
    assert task.team
    is_asking = task.team.options.approvals.policy == "interactive"

    def take(event: object) -> None:
        files.log(event)
        if flags.report.is_owed:
            headless.tell(event, flags, is_asking)

    report: Report | None
    async with headless.following(task, take):
        if flags.report.is_owed:
            report = await headless.see_through(task, text, flags)
        else:
            from minutebook import tui

            # Or the terminal would be left as the TUI has set it up.
            current = asyncio.current_task()
            assert current
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, current.cancel)
            report = await tui.run(task, text, banner=banner)
    return report and await _conclude(task, report, files)


async def _conclude(task: Task, report: Report, files: task_files.TaskFiles) -> Report:
    try:
        if files.patch:
            files.write_patch((await task.diff()).patch)
    except (OSError, MinutebookError) as error:  # the rest of the report still holds
        problem = "; ".join(filter(None, [report.error, f"--patch failed: {describe(error)}"]))
        report = replace(report, error=problem, status="failure", exit_code=report.exit_code or 1)
    files.log(report)
    return report


def _sum_up(report: Report, flags: Flags, hints: bool) -> None:
    if report.summary and not flags.report.is_owed:
        say(report.summary)
    if report.error:
        complain(report.error)
    note(task_lines.outcome(report))
    if not hints or not (id := report.task_id):
        return
    if not report.final_state:
        note(f"carry on with `{flags.command('resume', id)}`")
    elif report.rollback_report.restored:
        note(f"`{flags.command('rollback', id)} --undo` brings its changes back")
    elif report.touched_files:
        note(f"`{flags.command('rollback', id)}` undoes it")
