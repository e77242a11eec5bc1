"""Finding skills, and the tools with which a model loads them."""

import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from minutebook import threads
from minutebook.agent.context import Context
from minutebook.agent.tools import Tool, ToolError, Toolset
from minutebook.errors import ConfigError
from minutebook.messages import Content, File, Text
from minutebook.reading import decode
from minutebook.tools.images import as_image
from minutebook.tools.notices import warn
from minutebook.tools.skills.skill import UNWANTED_FOLDERS, Skill

MAX_SKILLS = 500
MAX_DEPTH = 4
MAX_FOLDERS = 5000
_LISTED_FILES = 100


class Found(NamedTuple):
    """`problems` says why each skill that is left out is."""

    skills: dict[str, Skill]
    problems: list[str]


class Skills(Toolset):
    """The skills in some folders. Put it among an agent's tools.

    Args:
        folders: Each is a skill, or has skills below it. Of two with one name, the first is used.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        if not folders or not all(isinstance(each, str | os.PathLike) for each in folders):
            raise ConfigError('give Skills one or more folders, as in Skills("skills", "more")')
        self.folders = [Path(os.path.abspath(os.path.expanduser(each))) for each in folders]
        for folder in self.folders:
            if not folder.is_dir():
                raise ConfigError(f"there is no folder {folder} to read skills from")
        self._made: tuple[dict[str, Skill], list[Tool[..., Any]]] = ({}, [])

    def __repr__(self) -> str:
        return f"<Skills {', '.join(map(str, self.folders))}>"

    def find(self) -> Found:
        """Read the folders as they are now, as is done before each run."""
        skills: dict[str, Skill] = {}
        problems: list[str] = []
        for file in (file for folder in self.folders for file in _search(folder, problems)):
            try:
                skill = Skill.read(file)
            except ConfigError as error:
                problems.append(f"a skill is left out: {error}")
                continue
            if len(skills) == MAX_SKILLS:
                problems.append(
                    f"only {MAX_SKILLS} skills are offered; the first left out is {file}"
                )
                break
            if not skill.hidden and (first := skills.setdefault(skill.name, skill)) != skill:
                problems.append(f"a skill is left out: {file}: {first.folder} has the same name")
        return Found(dict(sorted(skills.items())), problems)

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        skills, problems = await threads.in_thread(self.find)
        warn(ctx, tuple(self.folders), problems)
        if skills != (made := self._made)[0]:
            made = self._made = skills, _make_tools(skills) if skills else []
        return made[1]


def _search(root: Path, problems: list[str]) -> Iterator[Path]:
    """The SKILL.md files at or below `root`, nearest first. Installers link skills into place."""
    waiting = deque([(root, 0)])
    seen: set[tuple[int, int]] = set()
    while waiting:
        folder, depth = waiting.popleft()
        if len(seen) == MAX_FOLDERS:
            problems.append(f"only {MAX_FOLDERS:,} folders of {root} are searched for skills")
            return
        try:
            status = folder.stat()
            if (identity := (status.st_dev, status.st_ino)) in seen:
                continue
            seen.add(identity)
            names = sorted(os.listdir(folder))
        except OSError as error:
            problems.append(f"{folder} cannot be searched for skills ({error.strerror})")
            continue
        if file := next((name for name in names if name.lower() == "skill.md"), None):
            yield folder / file
        elif depth < MAX_DEPTH:
            wanted = (folder / n for n in names if n[0] != "." and n not in UNWANTED_FOLDERS)
            waiting += [(each, depth + 1) for each in wanted if os.path.isdir(each)]


def _make_tools(skills: dict[str, Skill]) -> list[Tool[..., Any]]:
    def named(name: str) -> Skill:
        if name not in skills:
            raise ToolError(f"there is no skill {name[:100]!r}; choose from: {', '.join(skills)}")
        return skills[name]

    def load_skill(name: str) -> str:
        skill = named(name)
        files = list(itertools.islice(skill.files(), _LISTED_FILES + 1))
        if not files:
            return skill.body or skill.description
        files[_LISTED_FILES:] = ["and more"] * (len(files) > _LISTED_FILES)
        return (
            f"{skill.body}\n\n[The skill's folder is {skill.folder}. Read these of its files with"
            " read_skill_file when you need them:]\n" + "\n".join(files)
        )

    def read_skill_file(name: str, path: str) -> Content:
        """Read a file that belongs to a skill.

        Args:
            name: The skill.
            path: Relative to the skill's folder, such as references/forms.md.
        """
        try:
            data = named(name).read_file(path)
            if data.startswith(b"%PDF-"):
                return File(data, "application/pdf", os.path.basename(path))
            return as_image(data) or Text(decode(data) or "The file is empty.")
        except ValueError as error:
            raise ToolError(f"{path[:200]!r}: {error}") from error

    about = (
        "Load a skill's instructions. When a task fits one of these skills, load it first, and"
        " again if you can no longer see its instructions:\n"
    ) + "\n".join(f"- {name}: {skill.description}" for name, skill in skills.items())
    return [
        Tool(load_skill, description=about, idempotent=True),
        Tool(read_skill_file, idempotent=True),
    ]
