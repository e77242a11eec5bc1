"""What a task's journal amounts to: every transition of its state, with no I/O and no clock."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.agent.limits import Spend
from minutebook.agent.state import grant_key
from minutebook.journal.entry import Entry
from minutebook.journal.store import Standing
from minutebook.team import entries as t
from minutebook.team.options import TeamOptions, TeamSetup
from minutebook.team.snapshots.changes import Rollback

REMEMBERED_REQUESTS = 5


class Seat(Struct, omit_defaults=True):
    number: int
    spend: Spend = Spend()
    relayed: dict[str, e.Answered] = {}  # answers to the requests of its current job


class Job(Struct, omit_defaults=True):
    seq: int
    duty: t.Duty
    seat: str
    step: int = 0
    parked: tuple[str, ...] = ()


class Waypoint(Struct, frozen=True, omit_defaults=True):
    """The end of a step that changed files. Its index is the step's number."""

    label: str
    mark: int
    files: tuple[str, ...] = ()
    is_rollback: bool = False


class Work(Struct, omit_defaults=True):
    """One request. `test`, `review` and `diagnosis` are of the files as they are now."""

    seq: int
    text: str
    started_at: float
    clock: float  # since when `worked` has not been counted
    from_step: int
    worked: float = 0.0
    opened: t.Opened | None = None
    notes: dict[int, str] = {}
    heard: int = 0  # the last note that a Coder has had
    command: t.CommandStarted | None = None  # while it runs
    test_command: str | None = None
    test_approved: bool | None = None  # a detected command may need it

    understood: t.Understood | None = None
    baseline: t.Tested | None = None
    plan: t.Planned | None = None
    design: str | None = None
    built: dict[int, str] = {}  # what the Coders said of the plan's steps
    documented: bool = False
    amended: str = ""  # what a Coder said of its latest fix or revision
    changed: bool = False  # a role has changed some file
    denied: str | None = None  # the tool of the last request that was
    test: t.Tested | None = None
    diagnosis: str | None = None
    review: t.Reviewed | None = None
    last_test: t.Tested | None = None
    last_review: t.Reviewed | None = None
    retries: dict[str, int] = {}
    accepted: bool = False  # only the report is left, so nothing can fail the request now
    summary: str | None = None

    ending: t.Concluded | None = None
    rollback: Rollback | None = None
    finished: t.Finished | None = None


