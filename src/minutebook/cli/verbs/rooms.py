"""The `room` verb and its options."""

from typing import Any

import click

from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import deadline, json_option, model_options, store_options


def _choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


@click.command()
@click.argument("topic", nargs=-1)
@click.option("--bot", "-b", "bots", metavar="NAME:PROMPT", multiple=True, help="Add a bot.")
@click.option("--agent", "agents", metavar="FILE.py:NAME", multiple=True, help="Add an agent.")
@click.option("--file", "-f", metavar="FILE", help="A TOML file of bots and options.")
@click.option(
    "--mode",
    "participation_mode",
    type=_choice("autonomous", "reactive", "collaborative"),
    help="By default the file's, or else autonomous.",
)
@click.option("--turn-order", type=_choice("round_robin", "orchestrated"), help="Who speaks next.")
@click.option("--orchestrator-model", metavar="NAME", help="The model that picks speakers.")
@click.option("--goal", metavar="TEXT", help="What the orchestrator steers towards.")
@click.option("--context", type=_choice("shared", "scoped"), help="Whether bots see each other.")
@click.option("--max-turns", metavar="N", type=int, help="Bot turns in all.")
@click.option("--max-time", metavar="TIME", type=deadline, help="For the room, as in 15m.")
@click.option("--budget-usd", metavar="DOLLARS", type=float, help="For the room.")
@click.option("--name", metavar="NAME", help="What the bots call you.")
@click.option("--session", "-s", "id", metavar="ID", help="Name the room.")
@click.option("--owner", metavar="NAME", help="Whose it is.")
@json_option
@model_options
@store_options
def room(
    flags: Flags,
    topic: tuple[str, ...],
    bots: tuple[str, ...],
    agents: tuple[str, ...],
    file: str | None,
    name: str | None,
    id: str | None,
    owner: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Have bots discuss a topic, and join in.

    As in: minutebook room "Tabs or spaces?" --bot "Ada:You like tabs." --bot "Bo:You like spaces."
    """
    from minutebook.cli.rooms import opening

    wanted = opening.Wanted(" ".join(topic), bots, agents, file, options)
    return opening.start(flags, wanted, id, owner, name, as_json)


VERBS = [room]
