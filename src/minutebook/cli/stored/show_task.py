"""A stored coding task, for reading."""

from minutebook.agent.entries import Requested
from minutebook.cli.coding import task_lines
from minutebook.cli.output import say, say_json
from minutebook.cli.stored.decisions import decisions
from minutebook.cli.stored.layout import aside, block, local_time, summary
from minutebook.cli.talking.requests import described
from minutebook.runtime import Runtime
from minutebook.runtime.task import Task
from minutebook.team import entries as t


async def show(runtime: Runtime, task: Task, full: bool, as_json: bool) -> None:
    info, status, report = await task.info(), await task.status(), await task.report()
    entries, seats = [each async for each in task.events(follow=False)], await task.sessions()
    ruled = [d for seat, each in seats.items() async for d in decisions(runtime, each, seat)]
    if as_json:
        sessions = {seat: session.id for seat, session in seats.items()}
        facts = {"report": report, "steps": status.steps, "decisions": ruled, "sessions": sessions}
        return say_json({**summary(info), **facts, "entries": entries})
    where = f"in {status.options.workspace}, begun {local_time(info.created_at)}"
    say(f"task {info.id}: {info.status}, {' '.join(where.splitlines())}", bold=True)
    for entry in entries:
        _entry(entry, full)
    if report:
        say(f"\n{task_lines.outcome(report)}", bold=True)
        if text := report.summary or report.error:
            block(text)
    say("\nsteps, for `rollback --to`", bold=True)
    for number, step in enumerate(status.steps):
        aside(f"{number}. {step.label}: {', '.join(step.files)}".removesuffix(": "), full)
    say("\npolicy decisions" if ruled else "\nno policy decisions", bold=True)
    for decision in ruled:
        aside(f"{decision.agent}: {decision}", full=True)
    say("\nthe roles' sessions, for `show`", bold=True)
    for seat, session in seats.items():
        aside(f"{seat}: {session.id}", full)
    for request in status.pending:
        say(f"\n{described(request)}", bold=True)


def _entry(entry: object, full: bool) -> None:
    match entry:
        case t.Asked() if not entry.steer:
            say("\nrequest", bold=True)
            block(entry.text)
        case t.JobEnded():
            aside(entry.text, full)
        case Requested():
            aside(described(entry), full)
        case _:
            for line in task_lines.lines(entry):
                aside(line, full or isinstance(entry, t.Planned | t.Reviewed))
    if full and isinstance(entry, t.Planned):
        for step in entry.steps:
            aside(step.instructions, full)
    if full and isinstance(entry, t.Tested | t.SetUp):
        aside(entry.output, full)
