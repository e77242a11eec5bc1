"""What a task's journal amounts to: its requests, seats and steps, with no I/O and no clock."""

from typing import ClassVar

from msgspec import Struct

from minutebook.agent import entries as e
from minutebook.agent.limits import Spend
from minutebook.agent.state import grant_key
from minutebook.journal.entry import Entry
from minutebook.journal.store import Standing
from minutebook.team import entries as t
from minutebook.team.options import TeamOptions, TeamSetup
from minutebook.team.work import Job, Work

REMEMBERED_REQUESTS = 5


class Seat(Struct, omit_defaults=True):
    number: int
    spend: Spend = Spend()
    relayed: dict[str, e.Answered] = {}  # answers to the requests of its current job


class Waypoint(Struct, frozen=True, omit_defaults=True):
    """The end of a step that changed files. Its index is the step's number."""

    label: str
    mark: int
    files: tuple[str, ...] = ()
    is_rollback: bool = False


class TaskState(Struct, omit_defaults=True):
    VERSION: ClassVar[int] = 2

    setup: TeamSetup | None = None
    queue: dict[int, str] = {}  # requests that have not begun
    work: Work | None = None
    last: Work | None = None
    earlier: list[str] = []  # what the roles are told of past requests and rollbacks
    set_up_with: str | None = None  # the command, until a rollback undoes it
    set_up_after: int = 0  # a step
    has_snapshots: bool = False

    seats: dict[str, Seat] = {}
    jobs: dict[int, Job] = {}
    steps: list[Waypoint] = []
    mark: int = 0  # the latest
    unmarked: list[str] = []  # what may have changed files since the last mark
    by_a_role: bool = False  # and whether any of that was a role's work
    undone_at: int | None = None  # the mark from before a request's own rollback, if that stands

    requests: dict[str, e.Requested] = {}
    void: set[str] = set()
    grants: dict[str, int] = {}

    @property
    def options(self) -> TeamOptions:
        assert self.setup
        return self.setup.options

    @property
    def pending(self) -> list[e.Requested]:
        return [request for id, request in self.requests.items() if id not in self.void]

    @property
    def spend(self) -> Spend:
        return sum((seat.spend for seat in self.seats.values()), Spend())

    def is_over(self, request: int) -> bool:
        return request not in self.queue and not (self.work and self.work.seq == request)

    def is_blocked(self, job: Job) -> bool:
        return bool(job.parked) and self.seats[job.seat].relayed.keys().isdisjoint(job.parked)

    @property
    def is_waiting(self) -> bool:
        """Whether nothing can go on until a person answers."""
        return bool(self.pending) and all(map(self.is_blocked, self.jobs.values()))

    def deadlines(self) -> dict[t.Cause, float]:
        work, times = self.work, dict[t.Cause, float]()
        if work and not work.ending:
            if self.options.deadline:
                times["deadline"] = work.started_at + self.options.deadline
            if not self.is_waiting:
                times["max_runtime"] = work.clock + self.options.max_runtime - work.worked
        return times

    def timer(self) -> float | None:
        expiries = [request.expires_at for request in self.pending if request.expires_at]
        return min([*self.deadlines().values(), *expiries], default=None)

    def standing(self) -> Standing:
        if self.work and self.is_waiting:
            return Standing("waiting", self.timer())
        if self.work or self.queue:
            return Standing("running" if self.work else "queued", 0.0)
        cause = self.last.ending.cause if self.last and self.last.ending else "cancelled"
        return Standing(_LISTED_AS.get(cause, "stopped"))

    def apply(self, entry: Entry) -> None:
        work = self.work
        if work and not isinstance(entry, t.Asked | t.Concluded | t.TeamChanged):
            if not (self.is_waiting or isinstance(entry, t.Opened | e.Answered)):
                work.worked += entry.at - work.clock
            work.clock = entry.at
        match entry:
            case t.TeamChanged():
                self.setup = entry.setup
                self.steps = self.steps or [Waypoint("as found", 0)]
            case t.Asked() if entry.steer and work and not (work.ending or work.accepted):
                work.notes[entry.seq] = entry.text
            case t.Asked():
                self.queue[entry.seq] = entry.text
            case t.Begun():
                if work or not self.setup:
                    raise ValueError("a request begins out of turn")
                self._begin(entry.request, entry.at)
            case t.Concluded():
                self._conclude(entry)
            case t.RolledBack():
                self._roll_back(entry)
            case e.Answered():
                self._answer(self.requests.pop(entry.request), entry)
            case _ if work:
                self._apply_to_work(work, entry)
            case _:
                raise ValueError("an entry lies outside any request")

    def _apply_to_work(self, work: Work, entry: Entry) -> None:
        match entry:
            case t.Opened():
                self.has_snapshots = True
            case t.Marked():
                if entry.files:
                    self.steps.append(Waypoint(entry.label, entry.mark, entry.files))
                    work.changed |= self.by_a_role
                self.mark, self.unmarked, self.by_a_role = entry.mark, [], False
            case t.CommandStarted():
                self._may_change(_COMMAND_LABELS[entry.purpose])
            case t.SetUp() if work.command:
                self.set_up_with, self.set_up_after = work.command.command, len(self.steps) - 1
            case t.JobStarted():
                self._start_job(work, entry)
            case t.JobEnded():
                self.void.update(id for id, each in self.requests.items() if each.run == entry.job)
                work.end_job(self.jobs.pop(entry.job), entry)
            case e.Requested():
                self.requests[entry.id] = entry
                if work.ending:
                    self.void.add(entry.id)
            case e.SubagentSpent():
                self.seats[entry.call].spend = entry.spend
            case e.SubagentParked():
                self.jobs[entry.run].parked = entry.requests
            case t.Finished():
                self._finish(work, entry)
        work.apply(entry)

    def _begin(self, seq: int, at: float) -> None:
        self.work = Work(seq, self.queue.pop(seq), at, at, from_step=len(self.steps) - 1)
        self.undone_at = None

    def _start_job(self, work: Work, entry: t.JobStarted) -> None:
        self.seats.setdefault(entry.seat, Seat(len(self.seats) + 1)).relayed = {}
        self.jobs[entry.seq] = Job(entry.seq, entry.duty, entry.seat, entry.step)
        if entry.duty == "code" and work.plan:
            self._may_change(work.plan.steps[entry.step - 1].title, by_a_role=True)
        elif label := _JOB_LABELS.get(entry.duty):
            self._may_change(label, by_a_role=True)

    def _may_change(self, label: str, by_a_role: bool = False) -> None:
        self.by_a_role |= by_a_role
        if label not in self.unmarked:
            self.unmarked.append(label)

    def _answer(self, request: e.Requested, answer: e.Answered) -> None:
        self.void.discard(request.id)
        if answer.always:
            self.grants[grant_key(request.agent, request.tool, request.reason)] = answer.seq
        if request.call != t.TESTER:
            self.seats[request.call].relayed[request.id] = answer
        if self.work:
            self.work.take_answer(request, answer)

    def _conclude(self, entry: t.Concluded) -> None:
        if not self.work and entry.request in self.queue:
            self._begin(entry.request, entry.at)
        if self.work and self.work.seq == entry.request:
            self.work.apply(entry)
            self.void.update(self.requests)

    def _roll_back(self, entry: t.RolledBack) -> None:
        self.mark, restored, work = entry.mark, entry.result.restored, self.work
        if restored:
            self.steps.append(Waypoint(f"rollback to step {entry.to}", entry.mark, restored, True))
            self.undone_at = None
            if entry.to <= self.set_up_after:
                self.set_up_with = None
        if work and work.opened:
            work.rollback = entry.result
        elif restored:
            self._remember(f"Then the user had these files rolled back: {', '.join(restored)}")
            if work:  # it has been waiting for the workspace
                work.from_step = len(self.steps) - 1

    def _finish(self, work: Work, entry: t.Finished) -> None:
        if not (ending := work.ending):
            raise ValueError("a request finishes before it has ended")
        self.work, self.last = None, work
        self.undone_at = entry.mark if work.rollback and work.rollback.restored else None
        undone = ", and its changes were rolled back" if work.rollback else ""
        self._remember(f"A request ended as `{ending.cause}`{undone}. It was: {work.text}")
        if ending.cause == "done":  # a note that came too late to act on is a request of its own
            late = {seq: text for seq, text in work.notes.items() if seq > work.heard}
            self.queue = dict(sorted((late | self.queue).items()))

    def _remember(self, line: str) -> None:
        self.earlier = [*self.earlier, line[:2000]][-REMEMBERED_REQUESTS:]


_COMMAND_LABELS = {"setup": "set-up", "baseline": "baseline tests", "test": "tests"}
_JOB_LABELS = {
    "document": "documentation",
    "debug": "debugging",
    "fix": "fix for the tests",
    "revise": "revision after review",
}
# None is listed as `failed`, which for any session means that it can be resumed.
_LISTED_AS = {
    "done": "completed",
    "cancelled": "cancelled",
    **dict.fromkeys(("budget", "deadline", "max_runtime"), "limit"),
}
