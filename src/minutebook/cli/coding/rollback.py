"""Undoing a coding task's changes."""

from minutebook.cli import stores
from minutebook.cli.coding import task_lines
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import complain, note, one_line, say, say_json
from minutebook.errors import InvalidInput
from minutebook.runtime.task import Task


def rollback(flags: Flags, id: str, to: int, undo: bool, owner: str | None, as_json: bool) -> Exit:
    with stores.opened(flags) as store:
        task = store.runtime.task(id=id, owner=owner)
        if store.wait(task.info()).kind != "task":
            raise InvalidInput(f"{id!r} is no coding task, and only those can be rolled back")
        result = store.wait(task.undo_rollback() if undo else task.rollback(to))
    if as_json:
        say_json(result)
    else:
        for label in "restored", "spared", "uncovered":
            for path in getattr(result, label):
                say(f"{label:9} {one_line(path)}")
    if result.spared:
        note("the spared files have been changed since, so they are left as they are")
    if result.uncovered:
        note("the uncovered files were changed by the task, but are in no snapshot")
    if result.restored:
        note(f"`{flags.command('rollback', id)} --undo` takes this back")
    elif not result.error:
        note("there was nothing to restore")
    if result.error:
        complain(f"the rollback failed: {result.error}")
    return Exit.ROLLBACK_FAILED if result.error else Exit.SUCCESS


def cancel(
    store: stores.OpenStore, flags: Flags, task: Task, reason: str | None, queued: bool, keep: bool
) -> Exit:
    if not store.wait(task.cancel(reason, keep=keep)):
        note(f"task {task.id} has no request to cancel")
        return Exit.SUCCESS
    result = (report := store.wait(task.report())) and report.rollback_report
    status = store.wait(task.status())
    since = status.steps[(from_step := status.from_step) + 1 :]
    while queued and store.wait(task.cancel(reason, keep=keep)):
        pass
    note(f"cancelled the request of task {task.id}")
    for line in task_lines.undone(result) if result else ():
        note(line)
    if any(step.files for step in since) and not any(step.is_rollback for step in since):
        only = f" --to {from_step}" if from_step else ""  # so that earlier requests' work stays
        note(f"its changes are kept; `{flags.command('rollback', task.id)}{only}` undoes them")
    return Exit.ROLLBACK_FAILED if result and result.error else Exit.SUCCESS
