"""What the user and the team say to each other."""

from minutebook.agent import entries as e
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.team.snapshots.changes import Rollback
from minutebook.tui import requests
from minutebook.tui.lines import BAD, DIM, GOOD, HEADING, WARN, Line, brief, count, prose
from minutebook.tui.verdicts import verdict

_ENDINGS: dict[t.Cause, str] = {
    "done": "Done",
    "tests_failed": "Failed",
    "review_rejected": "Rejected by the Reviewer",
    "approval_denied": "Stopped",
    "declined": "Declined",
    "budget": "Out of budget",
    "deadline": "Out of time",
    "max_runtime": "Out of time",
    "approval_timeout": "Out of time",
    "cancelled": "Cancelled",
    "config": "Cannot work as it is set up",
    "error": "Failed",
}


def speech(seat: str, text: str) -> list[Line]:
    return [Line(), Line(seat.capitalize(), HEADING), *prose(text)] if text.strip() else []


def ending(end: t.Concluded) -> str:
    is_news = end.detail and end.cause != "done" and end.detail != "it was cancelled"
    return f"{_ENDINGS[end.cause]}: {end.detail}" if is_news else f"{_ENDINGS[end.cause]}."


class Conversation:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._seats: dict[int, str] = {}  # by job
        self._requests: dict[str, e.Requested] = {}
        self._ending: t.Concluded | None = None
        self._is_accepted = False

    def take(self, entry: Entry) -> None:
        self._add(self._lines_for(entry))

    def complain(self, text: str) -> None:
        self._add([Line(), *prose(text, BAD, "! ")])

    def _add(self, lines: list[Line]) -> None:
        self.lines += lines if self.lines else lines[1:]

    def _lines_for(self, entry: Entry) -> list[Line]:
        match entry:
            case t.Asked():
                return _yours(entry.text)
            case t.Begun():
                self._ending, self._is_accepted = None, False
            case t.JobStarted():
                self._seats[entry.seq] = entry.seat
                self._is_accepted |= entry.duty == "report"
            case t.JobEnded():
                return speech(self._seats.pop(entry.job), entry.text)
            case t.Understood(decision="reply"):
                return speech("liaison", entry.message)
            case t.Planned() if entry.decision != "decline":
                return speech("leader", entry.message)
            case t.Reviewed():
                word = "Accepted." if entry.accepted else "Changes are needed."
                return speech("reviewer", f"{word} {entry.feedback}")
            case t.Tested():
                return [Line(), verdict(entry)]
            case e.Requested():
                self._requests[entry.id] = entry
                if entry.kind == "answer":
                    return speech(entry.call, requests.question(entry)[0])
            case e.Answered():
                return _answer(self._requests.pop(entry.request), entry)
            case t.Concluded():
                self._ending = self._ending or entry
            case t.RolledBack():
                restored = count(len(entry.result.restored), "file")
                done = prose(f"Rolled back to step {entry.to}: {restored} restored.", WARN, "↶ ")
                return [Line(), *done, *left_undone(entry.result)]
            case t.Finished():
                return [Line(), *self._finish(entry)]
        return []

    def _finish(self, entry: t.Finished) -> list[Line]:
        end, self._ending = self._ending, None
        if end and end.cause != "done" and not self._is_accepted:
            return prose(ending(end), BAD, "✗ ")
        files = f" The task has changed {count(len(entry.files), 'file')}." if entry.files else ""
        return prose(f"Done.{files}", GOOD, "✓ ")


def _yours(text: str) -> list[Line]:
    return [Line(), Line("You", f"{HEADING} {WARN}"), *prose(text)]


def _answer(request: e.Requested, answer: e.Answered) -> list[Line]:
    if answer.decision == "answered":
        return _yours(answer.text)
    what = brief(f"{request.tool} {requests.gist(answer.arguments or request.arguments)}", 120)
    by = {None: "", "steer": " by your note"}.get(answer.by, f" by {answer.by}")
    why = f" ({brief(answer.reason)})" if answer.reason and answer.by != "steer" else ""
    return [Line(), *prose(f"{answer.decision.capitalize()}{by}: {what}{why}", DIM, "• ")]


def left_undone(result: Rollback) -> list[Line]:
    lines = []
    for paths, why in (
        (result.spared, "Left alone, as you have changed them since"),
        (result.uncovered, "Not put back, as their contents are not kept"),
    ):
        if paths:
            lines += prose(f"{why}: {', '.join(paths)}", WARN, "  ")
    return lines + (
        prose(f"The rollback failed: {result.error}", BAD, "! ") if result.error else []
    )
