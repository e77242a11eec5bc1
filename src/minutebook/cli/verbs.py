"""The verbs and their options. Each imports its work when it is called, so that help is quick."""

from typing import BinaryIO

import click

from minutebook.cli import code_verbs, serving_verbs
from minutebook.cli.flags import (
    Flags,
    agent_option,
    agent_options,
    json_option,
    model_options,
    owner_option,
    seconds_in,
    store_options,
    team_options,
)
from minutebook.cli.room_verb import room

session_option = click.option("--session", "-s", "id", metavar="ID", help="Continue or name one.")
by_option = click.option("--by", metavar="NAME", help="Who decides. By default, your login name.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="minutebook", message="%(package)s %(version)s")
def minutebook() -> None:
    """Run LLM agents that never lose their place.

    Start with: minutebook ask "Why is the sky blue?"
    """


for verb in (room, *code_verbs.VERBS, *serving_verbs.VERBS):
    minutebook.add_command(verb)


@minutebook.command()
@click.argument("prompt", nargs=-1)
@session_option
@click.option("--attach", metavar="FILE", multiple=True, help="Send an image, PDF or text file.")
@owner_option
@json_option
@agent_options
@store_options
def ask(
    flags: Flags,
    prompt: tuple[str, ...],
    id: str | None,
    attach: tuple[str, ...],
    owner: str | None,
    as_json: bool,
) -> int:
    """Send one message and print the answer.

    With no PROMPT, or in place of a "-" in it, standard input is read.
    """
    from minutebook.cli import inputs, talk

    return talk.ask(flags, inputs.message(prompt, attach), id, owner, as_json)


@minutebook.command()
@session_option
@owner_option
@agent_options
@store_options
def chat(flags: Flags, id: str | None, owner: str | None) -> int:
    """Talk to an agent, a line at a time."""
    from minutebook.cli import chat

    return chat.chat(flags, id, owner)


@minutebook.command()
@click.argument("id")
@owner_option
@json_option
@agent_options
@team_options
@store_options
def resume(flags: Flags, id: str, owner: str | None, as_json: bool) -> int:
    """Carry on after a crash, a failure or Ctrl-C.

    The options from --headless to --role-model are for coding tasks.
    """
    from minutebook.cli import talk

    return talk.ask(flags, None, id, owner, as_json)


@minutebook.command()
@click.argument("id")
@click.option("--reason", help="Kept in the journal.")
@click.option("--queued", is_flag=True, help="Also cancel the messages that wait behind it.")
@click.option("--keep", is_flag=True, help="Do not roll a headless task back.")
@owner_option
@store_options
def cancel(
    flags: Flags, id: str, reason: str | None, queued: bool, keep: bool, owner: str | None
) -> int:
    """End a session's current run, whichever process drives it."""
    from minutebook.cli import manage

    return manage.cancel(flags, id, reason, queued, keep, owner)


@minutebook.command()
@click.argument("request_id")
@click.option("--arguments", metavar="JSON", help="Run the call with these in place of its own.")
@click.option("--always", is_flag=True, help="Approve such calls for the rest of the session.")
@click.option("--reason", help="Kept in the journal.")
@by_option
@owner_option
@agent_option
@store_options
def approve(
    flags: Flags,
    request_id: str,
    arguments: str | None,
    always: bool,
    reason: str | None,
    by: str | None,
    owner: str | None,
) -> None:
    """Let a waiting call run when its session resumes."""
    from minutebook.cli import requests

    edited = None if arguments is None else requests.parse_arguments(arguments)
    with requests.answering(flags, request_id, owner, arguments, reason) as (wait, session):
        wait(
            session.approve(
                request_id, edited, always=always, by=by or requests.me(), reason=reason
            )
        )


@minutebook.command()
@click.argument("request_id")
@click.option("--reason", help="The model is told this.")
@by_option
@owner_option
@agent_option
@store_options
def deny(
    flags: Flags, request_id: str, reason: str | None, by: str | None, owner: str | None
) -> None:
    """Refuse a waiting call."""
    from minutebook.cli import requests

    with requests.answering(flags, request_id, owner, None, reason) as (wait, session):
        wait(session.deny(request_id, reason, by=by or requests.me()))


@minutebook.command()
@click.argument("request_id")
@click.argument("text")
@by_option
@owner_option
@agent_option
@store_options
def answer(flags: Flags, request_id: str, text: str, by: str | None, owner: str | None) -> None:
    """Answer a question, or give an outside tool's result."""
    from minutebook.cli import requests

    with requests.answering(flags, request_id, owner, None, text) as (wait, session):
        wait(session.answer(request_id, text, by=by or requests.me()))


@minutebook.command()
@owner_option
@click.option("--status", help="Such as completed, unfinished, interrupted or failed.")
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
    from minutebook.cli import manage

    if waiting and status:
        raise click.UsageError("Give --waiting or --status, not both")
    status = "waiting" if waiting else status and status.lower()
    manage.sessions(flags, owner, status, limit, cursor, as_json)


@minutebook.command()
@click.argument("id")
@click.option("--usage", is_flag=True, help="Tokens and cost, by agent and model.")
@click.option("--full", is_flag=True, help="Add reasoning, and whole arguments and results.")
@owner_option
@json_option
@store_options
def show(flags: Flags, id: str, usage: bool, full: bool, owner: str | None, as_json: bool) -> None:
    """Print what happened in a session."""
    from minutebook.cli import show

    if usage:
        show.usage(flags, id, owner, as_json)
    else:
        show.journal(flags, id, owner, full, as_json)


@minutebook.command()
@click.argument("id")
@click.option("--at", metavar="SEQ", type=int, help="The last entry to keep. By default, all.")
@click.option("--as", "new_id", metavar="ID", help="The new session's id.")
@owner_option
@store_options
def fork(flags: Flags, id: str, at: int | None, new_id: str | None, owner: str | None) -> None:
    """Copy a session up to some entry, to go another way from there."""
    from minutebook.cli import fork

    fork.fork(flags, id, at, new_id, owner)


@minutebook.command()
@click.argument("id")
@owner_option
@json_option
@agent_option
@store_options
def replay(flags: Flags, id: str, owner: str | None, as_json: bool) -> int:
    """Show where today's agent code diverges from a session.

    No model is called, no tool runs and nothing is stored. Hooks do run.
    """
    from minutebook.cli import replay

    return replay.replay(flags, id, owner, as_json)


@minutebook.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--output", "-o", metavar="FILE", help="Write a private file in place of stdout.")
@store_options
def export(flags: Flags, ids: tuple[str, ...], output: str | None) -> None:
    """Write sessions as JSON Lines."""
    from minutebook.cli import transfer

    transfer.export(flags, ids, output)


@minutebook.command("import")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--session", "--id", "-s", "id", metavar="ID", help="Store it under this id.")
@click.option("--owner", metavar="NAME", help="Give it to this owner.")
@store_options
def import_(flags: Flags, file: BinaryIO, id: str | None, owner: str | None) -> None:
    """Store an export, or a chat in OpenAI's format.

    Nothing is run. With no FILE, standard input is read.
    """
    from minutebook.cli import transfer

    transfer.import_(flags, file, id, owner)


@minutebook.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@owner_option
@store_options
def delete(flags: Flags, ids: tuple[str, ...], owner: str | None) -> None:
    """Erase sessions, or all of an owner's."""
    from minutebook.cli import manage

    if not ids and owner is None:
        raise click.UsageError("Name the sessions to delete, or give --owner")
    manage.delete(flags, ids, owner)


@minutebook.command()
@click.option("--older-than", metavar="AGE", type=seconds_in, required=True, help="Such as 30d.")
@owner_option
@store_options
def prune(flags: Flags, older_than: float, owner: str | None) -> None:
    """Erase finished sessions that have been idle for long."""
    from minutebook.cli import manage

    manage.prune(flags, older_than, owner)


@minutebook.command()
@click.option("--user", is_flag=True, help="Write it in your configuration folder.")
@model_options
@store_options
def init(flags: Flags, user: bool) -> None:
    """Write a minutebook.toml to start from."""
    from minutebook.cli import starter

    starter.init(flags, user)


@minutebook.command()
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@store_options
def trust(flags: Flags, revoke: bool) -> None:
    """Trust this folder's minutebook.toml as it is now."""
    from minutebook.cli import starter

    starter.trust(flags, revoke)


@minutebook.command()
@click.option("--live", is_flag=True, help="Also send each model one short request.")
@model_options
@store_options
def doctor(flags: Flags, live: bool) -> int:
    """Check the configuration, the store and the models."""
    from minutebook.cli import doctor

    return doctor.doctor(flags, live)
