"""The MCP servers, skills and workspace tools that flags and configuration give an agent."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import asdict

from minutebook.agent.tools import Toolset
from minutebook.cli.building.sources import Kit
from minutebook.cli.flags import Flags
from minutebook.cli.settings import config as configuration
from minutebook.cli.settings.config import Config, absolute, beside
from minutebook.cli.settings.schema import AgentTable, ServerTable, listed
from minutebook.errors import ConfigError
from minutebook.models.errors import unknown_name

if TYPE_CHECKING:
    from minutebook.tools import MCPServer


def choose(flags: Flags, config: Config, kept: Kit | None, agent: str, is_code: bool) -> Kit:
    """A session keeps the kit that it had, wherever it is continued, unless flags change it."""
    kit = kept or Kit()
    if kept is None or flags.config:
        table = _table(config, agent)
        general = any(
            f.document.mcp or f.document.mcp_files or f.document.skills for f in config.files
        )
        if table.mcp or table.skills or (general and not is_code):
            file = config.project or configuration.user_file()
            kit = kit._replace(file=str(file), vouched=config.vouched, table=agent)
    return kit._replace(
        mcp=tuple(map(absolute, flags.mcp)) or kit.mcp,
        skills=tuple(map(absolute, flags.skills)) or kit.skills,
    )


def with_workspace(kit: Kit, flags: Flags, config: Config, agent: str, is_new: bool) -> Kit:
    """The top-level `tools` is for the default agent alone, so that no served one gets a shell."""
    general = [] if flags.agent else [file.document.tools for file in config.files]
    configured = [_table(config, agent).tools, *general] if is_new else [kit.tools]
    tools = next(filter(None, [flags.tools, *configured]), "none")
    if tools == "none":
        if not flags.tools and flags.for_a_workspace():
            raise ConfigError("the workspace, sandbox and policy options need --tools")
        return kit._replace(tools="", reach="")
    from minutebook.cli.building import workspaces  # with it come the tools, and pydantic

    kept = msgspec.json.decode(kit.reach, type=workspaces.Reach) if kit.reach else None
    reach = msgspec.json.encode(workspaces.choose(flags, config, kept)).decode()
    return kit._replace(tools=tools, reach=reach)


def workspace(kit: Kit, others: Sequence[Any]) -> list[Toolset]:
    """`others` are the agent's other tools, whose scripts and skills it may not edit."""
    if not kit.tools:
        return []
    from minutebook.cli.building import workspaces
    from minutebook.team.kit import trusted_paths
    from minutebook.tools import Workspace

    reach = msgspec.json.decode(kit.reach, type=workspaces.Reach)
    return [
        Workspace(
            reach.workspace,
            read_only=kit.tools == "read-only",
            sandbox=reach.sandbox,
            policy=reach.policy,
            hidden=server_files(kit, reach.workspace if kit.tools == "all" else None),
            protected=[*kit.guarded, *trusted_paths(others, Path(reach.workspace).resolve())],
        )
    ]


def guarding(kit: Kit, config: Config, python: str | None = None) -> Kit:
    """Adds the files that a resume reads again. The tools guard any minutebook.toml by its name."""
    files = [str(f.path) for f in config.files if f.path.name != configuration.NAME]
    files += [*_named_in(config), *([python.rpartition(":")[0]] if python else [])]
    return kit._replace(
        guarded=tuple(dict.fromkeys([*kit.guarded, *filter(os.path.isfile, files)]))
    )


def server_files(kit: Kit, writable: str | None) -> list[str]:
    """They name commands and secrets, and are read again on resuming, so no model may have them."""
    paths = list(kit.mcp)
    if kit.file:
        paths += _named_in(configuration.load_from(Path(kit.file), kit.vouched))
    for path in map(Path, [*paths, *kit.guarded]):
        for link in filter(Path.is_symlink, [path, *path.parents]):
            # The sandbox guards where a link leads, and cannot keep it from being replaced.
            if writable and link.parent.resolve().is_relative_to(os.path.realpath(writable)):
                raise ConfigError(
                    f"{link} is a link in the workspace, which a model could point elsewhere;"
                    f" name {path.resolve()} itself"
                )
    return paths


def _named_in(config: Config) -> list[str]:
    return [
        str(beside(f.path, name)) for f in config.files for name in listed(f.document.mcp_files)
    ]


def build(kit: Kit, is_code: bool = False) -> list[Toolset]:
    """An agent from a Python file gets only what its own table and the flags name."""
    if not (kit.file or kit.mcp or kit.skills):
        return []
    from minutebook.tools import Skills, mcp_servers

    servers: dict[str, MCPServer] = {}
    folders = list(map(Path, kit.skills))
    if kit.file:
        if not os.path.isfile(kit.file):
            raise ConfigError(
                f"the session's tools are in {kit.file}, which is gone; give --config"
            )
        config = configuration.load_from(Path(kit.file), kit.vouched)
        table = _table(config, kit.table)
        servers = _configured(config, [] if is_code and table.mcp is None else table.mcp)
        if table.skills is not None and (found := config.agent(kit.table)):
            folders += [beside(found[1], name) for name in listed(table.skills)]
        elif not is_code:
            folders += [beside(f.path, n) for f in config.files for n in listed(f.document.skills)]
    servers |= {server.name: server for path in kit.mcp for server in mcp_servers(path)}
    return [*(servers[name] for name in sorted(servers)), *([Skills(*folders)] if folders else [])]


def _configured(config: Config, only: list[str] | None) -> "dict[str, MCPServer]":
    from minutebook.tools import mcp_servers

    servers: dict[str, MCPServer | None] = {}
    for file in config.files if only != [] else []:  # strongest first, so the rest need not work
        for name, table in file.document.mcp.items():
            if name not in servers and (only is None or name in only):
                servers[name] = _server(name, table, file.path) if table.enabled else None
        for path in listed(file.document.mcp_files):
            found = mcp_servers(beside(file.path, path), only=only, skip=servers)
            servers |= {each.name: each for each in found}
    if unknown := [name for name in only or () if name not in servers]:
        raise unknown_name("MCP server", unknown[0], [*config.names("mcp"), "one in mcp_files"])
    return {name: server for name, server in servers.items() if server}


def _server(name: str, table: ServerTable, file: Path) -> "MCPServer":
    from minutebook.tools import MCPServer
    from minutebook.tools.mcp.variables import Variables

    expand = Variables(file.parent).expand
    given: dict[str, Any] = {k: v for k, v in asdict(table).items() if v is not None}
    del given["enabled"]
    if isinstance(table.approval, dict):
        given["approval"] = {**table.approval, "*": table.approval.get("*", True)}
    try:
        if table.command:
            given["command"] = os.path.expanduser(expand(table.command))
            given["cwd"] = beside(file, expand(table.cwd or ""))
        given["url"], given["args"] = table.url and expand(table.url), list(map(expand, table.args))
        for key in "env", "headers":
            given[key] = {field: expand(value) for field, value in given[key].items()}
        return MCPServer(name, **given)
    except ValueError as error:
        raise ConfigError(f"{file}, [mcp.{name}]: {error}") from error


def _table(config: Config, agent: str) -> AgentTable:
    return found[0] if (found := config.agent(agent)) else AgentTable()
