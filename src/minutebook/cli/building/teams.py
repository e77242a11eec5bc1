"""Building a coding team, from flags, a stored task and configuration."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from minutebook.cli.building import first_run, models, toolsets, workspaces
from minutebook.cli.building.agents import APPROVALS
from minutebook.cli.building.models import Choice, Link
from minutebook.cli.building.sources import Kit
from minutebook.cli.flags import Flags
from minutebook.cli.output import note
from minutebook.cli.settings import config as configuration
from minutebook.cli.settings.config import Config, absolute
from minutebook.cli.settings.schema import listed
from minutebook.errors import ConfigError
from minutebook.models.errors import unknown_name
from minutebook.models.model import Model
from minutebook.models.providers import PROVIDERS
from minutebook.team import Team, TeamOptions, TeamSetup
from minutebook.team.options import Role
from minutebook.team.team import ROLES

# From the names of flags and keys to those of the options.
_OPTIONS = {
    **{name: name for name in ("solo", "keep", "baseline", "allow_failing", "setup_command")},
    **{name: name for name in ("test_command", "test_timeout", "max_runtime", "max_retries")},
    **{name: name for name in ("max_rounds", "max_coders")},
    **{"usd": "budget_usd", "tokens": "budget_tokens", "seconds": "deadline"},
}
_DEFAULT_POLICY: dict[bool, Any] = {True: "interactive", False: "reject"}  # by `attended`


class Source(Struct, omit_defaults=True):
    """What `resume` needs beyond a task's options and models: places, never commands or keys."""

    kit: Kit = Kit()
    aliases: dict[str, list[str]] = {}  # by role, each model's name in the configuration or ""
    config: str = ""  # the file that defined them
    named: str = ""  # its digest, if the user pointed at it
    sealed: str = ""  # a mark of the key that was given with --base-url
    events: str | None = None
    patch: str | None = None

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def of(cls, setup: TeamSetup | None) -> "Source":
        try:
            return msgspec.json.decode(setup.source if setup and setup.source else "{}", type=cls)
        except msgspec.DecodeError:  # a program's own
            return cls()


def build(flags: Flags, stored: TeamSetup | None, attended: bool, is_resumed: bool) -> Team:
    source = source_for(flags, stored, is_resumed)
    if stored and not flags.config:
        is_needed = source.config and any(map(any, source.aliases.values()))
        config = configuration.load_from(Path(source.config) if is_needed else None, source.named)
    else:
        config = configuration.load(flags.config, flags.workspace)
        source.config, source.named = str(config.project or ""), config.vouched
    chosen = options(flags, config, stored.options if stored else None, attended, is_resumed)
    if not os.path.isdir(chosen.workspace):
        raise ConfigError(f"there is no folder {chosen.workspace} to work in; check --workspace")
    source.sealed = models.seal(flags.base_url) or source.sealed
    cast = _cast(flags, config, stored, source, ["coder"] if chosen.solo else ROLES)
    source.aliases = {role: [link.alias for link in links] for role, links in cast.items()}
    source.kit = toolsets.choose(flags, config, source.kit if stored else None, "", False)
    source.kit = toolsets.guarding(source.kit, config)
    chains = {role: [link.model for link in links] for role, links in cast.items()}
    tools = toolsets.build(source.kit)
    written = [path for path in (source.events, source.patch) if path]
    private = [*chosen.private, *written, *source.kit.guarded]
    private += toolsets.server_files(source.kit, chosen.workspace)
    return Team(
        chains["coder"],
        replace(chosen, private=tuple(dict.fromkeys(private))),
        models=chains,
        tools=tools,
        name=stored.name if stored else "team",
        source=str(source),
    )


def source_for(flags: Flags, stored: TeamSetup | None, is_resumed: bool) -> Source:
    """A follow-up does not write over the files of the request before it."""
    source = Source.of(stored)
    for name in "events", "patch":
        if getattr(flags, name) or not is_resumed:
            setattr(source, name, _file(getattr(flags, name)))
    return source


