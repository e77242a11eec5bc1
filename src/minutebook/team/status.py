"""A task at one moment, for those who watch it."""

from typing import Literal

from msgspec import Struct

from minutebook.agent.entries import Requested
from minutebook.messages import Usage
from minutebook.team import entries as t
from minutebook.team.options import TeamOptions
from minutebook.team.state import TaskState, Waypoint
from minutebook.team.work import Job, Work


class Progress(Struct, frozen=True):
    step: t.PlanStep
    state: Literal["pending", "running", "done"]


class TaskStatus(Struct, frozen=True, kw_only=True):
    """All but the steps and the spend is of the request in progress, or else of the last.

    `phase` is a job's duty, a command's purpose, or `starting`, `finishing` or `idle`.
    `steps[n]` is what `rollback(to=n)` goes back to, and the request began at `from_step`.
    """

    id: str
    options: TeamOptions
    phase: str
    request: str
    jobs: list[Job]
    plan: list[Progress]
    sandbox: t.Opened | None
    baseline: t.Tested | None
    test: t.Tested | None
    review: t.Reviewed | None
    retries: dict[str, int]
    ending: t.Concluded | None
    steps: list[Waypoint]
    from_step: int
    pending: list[Requested]
    queued: int
    usage: Usage
    cost: float | None
    usd_left: float | None
    tokens_left: int | None


def to_status(id: str, state: TaskState) -> TaskStatus:
    work = state.work or state.last or Work(0, next(iter(state.queue.values()), ""), 0, 0, 0)
    running = {job.step for job in state.jobs.values()}
    plan = [
        Progress(step, "done" if n in work.built else "running" if n in running else "pending")
        for n, step in enumerate(work.plan.steps if work.plan else (), 1)
    ]
    spend, usd, tokens = state.spend, state.options.budget_usd, state.options.budget_tokens
    return TaskStatus(
        id=id,
        options=state.options,
        phase=_phase(state),
        request=work.text,
        jobs=list(state.jobs.values()),
        plan=plan,
        sandbox=work.opened,
        baseline=work.baseline,
        test=work.last_test,
        review=work.last_review,
        retries=dict(work.retries),
        ending=work.ending,
        steps=list(state.steps),
        from_step=work.from_step,
        pending=state.pending,
        queued=len(state.queue),
        usage=spend.usage,
        cost=spend.cost,
        usd_left=None if usd is None else max(0.0, usd - spend.priced),
        tokens_left=None if tokens is None else max(0, tokens - spend.usage.total_tokens),
    )


def _phase(state: TaskState) -> str:
    if not (work := state.work):
        return "starting" if state.queue else "idle"
    if work.ending:
        return "finishing"
    if work.command:
        return work.command.purpose
    between = "test" if work.plan else "starting"
    return next((job.duty for job in state.jobs.values()), between)
