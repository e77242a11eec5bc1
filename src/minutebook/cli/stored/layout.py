"""How stored sessions are laid out for reading."""

import time

from minutebook.cli.output import one_line, say
from minutebook.journal.store import SessionInfo

BRIEF_WIDTH = 200


def summary(info: SessionInfo) -> dict[str, object]:
    names = ("id", "kind", "status", "agent", "owner", "metadata", "created_at", "updated_at")
    return {name: getattr(info, name) for name in names}


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def aside(text: str | None, full: bool) -> None:
    if text:
        block(text if full else one_line(text, BRIEF_WIDTH), dim=True)


def block(text: str, dim: bool = False) -> None:
    """Indented, so that no text can pass for another speaker's heading."""
    say("  " + text.strip("\n").replace("\n", "\n  "), dim=dim)
