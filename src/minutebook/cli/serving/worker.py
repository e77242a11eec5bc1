"""`minutebook worker`: driving whatever Temporal hands this process."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from minutebook.agent.agent import Agent
from minutebook.cli import stores
from minutebook.cli.building import sources
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say
from minutebook.cli.serving import served
from minutebook.cli.settings import config as configuration
from minutebook.runtime import Runtime
from minutebook.runtime.process import fit_out

if TYPE_CHECKING:
    from minutebook.team.team import Team


def work(flags: Flags, names: tuple[str, ...], temporal: str, grace: float) -> None:
    config = configuration.load(flags.config)
    agents, teams = [], []
    for name in names or config.names("agents"):
        if team := _team(name):
            teams.append(team)
        else:
            agents.append(served.agent(flags, config, name))
    models = served.models_for_rooms(flags, config)
    os.environ.pop(served.KEY_VARIABLE, None)  # so that no tool's process inherits it
    runtime = Runtime(
        stores.location(flags), agents, True, models=models, teams=teams, temporal=temporal
    )

    def announce() -> None:
        listed = [agent.name for agent in agents] + [team.listed_as for team in teams]
        note(f"agents: {', '.join(listed) or 'none'}")
        note(f"models for rooms: {', '.join(models) or 'none; give --model'}")
        say(f"Working for {temporal}")
        sys.stdout.flush()

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    fit_out()
    asyncio.run(_until_told(runtime, grace, announce))


async def _until_told(runtime: Runtime, grace: float, on_ready: Callable[[], None]) -> None:
    """Work until SIGTERM or Ctrl-C. A second one does not wait for running tools."""
    told = asyncio.Event()

    def on_signal(number: int) -> None:
        if told.is_set():
            os._exit(128 + number)  # like any crash, this loses nothing that is stored
        told.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    async with runtime:
        gc.freeze()
        on_ready()
        await told.wait()
        await runtime.drain(grace)


def _team(reference: str) -> "Team | None":
    if (found := sources.look_up(reference)) is None or isinstance(found, Agent):
        return None
    from minutebook.team.team import Team

    return found if isinstance(found, Team) else None
