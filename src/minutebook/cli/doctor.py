"""Checking a set-up. Nothing is created, and no model is called unless the user asks."""

import asyncio
import os
import platform
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from minutebook.cli import stores
from minutebook.cli.building import first_run, models, sources, toolsets, workspaces
from minutebook.cli.building.models import Choice, Link
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import one_line, say, stdout_reserved
from minutebook.cli.settings import config as configuration
from minutebook.cli.settings.config import Config
from minutebook.cli.settings.schema import listed
from minutebook.errors import ConfigError, MinutebookError, StoreError
from minutebook.journal.stores import shown
from minutebook.messages import Message, Text
from minutebook.models.model import Model
from minutebook.models.protocol import LanguageModel, Request, Shared


class _Report:
    def __init__(self) -> None:
        self.code = Exit.SUCCESS

    def ok(self, text: str) -> None:
        say(f"ok    {one_line(text)}")

    def remark(self, text: str) -> None:
        say(f"note  {one_line(text)}")

    @contextmanager
    def check(self, what: str) -> Iterator[None]:
        try:
            yield
        except MinutebookError as error:
            say(f"FAIL  {one_line(f'{what}: {error}')}", fg="red")
            self.code = max(self.code, Exit.USAGE if isinstance(error, ConfigError) else Exit.ERROR)


def doctor(flags: Flags, live: bool) -> int:
    report, config = _Report(), None
    report.ok(
        f"minutebook {version('minutebook')}, Python {platform.python_version()},"
        f" SQLite {sqlite3.sqlite_version}"
    )
    with report.check("configuration"):
        config = configuration.load(flags.config)
        paths = ", over ".join(str(file.path) for file in config.files)
        report.ok(f"configuration: {paths or 'none; `minutebook init` writes one'}")
    if config is None:
        return report.code
    with report.check("store"):
        report.ok(f"store: {_store(flags)}")
    with report.check("tools"):
        _tools(flags, config, "", report)
    with report.check("sandbox"):
        _sandbox(flags, config, report)
    links: list[Link] = []
    with report.check("default model"):
        links += _default(flags, config, report)
    for name in config.names("models"):
        with report.check(f"model {name}"):
            links += models.chain(Choice([name], name), config)
    for name in config.names("agents"):
        with report.check(f"agent {name}"):
            links += _agent(name, config)
            _tools(flags, config, name, report)
            report.ok(f"agent {name}")
    for link in {(each.alias, str(each.model.spec)): each for each in links}.values():
        what = f"model {link.alias or link.model.spec}"
        with report.check(what):
            report.ok(f"{what}: {_readiness(link.model)}")
            if live:
                report.ok(f"{what}: answered in {asyncio.run(_ping(link.model)):.1f} s")
    return report.code


def _store(flags: Flags) -> str:
    where = stores.location(flags)
    with stores.opened(flags) as store:
        store.wait(store.runtime.sessions(limit=1))
    if not stores.is_missing(where):
        return shown(where)
    folder = next(each for each in Path(where).expanduser().absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StoreError(f"{where} cannot be created in {folder}; give another --store")
    return f"{where}, which the first session will create"


def _sandbox(flags: Flags, config: Config, report: _Report) -> None:
    """Its absence is no failure, as only the coding tools need it."""
    from minutebook.tools import Workspace

    reach = workspaces.choose(flags, config)
    with tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(Workspace(folder, sandbox=reach.sandbox, policy=reach.policy).probe())
    if found.kind == "none":
        report.remark(f"sandbox: none, so commands ask and headless tasks stop: {found.problem}")
    else:
        remarks = {"seatbelt": ", which is untested", "external": ", so commands are not confined"}
        report.ok(f"sandbox: {found.kind}{remarks.get(found.kind, '')}")


def _default(flags: Flags, config: Config, report: _Report) -> list[Link]:
    choice = (
        Choice(flags.model, "--model") if flags.model else models.configured(config, flags.base_url)
    )
    if choice := choice or first_run.at_hand(report.remark):
        links = models.chain(choice, config, flags.base_url)
        report.ok(f"default model: {', then '.join(choice.names)} ({choice.source})")
        return links
    report.ok(f"default model: {_embedded()}, as no model or key is set")
    return []


def _agent(name: str, config: Config) -> list[Link]:
    found = config.agent(name)
    assert found
    table, path = found
    if table.python:
        with stdout_reserved():
            sources.load(str(configuration.beside(path, table.python)), f"check {path}")
    return models.chain(Choice(listed(table.model), str(path)), config)


def _tools(flags: Flags, config: Config, agent: str, report: _Report) -> None:
    """No server is started or reached."""
    from minutebook.tools import MCPServer, Skills

    is_code = bool((found := config.agent(agent)) and found[0].python)
    for each in toolsets.build(toolsets.choose(flags, config, None, agent, is_code), is_code):
        if isinstance(each, MCPServer) and not agent:
            report.ok(f"MCP server {each.name} is described well; it was not started")
        elif isinstance(each, Skills):
            skills, problems = each.find()
            if problems:
                raise ConfigError("; ".join(problems))
            if not agent:
                report.ok(f"skills: {', '.join(skills) or 'none'}")


def _readiness(model: LanguageModel) -> str:
    if not isinstance(model, Model):
        return _embedded()
    model.check()
    return f"{model.spec.name} at {model.spec.base_url}"


def _embedded() -> str:
    if not find_spec("mistralrs"):
        raise ConfigError(
            "give --model or a provider's key, or get the embedded engine with"
            " `pip install 'minutebook[local]'`"
        )
    return "the embedded engine"


async def _ping(model: LanguageModel) -> float:
    started = time.perf_counter()
    async with Shared() as shared:
        request = Request([Message("user", (Text("Reply with the word OK."),))], shared)
        await model.respond(request, lambda delta: None)
    return time.perf_counter() - started
