"""Who is doing what at this moment."""

import time
from collections import deque
from dataclasses import dataclass, field

from minutebook.agent import entries as e
from minutebook.agent.events import ReplyDiscarded, SubagentEvent, ToolProgress
from minutebook.messages import ToolCall
from minutebook.models.protocol import TextDelta, ToolCallDelta
from minutebook.team import entries as t
from minutebook.team.status import TaskStatus
from minutebook.tui.conversation import speech
from minutebook.tui.lines import ACCENT, DIM, WARN, Line, brief
from minutebook.tui.requests import gist

_DOING: dict[str, str] = {
    "intake": "reading the request",
    "plan": "planning",
    "design": "designing",
    "code": "coding",
    "document": "documenting",
    "debug": "diagnosing",
    "fix": "fixing",
    "review": "reviewing",
    "revise": "revising",
    "report": "reporting",
    "setup": "setting up",
    "baseline": "testing before any change",
    "test": "testing",
}
_SEATS = ("liaison", "leader", "architect", "coder", "docs", t.TESTER, "debugger", "reviewer")
_ANSWERS_IN_JSON = ("intake", "plan", "review")
_DRAFT_PIECES, _DRAFT_SIZE = 1500, 6000  # of a reply on its way, only the end is in sight


@dataclass
class _Job:
    duty: str
    since: float
    detail: str = ""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    draft: deque[str] = field(default_factory=lambda: deque(maxlen=_DRAFT_PIECES))


class Roster:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}  # by seat
        self._seats: dict[int, str] = {}  # by job
        self._done: dict[str, str] = {}  # each seat's last duty in this request

    def take(self, event: object) -> None:
        match event:
            case SubagentEvent() if event.call in self._jobs:
                _follow(self._jobs[event.call], event.event)
            case t.JobStarted():
                self._seats[event.seq] = event.seat
                self._jobs[event.seat] = _Job(event.duty, event.at)
            case t.JobEnded():
                self._end(self._seats.pop(event.job))
            case t.CommandStarted():
                self._jobs[t.TESTER] = _Job(event.purpose, event.at, brief(event.command))
            case t.Tested() | t.SetUp() | t.Finished():
                self._end(t.TESTER)
            case t.Begun():
                self._done.clear()

    def drafts(self) -> list[Line]:
        """Replies that are still arriving."""
        jobs = self._jobs.items()
        return [line for s, job in jobs for line in speech(s, "".join(job.draft)[-_DRAFT_SIZE:])]

    def lines(self, status: TaskStatus | None, height: int) -> list[Line]:
        """Those who rest give way if there is no room for all."""
        seats = ["coder", t.TESTER] if status and status.options.solo else list(_SEATS)
        at = seats.index("coder") + 1
        seats[at:at] = sorted(self._jobs.keys() - set(seats))
        asking = {request.call for request in status.pending} if status else set()
        idle = [seat for seat in seats if seat not in self._jobs and seat not in asking]
        if (excess := len(seats) - height) > 0:
            seats = [seat for seat in seats if seat not in (idle if height < 5 else idle[:excess])]
        resting = "Waiting for you." if not status or status.phase == "idle" else "Between jobs…"
        return [self._line(seat, seat in asking) for seat in seats] or [Line(resting, DIM)]

    def _end(self, seat: str) -> None:
        if job := self._jobs.pop(seat, None):
            self._done[seat] = job.duty

    def _line(self, seat: str, is_asking: bool) -> Line:
        name = f"{seat.capitalize():10}"
        if is_asking:
            return Line("waiting for you", WARN, f"? {name}", WARN, "cut")
        if not (job := self._jobs.get(seat)):
            done = f"was {_DOING[self._done[seat]]}" if seat in self._done else ""
            return Line(done, DIM, f"· {name}", DIM, "cut")
        minutes, seconds = divmod(max(0, int(time.time() - job.since)), 60)
        doing = _DOING[job.duty] + (f": {job.detail}" if job.detail else "")
        return Line(doing, "", f"● {name}", ACCENT, "cut", f" {minutes}:{seconds:02}")


def _follow(job: _Job, event: object) -> None:
    match event:
        case TextDelta() if job.duty not in _ANSWERS_IN_JSON:
            job.draft.append(event.text)
        case ToolCallDelta() if event.name:
            job.detail = f"{brief(event.name)}…"
        case e.RoundStarted() | ReplyDiscarded():
            job.draft.clear()
            job.detail = ""
        case e.Replied():
            job.calls = event.calls
        case e.ToolStarted() if call := job.calls.get(event.call):
            job.detail = brief(f"{call.name} {gist(call.arguments)}")
        case ToolProgress():
            job.detail = brief(f"{event.name} {event.message}")
        case e.AttemptFailed() if event.next:
            job.detail = f"{event.kind}, trying {event.next}"
