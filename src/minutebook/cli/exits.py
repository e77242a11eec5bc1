"""Exit codes, and the one line that stands for each error."""

import os
import sys
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import click

from minutebook.cli.output import complain, discard, note, printable
from minutebook.errors import (
    ConfigError,
    InvalidInput,
    MinutebookError,
    RunFailed,
    SessionNotFound,
    describe,
)

if TYPE_CHECKING:
    from minutebook.agent.events import Result


class Exit(IntEnum):
    SUCCESS = 0
    ERROR = 1
    REJECTED = 2
    TESTS_FAILED = 3
    USAGE = 4
    ROLLBACK_FAILED = 5
    TIMEOUT = 6
    BUDGET = 7
    WAITING = 8
    INTERRUPTED = 130


_BY_STATUS = {
    "completed": Exit.SUCCESS,
    "stopped": Exit.REJECTED,
    "limit": Exit.BUDGET,
    "waiting": Exit.WAITING,
    "paused": Exit.WAITING,
}


def for_result(result: "Result[Any]") -> Exit:
    if result.limit == "seconds":
        return Exit.TIMEOUT
    return _BY_STATUS.get(result.status, Exit.ERROR)


def for_failure(failure: RunFailed) -> Exit:
    return {"timeout": Exit.TIMEOUT, "config": Exit.USAGE}.get(failure.kind, Exit.ERROR)


def report(error: BaseException) -> int:
    """Tell the user of an error that ends the command, and return the exit code."""
    if os.environ.get("MINUTEBOOK_DEBUG"):
        import traceback

        click.echo(printable("".join(traceback.format_exception(error))), err=True)
    match error:
        case click.exceptions.Exit():
            return error.exit_code
        case BrokenPipeError():
            discard(sys.stdout)
        case KeyboardInterrupt():
            note("interrupted")
        case click.exceptions.NoArgsIsHelpError():
            error.show()
        case _:
            complain(explain(error)[1])
    return explain(error)[0]


def explain(error: BaseException) -> tuple[Exit, str]:
    match error:
        case KeyboardInterrupt():
            return Exit.INTERRUPTED, "interrupted"
        case click.UsageError():
            from minutebook.journal.stores import shown

            command = error.ctx.command_path if error.ctx else "minutebook"
            problem = shown(error.format_message().removesuffix("."))  # it may quote a stray URL
            return Exit.USAGE, f"{problem} (see `{command} --help`)"
        case ConfigError() | InvalidInput():
            return Exit.USAGE, str(error)
        case RunFailed(kind="config"):
            return Exit.USAGE, str(error)
        case SessionNotFound():
            fix = "`minutebook sessions` lists them, and --store names another store"
            return Exit.ERROR, f"{error}; {fix}"
        case OSError() if error.filename:
            return Exit.ERROR, f"{error.filename}: {error.strerror}"
        case MinutebookError() | OSError():
            return Exit.ERROR, describe(error)
    return Exit.ERROR, f"{describe(error)} (set MINUTEBOOK_DEBUG=1 to see where)"
