"""Building the agent that a verb drives with, from flags, a stored session and configuration."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from minutebook.agent.agent import Agent
from minutebook.agent.entries import Setup
from minutebook.agent.limits import Limits
from minutebook.cli.building import models, sources, toolsets
from minutebook.cli.building.models import Choice, Link
from minutebook.cli.building.sources import Kit, Source
from minutebook.cli.flags import Flags
from minutebook.cli.output import note
from minutebook.cli.settings import config as configuration
from minutebook.cli.settings.config import Config
from minutebook.cli.settings.schema import AgentTable, LimitsTable, listed
from minutebook.errors import ConfigError
from minutebook.models.chain import ModelLike
from minutebook.models.errors import unknown_name

DEFAULT_NAME = "assistant"
APPROVALS = {"approval": "policy", "approval_timeout": "timeout", "on_timeout": "on_timeout"}
_LIMITS = LimitsTable.__struct_fields__


class Stored(NamedTuple):
    id: str
    setup: Setup | None


@dataclasses.dataclass
class _Plan:
    """An agent short of the flags. `values` override the instructions, limits and policy."""

    name: str = DEFAULT_NAME
    code: Agent[Any] | None = None
    python: str | None = None
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    model: Choice | None = None
    recorded: tuple[Setup, Source] | None = None  # whose models to go on with
    kit: Kit | None = None  # of the session that is continued
    table: str = ""  # the name of a configured agent


def build(flags: Flags, stored: Stored | None, stand_in: ModelLike | None = None) -> Agent[Any]:
    """With a `stand_in`, no model is chosen or set up."""
    config = configuration.load(flags.config, flags.workspace)
    plan = _from_session(stored, config) if stored and not flags.agent else _anew(flags, config)
    given = {name: getattr(flags, name) for name in ("instructions", *APPROVALS, *_LIMITS)}
    values = plan.values | _present(given)
    kit = toolsets.choose(flags, config, plan.kit, plan.table, bool(plan.code))
    kit = toolsets.with_workspace(kit, flags, config, plan.table, is_new=plan.kit is None)
    if kit.tools:
        kit = toolsets.guarding(kit, config, plan.python)
    tools = [*(plan.code.tools if plan.code else ()), *toolsets.build(kit, bool(plan.code))]
    tools += toolsets.workspace(kit, tools)
    sealed = models.seal(flags.base_url) or (plan.recorded[1].sealed if plan.recorded else "")
    links, config = ([], config) if stand_in else _models(flags, plan, config, sealed)
    kept = (*values, *["models"] * bool(links)) if plan.code else ()
    source = Source(plan.python, tuple(sorted(kept)), sealed=sealed, kit=kit)
    if any(aliases := tuple(link.alias for link in links)):
        project = str(config.project or "")
        source = source._replace(aliases=aliases, config=project, named=config.vouched)
    values |= {"source": str(source), "tools": tools}
    if stand_in or links:
        values["model"] = stand_in or [link.model for link in links]
    base = plan.code.setup if plan.code else Setup(plan.name)
    limits = {name: values.pop(name) for name in Limits.__struct_fields__ if name in values}
    values["limits"] = replace(base.limits, **limits)
    approvals = {APPROVALS[name]: values.pop(name) for name in APPROVALS if name in values}
    values["approvals"] = replace(base.approvals, **approvals)
    return plan.code.replace(**values) if plan.code else Agent(plan.name, **values)


def python_agent(flags: Flags, stored: Stored) -> Agent[Any] | None:
    """The code behind a session, if any is to be had. No model is chosen."""
    if flags.agent:
        return _anew(flags, configuration.load(flags.config)).code
    source = Source.parse(stored.setup.source or "") if stored.setup else None
    return _load(source.python, stored)[0] if source and source.python else None


def _load(reference: str, stored: Stored) -> tuple[Agent[Any], str]:
    return sources.load(reference, f"session {stored.id!r} needs it, or another with --agent")


def _anew(flags: Flags, config: Config) -> _Plan:
    plan, table = _Plan(), AgentTable()
    if flags.agent and sources.is_reference(flags.agent):
        plan.code, plan.python = sources.load(flags.agent, "check --agent")
    elif flags.agent:
        if not (found := config.agent(flags.agent)):
            known = [*config.names("agents"), "FILE.py:NAME"]
            raise unknown_name("agent", flags.agent, known)
        plan.name, (table, path) = flags.agent, found
        plan.table = flags.agent
        where = f"{path}, [agents.{plan.name}]"
        plan.model = Choice(listed(table.model), where) if table.model else None
        if table.python:
            reference = str(configuration.beside(path, table.python))
            plan.code, plan.python = sources.load(reference, f"check {where}")
    for file in reversed(config.files):
        plan.values |= _present(asdict(file.document.limits))
        if not plan.code:
            plan.values |= _present({"instructions": file.document.instructions})
    if plan.code:  # general limits may tighten the code's own, and never loosen them
        own = _limits_of(plan.code.setup)
        plan.values = {k: v for k, v in plan.values.items() if k not in own or v < own[k]}
    plan.values |= _present(asdict(table.limits))
    plan.values |= _present({"instructions": table.instructions, "approval": table.approval})
    return plan


def _from_session(stored: Stored, config: Config) -> _Plan:
    setup = stored.setup
    if setup and setup.source and (source := Source.parse(setup.source)):
        plan = _Plan(setup.name, recorded=(setup, source), kit=source.kit, table=source.kit.table)
        plan.values = {"instructions": setup.instructions, **_limits_of(setup)}
        plan.values |= {name: getattr(setup.approvals, to) for name, to in APPROVALS.items()}
        if source.python:
            plan.code, plan.python = _load(source.python, stored)
            plan.values = {k: v for k, v in plan.values.items() if k in source.kept}
            plan.recorded = plan.recorded if "models" in source.kept else None
        return plan
    if setup is None or not _is_imported_chat(setup):
        name = f"agent {setup.name!r}" if setup else "an agent"
        raise ConfigError(
            f"session {stored.id!r} was run by {name}, which is code that it cannot lead back to;"
            " give that agent with --agent FILE.py:NAME"
        )
    plan = _anew(Flags(), config)
    plan.values |= {"instructions": setup.instructions} if setup.instructions else {}
    return plan


def _is_imported_chat(setup: Setup) -> bool:
    """Whether it has lost its models to an import, and has nothing that only code can give."""
    words_alone = Setup(
        setup.name,
        instructions=setup.instructions or "",
        max_rounds=setup.max_rounds,
        limits=setup.limits,
    )
    return setup == words_alone


def _models(flags: Flags, plan: _Plan, config: Config, sealed: str) -> tuple[list[Link], Config]:
    """The chain, or none to keep the code's own, and the configuration that it was read from."""
    if flags.model:
        return models.chain(Choice(flags.model, "--model"), config, flags.base_url), config
    own = plan.code.chain.models if plan.code else ()
    if plan.recorded:
        setup, source = plan.recorded
        if source.aliases and not flags.config:
            project = Path(source.config) if source.config else None
            config = configuration.load_from(project, source.named)
        links = models.recorded(setup.models, source.aliases, sealed, config, flags.base_url, own)
        return links, config
    if plan.code and not plan.model:
        specs = plan.code.setup.models if flags.base_url else ()
        return models.recorded(specs, (), sealed, config, flags.base_url, own), config
    if not (choice := models.configured(config, flags.base_url, plan.model)):
        from minutebook.cli.building import first_run

        choice = first_run.find(note)
    links = models.chain(choice, config, flags.base_url)
    note(f"model {', then '.join(str(link.model.spec) for link in links)} ({choice.source})")
    return links, config


def _limits_of(setup: Setup) -> dict[str, Any]:
    limits = asdict(setup.limits) | {"max_rounds": setup.max_rounds}
    return _present({name: limits[name] for name in _LIMITS})


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
