"""The verbs that read, copy and erase stored sessions."""

from typing import BinaryIO

import click

from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import (
    agent_option,
    json_option,
    owner_option,
    seconds_in,
    store_options,
)

STATUSES = (
    *("queued", "running", "idle", "waiting", "paused", "unfinished", "interrupted", "failed"),
    *("completed", "cancelled", "stopped", "limit"),
)


@click.command()
@owner_option
@click.option(
    "--status",
    metavar="STATUS",
    type=click.Choice(STATUSES, case_sensitive=False),
    help="Such as completed, unfinished, interrupted or failed.",
)
@click.option("--waiting", is_flag=True, help="Those that wait for a person, with their requests.")
@click.option("--limit", metavar="N", type=click.IntRange(1, 100_000), default=50, help="Per page.")
@click.option("--cursor", metavar="N", type=click.IntRange(0, 2**62), help="Ask for the next page.")
@json_option
@store_options
def sessions(
    flags: Flags,
    owner: str | None,
    status: str | None,
    waiting: bool,
    limit: int,
    cursor: int | None,
    as_json: bool,
) -> None:
    """List sessions, newest first."""
    from minutebook.cli.stored import listing

    if waiting and status:
        raise click.UsageError("Give --waiting or --status, not both")
    listing.sessions(flags, owner, "waiting" if waiting else status, limit, cursor, as_json)


@click.command()
@click.argument("id")
@click.option("--usage", is_flag=True, help="Tokens and cost, by agent and model.")
@click.option("--full", is_flag=True, help="Add reasoning, and whole arguments and results.")
@owner_option
@json_option
@store_options
def show(flags: Flags, id: str, usage: bool, full: bool, owner: str | None, as_json: bool) -> None:
    """Print what happened in a session."""
    if usage:
        from minutebook.cli.stored.usage import show_usage

        show_usage(flags, id, owner, as_json)
    else:
        from minutebook.cli.stored import show

        show.journal(flags, id, owner, full, as_json)


@click.command()
@click.argument("id")
@click.option("--at", metavar="SEQ", type=int, help="The last entry to keep. By default, all.")
@click.option("--as", "new_id", metavar="ID", help="The new session's id.")
@owner_option
@store_options
def fork(flags: Flags, id: str, at: int | None, new_id: str | None, owner: str | None) -> None:
    """Copy a session up to some entry, to go another way from there."""
    from minutebook.cli.stored import fork

    fork.fork(flags, id, at, new_id, owner)


@click.command()
@click.argument("id")
@owner_option
@json_option
@agent_option
@store_options
def replay(flags: Flags, id: str, owner: str | None, as_json: bool) -> int:
    """Show where today's agent code diverges from a session.

    No model is called, no tool runs and nothing is stored. Hooks do run.
    """
    from minutebook.cli.stored import replay

    return replay.replay(flags, id, owner, as_json)


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--output", "-o", metavar="FILE", help="Write a private file in place of stdout.")
@store_options
def export(flags: Flags, ids: tuple[str, ...], output: str | None) -> None:
    """Write sessions as JSON Lines."""
    from minutebook.cli.stored import transfer

    transfer.export(flags, ids, output)


@click.command("import")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--session", "--id", "-s", "id", metavar="ID", help="Store it under this id.")
@click.option("--owner", metavar="NAME", help="Give it to this owner.")
@store_options
def import_(flags: Flags, file: BinaryIO, id: str | None, owner: str | None) -> None:
    """Store an export, or a chat in OpenAI's format.

    Nothing is run. With no FILE, standard input is read.
    """
    from minutebook.cli.stored import transfer

    transfer.import_(flags, file, id, owner)


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@owner_option
@store_options
def delete(flags: Flags, ids: tuple[str, ...], owner: str | None) -> None:
    """Erase sessions, or all of an owner's."""
    from minutebook.cli.stored import manage

    if not ids and owner is None:
        raise click.UsageError("Name the sessions to delete, or give --owner")
    manage.delete(flags, ids, owner)


@click.command()
@click.option("--older-than", metavar="AGE", type=seconds_in, required=True, help="Such as 30d.")
@owner_option
@store_options
def prune(flags: Flags, older_than: float, owner: str | None) -> None:
    """Erase finished sessions that have been idle for long."""
    from minutebook.cli.stored import manage

    manage.prune(flags, older_than, owner)


VERBS = [sessions, show, fork, replay, export, import_, delete, prune]
