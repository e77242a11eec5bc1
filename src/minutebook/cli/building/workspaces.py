"""The folder, sandbox and policy that flags and configuration give an agent or a team."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from minutebook.cli.flags import Flags
from minutebook.cli.settings.config import Config, absolute
from minutebook.cli.settings.schema import PolicyTable, SandboxTable
from minutebook.tools.policy.rules import Policy
from minutebook.tools.shell.settings import Sandbox


class Reach(Struct, frozen=True, omit_defaults=True):
    workspace: str
    sandbox: Sandbox = Sandbox()
    policy: Policy = Policy()


def choose(flags: Flags, config: Config, kept: Reach | None = None) -> Reach:
    """The flags, over what a session has `kept` or else the configuration."""
    reach = kept or Reach(".")
    for file in () if kept else reversed(config.files):
        reach = _over(reach, file.document.sandbox, file.document.policy, file.path.parent)
    reach = _over(reach, flags, flags, Path())
    return Reach(absolute(flags.workspace or reach.workspace), reach.sandbox, reach.policy)


def _over(under: Reach, given: SandboxTable | Flags, rules: PolicyTable | Flags, at: Path) -> Reach:
    """Lists add up, so that no layer takes back a rule that forbids. Paths start from `at`."""
    old, policy = under.sandbox, under.policy

    def placed(paths: Iterable[str]) -> list[str]:
        return [absolute(str(at / os.path.expanduser(each))) for each in paths]

    sandbox = Sandbox(
        mode=given.mode or old.mode,
        allow_network=old.allow_network if given.allow_network is None else given.allow_network,
        allow_write=_joined(old.allow_write, placed(given.allow_write)),
        allow_read=_joined(old.allow_read, placed(given.allow_read)),
        pass_env=_joined(old.pass_env, given.pass_env),
    )
    lists = (_joined(getattr(policy, n), getattr(rules, n)) for n in ("allow", "ask", "forbid"))
    return Reach(under.workspace, sandbox, Policy(*lists))


def _joined(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))
