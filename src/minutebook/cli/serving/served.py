"""What `serve` and `worker` offer, from flags and configuration."""

import copy
from contextlib import suppress
from functools import partial
from typing import Any

from minutebook.agent.agent import Agent
from minutebook.cli.building import agents, first_run, models, sources
from minutebook.cli.building.models import Choice
from minutebook.cli.flags import Flags
from minutebook.cli.output import note
from minutebook.cli.settings.config import Config
from minutebook.errors import ConfigError
from minutebook.models.embedded import files
from minutebook.models.embedded.default import DEFAULT, FALLBACK
from minutebook.models.embedded.extra import require_extra
from minutebook.models.protocol import LanguageModel

KEY_VARIABLE = "MINUTEBOOK_SERVER_KEY"


def agent(flags: Flags, config: Config, name: str) -> Agent[Any]:
    """`--model` is only the default here, so an agent that has a model keeps it."""
    own, found = copy.copy(flags), config.agent(name)
    own.agent = name
    if sources.is_reference(name) or (found and (found[0].python or found[0].model)):
        own.model, own.base_url = (), None
    return agents.build(own, None)


def models_for_rooms(flags: Flags, config: Config) -> dict[str, Any]:
    """The default model with its fallbacks, and then every other that is named."""
    offered: dict[str, Any] = {}
    if default := _default(flags, config):
        for start, name in enumerate(default.names):
            choice = Choice(default.names[start:], default.source)
            offered[name] = partial(_chain, choice, config, flags.base_url)
            offered[name]()
    for name in config.names("models"):
        make = partial(_chain, Choice([name], "the configuration"), config, None)
        try:
            make()
        except ConfigError as error:
            note(f"the model {name} is not offered: {error}")
        else:
            offered.setdefault(name, make)
    return offered


def _default(flags: Flags, config: Config) -> Choice | None:
    if flags.model:
        return Choice(flags.model, "--model")
    if choice := models.configured(config, flags.base_url):
        return choice
    if config.names("models"):
        return None
    return first_run.at_hand(note) or _downloaded()


def _downloaded() -> Choice | None:
    """The embedded model, if `ask` has fetched it. A server's start waits for no download."""
    with suppress(ConfigError):
        require_extra()
        for name in filter(files.on_disk, (DEFAULT, FALLBACK)):
            return Choice([f"local:{name}"], "built in")
    return None


def _chain(
    choice: Choice, config: Config, base_url: str | None, **settings: Any
) -> list[LanguageModel]:
    return [link.model for link in models.chain(choice, config, base_url, **settings)]
