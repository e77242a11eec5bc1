"""Servers from the JSON files that other MCP clients keep."""

import json
import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from minutebook import extras
from minutebook.errors import ConfigError
from minutebook.reading import decode, read_bytes
from minutebook.tools.mcp.server import MAX_FILE_SIZE, REQUIREMENTS, MCPServer
from minutebook.tools.mcp.variables import Variables

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])")
_TRANSPORTS = ("stdio", "local", "http", "streamablehttp", "remote", "sse")


def mcp_servers(
    path: str | os.PathLike[str],
    *,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    **options: Any,
) -> list[MCPServer]:
    """The enabled servers of an `mcpServers` file, as Claude Desktop, Cursor or VS Code saves it.

    As in those programs, each call needs approval unless the file allows its tool.

    Args:
        only: The names of the servers to take. By default all.
        skip: The names of those to leave.
        options: Those of `MCPServer`, such as `approval`, for every server.
    """
    extras.require("mcp", "an MCP server", REQUIREMENTS)
    file = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        entries, inputs = _sections(_read_json(decode(read_bytes(file, MAX_FILE_SIZE))))
        in_editor_folder = file.parent.name in (".vscode", ".cursor", ".roo", ".gemini")
        variables = Variables(file.parents[1] if in_editor_folder else file.parent, inputs)
        servers = []
        for name in [
            name for name in entries if name not in skip and (only is None or name in only)
        ]:
            try:
                settings = _read_entry(entries[name], variables)
            except ValueError as error:
                raise ValueError(f"MCP server {name!r}: {error}") from error
            servers += [MCPServer(name, **settings | options)] if settings else []
        return servers
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from error


def _read_entry(entry: object, variables: Variables) -> dict[str, Any] | None:
    """The arguments for `MCPServer`, or None if it is disabled. Other clients' keys are ignored."""
    if not isinstance(entry, dict):
        raise ValueError("it must be an object with a command or a url")
    fields = _folded(entry)
    if _flag(fields, "disabled", False) or not _flag(fields, "enabled", True):
        return None
    named = fields.get("type") or fields.get("transport") or fields.get("transporttype")
    transport = _fold(str(named or ""))
    if named and transport not in _TRANSPORTS:
        raise ValueError(f'its type must be "stdio", "http" or "sse", not {named!r:.40}')
    allowed = [name for key in ("autoApprove", "alwaysAllow") for name in _list(fields, key)]
    settings = {
        "approval": dict.fromkeys(allowed, False) | {"*": "*" not in allowed},
        "exclude": _list(fields, "disabledTools") + _list(fields, "excludeTools"),
        "tools": _first_list(fields, "tools", "includeTools"),
        "required": _flag(fields, "required", False),
    }
    if url := next(filter(None, (_text(fields, k) for k in ("url", "serverUrl", "httpUrl"))), None):
        settings["url"] = url = variables.expand(url).strip()
        settings["sse"] = transport == "sse" if named else bool(re.search(r"/sse/?(\?|$)", url))
        headers = _table(fields, "headers", variables)
        settings["headers"] = {name: value.strip() for name, value in headers.items()}
    return settings | (_process(fields, variables) if fields.get("command") else {})


def _process(fields: dict[str, Any], variables: Variables) -> dict[str, Any]:
    cwd = variables.workspace / os.path.expanduser(variables.expand(_text(fields, "cwd")))
    line = _text(fields, "command").strip()
    # Cursor takes a whole command line here, but a lone path may have spaces too.
    is_line = "args" not in fields and os.name != "nt"
    is_line = is_line and not os.path.exists(cwd / os.path.expanduser(variables.expand(line)))
    words = (shlex.split(line) if is_line else None) or [line]
    command, *args = map(variables.expand, [*words, *_list(fields, "args")])
    name = variables.expand(_text(fields, "envFile"))
    return {
        "command": os.path.expanduser(command),
        "args": args,
        "env": _table(fields, "env", variables),
        "env_file": variables.workspace / os.path.expanduser(name) if name else None,
        "cwd": cwd,
    }


def _read_json(text: str) -> object:
    """Editors allow comments and trailing commas. Blanking them keeps the lines for errors."""
    for extra in _COMMENT, _TRAILING_COMMA:
        text = extra.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        fix = "; write each \\ of a path as \\\\" * ("escape" in error.msg)
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON ({place}: {error.msg}){fix}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second pasted block would silently replace the first."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r:.60} comes twice in one object; keep one")
    return table


def _sections(document: object) -> tuple[dict[str, Any], dict[str, str]]:
    """The servers' entries, and the defaults of their inputs."""
    top = _folded(document) if isinstance(document, dict) else {}
    if isinstance(top.get("mcp"), dict):  # VS Code's settings.json
        top |= _folded(top["mcp"])
    found = [top[key] for key in ("servers", "mcpservers") if key in top]
    if not found or not all(isinstance(each, dict) for each in found):
        raise ValueError('it must be of the form {"mcpServers": {"NAME": {"command": ...}}}')
    inputs = top["inputs"] if isinstance(top.get("inputs"), list) else []
    defaults = {
        str(each.get("id")): str(each["default"])
        for each in inputs
        if isinstance(each, dict) and "default" in each
    }
    return {name: entry for each in found for name, entry in each.items()}, defaults


def _fold(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def _folded(table: dict[str, Any]) -> dict[str, Any]:
    return {_fold(key): value for key, value in table.items() if value is not None}


def _flag(fields: dict[str, Any], key: str, default: bool) -> bool:
    spelled = str(fields.get(key, default)).strip().lower()
    if spelled not in ("true", "false"):
        raise ValueError(f"{key} must be true or false")
    return spelled == "true"


def _text(fields: dict[str, Any], key: str) -> str:
    return _scalar(fields.get(_fold(key), ""), key)


def _list(fields: dict[str, Any], key: str) -> list[str]:
    if not isinstance(values := fields.get(_fold(key), []), list):
        raise ValueError(f'{key} must be a list, as in ["a", "b"]')
    return [_scalar(value, f"each of {key}") for value in values]


def _first_list(fields: dict[str, Any], *keys: str) -> list[str]:
    return next((_list(fields, key) for key in keys if _fold(key) in fields), ["*"])


def _table(fields: dict[str, Any], key: str, variables: Variables) -> dict[str, str]:
    if not isinstance(table := fields.get(key, {}), dict):
        raise ValueError(f"{key} must be an object of names and values")
    given = {name: value for name, value in table.items() if value is not None}
    return {name: variables.expand(_scalar(v, f"{key}.{name}")) for name, v in given.items()}


def _scalar(value: object, what: str) -> str:
    if isinstance(value, dict | list) or value is None:
        raise ValueError(f"{what} must be text in quotes")
    return value if isinstance(value, str) else json.dumps(value)
