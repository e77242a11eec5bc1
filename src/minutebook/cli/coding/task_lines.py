"""The lines that tell a person of a coding task."""

from collections.abc import Iterator, Sequence

from minutebook.agent.entries import Answered
from minutebook.cli.output import dollars, plural
from minutebook.cli.talking.activity import activity
from minutebook.team import Report
from minutebook.team import entries as t
from minutebook.team.report import RollbackReport
from minutebook.team.snapshots.changes import Rollback

MAX_NAMED = 20
_PURPOSES = {"setup": "set-up", "baseline": "baseline tests", "test": "tests"}
_VERDICTS = {
    "passed": "passed",
    "failed": "failed",
    "no_tests": "none ran",
    "timeout": "timed out",
    "no_runner": "cannot be run",
}


def lines(entry: object) -> Iterator[str]:
    """Of an entry of the task's own journal."""
    match entry:
        case t.Asked() if entry.steer:
            yield f"the user added: {entry.text}"
        case t.Opened():
            yield f"sandbox: {entry.sandbox}" + (f" ({entry.problem})" if entry.problem else "")
        case t.CommandStarted():
            yield f"{_PURPOSES[entry.purpose]}: running `{entry.command}`"
        case t.Tested():
            which = _PURPOSES["baseline" if entry.baseline else "test"]
            yield f"{which}: {_VERDICTS[entry.outcome]} ({entry.summary})"
            if entry.failures:
                yield f"failing: {_some(entry.failures)}"
        case t.JobStarted():
            yield f"{entry.seat}: {entry.duty}" + (f", part {entry.step}" if entry.step else "")
        case t.Understood() | t.Planned() if entry.message:
            kind = "plan" if isinstance(entry, t.Planned) else "liaison"
            yield f"{kind} ({entry.decision}): {entry.message}"
            for number, step in enumerate(getattr(entry, "steps", ()), 1):
                yield f"part {number}: {step.title}"
        case t.Reviewed():
            yield f"review: {'accepted' if entry.accepted else 'changes wanted'}: {entry.feedback}"
        case t.Concluded() if entry.cause != "done":
            yield f"ending ({entry.cause}): {entry.detail}"
        case t.RolledBack():
            yield from undone(entry.result)
        case Answered():
            yield activity(entry) or ""


def undone(result: Rollback | RollbackReport) -> Iterator[str]:
    if result.restored:
        yield f"rolled back: {_some(result.restored)}"
    if result.spared:
        yield f"spared, as you have changed them since: {_some(result.spared)}"
    if isinstance(result, Rollback) and result.uncovered:
        yield f"changed, but not covered by snapshots: {_some(result.uncovered)}"
    if result.error:
        yield f"the rollback failed: {result.error}"


def outcome(report: Report) -> str:
    tokens = plural(report.token_usage.total_tokens, "token")
    return (
        f"{report.final_state or report.status}: {plural(len(report.touched_files), 'file')}"
        f" touched, {tokens}, cost {dollars(report.cost)}, {report.duration_seconds:.1f} s"
    )


def _some(names: Sequence[str]) -> str:
    rest = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
