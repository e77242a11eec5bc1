"""The coding team as a pure function: from a state to the one thing to do next."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import Literal

from msgspec import Struct

from minutebook.agent import entries as e
from minutebook.agent import steps as agent_steps
from minutebook.agent.state import AgentState
from minutebook.engine.machine import Step
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.team.options import TeamOptions, TeamSetup
from minutebook.team.state import TaskState
from minutebook.team.work import Work

WINDING_DOWN = ("dismiss", "mark", "finish")


class Here(Struct):
    """What the deciding process adds to the journal.

    A job that has started and is not `busy` was cut short, so resuming needs no path of its own.
    """

    busy: Collection[str]  # the actions in flight, and the seqs of the jobs that are
    now: float
    setup: TeamSetup | None  # its team. Without one it can only wind a request down
    has_workspace: bool = False


class Do(Struct):
    """A step that needs the workspace or a role's session."""

    action: Literal["open", "mark", "setup", "baseline", "test", "jobs", "dismiss", "finish"]
    jobs: list[int] = []


Next = Step | Do | None


def next_step(state: TaskState, here: Here) -> Next:
    if state.requests and (answers := _automatic_answers(state, here)):
        return Step(answers)
    work = state.work
    if work and work.ending:
        return _wind_down(state, here)
    if here.setup is None or not (work or state.queue):
        return None
    if here.setup != state.setup and not here.busy:
        return _record(t.TeamChanged(here.setup))
    if work is None:
        return _record(t.Begun(next(iter(state.queue))))
    if late := _overdue(state, here):
        return _end(work, *late)
    if state.is_waiting:
        return None
    if not here.has_workspace:
        return None if here.busy else Do("open")
    ready = [seq for seq, job in state.jobs.items() if not state.is_blocked(job)]
    if idle := [seq for seq in ready if str(seq) not in here.busy]:
        return Do("jobs", idle)
    if state.jobs or here.busy:
        return None
    return Do("mark") if state.unmarked else _advance(state, work, state.options)


def _advance(state: TaskState, work: Work, options: TeamOptions) -> Next:
    """The way from a request to accepted changes. The options may change at any point of it."""
    if work.accepted:
        return _end(work, "done")
    if work.test_approved is False:
        return _end(work, "approval_denied", "the test command was not approved")
    if options.setup_command not in (None, state.set_up_with):
        return Do("setup")
    if options.attended and not options.solo and not (work.understood or work.plan):
        return _start("intake")
    if work.understood and work.understood.decision == "reply":
        return _end(work, "done", work.understood.message)
    if options.baseline and not (work.baseline or work.plan):
        return Do("baseline")
    if (first := work.baseline or work.test) and first.outcome == "no_runner":
        return _without_runner(work, first)
    if step := _plan(work, options) or _build(work, options) or _verify(work, options):
        return step
    return _end(work, "done") if options.solo else _start("report")


def _plan(work: Work, options: TeamOptions) -> Next:
    match plan := work.plan:
        case None if options.solo:
            return _record(t.Planned("build", "", (t.PlanStep("the change", ""),)))
        case None:
            return _start("plan")
        case t.Planned(decision="design") if work.design is None:
            return _start("design")
        case t.Planned(decision="design"):
            return _end(work, "error", "the Leader gave no steps, even with the Architect's design")
        case t.Planned(decision="decline"):
            return _end(work, "declined", plan.message)
        case t.Planned(decision="answer"):  # which cannot talk failing tests away
            if not (test := work.baseline or work.test):
                return Do("test")
            is_good = _is_acceptable(test, work, options)
            return _end(work, "done" if is_good else "tests_failed", plan.message)
    return None


def _build(work: Work, options: TeamOptions) -> Next:
    assert work.plan
    if wave := _next_wave(work.plan.steps, work.built)[: options.max_coders]:
        seats = ["coder", *(f"coder-{n}" for n in range(2, len(wave) + 1))]
        return Step([t.JobStarted("code", *each) for each in zip(seats, wave, strict=True)])
    if work.denied and not work.changed:
        return _end(work, "approval_denied", f"{work.denied} was denied, and nothing was changed")
    return _start("document") if work.plan.docs and not work.documented else None


