"""The one JSON object that a headless task prints, whichever way the command ends."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from minutebook.cli import exits
from minutebook.cli.exits import Exit
from minutebook.cli.output import is_terminal, say_json

if TYPE_CHECKING:
    from minutebook.team import Report

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def is_attended() -> bool:
    return sys.stdin.isatty() and is_terminal(sys.stdout)


class OwedReport:
    def __init__(self) -> None:
        self.is_owed = False
        self.task_id: str | None = None

    def expect(self, words: Sequence[str]) -> None:
        """Told from the raw arguments, as they may fail to parse."""
        verb, *options = [*words[: [*words, "--"].index("--")]] or [""]
        if (verb in ("code", "resume") and "--headless" in options) or (verb == "code" and not is_attended()):
            self.owe()

    def owe(self) -> None:
        self.is_owed = True
        signal.signal(signal.SIGTERM, signal.default_int_handler)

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
        cause = "config" if code == Exit.USAGE else "cancelled" if code == 130 else "error"
        with suppress(OSError):
            self.pay(of_error(cause, text, self.task_id))  # type: ignore[arg-type]


def _ignore_signals() -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
