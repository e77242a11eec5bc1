"""What a room is made from: its bots and its options, from Python, JSON or a TOML file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from minutebook import reading
from minutebook.errors import ConfigError
from minutebook.rooms import limits, names

Mode = Literal["autonomous", "reactive", "collaborative"]
Order = Literal["round_robin", "orchestrated"]
Sharing = Literal["shared", "scoped"]
_CHOICES = {"participation_mode": Mode, "turn_order": Order, "context": Sharing}
_MAX_REFERENCE_LENGTH = 256


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """From JSON values. Raises `ConfigError`."""
        try:
            return msgspec.convert(data, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            problem = (
                str(error)
                .replace("$.", "")
                .replace("Object missing", "it lacks the")
                .replace("Object ", "it ")
            )
            raise ConfigError(problem[:500]) from None

    def _check_text(self, field: str, longest: int, optional: bool = False) -> None:
        if (value := getattr(self, field)) is None and optional:
            return
        if not isinstance(value, str):
            raise ConfigError(f"{field} must be text, not {type(value).__name__}")
        if len(value) > longest:
            raise ConfigError(f"{field} has {len(value):,} characters; the limit is {longest:,}")

    def _check_positive(self, field: str, whole: bool) -> None:
        value = getattr(self, field)
        kinds = (int,) if whole else (int, float)
        if value is not None and not (type(value) in kinds and 0 < value <= 1e9):
            kind = "a whole number" if whole else "a number"
            raise ConfigError(f"{field} must be {kind} above 0 and up to 1e9, not {value!r}")

    def _check_switch(self, field: str) -> None:
        if not isinstance(value := getattr(self, field), bool):
            raise ConfigError(f"{field} must be true or false, not {value!r}")


class Bot(_Table, frozen=True, omit_defaults=True):
    """
    Args:
        name: What everyone calls it, and mentions it by.
        system_prompt: Its own instructions, which no other bot sees.
        model: A name that the runtime knows. By default the agent's, or the runtime's first.
        role: A few public words on what it is for. The orchestrator picks by them.
        agent: The name of one of the runtime's agents, whose tools and rules it then has.
    """

    name: str
    system_prompt: str = ""
    model: str | None = None
    temperature: float | None = None
    role: str | None = None
    agent: str | None = None
    muted: bool = False

    def __post_init__(self) -> None:
        try:
            force_setattr(self, "name", names.tidy(self.name))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self._check_text("system_prompt", limits.MAX_PROMPT_LENGTH)
        self._check_text("role", limits.MAX_BRIEF_LENGTH, optional=True)
        self._check_text("model", _MAX_REFERENCE_LENGTH, optional=True)
        self._check_text("agent", _MAX_REFERENCE_LENGTH, optional=True)
        self._check_switch("muted")
        if (heat := self.temperature) is not None:
            if type(heat) not in (int, float) or not 0 <= heat <= 2:
                raise ConfigError(f"temperature must be a number from 0 to 2, not {heat!r}")
            if self.agent and not self.model:
                raise ConfigError(f"give {self.name} a model too, or leave it its agent's own")


class RoomOptions(_Table, frozen=True, kw_only=True):
    """
    Args:
        participation_mode: `autonomous` bots start at once, `reactive` ones answer a talker and
            wait, and `collaborative` ones go on from a talker's first message.
        turn_order: `round_robin`, or `orchestrated` by a model, towards `goal`.
        context: With `scoped`, a bot sees only the talkers and itself.
        max_turns: Bot turns in the room's life. An autonomous room has 20 by default.
        max_consecutive_turns: Bot turns after one talker's message. By default twice the number
            of bots in a reactive room, and at least 20 in a collaborative one.
        max_time: Seconds from the room's creation.
        max_context_tokens: The size of the transcript, or of a bot's request, that ends the room.
        ttl: Seconds without activity.
    """

    participation_mode: Mode = "reactive"
    turn_order: Order = "round_robin"
    orchestrator_model: str | None = None
    goal: str | None = None
    context: Sharing = "shared"
    max_turns: int | None = None
    max_consecutive_turns: int | None = None
    max_time: float | None = None
    max_context_tokens: int | None = None
    budget_usd: float | None = None
    ttl: float | None = None
    stream_tokens: bool = True

    def __post_init__(self) -> None:
        for field, choices in _CHOICES.items():
            if (value := getattr(self, field)) not in get_args(choices):
                raise ConfigError(_not_a_choice(field, value))
        for field in "max_turns", "max_consecutive_turns", "max_context_tokens":
            self._check_positive(field, whole=True)
        for field in "max_time", "budget_usd", "ttl":
            self._check_positive(field, whole=False)
        self._check_text("goal", limits.MAX_BRIEF_LENGTH, optional=True)
        self._check_text("orchestrator_model", _MAX_REFERENCE_LENGTH, optional=True)
        self._check_switch("stream_tokens")
        if self.participation_mode == "autonomous" and self.max_turns is None:
            force_setattr(self, "max_turns", limits.DEFAULT_MAX_TURNS)


class RoomConfig(_Table, frozen=True, omit_defaults=True):
    """Every bot is told `global_system_prompt`. Talkers and observers are shown no prompt."""

    bots: Sequence[Bot]
    global_system_prompt: str = ""
    topic: str = ""
    options: RoomOptions = RoomOptions()

    def __post_init__(self) -> None:
        if not isinstance(self.bots, list | tuple) or not 1 <= len(self.bots) <= limits.MAX_BOTS:
            raise ConfigError(f"a room needs a list of 1 to {limits.MAX_BOTS} bots")
        if not all(isinstance(bot, Bot) for bot in self.bots):
            raise ConfigError("each bot must be a Bot, as in Bot('Ada', 'You are a sceptic.')")
        if not isinstance(self.options, RoomOptions):
            raise ConfigError("options must be a RoomOptions, as in RoomOptions(max_turns=6)")
        force_setattr(self, "bots", tuple(self.bots))
        taken: dict[str, int] = {}
        for number, bot in enumerate(self.bots):
            if taken.setdefault(names.key(bot.name), number) != number:
                raise ConfigError(f"two bots are named {bot.name!r}, or nearly; rename one")
        self._check_text("global_system_prompt", limits.MAX_PROMPT_LENGTH)
        self._check_text("topic", limits.MAX_MESSAGE_LENGTH)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """From a TOML file with the same fields."""
        data = read_file(path)
        try:
            return cls.parse(data)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A room's file as the values that `RoomConfig.parse` takes."""
    try:
        content = reading.read_bytes(Path(path).expanduser(), limits.MAX_FILE_SIZE, pipes=True)
        data: dict[str, Any] = _in_lower_case(reading.parse_toml(content))
    except (ValueError, RecursionError) as error:  # dotted keys nest without troubling the parser
        raise ConfigError(f"{path}: {error}") from None
    return data


def _in_lower_case(value: Any, field: str = "") -> Any:
    """Keys and choices mean the same however they are typed."""
    if isinstance(value, list):
        return [_in_lower_case(each) for each in value]
    if isinstance(value, dict):
        table = {name.lower(): _in_lower_case(each, name.lower()) for name, each in value.items()}
        if len(table) < len(value):
            raise ConfigError(f"one of {', '.join(value)} is given twice")
        return table
    if field in _CHOICES and isinstance(value, str):
        if (choice := value.strip().lower().replace("-", "_")) not in get_args(_CHOICES[field]):
            raise ConfigError(_not_a_choice(field, value))
        return choice
    return value


def _not_a_choice(field: str, value: object) -> str:
    return f"{field} must be one of {', '.join(get_args(_CHOICES[field]))}, not {value!r}"
