"""Every fact in a coding task's journal. Readers get these same objects as events.

A task is a series of requests, each named by the seq of its `Asked`. A job is one role's turn at
one duty, named by the seq of its `JobStarted`. A seat is a role's session, such as "coder-2".
"""

from typing import Literal

from msgspec import Struct

from minutebook.agent import entries as e
from minutebook.journal.entry import Codec, Entry
from minutebook.team.options import Role, TeamSetup
from minutebook.team.snapshots.changes import Rollback

KIND = "task"
TESTER = "tester"
BROKE_OFF = "the run broke off"  # among a run's failures

Duty = Literal[
    "intake", "plan", "design", "code", "document", "debug", "fix", "review", "revise", "report"
]
ROLE_OF: dict[Duty, Role] = {
    "intake": "liaison",
    "plan": "leader",
    "design": "architect",
    "code": "coder",
    "document": "docs",
    "debug": "debugger",
    "fix": "coder",
    "review": "reviewer",
    "revise": "coder",
    "report": "liaison",
}
Purpose = Literal["setup", "baseline", "test"]
TestOutcome = Literal["passed", "failed", "no_tests", "timeout", "no_runner"]
Cause = Literal[
    "done",
    "tests_failed",
    "review_rejected",
    "approval_denied",
    "declined",
    "budget",
    "deadline",
    "max_runtime",
    "approval_timeout",
    "cancelled",
    "config",
    "error",
]


class PlanStep(Struct, frozen=True, omit_defaults=True):
    """`after` has the numbers, from 1, of the steps that must be done first."""

    title: str
    instructions: str
    files: tuple[str, ...] = ()
    after: tuple[int, ...] = ()


# What any process may append.


class Asked(Entry, frozen=True, tag="asked"):
    """A request, which waits its turn. With `steer` it is a note for the one in progress."""

    text: str
    id: str | None = None
    steer: bool = False


class Concluded(Entry, frozen=True, tag="concluded"):
    """The request is to end. The first such entry holds. `keep` spares it the rollback."""

    request: int
    cause: Cause
    detail: str = ""
    keep: bool = False


class RolledBack(Entry, frozen=True, tag="rolled_back"):
    """The workspace was put back as it was after step `to`. That is itself a step."""

    to: int
    mark: int
    result: Rollback


# What only the driver appends.


class TeamChanged(Entry, frozen=True, tag="team_changed"):
    setup: TeamSetup


class Begun(Entry, frozen=True, tag="begun"):
    request: int


class Opened(Entry, frozen=True, tag="opened"):
    """A process has the workspace. There is one such entry for each that takes the request up.

    Only the first reads the project's instructions and looks for its tests, as a role may have
    rewritten both since.
    """

    sandbox: str
    problem: str | None = None  # why there is none
    setting: str = ""  # what every role is told of the workspace
    test_command: str | None = None


class Marked(Entry, frozen=True, tag="marked"):
    """A place in the snapshots. If any `files` changed since the last, it ends a step.

    They include what no diff shows, such as dependency folders.
    """

    label: str
    mark: int
    files: tuple[str, ...] = ()


class CommandStarted(Entry, frozen=True, tag="command_started"):
    """It runs again if a crash cuts it short."""

    purpose: Purpose
    command: str


class SetUp(Entry, frozen=True, tag="set_up"):
    """The set-up command succeeded."""

    output: str = ""


class Tested(Entry, frozen=True, tag="tested"):
    """`command` is None if none was given or found. `output` is cut to its head and tail."""

    outcome: TestOutcome
    summary: str
    baseline: bool = False
    command: str | None = None
    exit_code: int | None = None
    failures: tuple[str, ...] = ()
    output: str = ""
    seconds: float = 0.0

    def new_failures(self, before: "Tested | None") -> list[str]:
        """A run that breaks off may hide any, even if the earlier one did so too."""
        known = set(before.failures if before else ()) - {BROKE_OFF}
        return [] if self is before else [name for name in self.failures if name not in known]


class JobStarted(Entry, frozen=True, tag="job_started"):
    duty: Duty
    seat: str
    step: int = 0  # of the plan, for the duty `code`


class Understood(Entry, frozen=True, tag="understood"):
    """The Liaison passes the request on with what it has learnt, or just replies to it."""

    decision: Literal["work", "reply"]
    message: str


class Planned(Entry, frozen=True, tag="planned"):
    """`message` is the approach, the question for the Architect, the answer, or the obstacle."""

    decision: Literal["build", "design", "answer", "decline"]
    message: str
    steps: tuple[PlanStep, ...] = ()
    docs: str | None = None  # what the documentation needs, if anything


class Reviewed(Entry, frozen=True, tag="reviewed"):
    accepted: bool
    feedback: str


class JobEnded(Entry, frozen=True, tag="job_ended"):
    """`text` is the role's answer, unless that has its own entry. It had notes up to `heard`."""

    job: int
    text: str = ""
    heard: int = 0


class Finished(Entry, frozen=True, tag="finished"):
    """The request is over. `files` and `mark` are the whole task's, from before any rollback."""

    request: int
    mark: int = 0
    files: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()


class CommandOutput(Struct, frozen=True, tag="command_output"):
    """More output of the tests or the set-up command. It is only ever live."""

    text: str


# A role's requests and spend are copied up as a subagent's are, with the job as their `run` and
# the seat as their `call`.
_SHARED = (e.Requested, e.Answered, e.SubagentSpent, e.SubagentParked)
_OWN = [
    each
    for each in list(globals().values())
    if isinstance(each, type) and issubclass(each, Entry) and each.__struct_config__.tag
]
CODEC = Codec([*_OWN, *_SHARED], KIND)
