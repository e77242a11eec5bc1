"""One skill: reading its SKILL.md, and its other files."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from minutebook.errors import ConfigError
from minutebook.reading import decode, read_bytes

MAX_SKILL_SIZE = 1024 * 1024
MAX_FILE_SIZE = 5 * 1024 * 1024
MAX_FRONT_MATTER = 16_384
MAX_NESTING = 20
MAX_NAME = 64
MAX_DESCRIPTION = 4096  # the format says 1024, which published skills overstep
UNWANTED_FOLDERS = ("node_modules", "__pycache__")

_OPENING = re.compile(r"\s*+---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_PLAIN_VALUE = re.compile(r"^([\w-]+):[ \t]+(?=[^\s\"'|>#])", re.MULTILINE)


class Skill(NamedTuple):
    """`folder` has no links left in it. A `hidden` skill asks not to be offered to a model."""

    name: str
    description: str
    body: str
    folder: Path
    hidden: bool = False

    @classmethod
    def read(cls, file: str | os.PathLike[str]) -> Self:
        """Read a SKILL.md. Raises `ConfigError`, which names the file and the fix."""
        file = Path(os.path.abspath(file))
        folder = Path(os.path.realpath(file.parent))
        try:
            fields, body = _split(decode(read_bytes(_within(folder, file.name), MAX_SKILL_SIZE)))
            name = _field(fields, "name", MAX_NAME) or file.parent.name
            if not (description := _field(fields, "description", MAX_DESCRIPTION)):
                raise ValueError("add a line `description: what it does, and when to use it`")
        except ValueError as error:
            raise ConfigError(f"{file}: {error}") from error
        hidden = str(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
        return cls(name, description, body, folder, hidden)

    def files(self) -> Iterator[str]:
        """The paths that `read_file` takes, in a stable order."""
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(f for f in folders if f[0] != "." and f not in UNWANTED_FOLDERS)
            for name in sorted(names):
                path = Path(parent, name).relative_to(self.folder).as_posix()
                try:
                    if path.lower() != "skill.md" and _within(self.folder, path).is_file():
                        yield path
                except (ValueError, OSError):
                    continue

    def read_file(self, path: str) -> bytes:
        """Raises ValueError."""
        return read_bytes(_within(self.folder, path), MAX_FILE_SIZE)


def _within(folder: Path, path: str) -> Path:
    real = Path(os.path.realpath(folder / path))
    # At a loop of links, realpath gives up and leaves the rest of the path unresolved.
    if not real.is_relative_to(folder) or real != Path(os.path.realpath(real)):
        raise ValueError("it leads outside the skill's folder, where nothing is read")
    if any(part.startswith(".") for part in real.relative_to(folder).parts):
        raise ValueError("it is a hidden file, and those are not read")
    return real


def _split(text: str) -> tuple[dict[str, Any], str]:
    if not (opening := _OPENING.match(text)):
        raise ValueError("it must begin with a line `---`, then `name:` and `description:` lines")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("add a line `---` after the `name:` and `description:` lines")
    if closing.start() > MAX_FRONT_MATTER:
        raise ValueError(f"shorten its front matter to {MAX_FRONT_MATTER:,} characters")
    # The blank lines keep YAML's line numbers those of the file.
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    front = front.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    return _read_yaml(front), text[closing.end() :].strip()


@lru_cache(1024)  # skills are read again for each run, and this is most of the work
def _read_yaml(text: str) -> dict[str, Any]:
    import yaml

    class Loader(yaml.BaseLoader):  # it makes text, never objects
        def fetch_more_tokens(self) -> None:
            if self.flow_level > MAX_NESTING:  # each token costs a look at every open bracket
                raise ValueError(f"its brackets are nested more than {MAX_NESTING} deep")
            super().fetch_more_tokens()

    faults = []
    # Other clients take `description: Use when: ...`, which is not YAML. As a block, it is.
    for attempt in text, _PLAIN_VALUE.sub(r"\1: >-\n ", text):
        try:
            fields = yaml.load(attempt, Loader) or {}
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            faults.append(error)
            continue
        if not isinstance(fields, dict):
            raise ValueError("its front matter must be `key: value` lines, with the space")
        return {key.lower(): value for key, value in fields.items()}
    mark, problem = getattr(faults[0], "problem_mark", None), getattr(faults[0], "problem", None)
    detail = f"line {mark.line + 1}: {problem}" if mark else str(faults[0]).partition("\n")[0]
    raise ValueError(
        f"its front matter is not valid YAML ({detail}); put the value in quotes, and indent"
        " with spaces"
    )


def _field(fields: dict[str, Any], key: str, limit: int) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise ValueError(f"its {key} must be text; put it in quotes")
    if len(value := " ".join(value.split())) > limit:
        raise ValueError(f"shorten its {key} to {limit:,} characters")
    return value
