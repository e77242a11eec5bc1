"""`Team`: the models and options of a coding team, and the agent that plays each role."""

import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from minutebook.agent.agent import Agent
from minutebook.agent.tools import Tool, Toolset
from minutebook.errors import ConfigError
from minutebook.models.chain import Chain, ChainStatus, ModelLike
from minutebook.team import answers
from minutebook.team.options import Role, TeamOptions, TeamSetup
from minutebook.tools.shell.layout import real

ROLES: tuple[Role, ...] = get_args(Role)
# Read now, as we may be installed where a role can write.
_PROMPTS = {
    name: (files(__package__) / "prompts" / f"{name}.md").read_text("utf-8")
    for name in (*ROLES, "everyone")
}
_OUTPUTS: dict[str, type[Any]] = {
    "intake": answers.Intake,
    "plan": answers.Plan,
    "review": answers.Review,
}


class Team:
    """A team holds no state, so one serves any number of tasks in its workspace, in turn.

    Args:
        model: For every role that `models` does not name.
        options: Where and how it works.
        models: A model, or a list to fall back on, by role.
        tools: More for the roles that change files, such as MCP servers. Every role gets skills.
        name: How a background runtime on this host knows it.
        source: How the command line finds `tools` again.
    """

    def __init__(
        self,
        model: ModelLike | Chain,
        options: TeamOptions | None = None,
        *,
        models: Mapping[Role, ModelLike | Chain] | None = None,
        tools: Iterable[Callable[..., Any] | Toolset] = (),
        name: str = "team",
        source: str | None = None,
    ) -> None:
        if not isinstance(options := options or TeamOptions(), TeamOptions):
            raise ConfigError("options must be a TeamOptions, as in TeamOptions(workspace='.')")
        if unknown := (models := models or {}).keys() - set(ROLES):
            raise ConfigError(f"{unknown.pop()!r} is no role; use one of {', '.join(ROLES)}")
        usual = Agent(name, model, tools=tools)  # which checks all three
        self.name, self.tools, self.options = name, tuple(usual.tools), _as_recorded(options)
        roles: Sequence[Role] = ["coder"] if options.solo else ROLES
        self.chains = {r: Agent(r, models[r]).chain if r in models else usual.chain for r in roles}
        specs = {role: chain.specs for role, chain in self.chains.items()}
        self.setup = TeamSetup(name, self.options, specs, source)

    def __repr__(self) -> str:
        return f"<Team {self.name} in {self.options.workspace}>"

    @property
    def listed_as(self) -> str:
        """With the host, so that only the machine that has the files takes its tasks up."""
        return f"{self.name}@{socket.gethostname()}"

    def provider_status(self) -> dict[Role, ChainStatus]:
        return {role: chain.status() for role, chain in self.chains.items()}

    def agent(
        self, role: Role, duty: str, tools: Sequence[Tool[..., Any] | Toolset], setting: str
    ) -> Agent[Any]:
        """Its requests go to the task, which has the policy."""
        return Agent(
            role,
            self.chains.get(role) or self.chains["coder"],  # it may have become solo at a resume
            instructions="\n".join([_PROMPTS[role], _PROMPTS["everyone"], setting]),
            tools=tools,
            output=_OUTPUTS.get(duty),
            max_rounds=self.options.max_rounds,
            approvals=replace(self.options.approvals, policy="interactive"),
        )


def _as_recorded(options: TeamOptions) -> TeamOptions:
    """As they come back from a journal, and with paths that mean the same from any folder."""
    try:
        options = msgspec.convert(msgspec.to_builtins(options, enc_hook=os.fspath), TeamOptions)
    except (TypeError, msgspec.ValidationError) as error:
        raise ConfigError(f"the team's options are invalid: {error}") from error
    root = real(options.workspace)
    private = [str(root / os.path.expanduser(path)) for path in options.private]
    return replace(options, workspace=str(root), private=tuple(private))
