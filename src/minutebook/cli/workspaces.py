"""The folder, sandbox and policy that flags and configuration give an agent or a team."""

from collections.abc import Iterable

from msgspec import Struct

from minutebook.cli.config import Config, absolute, beside
from minutebook.cli.flags import Flags
from minutebook.cli.schema import PolicyTable, SandboxTable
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
        table = file.document.sandbox
        paths = (str(beside(file.path, each)) for each in table.allow_write)
        reach = _over(reach, table, paths, file.document.policy)
    reach = _over(reach, flags, map(absolute, flags.allow_write), flags)
    return Reach(absolute(flags.workspace or reach.workspace), reach.sandbox, reach.policy)


def is_given(flags: Flags) -> bool:
    lists = (flags.allow_write, flags.pass_env, flags.allow, flags.ask, flags.forbid)
    return any([flags.workspace, flags.mode, flags.allow_network, *lists])


def _over(
    under: Reach, given: SandboxTable | Flags, writable: Iterable[str], rules: PolicyTable | Flags
) -> Reach:
    """Lists add up, so that no layer takes back a rule that forbids."""
    old, policy = under.sandbox, under.policy
    sandbox = Sandbox(
        given.mode or old.mode,
        old.allow_network if given.allow_network is None else given.allow_network,
        _joined(old.allow_write, writable),
        _joined(old.pass_env, given.pass_env),
    )
    lists = (_joined(getattr(policy, n), getattr(rules, n)) for n in ("allow", "ask", "forbid"))
    return Reach(under.workspace, sandbox, Policy(*lists))


def _joined(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))
