"""What a user may say about the sandbox, and what they are told back."""

from typing import Literal

from msgspec import Struct


class Sandbox(Struct, frozen=True):
    """How far commands may reach."""

    mode: Literal["auto", "external"] = "auto"
    """`external` vouches that this machine is disposable: commands then run with no sandbox."""
    allow_network: bool = False
    allow_write: tuple[str, ...] = ()
    """Paths outside the workspace that commands may change too."""
    pass_env: tuple[str, ...] = ()
    """Names of environment variables that commands get, beyond the harmless few."""
    allow_read: tuple[str, ...] = ()
    """Paths that commands may read though they lie in a hidden folder, such as the home."""


class Isolation(Struct, frozen=True):
    """The sandbox that this machine has."""

    kind: Literal["bubblewrap", "seatbelt", "external", "none"]
    problem: str | None = None
    """Why there is none, and how to get one."""


class Finished(Struct, frozen=True):
    """A command that has ended."""

    exit_code: int | None
    """None if it ran out of time."""
    output: str
    seconds: float
