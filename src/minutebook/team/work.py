"""One request of a task: how far it has come, and what each entry does to that."""

from msgspec import Struct
from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.team.snapshots.changes import Rollback

_RETRIED_PHASE = {"fix": "test", "revise": "review"}


class Job(Struct, omit_defaults=True):
    seq: int
    duty: t.Duty
    seat: str
    step: int = 0
    parked: tuple[str, ...] = ()


class Work(Struct, omit_defaults=True):
    """`test`, `review` and `diagnosis` are of the files as they are now."""

    seq: int
    text: str
    started_at: float
    clock: float  # since when `worked` has not been counted
    from_step: int
    worked: float = 0.0
    opened: t.Opened | None = None
    setting: str = ""
    notes: dict[int, str] = {}
    heard: int = 0  # the last note that a Coder has had
    command: t.CommandStarted | None = None  # while it runs
    test_command: str | None = None  # once found it stays, or a change could choose its own judge
    test_approved: bool | None = None  # a detected command may need it
    had_tests: bool = False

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

    def apply(self, entry: Entry) -> None:
        match entry:
            case t.Opened():
                if not self.opened:
                    self.setting, self.test_command = entry.setting, entry.test_command
                self.opened = replace(entry, setting="")
            case t.CommandStarted():
                self.command = entry
            case t.SetUp():
                self.command = None
            case t.Tested():
                self._take_test(entry)
            case t.JobStarted():
                self.accepted |= entry.duty == "report"
                if phase := _RETRIED_PHASE.get(entry.duty):
                    self.retries[phase] = self.retries.get(phase, 0) + 1
            case t.Understood():
                self.understood = entry
            case t.Planned():
                self.plan = entry
            case t.Reviewed():
                self.review = self.last_review = entry
            case t.Concluded() if not self.ending:
                is_too_late = self.accepted and entry.cause != "done"
                self.ending = replace(entry, cause="done", detail="") if is_too_late else entry
            case t.Finished():
                self.finished, self.command = entry, None

    def end_job(self, job: Job, entry: t.JobEnded) -> None:
        if self.ending:
            return
        is_reply = job.duty == "intake" and self.understood and self.understood.decision == "reply"
        if t.ROLE_OF[job.duty] == "coder" or is_reply:
            self.heard = max(self.heard, entry.heard)
        match job.duty:
            case "design":
                self.design, self.plan = entry.text, None
            case "code":
                self.built[job.step] = entry.text
            case "document":
                self.documented = True
            case "debug":
                self.diagnosis = entry.text
            case "fix" | "revise":
                self.amended, self.test, self.diagnosis, self.review = entry.text, None, None, None
            case "report":
                self.summary = entry.text

    def take_answer(self, request: e.Requested, answer: e.Answered) -> None:
        if request.kind != "approval" or answer.by == "steer":
            return
        if answer.decision == "denied":
            self.denied = request.tool
        if request.call == t.TESTER:
            self.test_approved = answer.decision == "approved"

    def _take_test(self, entry: t.Tested) -> None:
        self.command = None
        self.had_tests |= entry.outcome not in ("no_tests", "no_runner")
        if entry.outcome != "no_runner":
            self.test_command = entry.command
        elif not self.test_command:  # a project's first tests may yet be written for another
            self.test_approved = None
        if entry.baseline:
            self.baseline = entry
        else:
            self.test, self.last_test, self.diagnosis, self.review = entry, entry, None, None
