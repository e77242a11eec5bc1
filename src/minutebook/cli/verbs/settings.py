"""The verbs that write, trust and check the configuration."""

import click

from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import model_options, store_options


@click.command()
@click.option("--user", is_flag=True, help="Write it in your configuration folder.")
@model_options
@store_options
def init(flags: Flags, user: bool) -> None:
    """Write a minutebook.toml to start from."""
    from minutebook.cli.settings import starter

    starter.init(flags, user)


@click.command()
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@store_options
def trust(flags: Flags, revoke: bool) -> None:
    """Trust this folder's minutebook.toml as it is now."""
    from minutebook.cli.settings import starter

    starter.trust(flags, revoke)


@click.command()
@click.option("--live", is_flag=True, help="Also send each model one short request.")
@model_options
@store_options
def doctor(flags: Flags, live: bool) -> int:
    """Check the configuration, the store and the models."""
    from minutebook.cli import doctor

    return doctor.doctor(flags, live)


VERBS = [init, trust, doctor]
