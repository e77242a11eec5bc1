"""How a team is to work, as a task's journal records it."""

from typing import Literal

from msgspec import Struct

from minutebook.agent.approvals import Approvals
from minutebook.agent.limits import Limits
from minutebook.errors import ConfigError
from minutebook.models.protocol import ModelSpec
from minutebook.tools.policy.rules import Policy
from minutebook.tools.shell.settings import Sandbox

# The Tester is no role of a model's: it is the test command.
Role = Literal["liaison", "leader", "architect", "coder", "reviewer", "debugger", "docs"]


class TeamOptions(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """
    Args:
        workspace: The folder to work in.
        solo: One Coder and the Tester, and no other role.
        attended: A person is there. The Liaison may put questions, a missing sandbox is no error
            as commands then ask, and whether to roll back is left to that person.
        keep: Leave the changes of a request that fails or is cancelled.
        setup_command: Run once for the task, before all else, with the network.
        test_command: By default it is detected.
        test_timeout: Seconds for one run of the tests, or of the set-up command.
        baseline: Run the tests before anything is changed.
        allow_failing: Accept failures that the baseline had too.
        max_retries: How often each of testing and review may send the work back.
        max_rounds: Model calls in one job of one role.
        max_coders: How many work at once.
        budget_usd: Dollars over the task's life, follow-ups included.
        budget_tokens: The same in tokens.
        deadline: Seconds from the start of a request, even while it waits or has crashed.
        max_runtime: Seconds of work on one request.
        private: Paths that no role may read or write, and that no snapshot covers.
    """

    workspace: str = "."
    solo: bool = False
    attended: bool = False
    keep: bool = False
    setup_command: str | None = None
    test_command: str | None = None
    test_timeout: float = 600.0
    baseline: bool = True
    allow_failing: bool = False
    max_retries: int = 3
    max_rounds: int = 80
    max_coders: int = 4
    budget_usd: float | None = None
    budget_tokens: int | None = None
    deadline: float | None = None
    max_runtime: float = 7200.0
    approvals: Approvals = Approvals()
    sandbox: Sandbox = Sandbox()
    policy: Policy = Policy()
    private: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in "test_timeout", "deadline", "max_runtime":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < 1e18):
                raise ConfigError(f"{name} must be above 0 seconds, not {value!r}")
        for name, least in ("max_retries", 0), ("max_rounds", 1), ("max_coders", 1):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ConfigError(f"{name} must be a whole number from {least}, not {value!r}")
        for name in "setup_command", "test_command":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise ConfigError(f"{name} must be a command, not {value!r}")
        for name, kind in ("approvals", Approvals), ("sandbox", Sandbox), ("policy", Policy):
            if not isinstance(getattr(self, name), kind):
                raise ConfigError(f"{name} must be given as {name}={kind.__name__}(...)")
        if self.allow_failing and not self.baseline:
            raise ConfigError("allowing failing tests needs the baseline, to tell which are new")
        _ = self.budget  # which checks its numbers

    @property
    def budget(self) -> Limits:
        return Limits(usd=self.budget_usd, tokens=self.budget_tokens)


class TeamSetup(Struct, frozen=True, omit_defaults=True):
    """What a task records of its team. Teams are code, so this only describes one."""

    name: str
    options: TeamOptions
    models: dict[Role, tuple[ModelSpec, ...]] = {}
    source: str | None = None  # how the command line finds the team's tools again
