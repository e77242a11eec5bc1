"""Making a room from flags and a file, and finding its models and agents again."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from minutebook.agent.agent import Agent
from minutebook.cli import stores
from minutebook.cli.building import agents, models, sources
from minutebook.cli.building.models import Choice
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, stdout_reserved
from minutebook.cli.rooms.attending import attend
from minutebook.cli.settings import config as configuration
from minutebook.errors import ConfigError
from minutebook.models.protocol import LanguageModel
from minutebook.rooms import RoomConfig, RoomEnded, inputs, names
from minutebook.rooms.config import read_file
from minutebook.runtime import Room


class Wanted(NamedTuple):
    topic: str
    bots: Sequence[str]
    agents: Sequence[str]
    file: str | None
    options: dict[str, Any]


class Source(Struct, omit_defaults=True):
    """What a room remembers of the command that made it."""

    model: Sequence[str] = ()
    base_url: str | None = None
    sealed: str = ""  # a mark of the key that was given for it
    python: dict[str, str] = {}  # agents' files, by name
    name: str | None = None


class _Players:
    """The models and agents of one room. Choosing a model may mean a download, so it waits."""

    def __init__(self, flags: Flags, source: Source) -> None:
        self.source = source
        self.agents: list[Agent[Any]] = []
        self._flags = copy.copy(flags)
        self._config = configuration.load(flags.config)
        source.model = flags.model or source.model
        self._base_url = flags.base_url or (None if flags.model else source.base_url)
        source.sealed = models.seal(flags.base_url) or source.sealed
        self._with_key = models.takes_key(self._base_url, source.sealed)
        if self._base_url and not self._with_key:
            models.tell_key_is_withheld(self._base_url)

    def model(self, name: str | None, **settings: Any) -> list[LanguageModel]:
        base_url = None if name and self._config.model(name) else self._base_url
        choice = Choice([name], "the room") if name else self._default()
        links = models.chain(choice, self._config, base_url, self._with_key, **settings)
        chain = [link.model for link in links]
        if base_url:
            self.source.base_url = chain[0].spec.base_url  # which has no credentials
        return chain

    def add_agent(self, name: str) -> None:
        """A name that a room gives never leads to a file by itself."""
        if name in self.source.python:
            fix = "the room needs it"
            self.agents.append(sources.load(self.source.python[name], fix)[0].replace(name=name))
        elif self._config.agent(name):
            self._flags.agent = name
            self.agents.append(agents.build(self._flags, None).replace(name=name))
        else:
            raise ConfigError(
                f"the agent {name!r} is not in minutebook.toml; add it as [agents.{name}], or give"
                " its code with --agent FILE.py:NAME"
            )

    def add_file(self, reference: str) -> str:
        agent, self.source.python[agent.name] = sources.load(reference, "check --agent")
        self.agents.append(agent)
        return agent.name

    def add_for(self, config: RoomConfig) -> None:
        for bot in config.bots:
            if bot.agent and bot.agent not in [agent.name for agent in self.agents]:
                self.add_agent(bot.agent)

    def _default(self) -> Choice:
        if not self.source.model:
            if not (choice := models.configured(self._config, self._base_url)):
                from minutebook.cli.building import first_run

                choice = first_run.find(note)
            note(f"model {', then '.join(choice.names)} ({choice.source})")
            self.source.model = choice.names
        return Choice(self.source.model, "--model")

    def choose_now(self, config: RoomConfig) -> None:
        """So that the source is whole, and nothing blocks once the room runs."""
        for bot in config.bots:
            if bot.model or not bot.agent:
                self.model(bot.model)
        if config.options.turn_order == "orchestrated":
            self.model(config.options.orchestrator_model)


def start(
    flags: Flags, wanted: Wanted, id: str | None, owner: str | None, name: str | None, as_json: bool
) -> int:
    players = _Players(flags, Source(name=name))
    with stdout_reserved():
        joining = [players.add_file(a) if sources.is_reference(a) else a for a in wanted.agents]
        players.add_for(config := _config(wanted, joining))
    _check_name(name, config)
    players.choose_now(config)
    source = msgspec.json.encode(players.source).decode()
    with stores.opened(flags, True, agents=players.agents, models=players.model) as store:
        room = store.wait(store.runtime.create_room(config, id=id, owner=owner, source=source))
        note(f"session {room.id}")
        if config.options.participation_mode != "autonomous" and wanted.topic.strip():
            store.wait(room.say(wanted.topic, name))
        return attend(store, flags, room, 0, name, as_json)


def resume(flags: Flags, id: str, owner: str | None, as_json: bool) -> int:
    with opened(flags, id, owner) as (store, room, players):
        status = store.wait(room.status())
        if status.status != "ended":
            players.choose_now(store.wait(room.config()))
        with suppress(RoomEnded):
            store.wait(room.resume())
        return attend(store, flags, room, status.seq, players.source.name, as_json)


@contextmanager
def opened(
    flags: Flags, id: str, owner: str | None
) -> Iterator[tuple[stores.OpenStore, Room, _Players]]:
    """A stored room, in a runtime that has its agents."""
    with stores.opened(flags) as store:
        room = store.runtime.room(id, owner=owner)
        config, text = store.wait(room.config()), store.wait(room.source())
    source = Source()
    with suppress(ValueError):
        source = msgspec.json.decode(text or "{}", type=Source)
    players = _Players(flags, source)
    with stdout_reserved():
        if flags.agent and sources.is_reference(flags.agent):
            players.add_file(flags.agent)
        players.add_for(config)
    with stores.opened(flags, agents=players.agents, models=players.model) as store:
        yield store, store.runtime.room(id, owner=owner), players


def _config(wanted: Wanted, agents: Sequence[str]) -> RoomConfig:
    data: dict[str, Any] = {"options": {"participation_mode": "autonomous"}}
    if wanted.file:
        data = read_file(wanted.file)
    more = [{"name": name, "agent": name} for name in agents]
    for bot in wanted.bots:
        name, _, prompt = bot.partition(":")
        more.append({"name": name, "system_prompt": prompt.strip()})
    if not more and not wanted.file:
        raise ConfigError('a room needs bots; add each with --bot "NAME:PROMPT", or give a --file')
    with suppress(TypeError):  # a file of the wrong shape is explained below
        given = {name: value for name, value in wanted.options.items() if value is not None}
        data["options"] = data.get("options", {}) | given
        data["bots"] = data.get("bots", []) + more
    try:
        return RoomConfig.parse(data | ({"topic": wanted.topic} if wanted.topic else {}))
    except ConfigError as error:
        raise ConfigError(f"{wanted.file}: {error}" if wanted.file else str(error)) from None


def _check_name(name: str | None, config: RoomConfig) -> None:
    try:
        key = names.key(names.tidy(name or inputs.GUEST))
    except ValueError as error:
        raise ConfigError(f"--name: {error}") from None
    if name and key in [names.key(bot.name) for bot in config.bots]:
        raise ConfigError(f"--name: {name!r} is the name of a bot; choose another")