class TaskState(Struct, omit_defaults=True):
    VERSION: ClassVar[int] = 1

    setup: TeamSetup | None = None
    queue: dict[int, str] = {}  # requests that have not begun
    work: Work | None = None
    last: Work | None = None
    earlier: list[str] = []  # what the roles are told of past requests and rollbacks
    is_set_up: bool = False
    has_snapshots: bool = False

    seats: dict[str, Seat] = {}
    jobs: dict[int, Job] = {}
    steps: list[Waypoint] = []
    mark: int = 0  # the latest
    unmarked: list[str] = []  # what may have changed files since the last mark
    by_a_role: bool = False  # and whether any of that was a role's work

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

    @property
    def undone_at(self) -> int | None:
        """The mark from before the rollback that the last request ended with, if that stands."""
        last = None if self.work else self.last
        end = last.finished if last and last.rollback else None
        return end.mark if end and self.steps[-1].is_rollback else None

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
            case t.Begun() if self.setup and not work:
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
                work.opened, self.has_snapshots = entry, True
            case t.Marked():
                if entry.files:
                    self.steps.append(Waypoint(entry.label, entry.mark, entry.files))
                    work.changed |= self.by_a_role
                self.mark, self.unmarked, self.by_a_role = entry.mark, [], False
            case t.CommandStarted():
                work.command = entry
                self._may_change(_COMMAND_LABELS[entry.purpose])
            case t.SetUp():
                work.command, self.is_set_up = None, True
            case t.Tested():
                work.command, work.test_command = None, entry.command
                if entry.baseline:
                    work.baseline = entry
                else:
                    work.test = work.last_test = entry
            case t.JobStarted():
                self._start_job(work, entry)
            case t.Understood():
                work.understood = entry
            case t.Planned():
                work.plan = entry
            case t.Reviewed():
                work.review = work.last_review = entry
            case t.JobEnded():
                self._end_job(work, self.jobs.pop(entry.job), entry)
            case e.Requested():
                self.requests[entry.id] = entry
                if work.ending:
                    self.void.add(entry.id)
            case e.SubagentSpent():
                self.seats[entry.call].spend = entry.spend
            case e.SubagentParked():
                self.jobs[entry.run].parked = entry.requests
            case t.Finished() if work.ending:
                self._finish(work, work.ending, entry)
            case _:
                raise ValueError("an entry comes out of turn")

    def _begin(self, seq: int, at: float) -> None:
        self.work = Work(seq, self.queue.pop(seq), at, at, from_step=len(self.steps) - 1)

    def _start_job(self, work: Work, entry: t.JobStarted) -> None:
        self.seats.setdefault(entry.seat, Seat(len(self.seats) + 1)).relayed = {}
        self.jobs[entry.seq] = Job(entry.seq, entry.duty, entry.seat, entry.step)
        work.accepted |= entry.duty == "report"
        if phase := _RETRIED_PHASE.get(entry.duty):
            work.retries[phase] = work.retries.get(phase, 0) + 1
        if entry.duty == "code" and work.plan:
            self._may_change(work.plan.steps[entry.step - 1].title, by_a_role=True)
        elif label := _JOB_LABELS.get(entry.duty):
            self._may_change(label, by_a_role=True)

    def _end_job(self, work: Work, job: Job, entry: t.JobEnded) -> None:
        self.void.update(id for id, request in self.requests.items() if request.run == job.seq)
        if work.ending:
            return
        is_reply = job.duty == "intake" and work.understood and work.understood.decision == "reply"
        if t.ROLE_OF[job.duty] == "coder" or is_reply:
            work.heard = max(work.heard, entry.heard)
        match job.duty:
            case "design":
                work.design, work.plan = entry.text, None
            case "code":
                work.built[job.step] = entry.text
            case "document":
                work.documented = True
            case "debug":
                work.diagnosis = entry.text
            case "fix" | "revise":
                work.amended, work.test, work.diagnosis, work.review = entry.text, None, None, None
            case "report":
                work.summary = entry.text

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
        if not (work := self.work) or request.kind != "approval" or answer.by == "steer":
            return
        if answer.decision == "denied":
            work.denied = request.tool
        if request.call == t.TESTER:
            work.test_approved = answer.decision == "approved"

    def _conclude(self, entry: t.Concluded) -> None:
        if not self.work and entry.request in self.queue:
            self._begin(entry.request, entry.at)
        if (work := self.work) and work.seq == entry.request and not work.ending:
            is_too_late = work.accepted and entry.cause != "done"
            work.ending = replace(entry, cause="done", detail="") if is_too_late else entry
            self.void.update(self.requests)

    def _roll_back(self, entry: t.RolledBack) -> None:
        self.mark, restored = entry.mark, entry.result.restored
        if restored:
            self.steps.append(Waypoint(f"rollback to step {entry.to}", entry.mark, restored, True))
        if self.work:
            self.work.rollback = entry.result
        elif restored:
            self._remember(f"Then the user had these files rolled back: {', '.join(restored)}")

    def _finish(self, work: Work, ending: t.Concluded, entry: t.Finished) -> None:
        work.finished, work.command, self.work, self.last = entry, None, None, work
        undone = ", and its changes were rolled back" if work.rollback else ""
        self._remember(f"A request ended as `{ending.cause}`{undone}. It was: {work.text}")
        if ending.cause == "done":  # a note that came too late to act on is a request of its own
            late = {seq: text for seq, text in work.notes.items() if seq > work.heard}
            self.queue = dict(sorted((late | self.queue).items()))

    def _remember(self, line: str) -> None:
        self.earlier = [*self.earlier, line[:2000]][-REMEMBERED_REQUESTS:]


_RETRIED_PHASE = {"fix": "test", "revise": "review"}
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
