"""The one JSON object that a headless task prints, whichever way the command ends."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from minutebook.cli import exits
from minutebook.cli.exits import Exit
from minutebook.cli.output import is_terminal, say_json

if TYPE_CHECKING:
    from minutebook.team import Report
    from minutebook.team.entries import Cause

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CAUSES: "dict[Exit, Cause]" = {Exit.USAGE: "config", Exit.INTERRUPTED: "cancelled"}


def is_attended() -> bool:
    return sys.stdin.isatty() and is_terminal(sys.stdout)


class OwedReport:
    def __init__(self) -> None:
        self.is_owed = False
        self.task_id: str | None = None

    def expect(self, words: Sequence[str]) -> None:
        """Told from the raw arguments, as they may fail to parse."""
        verb, options = "".join(words[:1]), list(takewhile("--".__ne__, words))
        is_told = verb in ("code", "resume") and "--headless" in options
        if is_told or (verb == "code" and not is_attended()):
            self.owe()

    def owe(self) -> None:
        self.is_owed = True
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def expect_of(self, task_id: str, as_json: bool) -> None:
        """As soon as `resume` knows that it has a task."""
        self.task_id = task_id
        if as_json or not is_attended():
            self.owe()

    def pay(self, report: "Report") -> int:
        _ignore_signals()
        self.is_owed = False
        say_json(report)
        sys.stdout.flush()
        return report.exit_code

    def settle(self, error: BaseException) -> None:
        """After an error that left the task no chance to report for itself."""
        if not self.is_owed or isinstance(error, click.exceptions.Exit):
            return
        _ignore_signals()
        from minutebook.team.report import of_error

        code, text = exits.explain(error)
        with suppress(OSError):
            self.pay(of_error(_CAUSES.get(code, "error"), text, self.task_id))


def schema() -> dict[str, Any]:
    import msgspec

    from minutebook.team import Report

    made = msgspec.json.schema(Report)
    for each in made["$defs"].values():  # defaults are printed too
        each["required"] = list(each["properties"])
        for field in each["properties"].values():
            field.pop("default", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **made}


def _ignore_signals() -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
