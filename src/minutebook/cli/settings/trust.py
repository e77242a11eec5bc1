"""What a file that merely lies in the working folder may say, and the record of trusted ones."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from minutebook.cli.settings.config import File
from minutebook.cli.settings.schema import Document, Names, listed
from minutebook.models.providers import EMBEDDED

# Any other key needs trust, so one that is added later, such as a command, starts out guarded.
_HARMLESS = {"model", "instructions", "limits", "models", "agents", "code", "policy", "sandbox"}
_HARMLESS_UNDER = {"code": {"model", "models", "limits"}, "policy": {"ask", "forbid"}}
_HARMLESS_IN = {
    "agents": {"model", "instructions", "limits"},
    "models": {
        *("name", "fallback", "api", "temperature", "max_tokens", "reasoning_effort", "cache"),
        *("tool_choice", "parallel_tool_calls", "context_window", "max_concurrency"),
        *("tools", "images", "pdfs", "schemas", "idle_timeout", "retries"),
    },
}


def guarded_keys(data: dict[str, Any], own: list[File]) -> list[str]:
    """The keys of a well-formed file that need trust, given the user's own configuration."""
    user = own[0].document if own else Document()
    keys = [key for key in data if key not in _HARMLESS]
    keys += _overreach(data, "", user)
    for section in "code", "policy", "sandbox":
        harmless = _HARMLESS_UNDER.get(section, set())
        keys += [f"{section}.{key}" for key in data.get(section, {}) if key not in harmless]
    code = data.get("code", {})
    keys += _overreach(code, "code.", user)
    keys += [f"code.models.{r}" for r, names in code.get("models", {}).items() if _is_local(names)]
    for section, harmless in _HARMLESS_IN.items():
        for name, table in data.get(section, {}).items():
            path = f"{section}.{name}"
            if name in getattr(user, section):  # it would replace the user's own
                keys.append(path)
            keys += [f"{path}.{key}" for key in table if key not in harmless]
            keys += _overreach(table, f"{path}.", user)
    return keys


def is_trusted(path: Path, content: bytes) -> bool:
    record = _record(path)
    return record.is_file() and record.read_bytes() == digest(content).encode()


def grant(path: Path, content: bytes) -> None:
    (record := _record(path)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    record.write_text(digest(content))


def revoke(path: Path) -> None:
    _record(path).unlink(missing_ok=True)


def _overreach(table: dict[str, Any], path: str, user: Document) -> Iterator[str]:
    """Harmless keys whose values are not: looser limits, and models that load in this process."""
    for key, value in table.get("limits", {}).items():
        ceiling = getattr(user.limits, key)
        if path == "code." and (own := getattr(user.code.limits, key)) is not None:
            ceiling = own
        if key == "max_rounds":
            from minutebook.agent.agent import Agent

            ceiling = ceiling or Agent.max_rounds
        if ceiling is not None and value > ceiling:
            yield f"{path}limits.{key}"
    for key in ("model", "name", "fallback"):
        if _is_local(table.get(key)):
            yield path + key


def _is_local(names: Names | None) -> bool:
    return any(name.partition(":")[0].strip().lower() == EMBEDDED for name in listed(names))


def _record(path: Path) -> Path:
    """One for each place, as the same text names other Python files in another folder."""
    folder = platformdirs.user_state_path("minutebook", appauthor=False)
    return folder / "trusted" / hashlib.sha256(os.fsencode(path)).hexdigest()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