def _verify(work: Work, options: TeamOptions) -> Next:
    """Any fix or revision voids both verdicts, so what is accepted is what was tested and read."""
    if not (test := work.test) or options.test_command not in (None, test.command):
        return Do("test")
    if not _is_acceptable(test, work, options):
        if work.retries.get("test", 0) >= options.max_retries:
            if test.outcome == "no_runner" and not work.had_tests:
                return _without_runner(work, test)
            return _end(work, "tests_failed", f"the tests fail: {test.summary}")
        return _start("fix" if options.solo or work.diagnosis is not None else "debug")
    if options.solo or (work.review and work.review.accepted):
        return None
    if not work.review:
        return _start("review")
    if work.retries.get("review", 0) >= options.max_retries:
        return _end(work, "review_rejected", work.review.feedback)
    return _start("revise")


def _without_runner(work: Work, test: t.Tested) -> Step:
    return _end(work, "config", f"`{test.command}` cannot be run: {test.summary}")


def _is_acceptable(test: t.Tested, work: Work, options: TeamOptions) -> bool:
    before = work.baseline
    if test.outcome == "no_tests":
        return not work.had_tests
    if test.outcome == "failed" and options.allow_failing and before:
        return bool(test.failures) and not test.new_failures(before)
    return test.outcome == "passed"


def _next_wave(steps: Iterable[t.PlanStep], built: Collection[int]) -> list[int]:
    """Steps that can run side by side: in order, while each is independent of those before it."""
    wave: dict[int, t.PlanStep] = {}
    for number, step in enumerate(steps, 1):
        if number in built:
            continue
        if any(n in step.after or _may_collide(step, other) for n, other in wave.items()):
            break
        wave[number] = step
    return list(wave)


def _may_collide(one: t.PlanStep, other: t.PlanStep) -> bool:
    ours, theirs = ([PurePosixPath(f.casefold()) for f in each.files] for each in (one, other))
    if not ours or not theirs or any("*" in file for file in (*one.files, *other.files)):
        return True
    return any(a.is_relative_to(b) or b.is_relative_to(a) for a in ours for b in theirs)


def _overdue(state: TaskState, here: Here) -> tuple[t.Cause, str] | None:
    passed = [cause for cause, at in state.deadlines().items() if at <= here.now]
    if "deadline" in passed:
        return "deadline", f"the deadline of {state.options.deadline:g} seconds has passed"
    if passed and here.has_workspace:  # until then, the time since a crash is not yet written off
        return "max_runtime", f"it has worked for {state.options.max_runtime:g} seconds"
    return None


def _wind_down(state: TaskState, here: Here) -> Next:
    if here.busy:
        return None if all(key in WINDING_DOWN for key in here.busy) else Step(abort=True)
    return Do("dismiss" if state.jobs else "mark" if state.unmarked else "finish")


def _automatic_answers(state: TaskState, here: Here) -> list[Entry]:
    """Requests are ruled on as an agent's are. A note from the user answers those before it."""
    assert state.work
    alone = AgentState(requests=state.requests, void=state.void, grants=state.grants)
    approvals = (here.setup.options if here.setup else state.options).approvals
    root = agent_steps.Here((), here.now, e.Setup("", approvals=approvals))
    entries: list[Entry] = [
        t.Concluded(state.work.seq, "approval_timeout", each.message)
        if isinstance(each, e.RunErrored)
        else each
        for each in agent_steps.automatic_answers(alone, root)
    ]
    noted_at, note = max(state.work.notes.items(), default=(0, ""))
    overtaken = [id for id, request in state.requests.items() if request.seq < noted_at]
    return entries or [e.Answered(id, "denied", "steer", note) for id in overtaken]


def _start(duty: t.Duty) -> Step:
    return _record(t.JobStarted(duty, t.ROLE_OF[duty]))


def _end(work: Work, cause: t.Cause, detail: str = "") -> Step:
    return _record(t.Concluded(work.seq, cause, detail))


def _record(entry: Entry) -> Step:
    return Step([entry])