def options(
    flags: Flags, config: Config, kept: TeamOptions | None, attended: bool, is_resumed: bool = False
) -> TeamOptions:
    base, given = kept or TeamOptions(), dict[str, Any]()
    files = [] if kept else [file.document for file in reversed(config.files)]
    tables = [*(f.limits for f in files), *(t for f in files for t in (f.code.limits, f.code))]
    for layer in [*map(asdict, tables), vars(flags)]:
        given |= {name: value for name, value in layer.items() if value is not None}
    approvals = base.approvals
    if not kept or (not is_resumed and approvals.policy == _DEFAULT_POLICY[kept.attended]):
        approvals = replace(approvals, policy=_DEFAULT_POLICY[attended])
    approvals = replace(approvals, **{APPROVALS[n]: given[n] for n in APPROVALS if n in given})
    reach = workspaces.Reach(kept.workspace, kept.sandbox, kept.policy) if kept else None
    values = {_OPTIONS[name]: given[name] for name in _OPTIONS if name in given}
    values |= asdict(workspaces.choose(flags, config, reach))
    return replace(base, attended=attended, approvals=approvals, **values)


def _cast(
    flags: Flags, config: Config, stored: TeamSetup | None, source: Source, roles: Sequence[Role]
) -> dict[Role, list[Link]]:
    """Each role's chain. Roles with the same one share it, and so its limit on concurrency."""
    named, cast, told = _role_flags(flags), dict[Role, list[Link]](), dict[str, list[Role]]()
    made: dict[object, list[Link]] = {}
    usual: Choice | None = None
    for role in roles:
        choice, url = None, flags.base_url
        if role in named:
            choice = Choice(named[role], "--role-model")
            url = None if any(_has_home(name, config) for name in named[role]) else url
        elif flags.model:
            choice = Choice(flags.model, "--model")
        elif not stored:
            choice = _configured(config, role) or (usual := usual or _usual(flags, config))
        if choice:
            links = models.chain(choice, config, url)
        else:
            assert stored
            known = role if role in stored.models else "coder"
            aliases = source.aliases.get(known, ())
            links = models.recorded(stored.models[known], aliases, source.sealed, config, url, ())
        cast[role] = made.setdefault(repr([(k.model.spec, k.alias) for k in links]), links)
        for link in links[:1]:
            if isinstance(link.model, Model):
                link.model.check()
        if choice:
            chain = ", then ".join(str(link.model.spec) for link in links)
            told.setdefault(f"model {chain} ({choice.source})", []).append(role)
    for line, players in told.items():
        note(line if len(players) == len(roles) else f"{line} for {', '.join(players)}")
    return cast


def _role_flags(flags: Flags) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for each in flags.role_model:
        role, _, name = map(str.strip, each.partition("="))
        if not name:
            raise ConfigError(
                f"--role-model needs ROLE=NAME, as in coder=openai:gpt-5, not {each!r}"
            )
        if role.lower() not in ROLES:
            raise unknown_name("role", role, ROLES)
        named.setdefault(role.lower(), []).append(name)
    return named


def _has_home(name: str, config: Config) -> bool:
    """Such a model stays where it is, so that one role may use a provider beside --base-url."""
    provider, colon, _ = name.partition(":")
    return bool(config.model(name) or (colon and provider.lower() in PROVIDERS))


def _configured(config: Config, role: Role) -> Choice | None:
    for file in config.files:
        if names := getattr(file.document.code.models, role):
            return Choice(listed(names), f"{file.path}, [code.models]")
    return None


def _usual(flags: Flags, config: Config) -> Choice:
    files = (file for file in config.files if file.document.code.model)
    own = next((Choice(listed(f.document.code.model), f"{f.path}, [code]") for f in files), None)
    if choice := models.configured(config, flags.base_url, own) or first_run.at_hand(note):
        return choice
    raise ConfigError(
        "the coding team needs a capable model: give --model, as in --model openai:gpt-5, or set a"
        " provider's key such as ANTHROPIC_API_KEY. `minutebook code --mock` is a demo without one"
    )


def _file(name: str | None) -> str | None:
    """Resolved now, while no model has had the chance to lay a link. A device is not recorded."""
    if not name or (os.path.exists(path := absolute(name)) and not os.path.isfile(path)):
        return None
    return os.path.realpath(path)
