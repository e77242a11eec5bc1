"""The message that starts each job. A role sees nothing of the others but what is here."""

from collections.abc import Iterator

from minutebook.team import entries as t
from minutebook.team.snapshots.changes import Diff, FileChange
from minutebook.team.state import TaskState
from minutebook.team.work import Job, Work

MAX_DIFF = 40_000  # characters; `read_diff` has the rest
NEEDS_LAYOUT = ("intake", "plan", "design", "code")
_LISTED = 50

Section = tuple[str, str | None]

_ORDERS: dict[t.Duty, str] = {
    "intake": "Decide whether this goes to the team, or only needs your reply.",
    "plan": "Decide how to meet this request.",
    "design": "Answer the Leader's question with a design.",
    "code": "Make this change.",
    "document": "Make the changes to the documentation that the plan leaves to you.",
    "debug": "The tests fail after this change. Find out why.",
    "fix": "The tests fail. Fix the cause.",
    "review": "Review this change.",
    "revise": "The Reviewer asks for changes. Make them, or say why one would be wrong.",
    "report": "The change is accepted. Report to the user, in plain text and not JSON.",
}


def brief(state: TaskState, job: Job, diff: Diff | None, layout: str | None) -> str:
    work = state.work
    assert work
    notes = [text for seq, text in work.notes.items() if seq < job.seq]
    sections: list[Section] = [
        ("earlier_in_this_task", "\n".join(f"- {line}" for line in state.earlier)),
        ("request", work.text),
        ("clarified_with_the_user", work.understood.message if work.understood else None),
        ("added_by_the_user_since", "\n".join(notes)),
        *_particulars(state, work, job),
        ("diff", _diff(diff, state, work) if diff else None),
        ("workspace_top_levels", layout),
    ]
    body = [f"<{name}>\n{text.strip()}\n</{name}>" for name, text in sections if text]
    return "\n\n".join([*body, _order(state, work, job)])


def needs_diff(state: TaskState, job: Job) -> bool:
    if job.duty in ("fix", "revise"):  # a Coder knows only its own edits
        return "docs" in state.seats or "coder-2" in state.seats
    return job.duty in ("document", "debug", "review", "report")


def note(text: str) -> str:
    return f"The user has just added this, which outranks what came before:\n{text}"


def _order(state: TaskState, work: Work, job: Job) -> str:
    if job.duty == "plan" and work.design is not None:
        return "The Architect has answered. Plan the steps now; `design` is no longer a choice."
    if job.duty != "code" or not work.plan or state.options.solo:
        return _ORDERS[job.duty]
    beside = [str(other.step) for other in state.jobs.values() if other.seq != job.seq]
    order = f"Do step {job.step} of the plan, and no other."
    if beside:
        order += (
            f" Other Coders are doing step {', '.join(beside)} in these same folders right now, so"
            " keep to your step's files, and expect their tests to fail for the moment."
        )
    return order


def _particulars(state: TaskState, work: Work, job: Job) -> Iterator[Section]:
    duty, plan = job.duty, work.plan
    feedback = work.last_review.feedback if work.last_review else None
    if duty == "intake":
        return
    if duty == "design" and plan:
        yield "question", plan.message
        return
    if duty != "report":
        yield "design", work.design
    if plan and not state.options.solo and duty in ("code", "document", "debug", "review"):
        yield "plan", _plan(plan, work)
    if duty in ("plan", "code"):
        yield "tests", _tests_at_the_start(state, work)
    elif duty in ("debug", "fix"):
        yield "tests", _failure(state, work)
        yield "diagnosis_by_the_debugger", work.diagnosis
    elif duty == "revise":
        yield "review", feedback
    elif duty == "review":
        yield "your_last_review", feedback
    elif duty == "report":
        yield "what_the_coders_said", "\n\n".join(work.built.values())
        yield "review", feedback
    if duty in ("debug", "review", "report"):
        yield "what_the_coder_said_of_its_latest_changes", work.amended
    if duty in ("review", "report") and work.test:
        yield "tests", _result(work.test) + _start_if_not_green(work)


def _plan(plan: t.Planned, work: Work) -> str:
    lines = [plan.message]
    for number, step in enumerate(plan.steps, 1):
        lines += ["", f"Step {number}: {step.title}", step.instructions]
        lines += [f"Files: {', '.join(step.files)}"] if step.files else []
        lines += [f"Done. Its Coder said: {work.built[number]}"] if number in work.built else []
    if plan.docs:
        lines += ["", f"Left to the Docs writer, after the steps: {plan.docs}"]
    return "\n".join(lines)


def _tests_at_the_start(state: TaskState, work: Work) -> str:
    if not (test := work.baseline):
        command = state.options.test_command
        return f"The tests{f' (`{command}`)' if command else ''} are run after the change."
    if test.command is None:
        return "No test command was found. If the change adds tests, they are found and run."
    text = f"Before any change, {_result(test)}"
    if test.outcome in ("passed", "no_tests"):
        return text
    return f"{text}\n{_goal(state)}\nOutput:\n{test.output}"


def _failure(state: TaskState, work: Work) -> str:
    test = work.test
    assert test
    lines = [_result(test) + _start_if_not_green(work)]
    if test.outcome == "no_tests":
        lines.append("There were tests earlier, so that counts as a failure.")
    if work.baseline and work.baseline.failures:
        new = test.new_failures(work.baseline)
        lines += [f"New failures: {', '.join(new[:_LISTED]) or 'none'}", _goal(state)]
    return "\n".join([*lines, f"Output:\n{test.output}"])


def _goal(state: TaskState) -> str:
    if state.options.allow_failing:
        return (
            "Tests that failed at the start may go on failing, unless the request is about them or"
            " they keep the run from reaching its end."
        )
    return "The work is accepted only if all tests pass, including those that failed at the start."


def _result(test: t.Tested) -> str:
    if test.command is None:
        return "No tests were run, as the project has no test command."
    return f"`{test.command}` gave: {test.outcome.replace('_', ' ')} ({test.summary})."


def _start_if_not_green(work: Work) -> str:
    before = work.baseline
    is_bad = before and before.outcome in ("failed", "timeout")
    return f" Before any change, {_result(before)}" if before and is_bad else ""


def _diff(diff: Diff, state: TaskState, work: Work) -> str:
    if not diff.files and not diff.uncovered:
        return "No file has changed."
    steps = state.steps[work.from_step + 1 :]
    lines = [
        f"changed, but not shown: {path} (during:"
        f" {'; '.join(step.label for step in steps if path in step.files) or 'this step'})"
        for path in diff.uncovered
    ]
    lines += map(listed, diff.files)
    if (more := len(lines) - 10 * _LISTED) > 0:
        lines[10 * _LISTED :] = [f"and {more} more, which read_diff lists if you give it `.`"]
    rest = "\n[The diff is cut here. Call read_diff for each file that you have not seen whole.]"
    return "\n".join([*lines, "", diff.text[:MAX_DIFF] + rest * (len(diff.text) > MAX_DIFF)])


def listed(file: FileChange) -> str:
    return f"{file.status} {file.path} (+{file.added} -{file.removed})"
