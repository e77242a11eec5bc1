"""What the command line said, for the code that acts on it."""

import shlex
from typing import Literal

from minutebook.cli.owed import OwedReport


class Flags:
    """What the user gave for the shared options, or None."""

    store: str | None = None
    config: str | None = None
    model: tuple[str, ...] = ()
    base_url: str | None = None
    agent: str | None = None
    instructions: str | None = None
    mcp: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    approval: str | None = None
    max_rounds: int | None = None
    usd: float | None = None
    tokens: int | None = None
    seconds: float | None = None
    approval_timeout: float | None = None
    on_timeout: str | None = None

    tools: str | None = None
    workspace: str | None = None
    mode: Literal["auto", "external"] | None = None
    allow_network: bool | None = None
    allow_write: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()

    headless: bool = False
    events: str | None = None
    patch: str | None = None
    keep: bool | None = None
    solo: bool | None = None
    setup_command: str | None = None
    test_command: str | None = None
    test_timeout: float | None = None
    baseline: bool | None = None
    allow_failing: bool | None = None
    max_retries: int | None = None
    max_runtime: float | None = None
    role_model: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.report = OwedReport()

    def for_a_workspace(self) -> str | None:
        """The first that was given of the options which only the workspace's tools take."""
        return self._first_given("workspace", "forbid")

    def for_a_team(self) -> str | None:
        return self._first_given("headless", "role_model")

    def _first_given(self, first: str, last: str) -> str | None:
        names = list(Flags.__annotations__)
        given = (
            n
            for n in names[names.index(first) : names.index(last) + 1]
            if getattr(self, n) != getattr(Flags, n)
        )
        return next((f"--{name.replace('_', '-')}" for name in given), None)

    def command(self, verb: str, *arguments: str) -> str:
        """A command to paste, which reaches the same store."""
        from minutebook.journal.stores import shown

        words = ["minutebook", verb]
        words += ["--store", shown(self.store)] if self.store else []
        words += ["--config", self.config] if self.config and not self.store else []
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join([*words, "--", *arguments])
        return shlex.join([*words[:2], *arguments, *words[2:]])
