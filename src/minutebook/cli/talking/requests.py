"""Requests to people: telling of them, and answering them."""

import getpass
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from minutebook import jsonio
from minutebook.agent.entries import Requested
from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, note_whole, stdout_reserved
from minutebook.errors import InvalidInput
from minutebook.runtime import Room, Session

if TYPE_CHECKING:
    from minutebook.runtime.task import Task

Wait = Callable[[Coroutine[Any, Any, None]], None]


def described(request: Requested) -> str:
    reason = f" ({request.reason})" if request.reason else ""
    call = f"{request.tool}({request.arguments})"
    return f"request {request.id}: {request.agent} needs an {request.kind} for {call}{reason}"


def announce(request: Requested, flags: Flags) -> None:
    note_whole(described(request))
    if request.kind == "approval":
        note(f"run `{flags.command('approve', request.id)}`, or `deny` in its place")
    else:
        note(f"run `{flags.command('answer', request.id, 'TEXT')}`")


@contextmanager
def answering(
    flags: Flags, id: str, owner: str | None, arguments: str | None, text: str | None
) -> Iterator[tuple[Wait, "Session[Any] | Room | Task"]]:
    """The request's session, with its agent if that must check the arguments or redact the text."""
    with stores.opened(flags) as store, ExitStack() as reopened:
        session = store.wait(store.runtime.request(id, owner=owner))[0]
        setup = store.wait(session.setup()) if isinstance(session, Session) else None
        if isinstance(session, Room):
            if arguments or text:
                from minutebook.cli.rooms import opening

                store, session, _ = reopened.enter_context(opening.opened(flags, session.id, owner))
        elif isinstance(session, Session) and (
            arguments or (text and setup and setup.has_hook("before_store"))
        ):
            from minutebook.cli.building import agents

            with stdout_reserved():
                agent = agents.python_agent(flags, agents.Stored(session.id, setup))
            session = store.runtime.session(agent, session.id, owner=owner)
        yield store.wait, session
    note(f"recorded; carry on with `{flags.command('resume', session.id)}`")


def asked(
    request: Requested, session: Session[Any] | Room, read: Callable[[str], str]
) -> Callable[[], Coroutine[Any, Any, None]]:
    """Put the request to the person at the terminal, and return the way to record their answer."""
    note_whole(described(request))
    if request.kind == "answer":
        while not (text := read("answer: ").strip()):
            pass
        return lambda: session.answer(request.id, text, by=me())
    choice = ""
    while choice not in ("y", "yes", "n", "no", "a", "always"):
        choice = read("approve? [y]es, [n]o, [a]lways: ").strip().lower()
    if choice[0] == "n":
        reason = read("why not? (optional) ").strip() or None
        return lambda: session.deny(request.id, reason, by=me())
    return lambda: session.approve(request.id, always=choice[0] == "a", by=me())


def parse_arguments(text: str) -> dict[str, Any]:
    if not jsonio.is_object(text):
        raise InvalidInput("""--arguments must be a JSON object, such as '{"cents": 500}'""")
    arguments: dict[str, Any] = json.loads(text)
    return arguments


def me() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
