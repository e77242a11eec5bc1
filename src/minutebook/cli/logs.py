"""What the library logs, as lines for the user."""

import logging
import os

from minutebook.cli.output import note
from minutebook.errors import describe


class LogLines(logging.Handler):
    """Warnings as single lines, when nothing else takes the log. They may quote a server."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "is_notice", False):  # a viewer tells those
            error = record.exc_info and record.exc_info[1]
            note(record.getMessage() + (f" ({describe(error)})" if error else ""))


def log_as_lines() -> None:
    if not os.environ.get("MINUTEBOOK_DEBUG"):
        logging.lastResort = LogLines(logging.WARNING)
