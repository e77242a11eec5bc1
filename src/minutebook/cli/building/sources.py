"""`Agent.source`: how a session leads back to its agent, and loading an agent from a file."""

import importlib.util
import os
import re
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, urlencode

from minutebook.agent.agent import Agent
from minutebook.cli.settings.config import absolute
from minutebook.errors import ConfigError, describe

BUILT_IN = "cli"
_REFERENCE = re.compile(r"(.+\.py)(?::(\w+))?", re.DOTALL)
_SOURCE = re.compile(rf"({BUILT_IN}|.+\.py:\w+)(?:\?([^:]*))?", re.DOTALL)


class Kit(NamedTuple):
    """Where the tools are described: places and rules, never commands or secrets."""

    file: str = ""  # the configuration
    vouched: str = ""  # its digest, if the user pointed at it
    table: str = ""  # the agent's name in it
    mcp: tuple[str, ...] = ()  # the files of --mcp
    skills: tuple[str, ...] = ()  # the folders of --skills
    tools: str = ""  # which of the workspace's tools
    reach: str = ""  # their folder, sandbox and policy, as JSON
    guarded: tuple[str, ...] = ()  # the configuration's and agent's files, which they may not edit


class Source(NamedTuple):
    """Written as "cli" or "/path/FILE.py:NAME", then a query for what else must be remembered."""

    python: str | None = None
    kept: tuple[str, ...] = ()  # the fields in which the session differs from the Python file
    aliases: tuple[str, ...] = ()  # for each model, its name in the configuration or ""
    config: str = ""  # the file that defined them
    named: str = ""  # its digest, if the user pointed at it
    sealed: str = ""  # a mark of the key that was given with --base-url
    kit: Kit = Kit()

    def __str__(self) -> str:
        fields = {
            "kept": self.kept,
            "alias": self.aliases,
            "config": self.config,
            "named": self.named,
            "sealed": self.sealed,
            **self.kit._asdict(),
        }
        query = urlencode({k: v for k, v in fields.items() if v}, True, errors="surrogateescape")
        return f"{self.python or BUILT_IN}?{query}".removesuffix("?")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for a relative path, which would run whatever the working folder holds."""
        found = _SOURCE.fullmatch(text)
        if not found or not (found[1] == BUILT_IN or os.path.isabs(found[1])):
            return None
        query = parse_qs(found[2] or "", keep_blank_values=True, errors="surrogateescape")

        def field(name: str, default: object) -> Any:
            return tuple(query.get(name, ())) if default == () else query.get(name, [""])[0]

        return cls(
            None if found[1] == BUILT_IN else found[1],
            field("kept", ()),
            field("alias", ()),
            field("config", ""),
            field("named", ""),
            field("sealed", ""),
            Kit(*(field(*each) for each in Kit._field_defaults.items())),
        )


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load(reference: str, fix: str) -> tuple[Agent[Any], str]:
    """The agent at "FILE.py:NAME", and its absolute reference. A lone agent needs no name."""
    if not (found := _REFERENCE.fullmatch(reference)):
        raise ConfigError(f"{reference!r} is not of the form FILE.py:NAME; {fix}")
    path, name = Path(absolute(found[1])), found[2]
    if not path.is_file():
        raise ConfigError(f"there is no file {path}; {fix}")
    agents = {name: each for name, each in _run(path).items() if isinstance(each, Agent)}
    if name is None and len(agents) == 1:
        name = next(iter(agents))
    if name not in agents:
        problem = f"has no Agent named {name!r}" if name else "does not hold exactly one Agent"
        choices = ", ".join(f"{path.name}:{each}" for each in agents)
        advice = f"use {choices}" if agents else "define one at its top level"
        raise ConfigError(f"{path} {problem}; {advice}")
    return agents[name], f"{path}:{name}"


def look_up(reference: str) -> object:
    """Whatever "FILE.py:NAME" names, or None."""
    found = _REFERENCE.fullmatch(reference)
    path = Path(absolute(found[1])) if found else None
    return _run(path).get(found[2]) if found and path and path.is_file() else None


@cache  # a file with several agents is run once
def _run(path: Path) -> dict[str, object]:
    """Import the file as a script would be: with its neighbours in reach."""
    is_free = path.stem not in sys.modules and path.stem not in sys.stdlib_module_names
    name = path.stem if is_free else f"minutebook_agent_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        # Never from __pycache__, where a tool that may not edit the file could put other code.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise ConfigError(f"{path}{''.join(lines[-1:])}: {describe(error)}") from error
    return vars(module)
