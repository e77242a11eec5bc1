"""The verbs that carry a session on, stop it or answer it."""

import click

from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import (
    agent_option,
    agent_options,
    json_option,
    owner_option,
    store_options,
    team_options,
)

session_option = click.option("--session", "-s", "id", metavar="ID", help="Continue or name one.")
by_option = click.option("--by", metavar="NAME", help="Who decides. By default, your login name.")


@click.command()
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
    from minutebook.cli import inputs
    from minutebook.cli.talking import talk

    return talk.ask(flags, inputs.message(prompt, attach), id, owner, as_json)


@click.command()
@session_option
@owner_option
@agent_options
@store_options
def chat(flags: Flags, id: str | None, owner: str | None) -> int:
    """Talk to an agent, a line at a time."""
    from minutebook.cli.talking import chat

    return chat.chat(flags, id, owner)


@click.command()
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
    from minutebook.cli import resume

    return resume.resume(flags, id, owner, as_json)


@click.command()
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
    from minutebook.cli.stored import manage

    return manage.cancel(flags, id, reason, queued, keep, owner)


@click.command()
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
    from minutebook.cli.talking import requests

    edited = None if arguments is None else requests.parse_arguments(arguments)
    with requests.answering(flags, request_id, owner, arguments, reason) as (wait, session):
        wait(
            session.approve(
                request_id, edited, always=always, by=by or requests.me(), reason=reason
            )
        )


@click.command()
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
    from minutebook.cli.talking import requests

    with requests.answering(flags, request_id, owner, None, reason) as (wait, session):
        wait(session.deny(request_id, reason, by=by or requests.me()))


@click.command()
@click.argument("request_id")
@click.argument("text")
@by_option
@owner_option
@agent_option
@store_options
def answer(flags: Flags, request_id: str, text: str, by: str | None, owner: str | None) -> None:
    """Answer a question, or give an outside tool's result."""
    from minutebook.cli.talking import requests

    with requests.answering(flags, request_id, owner, None, text) as (wait, session):
        wait(session.answer(request_id, text, by=by or requests.me()))


VERBS = [ask, chat, resume, cancel, approve, deny, answer]
