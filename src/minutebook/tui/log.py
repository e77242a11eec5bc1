"""The event log and the table of calls, from the journals of the task and its roles."""

import time
from bisect import bisect

import msgspec

from minutebook.agent import entries as e
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.tui.lines import ACCENT, BAD, DIM, WARN, Line, brief, dollars
from minutebook.tui.requests import gist

CALLS_HEADING = Line(
    "model or tool",
    DIM,
    f"{'':9}{'who':10}",
    DIM,
    "cut",
    "      in  cached    out    secs      cost",
)
_FACTS = {  # the fields worth showing, of entries that have no wording here
    *("text", "cause", "detail", "to", "sandbox", "problem", "label", "purpose", "command"),
    *("outcome", "summary", "decision", "message", "accepted", "by", "reason", "tokens_after"),
}


class Timeline:
    """Lines in order of time, whichever journal was read first."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._times: list[float] = []

    def add(self, at: float, seat: str, text: str, style: str = "", tail: str = "") -> None:
        lead = f"{time.strftime('%H:%M:%S', time.localtime(at))} {seat:9} "
        self._times.insert(place := bisect(self._times, at), at)
        self.lines.insert(place, Line(text, style, lead, DIM, "cut" if tail else "prose", tail))


class Log:
    def __init__(self) -> None:
        self.events = Timeline()
        self.calls = Timeline()
        self._seats: dict[int, str] = {}  # by job
        self._started: dict[tuple[str, str], float] = {}

    def take(self, seat: str, entry: Entry) -> None:
        if seat != "task" and isinstance(entry, e.Requested | e.Answered):
            return  # the task's journal has them too
        if isinstance(entry, t.JobStarted):
            seat = self._seats[entry.seq] = entry.seat
        elif isinstance(entry, t.JobEnded):
            seat = self._seats.pop(entry.job)
        for text, style in _told(entry):
            self.events.add(entry.at, seat, text, style)
        match entry:
            case e.Attempt() if entry.model:
                used, cost = entry.usage, "?" if entry.cost is None else dollars(entry.cost)
                tokens = f"{used.input_tokens:>8,}{used.cache_read_tokens:>8,}"
                tail = f"{tokens}{used.output_tokens:>7,}{entry.seconds:>8.2f}{cost:>10}"
                fault = entry.kind if isinstance(entry, e.AttemptFailed) else None
                self._call(entry, seat, entry.model, fault, "", tail)
            case e.ToolStarted():
                self._started[seat, entry.call] = entry.at
            case e.ToolResult():
                seconds = entry.at - self._started.pop((seat, entry.call), entry.at)
                self._call(
                    entry, seat, f"→ {entry.name}", entry.error, DIM, f"{seconds:>8.2f}{'':10}"
                )

    def _call(
        self, entry: Entry, seat: str, name: str, fault: str | None, style: str, tail: str
    ) -> None:
        text = f"✗ {fault}: {name.removeprefix('→ ')}" if fault else name
        self.calls.add(entry.at, seat, text, BAD if fault else style, tail)


def _told(entry: Entry) -> list[tuple[str, str]]:
    match entry:
        case e.Replied():
            said = [(brief(entry.text), "")] if entry.text.strip() else []
            return said + [(f"→ {c.name} {gist(c.arguments)}", "") for c in entry.tool_calls]
        case e.ToolResult() if entry.error:
            return [(f"✗ {entry.name} ({entry.error}): {brief(entry.text)}", BAD)]
        case e.ToolResult():
            return [(f"← {entry.name}: {brief(entry.text, 100)}", DIM)]
        case e.AttemptFailed():
            then = f"; trying {entry.next}" if entry.next else ""
            return [(f"✗ {entry.model} ({entry.kind}): {brief(entry.message)}{then}", BAD)]
        case e.Ruled():
            style = DIM if entry.verdict == "allow" else WARN
            return [(f"policy: {entry.verdict} {entry.name}, {brief(entry.reason)}", style)]
        case t.JobStarted():
            return [(f"begins: {entry.duty}" + f", step {entry.step}" * bool(entry.step), ACCENT)]
        case t.JobEnded():
            return [("is done", DIM)]
        case e.Requested():
            return [(f"{entry.call} needs an {entry.kind}: {gist(entry.arguments)}", WARN)]
        case t.Marked() if not entry.files:
            return []
    name = str(entry.__struct_config__.tag).replace("_", " ")
    facts = [
        f"{field}={brief(str(value), 100)}"
        for field, value in msgspec.structs.asdict(entry).items()
        if field in _FACTS and value not in (None, "")
    ]
    return [(f"{name}: {', '.join(facts)}", "")] if facts else []
