"""The tests: what they print, and what came of it."""

import re

from minutebook.team import entries as t
from minutebook.team.status import TaskStatus
from minutebook.tui.lines import BAD, DIM, GOOD, HEADING, LONGEST, WARN, Line, brief, split

MAX_LINES = 200_000
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mKG]")
_FAILURE = re.compile(r"\s*(?:FAIL|ERROR|E  |--- FAIL|not ok|✖|error\b)")
_OUTCOMES: dict[t.TestOutcome, tuple[str, str, str]] = {
    "passed": ("✓", "Tests pass", GOOD),
    "failed": ("✗", "Tests fail", BAD),
    "timeout": ("✗", "Tests time out", BAD),
    "no_runner": ("✗", "Tests cannot be run", BAD),
    "no_tests": ("-", "There are no tests, so nothing was checked", WARN),
}


def mark(test: t.Tested) -> tuple[str, str]:
    sign, _, style = _OUTCOMES[test.outcome]
    return sign, style


def verdict(test: t.Tested) -> Line:
    sign, words, style = _OUTCOMES[test.outcome]
    when = " before any change" * test.baseline
    return Line(f"{words}{when}: {brief(test.summary)}", style, f"{sign} ", style)


def summary(status: TaskStatus | None) -> list[Line]:
    lines = [verdict(each) for each in (status.baseline, status.test) if each] if status else []
    if status and status.phase in ("setup", "baseline", "test"):
        lines.append(Line("Running…", DIM, "● "))
    return lines or [Line("The tests have not run.", DIM)]


class Output:
    """Of the latest run of the tests or the set-up command."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._open: str | None = None  # the last line so far. None until some output comes live
        self._known: tuple[str, ...] | None = None  # the baseline's failures

    def take(self, event: object) -> None:
        match event:
            case t.Begun():
                self._known = None
            case t.CommandStarted():
                self.lines, self._open = (
                    split(Line(event.command, HEADING, "$ ", DIM, "exact")),
                    None,
                )
            case t.CommandOutput():
                self._add(event.text)
            case t.SetUp() | t.Tested() if self._open is None:
                self._add(event.output)
        if isinstance(event, t.Tested):
            self._list_failures(event)

    def _list_failures(self, test: t.Tested) -> None:
        if test.baseline:
            self._known = test.failures
        known = set(self._known or ())
        for name in test.failures:
            age = "" if self._known is None else " failed at first too" if name in known else " new"
            self.lines.append(Line(brief(name), BAD, "✗ ", BAD, tail="" if test.baseline else age))

    def _add(self, text: str) -> None:
        if self._open is not None:
            self.lines.pop()
        *whole, last = ((self._open or "") + text).split("\n")
        if len(last) > LONGEST:
            whole, last = [*whole, last], ""
        for each in [*whole, last]:
            if not each.isprintable():
                # A progress bar draws over itself, and only its last state is of interest.
                each = _COLOUR.sub("", each.rstrip("\r").rpartition("\r")[2]).expandtabs()
            line = Line(each, BAD if _FAILURE.match(each) else "", "", DIM, "exact")
            self.lines += [line] if len(each) <= LONGEST else split(line)
        self._open = last
        if len(self.lines) > MAX_LINES:
            self.lines[1 : MAX_LINES // 2] = [Line("[Earlier output is left out.]", WARN)]
