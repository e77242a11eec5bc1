"""Finding minutebook.toml files, and laying one over another."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import platformdirs

from minutebook import reading
from minutebook.errors import ConfigError

if TYPE_CHECKING:
    from minutebook.cli.settings.schema import AgentTable, Document, ModelTable

NAME = "minutebook.toml"
MAX_SIZE = 1024 * 1024
_ANY_CONTENT = "*"


class File(NamedTuple):
    path: Path
    content: bytes
    data: dict[str, Any]
    document: "Document"


class Config(NamedTuple):
    """`files` come in order of precedence: the project's, then the user's."""

    files: list[File]
    project: Path | None = None
    vouched: str = ""  # the digest of the project's file, if the user pointed at it

    @property
    def store(self) -> str | None:
        for file in self.files:
            if store := file.document.store:
                return str(beside(file.path, store)) if is_path(store) else store
        return None

    def model(self, name: str) -> "tuple[ModelTable, Path] | None":
        found = (each for each in self.files if name in each.document.models)
        return (file.document.models[name], file.path) if (file := next(found, None)) else None

    def agent(self, name: str) -> "tuple[AgentTable, Path] | None":
        found = (each for each in self.files if name in each.document.agents)
        return (file.document.agents[name], file.path) if (file := next(found, None)) else None

    def names(self, section: str) -> list[str]:
        return list({name: None for file in self.files for name in file.data.get(section, {})})


def user_file() -> Path:
    return platformdirs.user_config_path("minutebook", appauthor=False) / NAME


def is_path(store: str) -> bool:
    return bool(store.strip()) and store != ":memory:" and "://" not in store


def beside(file: Path, name: str) -> Path:
    return file.parent / os.path.expanduser(name)


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def load(named: str | None, workspace: str | None = None) -> Config:
    """The user's file, under the named one or else the workspace's or working folder's."""
    if named := named or os.environ.get("MINUTEBOOK_CONFIG"):
        path = Path(absolute(named))
        if not path.exists() or path.is_dir():
            raise ConfigError(f"there is no configuration file {path}; check --config")
        return load_from(path, _ANY_CONTENT)
    return load_from(Path(absolute(workspace or "."), NAME))


def load_from(project: Path | None, vouched: str = "") -> Config:
    """`vouched` is from an earlier `Config`, and holds only while the file is unchanged."""
    files = [read(user_file())] if user_file().is_file() else []
    if not project or not (project.exists() if vouched else project.is_file()):
        return Config(files)
    if files and project.samefile(files[0].path):
        return Config(files)
    from minutebook.cli.settings.trust import digest

    file = read(project)
    found = digest(file.content)
    vouched = found if vouched in (found, _ANY_CONTENT) else ""
    if not vouched and (keys := _untrusted_keys(file, files)):
        raise ConfigError(
            f"{project} is not trusted to set {', '.join(keys)}; read it, then pass it with"
            f" --config, or run `minutebook trust --config {shlex.quote(str(project))}`"
        )
    return Config([file, *files], project, vouched)


def _untrusted_keys(file: File, own: list[File]) -> list[str]:
    from minutebook.cli.settings import trust

    keys = trust.guarded_keys(file.data, own)
    return [] if not keys or trust.is_trusted(file.path, file.content) else keys


def read(path: Path) -> File:
    from minutebook.cli.settings import schema

    try:
        content = reading.read_bytes(path, MAX_SIZE, pipes=True)
        document = schema.read(data := reading.parse_toml(content))
    except (ValueError, RecursionError) as error:  # dotted keys nest without troubling the parser
        raise ConfigError(f"{path}: {error}") from error
    if fault := next(_faults(document), None):
        raise ConfigError(f"{path}: {fault}")
    return File(path, content, data, document)


def _faults(document: "Document") -> Iterator[str]:
    # Or the name could stand in for a provider's model, or for a Python file.
    for name in [*document.models, *document.agents]:
        if ":" in name or not name.strip() or not name.isprintable():
            yield f"{name!r} cannot name a table; use a plain word, without a colon"
    for name, model in document.models.items():
        if model.api_key_env and not model.api_key_env.isidentifier():
            yield f"models.{name}.api_key_env must be the name of a variable, not the key itself"
