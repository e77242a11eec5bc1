"""The verbs that keep running, and their options."""

import click

from minutebook.cli.flags import Flags, model_options, store_options


@click.command()
@click.option(
    "--agent",
    "names",
    metavar="FILE.py:NAME",
    multiple=True,
    help="An Agent in a file, or a configured name. Repeat it. By default, all configured.",
)
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", show_default=True)
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--public-url", metavar="URL", help="Where people reach the server, for links.")
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=20,
    help="How long running tools may go on after SIGTERM.  [default: 20]",
)
@model_options
@store_options
def serve(
    flags: Flags, names: tuple[str, ...], host: str, port: int, public_url: str | None, grace: float
) -> None:
    """Put agents and rooms on the network, with a web page.

    Callers need the key in MINUTEBOOK_SERVER_KEY. Without it, one is made and printed.
    """
    from minutebook.cli import serve

    serve.serve(flags, names, host, port, public_url, grace)


VERBS = [serve]
