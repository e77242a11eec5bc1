"""The verbs that keep running, and their options."""

from functools import partial

import click

from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import model_options, store_options

_agents_option = click.option(
    "--agent",
    "names",
    metavar="FILE.py:NAME",
    multiple=True,
    help="An Agent in a file, or a configured name. Repeat it. By default, all configured.",
)
_grace_option = click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=20,
    help="How long running tools may go on after SIGTERM.  [default: 20]",
)
_temporal_option = partial(
    click.option, "--temporal", metavar="HOST:PORT", envvar="MINUTEBOOK_TEMPORAL", show_envvar=True
)


@click.command()
@_agents_option
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", show_default=True)
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--public-url", metavar="URL", help="Where people reach the server, for links.")
@_temporal_option(help="Leave all driving to the workers of this Temporal.")
@_grace_option
@model_options
@store_options
def serve(
    flags: Flags,
    names: tuple[str, ...],
    host: str,
    port: int,
    public_url: str | None,
    temporal: str | None,
    grace: float,
) -> None:
    """Put agents and rooms on the network, with a web page.

    Callers need the key in MINUTEBOOK_SERVER_KEY. Without it, one is made and printed.
    """
    from minutebook.cli.serving import serve

    serve.serve(flags, names, host, port, public_url, grace, temporal)


@click.command()
@_agents_option
@_temporal_option(required=True, help="The Temporal server to work for.")
@_grace_option
@model_options
@store_options
def worker(flags: Flags, names: tuple[str, ...], temporal: str, grace: float) -> None:
    """Drive the sessions and rooms that Temporal hands out.

    --agent may also name a Team. The namespace, TLS and API key come from TEMPORAL_* variables.
    """
    from minutebook.cli.serving import worker

    worker.work(flags, names, temporal, grace)


VERBS = [serve, worker]
